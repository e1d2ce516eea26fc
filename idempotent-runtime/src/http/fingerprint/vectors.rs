//! Golden vectors, worked out from `docs/fingerprints.md`. Users' stores hold these fingerprints: if one of
//! these tests fails, fix the code.

use super::*;

fn sent<'a>(content_type: &'a str, body: &str, encoding: Encoding) -> Content<'a> {
    let body = Body { sent: body.to_owned().into(), encoding };
    Content::Sent { query: "b=+&a=1", content_type: content_type.as_bytes(), body }
}

#[test]
fn fingerprints_of_version_1_never_change() {
    let of = |content: Content<'_>| {
        let request = Request { method: "POST", path: "/pay", content, also: None };
        const_hex::encode(request.fingerprint(&Scope::User("42".into()), Rules::Version1).digest)
    };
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
        assert_eq!(of(sent(content_type, body, Encoding::Identity)), expected, "{content_type}");
    }
    assert_eq!(of(Content::Value(b"[1]".into())), "3d252e2f82edff94196deea43611af7bd093b1dfc8a964cc3b8102db8e834ac0");
}

#[test]
fn fingerprints_of_version_2_never_change() {
    let of = |content: Content<'_>| {
        let request = Request { method: "POST", path: "/pay/a%40b%2f", content, also: None };
        const_hex::encode(request.fingerprint(&Scope::User("42".into()), Rules::Version2).digest)
    };
    let large = format!(r#"{{"a": "{}"}}"#, "x".repeat(1100));
    let multipart = "--b\r\nContent-Disposition: form-data; name=\"g\"\r\n\r\nw\r\n\
                     --b\r\nContent-Disposition: form-data; name=\"f\"\r\n\r\nv\r\n--b--";
    let bodies = [
        ("application/json", "", "95dd5144f00b600708019fc5487785d8704cd1d1f726f57ee2cdc0e0ea3c43fe"),
        ("", "raw", "afa7d388c62356ab23e37a8de3986d846aee20525eaddee6628dfd8544601429"),
        (
            "Text/CSV; charset=latin1; Header=\"Present\"",
            "raw",
            "355e8b7c84244b3a5839e27cb82c8d4eb8115beb14f58a311b2015d430a6eedd",
        ),
        (
            "application/json",
            r#"{"b": "é", "a": [12.50, 100, -0.0, -0.07E+2, 1.0e99999999999999999999, true, false, null]}"#,
            "5aa4f6652682e6a899f852a521861fd000b6f7909e98e85b9731aa69e61a837e",
        ),
        (
            "application/json; charset=latin1",
            &large,
            "f22aef88861d3bfa15fe3f312f17f6e67af3612a63d96a06a41fbbe9500f07a1",
        ),
        (
            "application/x-www-form-urlencoded",
            "x=y&&w",
            "f00798f96efa9b0c3e3b4ff47decf97c722da4e4f8d4dfcf579870ead5a3a2d5",
        ),
        (
            "application/x-www-form-urlencoded; charset=ISO-8859-1",
            "x=%E9",
            "c22fe8c2dd896d691e184506da7974aa97ade7fca4e8fcee1856066e127f27d1",
        ),
        (
            "multipart/form-data; boundary=b",
            multipart,
            "fadeb43ef1579c96730d2b10af046bea7cc8c2fc66dd082da22021f0bc455e96",
        ),
    ];
    for (content_type, body, expected) in bodies {
        assert_eq!(of(sent(content_type, body, Encoding::Identity)), expected, "{content_type}");
        let decoded = Encoding::Decoded(body.to_owned().into());
        assert_eq!(of(sent(content_type, "compressed", decoded)), expected, "{content_type}");
    }
    let undecoded = sent("application/json", "{}", Encoding::Undecoded("compress".into()));
    assert_eq!(of(undecoded), "0887ca5cae965ad7ce132dd7773cc155a962c374d51d5344442766fa34af27ee");
    assert_eq!(
        of(Content::Value(b"[1.50]".into())),
        "fd231540f8eabf12e421d41a8fb14a2bbe489d16314161cd6b83373bc9ce9a7f"
    );
}
