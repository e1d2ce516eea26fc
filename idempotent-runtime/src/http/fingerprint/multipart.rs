//! Multipart bodies: the digest of each part, without the boundary.
//!
//! The parts are slices of the buffered body. A streaming parser copies them, and takes longer over
//! small ones than the hashing does.

use std::borrow::Cow;

use httparse::{EMPTY_HEADER, Header, Status};
use memchr::memmem::{self, Finder};
use memchr::{memchr, memchr_iter, memchr2};
use mime::Mime;

use super::order::by_name;
use crate::digest::{Digest, Hasher, Kind};
use crate::record::Rules;

const MAX_HEADERS: usize = 32;

pub(super) fn canonical(media_type: &Mime, body: &[u8], rules: Rules) -> Option<Vec<u8>> {
    let delimiter = format!("\r\n--{}", media_type.get_param(mime::BOUNDARY)?);
    let (opening, delimiters) = (&delimiter.as_bytes()[2..], Finder::new(&delimiter));
    // Only whole lines count as boundaries, or what a handler reads as content could be left out.
    let start = memmem::find(body, opening).filter(|&start| matches!(body[..start], [] | [.., b'\n']))?;
    let mut rest = &body[start + opening.len()..];

    // The names are kept for as long as the parts can be sorted by them.
    let mut names = (media_type.subtype() == mime::FORM_DATA).then(Vec::new);
    let (mut room, mut digester, mut digests) = ([EMPTY_HEADER; MAX_HEADERS], Digester::default(), Vec::new());
    while let Some(part) = after_padding(rest).strip_prefix(b"\r\n") {
        let Ok(Status::Complete((length, headers))) = httparse::parse_headers(part, &mut room) else { return None };
        let (head, after_head) = part.split_at(length);
        let content = &after_head[..delimiters.find(after_head)?];
        if rules == Rules::Version2 && !is_unambiguous(head, headers, content) {
            return None;
        }
        names = names.and_then(|mut names| {
            names.push(field_name(headers, rules)?);
            Some(names)
        });
        digests.push(digester.digest(headers, content));
        rest = &after_head[content.len() + delimiter.len()..];
    }
    let is_closed = match (after_padding(rest.strip_prefix(b"--")?), rules) {
        ([b'\r', b'\n', ..], _) | ([] | [b'\r' | b'\n', ..], Rules::Version1) => true,
        // Before the first part, actix-multipart skips every line that does not end in CRLF.
        ([], _) => !digests.is_empty(),
        _ => false,
    };

    if let Some(names) = names {
        digests = by_name(names.len(), |index| names[index].as_bytes()).map(|index| digests[index]).collect();
    }
    is_closed.then(|| digests.into_flattened())
}

/// Whether every parser finds this content. actix-multipart starts it after an empty CRLF line only,
/// and ends it where the part's own `Content-Length` says.
fn is_unambiguous(head: &[u8], headers: &[Header<'_>], content: &[u8]) -> bool {
    let mut lengths = headers.iter().filter(|header| header.name.eq_ignore_ascii_case("content-length"));
    (head == b"\r\n" || head.ends_with(b"\r\n\r\n"))
        && lengths.all(|length| length.value == itoa::Buffer::new().format(content.len()).as_bytes())
}

fn after_padding(line: &[u8]) -> &[u8] {
    &line[line.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count()..]
}

/// Keeps its buffers from one part to the next.
#[derive(Default)]
struct Digester<'a> {
    hasher: Hasher,
    headers: Vec<Header<'a>>,
    name: Vec<u8>,
}

impl<'a> Digester<'a> {
    fn digest(&mut self, headers: &[Header<'a>], content: &[u8]) -> Digest {
        let lower_case = |header: &Header<'a>| header.name.as_bytes().iter().map(u8::to_ascii_lowercase);
        self.headers.extend_from_slice(headers);
        self.headers.sort_by(|left, right| lower_case(left).cmp(lower_case(right)));
        for header in self.headers.drain(..) {
            self.name.clear();
            self.name.extend(lower_case(&header));
            self.hasher.part(Kind::Name, &self.name).part(Kind::Content, header.value);
        }
        self.hasher.part(Kind::Bytes, content).finish()
    }
}

/// The `name` in a part's `Content-Disposition`, which decides only the order of the parts.
fn field_name<'a>(headers: &[Header<'a>], rules: Rules) -> Option<Cow<'a, str>> {
    let disposition = headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-disposition"))?.value;
    match rules {
        Rules::Version1 => any_name(disposition),
        _ => plain_name(disposition).map(Cow::Borrowed),
    }
}

/// A name that every parser reads alike. If two names were one to a handler, sorting would hide their order.
fn plain_name(disposition: &[u8]) -> Option<&str> {
    let (_, parameters) = str::from_utf8(disposition).ok()?.split_once(';')?;
    let value = parameters.trim_ascii_start().strip_prefix("name=")?;
    match value.strip_prefix('"') {
        Some(quoted) => Some(quoted.split_once('"')?.0).filter(|name| !name.contains('\\')),
        None => value.split(';').next().filter(|name| name.bytes().all(|byte| byte.is_ascii_graphic())),
    }
}

fn any_name(mut rest: &[u8]) -> Option<Cow<'_, str>> {
    loop {
        let parameter = &rest[memchr(b';', rest)? + 1..];
        let (name, assigned) = parameter.split_at(memchr(b'=', parameter)?);
        let value;
        (value, rest) = match assigned[1..].trim_ascii_start() {
            [b'"', text @ ..] => text.split_at(memchr_iter(b'"', text).find(|&at| !text[..at].ends_with(b"\\"))?),
            token => token.split_at(memchr2(b';', b' ', token).unwrap_or(token.len())),
        };
        if name.trim_ascii() == b"name" {
            let value = str::from_utf8(value).ok()?;
            return Some(if value.contains('"') { value.replace("\\\"", "\"").into() } else { value.into() });
        }
    }
}
