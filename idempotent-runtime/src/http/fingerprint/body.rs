//! How a body counts, given its `Content-Type` and its `Content-Encoding`.

use bytes::Bytes;
use memchr::memchr;
use mime::Mime;

use super::media_type::{self, Charset, FORM, Format};
use super::{form, json, multipart, write_meaning};
use crate::digest::{Hasher, Kind};
use crate::record::Rules;

#[derive(Default)]
pub(crate) struct Body {
    pub(crate) sent: Bytes,
    pub(crate) encoding: Encoding,
}

/// What the front end made of the `Content-Encoding`.
#[derive(Default)]
pub(crate) enum Encoding {
    #[default]
    Identity,
    Decoded(Bytes),
    /// The names of encodings that were not undone.
    Undecoded(Vec<u8>),
}

impl Encoding {
    /// The lines of a `Content-Encoding` as one list, unless they say that there is no encoding.
    pub(crate) fn names<'a>(lines: impl Iterator<Item = &'a [u8]>) -> Option<Vec<u8>> {
        // Joined by a byte that no line holds, because a decoder may read the first line only.
        let names = lines.map(|line| line.trim_ascii().to_ascii_lowercase()).collect::<Vec<_>>().join(&b'\n');
        (!matches!(&names[..], b"" | b"identity")).then_some(names)
    }
}

impl Body {
    /// The memory that it holds.
    pub(crate) fn size(&self) -> usize {
        match &self.encoding {
            Encoding::Decoded(decoded) => self.sent.len() + decoded.len(),
            Encoding::Identity | Encoding::Undecoded(_) => self.sent.len(),
        }
    }

    pub(super) fn write_to(&self, hasher: &mut Hasher, content_type: &[u8], rules: Rules) {
        match (rules, &self.encoding) {
            (Rules::Version1, _) => write_version_1(hasher, content_type, &self.sent),
            (_, Encoding::Identity) => write_decoded(hasher, content_type, &self.sent),
            (_, Encoding::Decoded(decoded)) => write_decoded(hasher, content_type, decoded),
            (_, Encoding::Undecoded(names)) => {
                write_bytes(hasher.part(Kind::Encoding, names), content_type, &self.sent);
            }
        }
    }
}

fn write_decoded(hasher: &mut Hasher, content_type: &[u8], body: &[u8]) {
    if body.is_empty() {
        hasher.part(Kind::Bytes, body);
    } else if try_write_meaning(hasher, content_type, body).is_none() {
        write_bytes(hasher, content_type, body);
    }
}

/// Writes nothing unless the body is of a format that has a meaning, and parses.
fn try_write_meaning(hasher: &mut Hasher, content_type: &[u8], body: &[u8]) -> Option<()> {
    const RULES: Rules = Rules::Version2;
    if media_type::is_plain_json(content_type) {
        hasher.part(Kind::Json, json::canonical(body, RULES)?);
        return Some(());
    }
    let media_type = media_type::parse(content_type)?;
    let format = Format::of(&media_type)?;
    let charset = Charset::of(&media_type).unless_ascii(|| match format {
        Format::Form => form::is_ascii(body),
        Format::Json | Format::Multipart => body.is_ascii(),
    });
    let (kind, meaning) = match (format, charset) {
        (Format::Json, Charset::Utf8) => (Kind::Json, json::canonical(body, RULES)?),
        (Format::Form, Charset::Utf8) => (Kind::Form, form::canonical(body, RULES)?),
        (Format::Form, Charset::Known(known)) if known.is_single_byte() => (Kind::Form, form::canonical(body, RULES)?),
        // Under other charsets, an escape and the bytes that it stands for are read as different text.
        (Format::Json | Format::Form, _) => return None,
        (Format::Multipart, _) => {
            let parts = multipart::canonical(&media_type, body, RULES)?;
            media_type::write_without(hasher, &media_type, &[mime::CHARSET, mime::BOUNDARY]);
            (Kind::Multipart, parts)
        }
    };
    charset.write_to(hasher);
    hasher.part(kind, meaning);
    Some(())
}

/// Writes the bytes, and all that says how to read them.
fn write_bytes(hasher: &mut Hasher, content_type: &[u8], body: &[u8]) {
    if let Some(media_type) = media_type::parse(content_type) {
        media_type::write_without(hasher, &media_type, &[mime::CHARSET]);
        Charset::of(&media_type).write_to(hasher);
    } else {
        hasher.part(Kind::MediaType, content_type);
    }
    hasher.part(Kind::Bytes, body);
}

fn write_version_1(hasher: &mut Hasher, content_type: &[u8], body: &[u8]) {
    const RULES: Rules = Rules::Version1;
    let essence = content_type[..memchr(b';', content_type).unwrap_or(content_type.len())].trim_ascii();
    let (kind, meaning) = if body.is_empty() {
        (Kind::Bytes, None)
    } else if matches!(essence.split_last_chunk::<4>(), Some(([.., b'/' | b'+'], end)) if end.eq_ignore_ascii_case(b"json"))
    {
        (Kind::Json, json::canonical(body, RULES))
    } else if essence.eq_ignore_ascii_case(FORM.as_bytes()) {
        (Kind::Form, form::canonical(body, RULES))
    } else {
        let media_type = String::from_utf8_lossy(content_type).parse::<Mime>().ok();
        let media_type = media_type.filter(|parsed| parsed.type_() == mime::MULTIPART);
        (Kind::Multipart, media_type.and_then(|media_type| multipart::canonical(&media_type, body, RULES)))
    };
    write_meaning(hasher, kind, meaning, body);
}
