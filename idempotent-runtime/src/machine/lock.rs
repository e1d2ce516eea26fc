//! A route's `lock`.

use std::time::Duration;

use bytes::Bytes;

use super::seen::{Seen, State};
use super::terms::life_of_free_key;
use super::write::{Over, Page, Write};
use crate::key::StorageKey;
use crate::record::{Audit, Free, Open, Record, Secrets, Time, Token};
use crate::store::{Entry, Swap};

/// A plain lock lasts for a lease. That of a handler with steps names its key, and counts for as long as
/// that key's attempt runs or has steps to finish. So no crash can leave it free too early, or taken too long.
pub(crate) struct Lock {
    key: StorageKey,
    token: Token,
    value: Bytes,
    lease: Duration,
    /// Only if it names a key.
    held_until: Option<Time>,
}

/// What the attempt that a lock names means to another request.
pub(crate) enum Holder {
    Holds,
    HasLetGo,
    /// It has let go once this applies, which keeps an owner that is only frozen from starting a step.
    Lapsed(Swap),
}

impl Lock {
    pub(crate) fn plain(key: StorageKey, lease: Duration) -> Self {
        let token = Token::random();
        Self { key, token, value: Record::Lock(token).encode(), lease, held_until: None }
    }

    pub(crate) fn held(self, by: StorageKey, until: Time, secrets: &Secrets) -> Self {
        let value = secrets.seal(self.key, Record::HeldLock(self.token, *by.as_bytes()).encode());
        Self { value, held_until: Some(until), ..self }
    }

    pub(crate) fn key(&self) -> StorageKey {
        self.key
    }

    pub(crate) fn entry(&self, now: Time) -> Entry {
        let life = self.held_until.unwrap_or_default().saturating_sub(now).max(self.lease);
        Entry { value: self.value.clone(), life }
    }

    pub(super) fn is_held(&self) -> bool {
        self.held_until.is_some()
    }

    pub(super) fn renewal(&self, now: Time) -> Write {
        let expected = self.value.clone();
        Write { key: self.key, expected, new: Some(self.entry(now)), owner: self.token, over: Over::Nothing }
    }

    pub(super) fn release(&self) -> Page {
        (self.key, self.value.clone())
    }
}

impl Holder {
    pub(crate) fn of(seen: Option<&Seen>, secrets: &Secrets) -> Self {
        let Some(seen) = seen else { return Self::HasLetGo };
        match (seen.state(), seen.abandoned()) {
            (State::Running | State::Unfinished | State::Unknown(_) | State::Unreadable(_), _) => Self::Holds,
            (_, Some(Open { fingerprint, round, ttl, audit, .. })) => {
                let audit = Audit::closed(audit.as_deref());
                let free = Record::Free(Free { token: Token::random(), fingerprint, round, bound_above: None, audit });
                let new = Entry { value: secrets.seal(seen.key, free.encode()), life: life_of_free_key(round, ttl) };
                Self::Lapsed(seen.swap(new))
            }
            (_, None) => Self::HasLetGo,
        }
    }
}
