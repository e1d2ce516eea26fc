//! What a key holds, and its bytes. `docs/format.md` specifies them. The order of the variants and
//! fields of every type in this module is part of the format.

mod audit;
mod progress;
mod request;
mod seal;
#[cfg(test)]
mod tests;
mod v1;
mod v2;

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(crate) use self::audit::{Audit, Resolved, Undo};
pub(crate) use self::progress::{Age, Doubt, Pages, Progress, Remedies, Step, Tenure, Time, page_key};
pub(crate) use self::request::{
    Details, Fingerprint, LONGEST_NAME, LONGEST_NOTE, ProviderKeys, Round, Rules, Salt, now_ms, shortened,
};
pub(crate) use self::seal::Secrets;
use crate::digest::Digest;

const VERSION: u8 = 3;
/// The third byte of a record whose fields follow as they are.
const UNSEALED: u8 = 0;
const SEALED: u8 = 1;

/// Bounds the record of a handler that asks for a provider key for each of many items.
const MAX_LABELS: usize = 16;

const OPEN: u8 = 0;
const ANSWERED: u8 = 1;
const NOT_STORED: u8 = 2;
const FREE: u8 = 5;
const RETURNED: u8 = 6;
const PAGE: u8 = 7;
const ANSWERED_IN_PAGE: u8 = 8;
const HELD: u8 = 9;

/// How every open record starts, in each version.
pub(crate) const OPEN_PREFIXES: [&[u8]; 3] = [&[v1::VERSION, OPEN], &[v2::VERSION, OPEN], &[VERSION, OPEN]];

/// Names one attempt, so that it recognises its own writes and no one else's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Token(pub(crate) [u8; 16]);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Record<'a> {
    Open(Open),
    Answered(Answered<Answer<'a>>),
    /// The result of a plain function, as JSON.
    Returned(Answered<Blob<'a>>),
    /// Only the status is kept.
    NotStored(Answered<u16>),
    Free(Free),
    /// The answer lies in the one page of the series that has this record's token. Once that has
    /// expired, the key is free. So a round outlasts its answer.
    AnsweredInPage(Free),
    Page(Vec<Step>),
    /// A free key with nothing to remember. It blocks a claim that was given up but may still land.
    Marker(Token),
    Lock(Token),
    /// A lock that counts for as long as the attempt under this storage key runs or has steps to finish.
    /// The last token is its [`Tenure::token`].
    HeldLock(Token, Digest, Token),
}

/// An attempt that is running, or that has ended without an answer to keep.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Open {
    pub(crate) token: Token,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) round: Round,
    pub(crate) status: Status,
    /// A running attempt's record has more than this left to live. The excess is its lease.
    pub(crate) retention: Duration,
    /// How long to keep an answer or a round that an operator writes.
    pub(crate) ttl: Duration,
    /// [`Details`], which only an operator decodes.
    pub(crate) details: Bytes,
    /// Only if the attempt's handler takes `Steps`.
    pub(crate) progress: Option<Box<Progress>>,
    /// What the handler has asked `downstream_key` for, as far as is known.
    pub(crate) labels: Vec<String>,
    pub(crate) audit: Option<Box<Audit>>,
}

/// What an attempt has said of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Status {
    Running,
    Ended,
    /// It has ended, and no retry of the same code is expected to finish its steps.
    Stuck,
    /// Another request may have had its lock, so what its steps have read may no longer be true.
    Overtaken,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Answered<T> {
    pub(crate) fingerprint: Fingerprint,
    pub(crate) round: Round,
    pub(crate) answer: T,
    pub(crate) audit: Option<Box<Audit>>,
}

/// The status that stands for the result of a plain function.
pub(crate) const RETURNED_STATUS: u16 = 200;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Answer<'a> {
    pub(crate) status: u16,
    #[serde(borrow)]
    pub(crate) headers: Vec<(&'a str, Blob<'a>)>,
    pub(crate) body: Blob<'a>,
    /// The text of the error that the answer was made from, which middleware may render.
    pub(crate) error: Option<&'a str>,
}

/// A free key that remembers which provider keys its next attempt gets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Free {
    /// Of the attempt that wrote it, so that a claim which was given up cannot land on it later.
    pub(crate) token: Token,
    /// Of the last request.
    pub(crate) fingerprint: Fingerprint,
    pub(crate) round: Round,
    /// Other requests are refused while the record has more than this left to live.
    pub(crate) bound_above: Option<Duration>,
    pub(crate) audit: Option<Box<Audit>>,
}

/// Bytes that are written in one piece, where serde would write a slice byte by byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) struct Blob<'a>(pub(crate) &'a [u8]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unreadable {
    Damaged,
    /// A lock or a page, where the record of a key was looked for.
    NoKey,
    SecretMissing,
    Version(u8),
}

impl Token {
    pub(crate) fn random() -> Self {
        Self(Uuid::new_v4().into_bytes())
    }
}

impl Open {
    /// Says whether the label is new, and kept.
    pub(crate) fn add_label(&mut self, label: &str) -> bool {
        let is_kept = self.labels.len() < MAX_LABELS && self.labels.iter().all(|known| known != label);
        self.labels.extend(is_kept.then(|| label.into()));
        is_kept
    }

    /// For its pages and its lock. They must outlast the record, which each retry writes anew.
    pub(crate) fn life_of_parts(&self) -> Duration {
        self.retention.saturating_add(self.ttl)
    }

    /// A server can die before it has written a label, and version 1 kept none.
    pub(crate) fn may_lack_labels(&self) -> bool {
        let is_whole =
            self.status != Status::Running && self.round != Round::Version1 && self.labels.len() < MAX_LABELS;
        self.progress.is_none() && !is_whole
    }

    pub(crate) fn encode(&self) -> Bytes {
        encode(&[VERSION, OPEN, UNSEALED], self)
    }
}

impl Answered<()> {
    pub(crate) fn with<T>(self, answer: T) -> Answered<T> {
        Answered { fingerprint: self.fingerprint, round: self.round, answer, audit: self.audit }
    }
}

impl<'a> Record<'a> {
    pub(crate) fn encode(&self) -> Bytes {
        match self {
            Self::Open(open) => open.encode(),
            Self::Answered(answered) => encode(&[VERSION, ANSWERED, UNSEALED], answered),
            Self::Returned(returned) => encode(&[VERSION, RETURNED, UNSEALED], returned),
            Self::NotStored(answered) => encode(&[VERSION, NOT_STORED, UNSEALED], answered),
            Self::Free(free) => encode(&[VERSION, FREE, UNSEALED], free),
            Self::AnsweredInPage(free) => encode(&[VERSION, ANSWERED_IN_PAGE, UNSEALED], free),
            Self::Page(steps) => encode(&[VERSION, PAGE, UNSEALED], steps),
            Self::HeldLock(token, holder, tenure) => encode(&[VERSION, HELD, UNSEALED], &(token, holder, tenure)),
            // They say nothing about a request, and servers of every version must honour them.
            Self::Marker(token) => encode(&[v1::VERSION], &v1::Record::Marker(*token)),
            Self::Lock(token) => encode(&[v1::VERSION], &v1::Record::Lock(*token)),
        }
    }

    pub(crate) fn audit(&self) -> Option<&Audit> {
        match self {
            Self::Open(Open { audit, .. })
            | Self::Answered(Answered { audit, .. })
            | Self::Returned(Answered { audit, .. })
            | Self::NotStored(Answered { audit, .. })
            | Self::Free(Free { audit, .. }) => audit.as_deref(),
            _ => None,
        }
    }

    /// Of the request that has had the key.
    pub(crate) fn request(&self) -> Option<(Fingerprint, Round)> {
        match self {
            Self::Open(Open { fingerprint, round, .. })
            | Self::Answered(Answered { fingerprint, round, .. })
            | Self::Returned(Answered { fingerprint, round, .. })
            | Self::NotStored(Answered { fingerprint, round, .. })
            | Self::Free(Free { fingerprint, round, .. }) => Some((*fingerprint, *round)),
            _ => None,
        }
    }

    /// An answer as it is kept when it cannot be stored, or has been erased.
    pub(crate) fn status_only(&self) -> Option<Record<'static>> {
        let answer = match self {
            Self::Answered(first) => first.answer.status,
            Self::Returned(_) => RETURNED_STATUS,
            Self::NotStored(first) => first.answer,
            _ => return None,
        };
        let (fingerprint, round) = self.request()?;
        Some(Record::NotStored(Answered { fingerprint, round, answer, audit: None }))
    }

    pub(crate) fn decode(bytes: &'a [u8]) -> Result<Self, Unreadable> {
        match bytes {
            [VERSION, OPEN, UNSEALED, fields @ ..] => decode(fields).map(Self::Open),
            [VERSION, PAGE, UNSEALED, fields @ ..] => decode(fields).map(Self::Page),
            [VERSION, ANSWERED_IN_PAGE, UNSEALED, fields @ ..] => decode(fields).map(Self::AnsweredInPage),
            [VERSION, HELD, UNSEALED, fields @ ..] => {
                decode(fields).map(|(token, holder, tenure)| Self::HeldLock(token, holder, tenure))
            }
            [v2::VERSION, OPEN, UNSEALED, fields @ ..] => {
                decode::<v2::Open>(fields).map(|open| Self::Open(open.into()))
            }
            [v2::VERSION | VERSION, kind, UNSEALED, fields @ ..] => match *kind {
                ANSWERED => decode(fields).map(Self::Answered),
                RETURNED => decode(fields).map(Self::Returned),
                NOT_STORED => decode(fields).map(Self::NotStored),
                FREE => decode(fields).map(Self::Free),
                _ => Err(Unreadable::Damaged),
            },
            [v1::VERSION, fields @ ..] => decode::<v1::Record<'_>>(fields).map(Self::from),
            [v2::VERSION | VERSION, ..] | [] => Err(Unreadable::Damaged),
            [version, ..] => Err(Unreadable::Version(*version)),
        }
    }
}

impl<'a> From<v1::Record<'a>> for Record<'a> {
    fn from(record: v1::Record<'a>) -> Self {
        let (fingerprint, round) = (|digest| Fingerprint { rules: Rules::Version1, digest }, Round::Version1);
        match record {
            v1::Record::Open { token, digest, has_ended, retention_ms, started_ms, client_key, method, path } => {
                let details = Details { started_ms, caller: Vec::new(), client_key, method, path, note: "" };
                let retention = Duration::from_millis(retention_ms);
                Self::Open(Open {
                    token,
                    fingerprint: fingerprint(digest),
                    round,
                    status: if has_ended { Status::Ended } else { Status::Running },
                    retention,
                    ttl: retention,
                    details: details.encode(),
                    progress: None,
                    labels: Vec::new(),
                    audit: None,
                })
            }
            v1::Record::Answered { digest, status, headers, body } => {
                let answer = Answer { status, headers, body, error: None };
                Self::Answered(Answered { fingerprint: fingerprint(digest), round, answer, audit: None })
            }
            v1::Record::NotStored { digest, status } => {
                Self::NotStored(Answered { fingerprint: fingerprint(digest), round, answer: status, audit: None })
            }
            v1::Record::Marker(token) => Self::Marker(token),
            v1::Record::Lock(token) => Self::Lock(token),
        }
    }
}

/// Whether the stored bytes, sealed or not, are those of a key that has its answer.
pub(crate) fn is_finished(stored: &[u8]) -> bool {
    matches!(stored, [v1::VERSION..=VERSION, ANSWERED | NOT_STORED | RETURNED, ..])
}

/// Whether they are those of an answer that a retry can be given.
pub(crate) fn has_body(stored: &[u8]) -> bool {
    matches!(stored, [_, ANSWERED | RETURNED, ..])
}

fn encode(head: &[u8], fields: &impl Serialize) -> Bytes {
    // Neither step can fail: every length is known, and the first makes room for the second.
    let size = postcard::serialize_with_flavor(fields, postcard::ser_flavors::Size::default());
    let mut bytes = vec![0; head.len() + size.unwrap_or_default()];
    bytes[..head.len()].copy_from_slice(head);
    let _ = postcard::to_slice(fields, &mut bytes[head.len()..]);
    bytes.into()
}

fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Unreadable> {
    match postcard::take_from_bytes(bytes) {
        Ok((fields, [])) => Ok(fields),
        _ => Err(Unreadable::Damaged),
    }
}

impl Serialize for Blob<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged => formatter.write_str("the record is damaged, or belongs to another key"),
            Self::NoKey => formatter.write_str("this is a lock or a page, and not a key's record"),
            Self::SecretMissing => {
                formatter.write_str("the record is sealed, and its secret is not among the given ones")
            }
            Self::Version(found) => {
                write!(formatter, "the record has format version {found}, and this release reads up to {VERSION}")
            }
        }
    }
}
