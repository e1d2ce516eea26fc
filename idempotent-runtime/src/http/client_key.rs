//! The key as a client spells it.

use std::convert::Infallible;

use sfv::visitor::Ignored;
use sfv::{BareItemFromInput, Parser};

pub(crate) const MAX_LENGTH: usize = 255;

/// The names under which clients send a key, unless a route names its own. The first is the standard's.
pub(crate) const DEFAULT_HEADERS: [&str; 3] = ["idempotency-key", "x-idempotency-key", "idem-key"];

/// The one key in all of a request's key headers. A proxy may have joined repeated lines with commas.
pub(crate) fn from_lines<'a>(lines: impl Iterator<Item = &'a [u8]>) -> Result<Option<String>, &'static str> {
    let mut key = None;
    for member in lines.flat_map(members) {
        let parsed = parse(member)?;
        if key.is_some_and(|first| first != parsed) {
            return Err("The request has two different idempotency keys. A key with a comma must be in quotes.");
        }
        key = Some(parsed);
    }
    Ok(key)
}

/// Splits at the commas that are outside quoted strings. A quote in a bare key is only a character.
fn members(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(line);
    std::iter::from_fn(move || {
        let text = rest?.trim_ascii_start();
        let comma = if text.starts_with(b"\"") { comma_outside_quotes(text) } else { memchr::memchr(b',', text) };
        rest = comma.map(|comma| &text[comma + 1..]);
        Some(&text[..comma.unwrap_or(text.len())])
    })
}

fn comma_outside_quotes(text: &[u8]) -> Option<usize> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    text.iter().position(|&byte| {
        is_quoted ^= byte == b'"' && !is_escaped;
        is_escaped = is_quoted && byte == b'\\' && !is_escaped;
        byte == b',' && !is_quoted
    })
}

/// Reads a quoted RFC 9651 string or the same text bare. The error says what is wrong.
fn parse(field: &[u8]) -> Result<String, &'static str> {
    let field = field.trim_ascii();
    let key = if field.starts_with(b"\"") {
        unquote(field).ok_or("The idempotency key starts with a quote but is not a valid quoted string.")?
    } else {
        // Without an early exit, the compiler tests many bytes at once.
        let printable = field.iter().fold(true, |printable, byte| printable & matches!(byte, b' '..=b'~'));
        str::from_utf8(field)
            .ok()
            .filter(|_| printable)
            .ok_or("The idempotency key must be printable ASCII.")?
            .to_owned()
    };
    match key.len() {
        0 => Err("The idempotency key is empty."),
        1..=MAX_LENGTH => Ok(key),
        _ => Err("The idempotency key is longer than 255 characters."),
    }
}

fn unquote(field: &[u8]) -> Option<String> {
    let mut text = None;
    let visitor = |item: BareItemFromInput<'_>| {
        if let BareItemFromInput::String(string) = item {
            text = Some(string.as_str().to_owned());
        }
        Ok::<_, Infallible>(Ignored)
    };
    Parser::new(field).parse_item_with_visitor(visitor).ok()?;
    text
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn quoted_and_bare_spellings_are_one_key() {
        for field in [r#"a"B\c"#, r#" a"B\c	"#, r#""a\"B\\c""#, r#""a\"B\\c";v=1;final"#] {
            assert_eq!(parse(field.as_bytes()).as_deref(), Ok(r#"a"B\c"#), "{field}");
        }
    }

    #[test]
    fn a_joined_list_is_the_same_as_repeated_lines() {
        let key = |lines: &[&str]| from_lines(lines.iter().map(|line| line.as_bytes()));
        for lines in [&["k1, k1"][..], &["k1,k1", "k1"], &[r#""k1";note="a,b", k1"#]] {
            assert_eq!(key(lines), Ok(Some("k1".into())), "{lines:?}");
        }
        assert_eq!(key(&[r#""a\",\\", "a\",\\""#]), Ok(Some(r#"a",\"#.into())));
        assert_eq!(key(&[r#"a"b, a"b"#]), Ok(Some(r#"a"b"#.into())));
        for lines in [&["k1, k2"][..], &["k1", "k2"], &["k1,"], &["k1", ""]] {
            assert!(key(lines).is_err(), "{lines:?}");
        }
    }

    #[test]
    fn the_length_limit_counts_the_text_and_not_its_quotes() {
        let longest = "k".repeat(MAX_LENGTH);
        assert_eq!(parse(format!("\"{longest}\"").as_bytes()), Ok(longest.clone()));
        assert!(parse(format!("{longest}k").as_bytes()).is_err());
    }

    #[test]
    fn malformed_keys_are_refused() {
        for field in ["", " ", "\"\"", "\"open", "\"a\" b", "\"a\", \"b\"", "\"\\n\"", "a\tb", "é", "\x7f"] {
            assert!(parse(field.as_bytes()).is_err(), "{field:?}");
        }
    }

    #[test]
    #[ignore = "needs the HTTP Working Group's structured-field-tests, in the folder STRUCTURED_FIELD_TESTS"]
    fn the_parser_agrees_with_the_working_groups_string_vectors() {
        let folder = std::env::var("STRUCTURED_FIELD_TESTS").unwrap();
        for file in ["string.json", "string-generated.json"] {
            let text = std::fs::read(format!("{folder}/{file}")).unwrap();
            let vectors: Vec<Value> = serde_json::from_slice(&text).unwrap();
            assert!(!vectors.is_empty());
            for vector in vectors {
                let lines: Vec<String> = serde_json::from_value(vector["raw"].clone()).unwrap();
                let field = lines.join(", ");
                let expected = vector["expected"][0].as_str();
                assert_eq!(unquote(field.as_bytes()).as_deref(), expected, "{vector}");
                if field.starts_with('"') {
                    let key = expected.filter(|key| (1..=MAX_LENGTH).contains(&key.len()));
                    assert_eq!(parse(field.as_bytes()).ok().as_deref(), key, "{vector}");
                }
            }
        }
    }
}
