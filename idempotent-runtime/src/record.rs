//! What a key holds, and its bytes. `docs/format.md` specifies them; the order of variants and
//! fields is part of the format.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::fingerprint::Fingerprint;

const VERSION: u8 = 1;

/// How every record that is pending or unknown starts.
pub(crate) const OPEN_PREFIX: &[u8] = &[VERSION, 0];

/// Names one attempt, so that it recognises its own writes and no one else's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Token(pub(crate) [u8; 16]);

impl Token {
    pub(crate) fn random() -> Self {
        Self(Uuid::new_v4().into_bytes())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Record<'a> {
    /// An attempt that is running, or whose outcome is unknown.
    Open(#[serde(borrow)] Open<'a>),
    Answered {
        fingerprint: Fingerprint,
        #[serde(borrow)]
        answer: Answer<'a>,
    },
    NotStored {
        fingerprint: Fingerprint,
        status: u16,
    },
    /// A free key. It blocks a claim that was given up but may still be on its way.
    Freed {
        token: Token,
    },
    Lock {
        token: Token,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Open<'a> {
    pub(crate) token: Token,
    pub(crate) fingerprint: Fingerprint,
    /// The owner itself said that the outcome is unknown.
    pub(crate) ended: bool,
    /// A live record has more than this left to live: the excess is its lease.
    pub(crate) retention_ms: u64,
    /// Since the Unix epoch. For the operator; no decision reads it.
    pub(crate) started_ms: u64,
    pub(crate) client_key: &'a str,
    pub(crate) method: &'a str,
    pub(crate) path: &'a str,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Answer<'a> {
    pub(crate) status: u16,
    #[serde(borrow)]
    pub(crate) headers: Vec<(&'a str, Blob<'a>)>,
    pub(crate) body: Blob<'a>,
}

/// Bytes that are written in one piece, where serde would write a slice byte by byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) struct Blob<'a>(pub(crate) &'a [u8]);

impl Serialize for Blob<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl Open<'_> {
    pub(crate) fn retention(&self) -> Duration {
        Duration::from_millis(self.retention_ms)
    }

    pub(crate) fn is_unknown(&self, remaining: Duration) -> bool {
        self.ended || remaining <= self.retention()
    }
}

impl<'a> Record<'a> {
    pub(crate) fn encode(&self) -> Bytes {
        // Neither step can fail: every length is known, and the first makes room for the second.
        let size = postcard::serialize_with_flavor(self, postcard::ser_flavors::Size::default());
        let mut bytes = vec![VERSION; 1 + size.unwrap_or_default()];
        let _ = postcard::to_slice(self, &mut bytes[1..]);
        bytes.into()
    }

    pub(crate) fn decode(bytes: &'a [u8]) -> Result<Self, Unreadable> {
        match bytes {
            [VERSION, body @ ..] => match postcard::take_from_bytes(body) {
                Ok((record, [])) => Ok(record),
                _ => Err(Unreadable::Damaged),
            },
            [version, ..] => Err(Unreadable::Version(*version)),
            [] => Err(Unreadable::Damaged),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unreadable {
    Damaged,
    Version(u8),
}

impl fmt::Display for Unreadable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged => formatter.write_str("the record is damaged"),
            Self::Version(found) => {
                write!(formatter, "the record has format version {found}, and this release reads version {VERSION}")
            }
        }
    }
}
