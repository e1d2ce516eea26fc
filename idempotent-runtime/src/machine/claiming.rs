//! Winning a key: what a request does about each record that it finds there.

use bytes::Bytes;

use super::claim::{Claim, Keyed};
use super::lock::Lock;
use super::seen::{EXPIRED, OVERTAKEN, Seen, State};
use super::terms::Terms;
use crate::key::StorageKey;
use crate::record::{Pages, Record, Salt, Secrets, Time};
use crate::rejection::Rejection;
use crate::store::{Entry, Swap};

pub(crate) struct Claiming {
    /// For a key that holds nothing.
    fresh: Claim,
    /// For a key that holds a record to replace.
    over: Option<Box<Claim>>,
    may_rerun: bool,
}

pub(crate) enum Next {
    /// The bytes of an answered record.
    Replay(Bytes),
    /// With the cause, if the outcome is unknown.
    Reject(Rejection, Option<&'static str>),
    /// The key is won if this applies.
    Swap(Swap),
}

impl Claiming {
    pub(crate) fn new(
        keyed: &Keyed<'_>,
        terms: &Terms,
        takes_steps: bool,
        sealing: (Secrets, Option<Salt>),
        now: Time,
    ) -> Self {
        Self { fresh: Claim::new(keyed, terms, takes_steps, sealing, now), over: None, may_rerun: terms.rerun }
    }

    /// The key is won if this is written.
    pub(crate) fn insertion(&self) -> (StorageKey, Entry) {
        (self.fresh.key, self.fresh.entry())
    }

    pub(crate) fn inserted(&mut self) {
        self.over = None;
    }

    /// Whether a swap has been sent, which may land however later operations end.
    pub(crate) fn has_swapped(&self) -> bool {
        self.over.is_some()
    }

    pub(crate) fn meet(&mut self, seen: Seen, keyed: &Keyed<'_>) -> Next {
        let Ok(record) = seen.record() else { return Next::Reject(Rejection::RecordUnreadable, None) };
        let takes_steps = self.fresh.open.progress.is_some();
        let has_steps = match &record {
            // It was sent twice. It is written once more, because a store confirms only a write as replicated.
            Record::Open(open) if open.token == self.fresh.open.token => {
                return Next::Swap(Swap::exact(seen.entry.value.clone(), Some(self.claim().entry())));
            }
            record => matches!(record, Record::Open(open) if open.progress.is_some()),
        };
        let is_same = record.request().is_none_or(|(fingerprint, _)| (keyed.is_same)(&fingerprint));
        let unknown = |cause| Next::Reject(Rejection::OutcomeUnknown, Some(cause));
        let claim = match seen.state_of(&record) {
            State::Free => self.fresh.replacing(seen.clone(), is_same),
            _ if !is_same => return Next::Reject(Rejection::KeyReused, None),
            State::Bound => self.fresh.replacing(seen.clone(), is_same),
            State::Answered(_) | State::Returned => return Next::Replay(seen.opened.unwrap_or_default()),
            State::Unfinished if !takes_steps => return unknown("it has steps, and this handler takes none"),
            State::Unknown(cause @ (EXPIRED | OVERTAKEN)) => return unknown(cause),
            State::Unknown(cause) if has_steps != takes_steps => return unknown(cause),
            State::Unknown(cause) if !has_steps && !self.may_rerun => return unknown(cause),
            // Also steps that are stuck, because a deploy may have brought the remedy.
            state => match (state, seen.abandoned()) {
                (State::Unfinished | State::Unknown(_), Some(open)) => self.fresh.taking_over(seen.clone(), open),
                _ => return Next::Reject(state.refusal().unwrap_or(Rejection::Unavailable), None),
            },
        };
        let swap = seen.swap(claim.entry());
        self.over = Some(Box::new(claim));
        Next::Swap(swap)
    }

    /// The lock that goes with it, if it is for steps.
    pub(crate) fn lock(&self, lock: StorageKey) -> Option<Lock> {
        let Claim { key, open, .. } = self.claim();
        Some(Lock::held(lock, *key, open.progress.as_ref()?.tenure, open.life_of_parts()))
    }

    /// Its steps are taken under this lock from now on.
    pub(crate) fn locked(&mut self, lock: &Lock) {
        let claim = self.over.as_deref_mut().unwrap_or(&mut self.fresh);
        claim.open.progress.iter_mut().for_each(|progress| progress.tenure = lock.tenure());
    }

    /// Those of the steps that it has taken over.
    pub(crate) fn pages(&self) -> Option<&Pages> {
        Some(&self.claim().open.progress.as_ref()?.pages).filter(|pages| !pages.series.is_empty())
    }

    pub(crate) fn key(&self) -> StorageKey {
        self.fresh.key
    }

    pub(crate) fn is(&self, stored: &[u8]) -> bool {
        self.claim().stored == stored
    }

    fn claim(&self) -> &Claim {
        self.over.as_deref().unwrap_or(&self.fresh)
    }

    pub(super) fn into_claim(self) -> Claim {
        self.over.map_or(self.fresh, |over| *over)
    }
}
