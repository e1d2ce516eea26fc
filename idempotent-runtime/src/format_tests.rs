//! Golden vectors of format version 1, worked out from `docs/format.md`. Users' stores hold these
//! bytes: if one of these tests fails, fix the code.

use crate::fingerprint::{Content, Fingerprint};
use crate::key::{Scope, StorageKey};
use crate::record::{Answer, Blob, OPEN_PREFIX, Open, Record, Token, Unreadable};

#[test]
fn storage_keys_and_downstream_keys_never_change() {
    let key = StorageKey::for_client_key("", &Scope::User("42".into()), "key");
    let keys = [
        (key, "c28c00a9dce3124633c64bb0b61ac0c44605f2280fa7fa91175b4239929088a3"),
        (
            StorageKey::for_derived_key("events", &Scope::Global, &["a", "b"]),
            "749fb99c320141530f266df77fb25fd06e989268f53260aba90c60d39a806814",
        ),
        (
            StorageKey::for_client_key("", &Scope::Parts(vec!["org".into(), "7".into()]), &"k".repeat(255)),
            "6a90e77b97226d4c9993ffb1f2052a2006c61a78039dffcab7fc67385ab57c14",
        ),
        (StorageKey::for_lock(&["order", "9"]), "e05eac840451bc0e06bb4ad08408c64fce84e298b5705ffdc60199f7606a92bd"),
    ];
    for (key, expected) in keys {
        assert_eq!((key.to_string().as_str(), Ok(key)), (expected, expected.parse()));
    }
    assert_eq!(key.downstream_key("charge").to_string(), "957629af-712a-44da-a1b7-42060d8988f9");
}

#[test]
fn fingerprints_never_change() {
    let of =
        |content: Content<'_>| const_hex::encode(Fingerprint::of(&Scope::User("42".into()), "POST", "/pay", content).0);
    let large = format!(r#"{{"a": "{}"}}"#, "x".repeat(1100));
    let multipart = "--b\r\nContent-Disposition: form-data; name=\"f\"\r\n\r\nv\r\n--b--";
    let bodies = [
        ("text/plain", "raw", "17cf846b3d02b1f06d12333774c5409e26b595f096092cd0f09a4989c00e176a"),
        (
            "application/json",
            r#"{"b": "é", "a": [1.0, true, false, null]}"#,
            "941023b3d33c70864cbb8ac0f99c0f7fd9d8de98587f6e8d2fac690f4cb36a03",
        ),
        ("application/json", &large, "04865d56b96fcc92094e1f467179915b9eed56a1d71515248aaf3b13241f97f3"),
        (
            "application/x-www-form-urlencoded",
            "x=y",
            "027ccfa166603ccf5a3b1493b05bfbe08c4d00fa5a01e1bbfbf432a40294f7e7",
        ),
        (
            "multipart/form-data; boundary=b",
            multipart,
            "99cd4f128aa3a9020cb476a11bcebc289b13e30f206f0cbdd33feb8e6753be5c",
        ),
    ];
    for (content_type, body, expected) in bodies {
        let content =
            Content::Request { query: "b=+&a=1", content_type: content_type.as_bytes(), body: body.as_bytes() };
        assert_eq!(of(content), expected, "{content_type}");
    }
    assert_eq!(of(Content::Value(b"[1]")), "3d252e2f82edff94196deea43611af7bd093b1dfc8a964cc3b8102db8e834ac0");
}

#[test]
fn records_never_change_and_no_part_of_one_is_a_record() {
    let (token, fingerprint) = (Token([b't'; 16]), Fingerprint([b'f'; 32]));
    let open = Open {
        token,
        fingerprint,
        ended: true,
        retention_ms: 300,
        started_ms: 5,
        client_key: "k",
        method: "PUT",
        path: "/",
    };
    let answer = Answer { status: 201, headers: vec![("a", Blob(b"\xff"))], body: Blob(b"ok") };
    let records: [(Record<'_>, &[&[u8]]); 5] = [
        (Record::Open(open), &[OPEN_PREFIX, &token.0, &fingerprint.0, b"\x01\xac\x02\x05\x01k\x03PUT\x01/"]),
        (Record::Answered { fingerprint, answer }, &[b"\x01\x01", &fingerprint.0, b"\xc9\x01\x01\x01a\x01\xff\x02ok"]),
        (Record::NotStored { fingerprint, status: 200 }, &[b"\x01\x02", &fingerprint.0, b"\xc8\x01"]),
        (Record::Freed { token }, &[b"\x01\x03", &token.0]),
        (Record::Lock { token }, &[b"\x01\x04", &token.0]),
    ];
    assert_eq!(OPEN_PREFIX, [1, 0]);
    for (record, pieces) in records {
        let bytes = pieces.concat();
        assert_eq!((record.encode(), Record::decode(&bytes)), (bytes.clone().into(), Ok(record)));
        assert!((0..bytes.len()).all(|length| Record::decode(&bytes[..length]) == Err(Unreadable::Damaged)));
    }
}
