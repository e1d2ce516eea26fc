//! Winning a key, or learning why not.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::Engine;
use super::claim::{Claim, Found};
use super::decide::{Action, Claimant, action, earlier_run, has_answer, why_unknown};
use super::settle::Write;
use crate::key::StorageKey;
use crate::record::{Fingerprint, Record, Token};
use crate::rejection::Rejection;
use crate::store::{Entry, Inserted, StoreError, Swap};

/// A try is repeated only when it is outdated.
const MAX_TRIES: usize = 8;

/// A request with a key.
pub(crate) struct Keyed<'a> {
    pub(crate) key: StorageKey,
    pub(crate) fingerprint: Fingerprint,
    /// Whether a record with this fingerprint, which may follow older rules, is of the same request.
    pub(crate) is_same: &'a (dyn Fn(&Fingerprint) -> bool + Sync),
    /// Encoded [`Details`](crate::record::Details).
    pub(crate) details: Bytes,
}

/// A claim on its way to the store.
pub(super) struct Acquisition {
    /// For a key that holds nothing.
    first: Claim,
    /// For a key that holds a record to replace.
    second: Option<Box<Claim>>,
    is_won: bool,
    may_have_landed: bool,
    /// Set if the key holds an unknown outcome.
    pub(super) unknown_cause: Option<&'static str>,
}

/// How an acquisition ends, if not in a rejection.
pub(super) enum Acquired {
    Key,
    /// The bytes of an answered record.
    Answer(Bytes),
}

/// How one try to win the key ends.
enum Tried {
    Acquired(Acquired),
    Rejected(Rejection),
    /// The key has changed between two of the try's operations.
    Outdated,
}

/// What is found under a key, and what to do about it.
struct Sighting {
    stored: Bytes,
    /// Opened, and empty if it cannot be.
    record: Bytes,
    life: Option<Duration>,
    action: Action,
}

impl Acquisition {
    pub(super) fn new(claim: Claim) -> Self {
        Self { first: claim, second: None, is_won: false, may_have_landed: false, unknown_cause: None }
    }

    pub(super) fn token(&self) -> Token {
        self.first.open.token
    }

    pub(super) fn may_hold_key(&self) -> bool {
        self.is_won || self.may_have_landed
    }

    fn claim(&self) -> &Claim {
        self.second.as_deref().unwrap_or(&self.first)
    }

    pub(super) fn into_claim(self) -> Claim {
        self.second.map_or(self.first, |second| *second)
    }

    /// The write that gives the key back, if one is needed.
    pub(super) fn undo(&self) -> Option<Write> {
        match self.is_won {
            true => Some(self.claim().restore()),
            false => self.may_have_landed.then(|| self.claim().withdraw()),
        }
    }

    pub(super) async fn run(&mut self, engine: &Engine, claimant: &Claimant<'_>) -> Result<Acquired, Rejection> {
        for _ in 0..MAX_TRIES {
            match self.try_once(engine, claimant).await {
                Ok(Tried::Acquired(acquired)) => {
                    (self.is_won, self.may_have_landed) = (matches!(acquired, Acquired::Key), false);
                    return Ok(acquired);
                }
                Ok(Tried::Rejected(rejection)) => {
                    self.may_have_landed = false;
                    return Err(rejection);
                }
                Ok(Tried::Outdated) => {}
                Err(error) => {
                    // A second claim that was refused may have been the resend of one that landed.
                    self.may_have_landed &= error.may_have_written() || self.second.is_some();
                    break;
                }
            }
        }
        Err(Rejection::Unavailable)
    }

    async fn try_once(&mut self, engine: &Engine, claimant: &Claimant<'_>) -> Result<Tried, StoreError> {
        let (key, Entry { value, life }, asked) = (self.first.key, self.first.entry(), Instant::now());
        self.may_have_landed = true;
        let Inserted::Found { value, life } = engine.store.insert(key, value, life).await? else {
            self.second = None;
            return Ok(Tried::Acquired(Acquired::Key));
        };
        match engine.examine(key, value, life, claimant) {
            Sighting { action: Action::Replay, record, .. } => Ok(Tried::Acquired(Acquired::Answer(record))),
            // Boxed, to keep the future of a first request and of a replay small.
            sighting => Box::pin(self.contend(engine, claimant, sighting, asked)).await,
        }
    }

    async fn contend(
        &mut self,
        engine: &Engine,
        claimant: &Claimant<'_>,
        mut sighting: Sighting,
        asked: Instant,
    ) -> Result<Tried, StoreError> {
        let key = self.first.key;
        if sighting.action == Action::ReadLife {
            self.may_have_landed = self.second.is_some();
            let Some(Entry { value, life }) = engine.store.read(key).await? else { return Ok(Tried::Outdated) };
            sighting = engine.examine(key, value, Some(life), claimant);
        }
        let Sighting { stored, record, life, action } = sighting;
        let found = Found { stored: stored.clone(), record: record.clone(), life, asked, seen: Instant::now() };
        let abandoned = match Record::decode(&record) {
            Ok(Record::Open(open)) if action != Action::Confirm => Some(open),
            _ => None,
        };
        // The swap fails if the owner's lease has come back to life.
        let max_life = abandoned.as_ref().map(|open| open.retention);
        match (action, abandoned) {
            (Action::Replay, _) => return Ok(Tried::Acquired(Acquired::Answer(record))),
            (Action::Reject(Rejection::OutcomeUnknown), Some(open)) => {
                let cause = why_unknown(&open, life.unwrap_or_default());
                self.unknown_cause = cause.or(Some("it has steps, and this handler takes none"));
                return Ok(Tried::Rejected(Rejection::OutcomeUnknown));
            }
            (Action::Reject(rejection), _) => return Ok(Tried::Rejected(rejection)),
            (Action::Replace(round), _) => self.second = Some(Box::new(self.first.replacing(found, round))),
            (Action::TakeOver, Some(open)) => self.second = Some(Box::new(self.first.taking_over(found, open))),
            // It is written once more, because a store confirms only a write as replicated.
            (Action::Confirm, _) => {}
            (Action::ReadLife | Action::TakeOver, _) => return Ok(Tried::Outdated),
        }
        self.may_have_landed = true;
        let swap = Swap { max_life, ..Swap::exact(stored, Some(self.claim().entry())) };
        let is_won = engine.store.swap(key, swap).await.map_err(StoreError::after_resend)?;
        Ok(if is_won { Tried::Acquired(Acquired::Key) } else { Tried::Outdated })
    }
}

impl Engine {
    fn examine(&self, key: StorageKey, stored: Bytes, life: Option<Duration>, claimant: &Claimant<'_>) -> Sighting {
        let opened = self.settings.secrets.open(key, &stored);
        let action = match opened.as_deref().map_err(|cause| *cause).and_then(Record::decode) {
            // Its lease may have lapsed in an outage, but the attempt is known to be alive.
            Ok(Record::Open(open)) if open.token != claimant.token && self.attempts.contains(open.token) => {
                let is_same = (claimant.is_same_request)(&open.fingerprint);
                Action::Reject(if is_same { Rejection::InProgress } else { Rejection::KeyReused })
            }
            Ok(record) => action(&record, life, claimant),
            Err(cause) => {
                if let Some(count) = self.unreadable.count(&cause.to_string()) {
                    tracing::error!(storage_key = %key, count, "cannot read an idempotency record: {cause}");
                }
                Action::Reject(Rejection::RecordUnreadable)
            }
        };
        Sighting { stored, record: opened.unwrap_or_default(), life, action }
    }

    /// Answers from the record alone, for a process that is full or draining, and starts no handler.
    pub(super) async fn replay_only(&self, key: StorageKey, claimant: &Claimant<'_>) -> Result<Bytes, Rejection> {
        let Entry { value, life } = self.store.read(key).await.ok().flatten().ok_or(Rejection::Unavailable)?;
        match self.examine(key, value, Some(life), claimant) {
            Sighting { action: Action::Replay, record, .. } => Ok(record),
            Sighting { action: Action::Reject(rejection), .. } => Err(rejection),
            _ => Err(Rejection::Unavailable),
        }
    }

    /// What the key holds, opened.
    async fn look_up(&self, key: StorageKey) -> Result<Option<Entry>, Rejection> {
        let Some(entry) = self.store.read(key).await.map_err(|_| Rejection::Unavailable)? else { return Ok(None) };
        let value = self.settings.secrets.open(key, &entry.value).map_err(|_| Rejection::RecordUnreadable)?;
        Ok(Some(Entry { value, ..entry }))
    }

    /// Fails if this same request has run under its key, or if the store cannot tell.
    pub(crate) async fn ensure_unseen(&self, keyed: &Keyed<'_>) -> Result<(), Rejection> {
        let Some(entry) = self.look_up(keyed.key).await? else { return Ok(()) };
        let record = Record::decode(&entry.value).map_err(|_| Rejection::RecordUnreadable)?;
        earlier_run(&record, !self.is_alive(&record, entry.life), keyed.is_same).map_or(Ok(()), Err)
    }

    /// The bytes of the key's answered record. `None` if nothing is known to have run under it.
    pub(crate) async fn stored_answer(&self, key: StorageKey) -> Result<Option<Bytes>, Rejection> {
        let Some(entry) = self.look_up(key).await? else { return Ok(None) };
        let record = Record::decode(&entry.value).map_err(|_| Rejection::RecordUnreadable)?;
        has_answer(&record, !self.is_alive(&record, entry.life))
            .map(|has_answer| has_answer.then(|| entry.value.clone()))
    }

    /// Whether a live attempt is under this key. A failed read says no, so that the waiter goes on
    /// to meet the failure itself.
    pub(super) async fn is_running(&self, key: StorageKey) -> bool {
        let Ok(Some(entry)) = self.look_up(key).await else { return false };
        Record::decode(&entry.value).is_ok_and(|record| self.is_alive(&record, entry.life))
    }

    fn is_alive(&self, record: &Record<'_>, life: Duration) -> bool {
        matches!(record, Record::Open(open) if !open.is_abandoned(life) || self.attempts.contains(open.token))
    }
}
