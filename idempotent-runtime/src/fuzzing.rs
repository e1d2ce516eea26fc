//! What the targets in `fuzz/` check. Each function panics if a rule breaks.

use serde_json::Value;

use crate::http::client_key;
use crate::http::fingerprint::{Body, Content, Encoding, Request};
use crate::key::Scope;
use crate::record::{Fingerprint, Record, Rules};

fn fingerprint(path: &str, content_type: &str, body: &[u8], rules: Rules) -> Fingerprint {
    let body = Body { sent: body.to_vec().into(), encoding: Encoding::Identity };
    let content = Content::Sent { query: "", content_type: content_type.as_bytes(), body };
    Request { method: "POST", path, content, also: None }.fingerprint(&Scope::Global, rules)
}

/// No body, path or content type panics, and JSON that `serde_json` reads is fingerprinted by its meaning.
pub fn body(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    for rules in [Rules::Version1, Rules::Version2, Rules::Version3] {
        fingerprint("/", "application/x-www-form-urlencoded; charset=latin1", data, rules);
        fingerprint("/", "multipart/form-data; boundary=b", data, rules);
        fingerprint(&text, &text, b"--b--\r\n", rules);
        let json = |body: &[u8]| fingerprint("/", "application/json", body, rules);
        let as_json = json(data);
        if let Ok(value) = serde_json::from_slice::<Value>(data) {
            assert_eq!(as_json, json(&[data, b" "].concat()));
            assert_eq!(json(format!("{value}").as_bytes()), json(format!("{value:#}").as_bytes()));
        }
    }
}

/// A key is printable, and is the same key in quotes.
pub fn key(data: &[u8]) {
    if let Ok(Some(key)) = client_key::from_lines([data].into_iter()) {
        assert!(key.len() <= 255 && key.bytes().all(|byte| matches!(byte, b' '..=b'~')));
        let quoted = Value::from(key.as_str()).to_string();
        assert_eq!(client_key::from_lines([format!("{quoted}, {quoted}").as_bytes()].into_iter()), Ok(Some(key)));
    }
}

/// A record that is read survives being written again.
pub fn record(data: &[u8]) {
    if let Ok(record) = Record::decode(data) {
        assert_eq!(Record::decode(&record.encode()), Ok(record));
    }
}
