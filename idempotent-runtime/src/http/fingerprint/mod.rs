//! What a request means, as a hash. A respelled request has the same one, a changed request another.
//!
//! `docs/fingerprints.md` specifies the bytes. Whatever is in doubt counts as it was sent.

mod body;
mod form;
mod json;
mod media_type;
mod multipart;
mod number;
mod order;
mod path;
mod percent;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod vectors;

pub(crate) use self::body::{Body, Encoding};
use crate::digest::{Hasher, Kind};
use crate::key::Scope;
use crate::record::{Fingerprint, Rules};

pub(crate) struct Request<'a> {
    pub(crate) method: &'a str,
    pub(crate) path: &'a str,
    pub(crate) content: Content<'a>,
    /// The route's `fingerprint_also = ..`, as JSON.
    pub(crate) also: Option<Vec<u8>>,
}

pub(crate) enum Content<'a> {
    Sent {
        query: &'a str,
        content_type: &'a [u8],
        body: Body,
    },
    /// The route's `fingerprint = ..`, as JSON.
    Value(Vec<u8>),
}

impl Request<'_> {
    pub(crate) fn fingerprint(&self, scope: &Scope, rules: Rules) -> Fingerprint {
        // In a body, a null may mean something else than an absent member does.
        let as_sent = rules.min(Rules::Version2);
        let mut hasher = Hasher::default();
        scope.write_to(&mut hasher);
        hasher.part(Kind::Method, self.method).part(Kind::Path, path::canonical(self.path.as_bytes(), as_sent));
        match &self.content {
            Content::Sent { query, content_type, body } => {
                write_meaning(&mut hasher, Kind::Query, form::canonical(query.as_bytes(), as_sent), query.as_bytes());
                body.write_to(&mut hasher, content_type, as_sent);
            }
            Content::Value(value) => write_meaning(&mut hasher, Kind::Value, json::canonical(value, rules), value),
        }
        if let Some(also) = &self.also {
            write_meaning(hasher.part(Kind::Also, ""), Kind::Value, json::canonical(also, rules), also);
        }
        Fingerprint { rules, digest: hasher.finish() }
    }

    /// Whether a record's fingerprint, which may follow older rules, is this request's. `own` follows today's.
    pub(crate) fn matches(&self, scope: &Scope, own: &Fingerprint, recorded: &Fingerprint) -> bool {
        // Version 2 gives today's digest for a value that had no null then.
        (recorded.rules != Rules::Version1 && recorded.digest == own.digest)
            || (recorded.rules != own.rules && *recorded == self.fingerprint(scope, recorded.rules))
    }
}

/// Writes the meaning of `bytes`, or themselves if they have none.
fn write_meaning(hasher: &mut Hasher, kind: Kind, meaning: Option<Vec<u8>>, bytes: &[u8]) {
    match meaning {
        Some(meaning) => hasher.part(kind, meaning),
        None => hasher.part(Kind::Bytes, bytes),
    };
}
