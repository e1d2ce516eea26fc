//! Forms and queries: the decoded fields, sorted by name.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use crate::digest::{Kind, frame};

pub(super) fn canonical(text: &[u8]) -> Vec<u8> {
    let text: Vec<u8> = text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    let mut fields: Vec<_> = text.split(|&byte| byte == b'&').filter(|field| !field.is_empty()).map(decode).collect();
    // Stable, because the order of same-named fields counts.
    fields.sort_by(|(left, _), (right, _)| left.cmp(right));

    let mut out = Vec::with_capacity(text.len());
    for (name, value) in fields {
        frame(Kind::Name, &name, |bytes| out.extend_from_slice(bytes));
        frame(Kind::Content, &value, |bytes| out.extend_from_slice(bytes));
    }
    out
}

/// Decodes to bytes: as text, `%FF` and `%FE` would both become the replacement character.
fn decode(field: &[u8]) -> (Cow<'_, [u8]>, Cow<'_, [u8]>) {
    let mut halves = field.splitn(2, |&byte| byte == b'=');
    let mut next = || percent_decode(halves.next().unwrap_or_default()).into();
    (next(), next())
}
