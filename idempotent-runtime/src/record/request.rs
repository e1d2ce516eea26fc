//! What a record says about its request, and the provider keys that follow from it.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Unreadable;
use crate::digest::{Digest, Hasher, Kind};
use crate::key::{Scope, StorageKey};

/// The most bytes that a record keeps of a name, and of a note or a reason.
pub(crate) const LONGEST_NAME: usize = 255;
pub(crate) const LONGEST_NOTE: usize = 1024;

/// What a request means, as a hash. A respelled request has the same one, a changed request another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    pub(crate) rules: Rules,
    pub(crate) digest: Digest,
}

/// Which spellings a fingerprint ignores. A record is matched by the rules that it was written under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Rules {
    Version1,
    Version2,
    /// As version 2, but a typed value's members that are null count as absent.
    Version3,
}

/// Which provider keys an attempt gets. A provider repeats a decline under its key, so a key that is
/// freed after one moves on to the next round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Round {
    /// The keys of format version 1, which its unknown outcomes keep.
    Version1,
    Number(u32),
    Salted(u32, Salt),
}

/// What sets one application's provider keys apart: its prefix or schema, and its secret. It is kept
/// with each payment, whose keys so outlast a change of those.
pub(crate) type Salt = [u8; 16];

/// For the operator. No decision reads it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Details<'a> {
    /// Since the Unix epoch, by the server's clock.
    pub(crate) started_ms: u64,
    /// The values of the scope.
    #[serde(borrow)]
    pub(crate) caller: Vec<&'a str>,
    pub(crate) client_key: &'a str,
    pub(crate) method: &'a str,
    pub(crate) path: &'a str,
    pub(crate) note: &'a str,
}

/// The keys that one request hands to providers in one round.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProviderKeys {
    pub(crate) key: StorageKey,
    pub(crate) request: Digest,
    pub(crate) round: Round,
}

impl<'a> Details<'a> {
    /// The `method` of a plain function. No HTTP method has brackets.
    pub(crate) const ONCE: &'static str = "(once)";

    pub(crate) fn starting_now(scope: &'a Scope, key: &'a str, method: &'a str, path: &'a str, note: &'a str) -> Self {
        let caller = scope.values().iter().map(|value| shortened(value, LONGEST_NAME)).collect();
        let (client_key, note) = (shortened(key, LONGEST_NAME), shortened(note, LONGEST_NOTE));
        Self { started_ms: now_ms(), caller, client_key, method, path, note }
    }

    pub(crate) fn encode(&self) -> Bytes {
        super::encode(&[], self)
    }

    pub(crate) fn decode(bytes: &'a [u8]) -> Result<Self, Unreadable> {
        super::decode(bytes)
    }
}

pub(crate) fn now_ms() -> u64 {
    u64::try_from(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis()).unwrap_or(u64::MAX)
}

/// The whole characters within the first `bytes`.
pub(crate) fn shortened(text: &str, bytes: usize) -> &str {
    (0..=bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

impl Fingerprint {
    /// That of no request.
    pub(crate) const NONE: Self = Self { rules: Rules::Version3, digest: [0; 32] };
}

impl Round {
    pub(crate) fn new(number: u32, salt: Option<Salt>) -> Self {
        salt.map_or(Self::Number(number), |salt| Self::Salted(number, salt))
    }

    /// The first is 0.
    pub(crate) fn number(self) -> u32 {
        match self {
            Self::Version1 => 0,
            Self::Number(number) | Self::Salted(number, _) => number,
        }
    }
}

impl ProviderKeys {
    /// For a request with no key.
    pub(crate) fn random() -> Self {
        Self { key: StorageKey::random(), request: Digest::default(), round: Round::Number(0) }
    }

    pub(crate) fn named(&self, name: &str) -> Uuid {
        let mut hasher = Hasher::default();
        hasher.part(Kind::StorageKey, self.key.as_bytes());
        if self.round != Round::Version1 {
            hasher.part(Kind::Fingerprint, self.request).part(Kind::Round, self.round.number().to_be_bytes());
        }
        if let Round::Salted(_, salt) = self.round {
            hasher.part(Kind::Salt, salt);
        }
        let digest = hasher.part(Kind::Label, name).finish();
        // Shaped as version 4, which is the one that some providers insist on.
        uuid::Builder::from_random_bytes(std::array::from_fn(|index| digest[index])).into_uuid()
    }
}
