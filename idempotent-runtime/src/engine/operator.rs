//! What an operator sees of a key, and how an unknown outcome is settled by hand.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::Engine;
use crate::key::StorageKey;
use crate::record::{Answer, OPEN_PREFIX, Open, Record};
use crate::store::{Entry, Progress, StoreError, Swap};

const CONCURRENT_READS: usize = 16;

/// A key, as it was when it was looked at.
#[derive(Clone, Debug)]
pub struct Inspection {
    key: StorageKey,
    state: KeyState,
    entry: Option<Entry>,
}

/// What a key holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyState {
    /// Nothing: the next request runs.
    Free,
    /// An attempt whose lease is alive.
    InProgress(AttemptDetails),
    /// An attempt that may have had its effect.
    Unknown(AttemptDetails),
    /// An answer that retries get.
    Answered {
        /// Its status.
        status: u16,
    },
    /// An answer that was sent but could not be stored.
    NotStored {
        /// Its status.
        status: u16,
    },
    /// Bytes that this release cannot read, and why.
    Unreadable(String),
}

/// The request behind an unfinished record. The texts come from the client: escape them for display.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AttemptDetails {
    /// The key that the client sent, or the first 255 bytes of a derived key's values, joined by `:`.
    pub client_key: String,
    /// The request's method.
    pub method: String,
    /// The request's path, without its query.
    pub path: String,
    /// When the attempt began, by its server's clock.
    pub started: SystemTime,
}

/// Why a key was not resolved.
#[derive(Debug)]
#[non_exhaustive]
pub enum ResolveError {
    /// The outcome is not unknown. An attempt that is alive is never resolved.
    NotUnknown,
    /// The key is no longer as it was inspected.
    Changed,
    /// The answer has a streamed body.
    StreamedAnswer,
    /// The store failed, and the key may or may not be resolved.
    Store(StoreError),
}

impl Inspection {
    fn new(key: StorageKey, entry: Option<Entry>) -> Self {
        let state = entry.as_ref().map_or(KeyState::Free, |entry| match Record::decode(&entry.value) {
            Ok(Record::Open(open)) if open.is_unknown(entry.life) => KeyState::Unknown(details(&open)),
            Ok(Record::Open(open)) => KeyState::InProgress(details(&open)),
            Ok(Record::Answered { answer, .. }) => KeyState::Answered { status: answer.status },
            Ok(Record::NotStored { status, .. }) => KeyState::NotStored { status },
            Ok(Record::Freed { .. }) => KeyState::Free,
            Ok(Record::Lock { .. }) => KeyState::Unreadable("this is a lock, and not a key's record".into()),
            Err(cause) => KeyState::Unreadable(cause.to_string()),
        });
        Self { key, entry: entry.filter(|_| state != KeyState::Free), state }
    }

    /// The key that was looked at.
    pub fn key(&self) -> StorageKey {
        self.key
    }

    /// What it held.
    pub fn state(&self) -> &KeyState {
        &self.state
    }

    /// How long until the key is new again, unless it is free.
    pub fn expires_in(&self) -> Option<Duration> {
        self.entry.as_ref().map(|entry| entry.life)
    }

    fn unknown_since(&self) -> Option<SystemTime> {
        match &self.state {
            KeyState::Unknown(details) => Some(details.started),
            _ => None,
        }
    }
}

fn details(open: &Open<'_>) -> AttemptDetails {
    AttemptDetails {
        client_key: open.client_key.into(),
        method: open.method.into(),
        path: open.path.into(),
        started: UNIX_EPOCH.checked_add(Duration::from_millis(open.started_ms)).unwrap_or(UNIX_EPOCH),
    }
}

impl Engine {
    pub(crate) async fn inspect(&self, key: StorageKey) -> Result<Inspection, StoreError> {
        Ok(Inspection::new(key, self.store.read(key).await?))
    }

    pub(crate) async fn unknown_outcomes(&self, progress: Progress<'_>) -> Result<Vec<Inspection>, StoreError> {
        let mut keys = self.store.inner.scan(OPEN_PREFIX, progress).await?;
        keys.sort_unstable();
        keys.dedup();
        let inspections = stream::iter(keys).map(|key| self.inspect(key)).buffered(CONCURRENT_READS);
        let mut unknown: Vec<Inspection> = inspections.try_collect().await?;
        unknown.retain(|inspection| inspection.unknown_since().is_some());
        unknown.sort_by_key(Inspection::unknown_since);
        Ok(unknown)
    }

    /// Records the true answer, or frees the key if there is none.
    pub(crate) async fn resolve(&self, seen: &Inspection, answer: Option<Answer<'_>>) -> Result<(), ResolveError> {
        let entry = seen.entry.as_ref().filter(|_| seen.unknown_since().is_some()).ok_or(ResolveError::NotUnknown)?;
        let Ok(Record::Open(open)) = Record::decode(&entry.value) else { return Err(ResolveError::NotUnknown) };
        let retention = open.retention();
        let value = answer.map(|answer| Record::Answered { fingerprint: open.fingerprint, answer }.encode());
        let new = value.clone().map(|value| Entry { value, life: retention });
        let swap = Swap { max_life: Some(retention), ..Swap::exact(entry.value.clone(), new) };
        // A swap that was resent fails on its own first copy.
        if self.store.swap(seen.key, swap).await? || self.store.read(seen.key).await?.map(|now| now.value) == value {
            tracing::info!(storage_key = %seen.key, answered = value.is_some(), "an unknown outcome was resolved");
            return Ok(());
        }
        Err(ResolveError::Changed)
    }
}

impl From<StoreError> for ResolveError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl fmt::Display for ResolveError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotUnknown => formatter.write_str("the key's outcome is not unknown, so there is nothing to resolve"),
            Self::Changed => formatter.write_str("the key has changed since it was inspected; inspect it again"),
            Self::StreamedAnswer => formatter.write_str("the answer's body is a stream; give it as bytes"),
            Self::Store(error) => write!(formatter, "the store failed, so inspect the key again: {error}"),
        }
    }
}

impl std::error::Error for ResolveError {}
