//! Paths, decoded as far as the router decodes them.

use std::borrow::Cow;

use memchr::memchr;

use super::percent::split_escape;
use crate::record::Rules;

pub(super) fn canonical(path: &[u8], rules: Rules) -> Cow<'_, [u8]> {
    match rules {
        Rules::Version2 | Rules::Version3 if path.contains(&b'%') => decoded(path).map_or(path.into(), Cow::Owned),
        _ => path.into(),
    }
}

/// Gives up at a stray `%`, which decoded digits could turn into an escape.
fn decoded(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(rest.len());
    while let Some(at) = memchr(b'%', rest) {
        out.extend_from_slice(&rest[..at]);
        let byte;
        (byte, rest) = split_escape(&rest[at..])?;
        match byte {
            b'%' => out.extend_from_slice(b"%25"),
            b'+' => out.extend_from_slice(b"%2B"),
            b'/' => out.extend_from_slice(b"%2F"),
            _ => out.push(byte),
        }
    }
    out.extend_from_slice(rest);
    Some(out)
}
