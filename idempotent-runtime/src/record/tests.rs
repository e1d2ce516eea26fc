//! Golden vectors, worked out from `docs/format.md`. Users' stores hold these bytes: if one of these
//! tests fails, fix the code.

use super::*;
use crate::key::{Scope, StorageKey};

const TOKEN: Token = Token([b't'; 16]);
const DIGEST: [u8; 32] = [b'f'; 32];

#[test]
fn storage_keys_and_provider_keys_never_change() {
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
    let provider_key = |round| ProviderKeys { key, request: DIGEST, round }.named("charge").to_string();
    assert_eq!(provider_key(Round::Version1), "957629af-712a-44da-a1b7-42060d8988f9");
    assert_eq!(provider_key(Round::Number(0)), "2ef20986-56bb-445e-be45-59e46b64b13c");
    assert_eq!(provider_key(Round::Number(1)), "5a987f96-ede4-453c-a12e-5d9a64b51730");

    let salt = |realm| Secrets::default().salt(realm);
    assert_eq!(Round::new(0, salt("")), Round::Number(0));
    assert_eq!(provider_key(Round::new(0, salt("prefix shop:"))), "dc421640-411c-4d17-97c6-5dda9078da94");
    assert_eq!(page_key(TOKEN, 1).to_string(), "2fdf668770b59144e720f065d00e7ea0c0ca0104ab75b647e11d486a0b7c9376");
}

fn answer() -> Answer<'static> {
    Answer { status: 201, headers: vec![("a", Blob(b"\xff"))], body: Blob(b"ok"), error: None }
}

#[track_caller]
fn assert_reads_as(pieces: &[&[u8]], record: &Record<'_>) {
    let bytes = pieces.concat();
    assert_eq!(Record::decode(&bytes).as_ref(), Ok(record));
    assert!((0..bytes.len()).all(|length| Record::decode(&bytes[..length]) == Err(Unreadable::Damaged)));
}

#[track_caller]
fn assert_is_written_as(pieces: &[&[u8]], record: &Record<'_>) {
    assert_eq!(record.encode(), pieces.concat());
    assert_reads_as(pieces, record);
}

#[test]
fn records_of_version_1_stay_readable() {
    let (fingerprint, round) = (Fingerprint { rules: Rules::Version1, digest: DIGEST }, Round::Version1);
    let open = Open {
        token: TOKEN,
        fingerprint,
        round,
        status: Status::Ended,
        retention: Duration::from_millis(300),
        ttl: Duration::from_millis(300),
        details: Details { started_ms: 5, client_key: "k", method: "PUT", path: "/", ..Details::default() }.encode(),
        progress: None,
        labels: Vec::new(),
        audit: None,
    };
    assert_reads_as(&[b"\x01\x00", &TOKEN.0, &DIGEST, b"\x01\xac\x02\x05\x01k\x03PUT\x01/"], &Record::Open(open));
    assert_reads_as(
        &[b"\x01\x01", &DIGEST, b"\xc9\x01\x01\x01a\x01\xff\x02ok"],
        &Record::Answered(Answered { fingerprint, round, answer: answer(), audit: None }),
    );
    assert_reads_as(
        &[b"\x01\x02", &DIGEST, b"\xc8\x01"],
        &Record::NotStored(Answered { fingerprint, round, answer: 200, audit: None }),
    );
}

#[test]
fn markers_and_locks_are_written_as_in_version_1() {
    assert_is_written_as(&[b"\x01\x03", &TOKEN.0], &Record::Marker(TOKEN));
    assert_is_written_as(&[b"\x01\x04", &TOKEN.0], &Record::Lock(TOKEN));
}

#[test]
fn finished_records_have_the_same_fields_in_versions_2_and_3() {
    let (fingerprint, round) = (Fingerprint { rules: Rules::Version2, digest: DIGEST }, Round::Number(7));
    let request: &[u8] = &[b"\x01", &DIGEST[..], b"\x01\x07"].concat();
    let first = || Answered { fingerprint, round, answer: (), audit: None };
    let free = Free { token: TOKEN, fingerprint, round, bound_above: Some(Duration::from_secs(9)), audit: None };
    let records: [(&[&[u8]], _); 4] = [
        (
            &[b"\x01\x00", request, b"\xc9\x01\x01\x01a\x01\xff\x02ok\x01\x02no\x00"],
            Record::Answered(first().with(Answer { error: Some("no"), ..answer() })),
        ),
        (&[b"\x02\x00", request, b"\xc8\x01\x00"], Record::NotStored(first().with(200))),
        (&[b"\x06\x00", request, b"\x0242\x00"], Record::Returned(first().with(Blob(b"42")))),
        (&[b"\x05\x00", &TOKEN.0, request, b"\x01\x09\x00\x00"], Record::Free(free)),
    ];
    for (pieces, record) in records {
        assert_reads_as(&[b"\x02", &pieces.concat()], &record);
        assert_is_written_as(&[b"\x03", &pieces.concat()], &record);
    }
}

#[test]
fn the_new_kinds_of_version_3_never_change() {
    let (fingerprint, round) = (Fingerprint { rules: Rules::Version3, digest: DIGEST }, Round::Salted(7, [b's'; 16]));
    assert_is_written_as(
        &[b"\x03\x08\x00", &TOKEN.0, b"\x02", &DIGEST, b"\x02\x07", &[b's'; 16], b"\x00\x00"],
        &Record::AnsweredInPage(Free { token: TOKEN, fingerprint, round, bound_above: None, audit: None }),
    );
    let read = Step { name: "a".into(), is_effect: false, value: Some("42".into()) };
    assert_is_written_as(&[b"\x03\x07\x00\x01\x01a\x00\x01\x0242"], &Record::Page(vec![read]));
    assert_is_written_as(
        &[b"\x03\x09\x00", &TOKEN.0, &DIGEST, &[9; 16]],
        &Record::HeldLock(TOKEN, DIGEST, Token([9; 16])),
    );
}

#[test]
fn open_records_of_versions_2_and_3_never_change() {
    let seconds = Duration::from_secs;
    let step = |name: &str, value| Step { name: name.into(), is_effect: true, value };
    let remedies = Remedies { can_ask: true, repeatable_for: seconds(8) };
    let progress = Progress {
        age: Age { at_least: seconds(3), at_most: seconds(4) },
        resumable_until: seconds(5),
        predates_reads: true,
        steps: vec![step("a", Some("42".into())), step("b", None)],
        doubt: Some(Doubt {
            name: "c".into(),
            first_try_began: seconds(6),
            last_try_ended: Some(seconds(7)),
            remedies,
        }),
        ..Progress::default()
    };
    let resolved = Resolved { at_ms: 4, by: "b".into(), reason: "r".into(), finding: "f".into() };
    let details = Details { started_ms: 5, caller: vec!["u"], client_key: "k", method: "PUT", path: "/", note: "n" };
    let open = Open {
        token: TOKEN,
        fingerprint: Fingerprint { rules: Rules::Version2, digest: DIGEST },
        round: Round::Version1,
        status: Status::Stuck,
        retention: Duration::new(1, 9),
        ttl: seconds(2),
        details: details.encode(),
        progress: Some(Box::new(progress.clone())),
        labels: vec!["l".into()],
        audit: Some(Box::new(Audit {
            resolutions: vec![resolved],
            undo: Some(Undo { attempt: "u".into(), reserved: 3 }),
        })),
    };
    let start: &[u8] =
        &[&TOKEN.0[..], b"\x01", &DIGEST, b"\x00\x02\x01\x09\x02\x00", b"\x0e\x05\x01\x01u\x01k\x03PUT\x01/\x01n"]
            .concat();
    let end = b"\x01\x01l\x01\x01\x04\x01b\x01r\x01f\x01\x01u\x03";
    let steps: [&[u8]; 4] = [
        b"\x01\x03\x00\x04\x00\x05\x00\x03",
        b"\x01a\x01\x0242",
        b"\x01b\x02",
        b"\x01c\x00\x06\x00\x01\x07\x00\x01\x08\x00",
    ];
    assert_reads_as(&[b"\x02\x00\x00", start, &steps.concat(), end], &Record::Open(open.clone()));

    let pages = Pages { series: vec![(TOKEN, 9)], has_effect: true };
    let progress = Progress { written: Some(seconds(1)), lease: seconds(2), predates_reads: false, pages, ..progress };
    let progress = Progress { tenure: Some(Tenure { lock: DIGEST, token: TOKEN }), ..progress };
    let steps: [&[u8]; 6] = [
        b"\x01\x03\x00\x04\x00\x01\x01\x00\x02\x00\x05\x00\x00",
        &[b"\x01", &TOKEN.0[..], b"\x09\x01"].concat(),
        b"\x02\x01a\x01\x01\x0242",
        b"\x01b\x01\x00",
        b"\x01\x01c\x06\x00\x01\x07\x00\x01\x08\x00",
        &[b"\x01", &DIGEST[..], &TOKEN.0].concat(),
    ];
    let open = Open { progress: Some(Box::new(progress)), ..open };
    assert_is_written_as(&[b"\x03\x00\x00", start, &steps.concat(), end], &Record::Open(open));
}

#[cfg(feature = "encryption")]
mod sealed {
    use super::*;

    const SECRET: [u8; 32] = [b's'; 32];

    fn key() -> StorageKey {
        [b'k'; 32].into()
    }

    fn record() -> Bytes {
        let fingerprint = Fingerprint { rules: Rules::Version2, digest: DIGEST };
        Record::Returned(Answered { fingerprint, round: Round::Number(0), answer: Blob(b"42"), audit: None }).encode()
    }

    /// Sealed by another implementation of AES-GCM-SIV.
    #[test]
    fn a_sealed_record_stays_readable() {
        let sealed = const_hex::decode(concat!(
            "020601292ba72f6e6e6e6e6e6e6e6e6e6e6e6e02a17cc0505fe908a4df23d6c56c94662a7548dd05",
            "c560e0ac521202c3406a72c62f364ceeecd9c8e73922666185f8b993055274fe923b",
        ));
        let opened = Secrets::new([[0; 32], SECRET]).unwrap().open(key(), &sealed.unwrap().into()).unwrap();
        assert_eq!((opened[0], Record::decode(&opened)), (2, Record::decode(&record())));
    }

    #[test]
    fn the_salt_of_provider_keys_comes_from_the_first_secret() {
        let salt = Secrets::new([SECRET, [0; 32]]).unwrap().salt("").unwrap();
        assert_eq!(const_hex::encode(salt), "c3d00095cec02295c59100f74e3b46eb");
    }

    #[test]
    fn no_changed_bit_and_no_cut_gives_a_record() {
        let secrets = Secrets::new([SECRET]).unwrap();
        let is_readable =
            |stored: Vec<u8>| secrets.open(key(), &stored.into()).is_ok_and(|opened| Record::decode(&opened).is_ok());
        let sealed = secrets.seal(key(), record());
        assert!(is_readable(sealed.to_vec()));
        for bit in 0..8 * sealed.len() {
            let mut changed = sealed.to_vec();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert!(!is_readable(changed) && !is_readable(sealed[..bit / 8].to_vec()), "bit {bit}");
        }
    }

    #[test]
    fn a_seal_needs_its_secret_and_its_key_and_never_repeats() {
        let secrets = Secrets::new([SECRET]).unwrap();
        let sealed = secrets.seal(key(), record());
        assert_ne!(sealed, secrets.seal(key(), record()));
        assert_eq!(secrets.open([0; 32].into(), &sealed), Err(Unreadable::Damaged));
        assert_eq!(Secrets::new([[0; 32]]).unwrap().open(key(), &sealed), Err(Unreadable::SecretMissing));
        assert_eq!(Secrets::default().open(key(), &sealed), Err(Unreadable::SecretMissing));
    }
}
