//! One attempt's claim on a key, and each record that it can write there.

use std::time::Duration;

use bytes::Bytes;

use super::seen::{Seen, State};
use super::terms::{Terms, life_of_free_key};
use super::write::{Over, Write};
use crate::key::StorageKey;
use crate::record::{
    Answered, Audit, Fingerprint, Free, Open, Progress, ProviderKeys, Record, Round, Salt, Secrets, Status, Time, Token,
};
use crate::store::Entry;

/// How long a claim that was given up stays blocked. Longer than any client resends.
const MARKER_LIFE: Duration = Duration::from_secs(60);

/// A request with a key.
pub(crate) struct Keyed<'a> {
    pub(crate) key: StorageKey,
    pub(crate) fingerprint: Fingerprint,
    /// Whether a record with this fingerprint, which may follow older rules, is of the same request.
    pub(crate) is_same: &'a (dyn Fn(&Fingerprint) -> bool + Sync),
    /// Encoded [`Details`](crate::record::Details).
    pub(crate) details: Bytes,
}

pub(crate) struct Claim {
    pub(super) key: StorageKey,
    /// As it was claimed. The later steps are in the journal.
    pub(super) open: Open,
    /// What the store is believed to hold.
    pub(super) stored: Bytes,
    /// When it was sent. The lease lasts from no earlier.
    pub(super) sent: Time,
    lease: Duration,
    salt: Option<Salt>,
    secrets: Secrets,
    /// The record that it has replaced.
    found: Option<Box<Seen>>,
}

/// What the earlier attempts under a key have left to this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Inheritance {
    Nothing,
    /// A provider may have been called, so the key is bound to its request.
    Binding,
    /// An unknown outcome, or steps.
    Attempt,
}

impl Claim {
    /// For a key that holds nothing.
    pub(super) fn new(
        keyed: &Keyed<'_>,
        terms: &Terms,
        takes_steps: bool,
        (secrets, salt): (Secrets, Option<Salt>),
        now: Time,
    ) -> Self {
        let progress =
            || Progress { written: Some(now), lease: terms.lease, resumable_until: terms.ttl, ..<_>::default() };
        let open = Open {
            token: Token::random(),
            fingerprint: keyed.fingerprint,
            round: Round::new(0, salt),
            status: Status::Running,
            retention: terms.retention(),
            ttl: terms.ttl,
            details: keyed.details.clone(),
            progress: takes_steps.then(|| Box::new(progress())),
            labels: Vec::new(),
            audit: None,
        };
        let (key, stored) = (keyed.key, secrets.seal(keyed.key, open.encode()));
        Self { key, open, stored, sent: now, lease: terms.lease, salt, secrets, found: None }
    }

    /// The same claim, for a key that is free under a record. Only the same request keeps its provider keys.
    pub(super) fn replacing(&self, found: Seen, is_same: bool) -> Self {
        let mut open = self.open.clone();
        if let Ok(record) = found.record() {
            open.audit = Audit::closed(record.audit());
            match record.request() {
                Some(request) if is_same => keep_provider_keys(&mut open, request),
                Some((_, round)) => open.round = Round::new(round.number(), self.salt),
                None => {}
            }
        }
        self.over(found, open)
    }

    /// The same claim, going on with an abandoned attempt.
    pub(super) fn taking_over(&self, found: Seen, abandoned: Open) -> Self {
        let Open { fingerprint, round, details, mut progress, labels, audit, .. } = abandoned;
        progress.iter_mut().for_each(|progress| progress.lease = self.lease);
        let mut open = Open { details, progress, labels, audit, ..self.open.clone() };
        keep_provider_keys(&mut open, (fingerprint, round));
        self.over(found, open)
    }

    fn over(&self, found: Seen, open: Open) -> Self {
        let (stored, secrets) = (self.seal(self.key, open.encode()), self.secrets.clone());
        Self { open, stored, secrets, sent: found.at, found: Some(Box::new(found)), ..*self }
    }

    pub(super) fn seal(&self, key: StorageKey, record: Bytes) -> Bytes {
        self.secrets.seal(key, record)
    }

    /// Its own record, as it is first written.
    pub(super) fn entry(&self) -> Entry {
        Entry { value: self.stored.clone(), life: self.open.retention + self.lease }
    }

    pub(super) fn provider_keys(&self) -> ProviderKeys {
        ProviderKeys { key: self.key, request: self.open.fingerprint.digest, round: self.open.round }
    }

    /// What the record of its answer has beside that answer.
    pub(super) fn answered(&self) -> Answered<()> {
        let Open { fingerprint, round, .. } = self.open;
        Answered { fingerprint, round, answer: (), audit: Audit::closed(self.open.audit.as_deref()) }
    }

    pub(super) fn inheritance(&self) -> Inheritance {
        match self.found.as_deref().map(Seen::state) {
            Some(State::Unfinished | State::Unknown(_)) => Inheritance::Attempt,
            Some(State::Bound) => Inheritance::Binding,
            _ => Inheritance::Nothing,
        }
    }

    /// Extends the lease, and records the steps as they now stand.
    pub(super) fn renewal(&self, progress: Option<Progress>) -> Write {
        let progress = progress.map(|progress| Box::new(Progress { lease: self.lease, ..progress }));
        self.write(self.with_progress(progress).encode(), self.open.retention + self.lease, Over::Nothing)
    }

    pub(super) fn store(&self, answer: Bytes) -> Write {
        self.write(answer, self.open.ttl, self.any_free_key())
    }

    /// For an answer that lies in a page.
    pub(super) fn store_round(&self) -> Write {
        self.freeing(Record::AnsweredInPage, self.next(), self.open.retention)
    }

    /// Frees the key for the same request, under the same provider keys.
    pub(super) fn bind(&self) -> Write {
        let life = life_of_free_key(self.open.round, self.open.ttl);
        self.freeing(Record::Free, self.free(Some(life - self.open.ttl)), life)
    }

    /// Frees the key for any request, under new provider keys.
    pub(super) fn next_round(&self) -> Write {
        self.freeing(Record::Free, self.next(), self.open.retention)
    }

    /// Leaves the attempt open, for a retry or an operator. A run that has added nothing hands the record
    /// back, so that an owner who was only slow can go on, and a resolution can still be amended.
    pub(super) fn leave_open(&self, status: Status, progress: Option<Progress>, has_added: bool) -> Write {
        let mut open = Open { status, ..self.with_progress(progress.map(Box::new)) };
        if !has_added && let Some(Ok(Record::Open(abandoned))) = self.found.as_deref().map(Seen::record) {
            open.token = abandoned.token;
        }
        self.write(open.encode(), open.retention, self.any_free_key())
    }

    /// Puts back what the claim found. `progress` is that of the steps that it has taken over.
    pub(super) fn restore(&self, progress: Option<Progress>) -> Write {
        let deletion = self.write_entry(None, Over::Nothing);
        let Some(found) = self.found.as_deref() else { return deletion };
        let put_back = |free, life| Write { over: Over::Nothing, ..self.freeing(Record::Free, free, life) };
        match (found.record(), self.inheritance(), progress) {
            (Ok(Record::Open(open)), Inheritance::Attempt, progress @ Some(_)) => {
                let status = if open.status == Status::Stuck { Status::Stuck } else { Status::Ended };
                Write { over: Over::Nothing, ..self.leave_open(status, progress, false) }
            }
            // As it was, so that its owner can still finish.
            (_, Inheritance::Attempt, _) => self.write_entry(Some(found.entry.clone()), Over::Nothing),
            // Under a new token, so that no late copy of the claim lands on it.
            (Ok(Record::Free(free)), ..) => put_back(Free { token: self.open.token, ..free }, found.entry.life),
            _ if self.open.round == Round::new(0, self.salt) && self.open.audit.is_none() => deletion,
            _ => put_back(self.free(None), life_of_free_key(self.open.round, self.open.ttl)),
        }
    }

    /// The same for a claim that may not have landed, in a way that keeps it from landing later.
    pub(super) fn withdraw(&self, progress: Option<Progress>) -> Write {
        let mut write = self.restore(progress);
        if self.inheritance() != Inheritance::Attempt {
            write
                .new
                .get_or_insert_with(|| Entry { value: Record::Marker(self.open.token).encode(), life: MARKER_LIFE });
            write.over = Over::Unclaimed(self.found.as_ref().map(|found| found.entry.value.clone()));
        }
        write
    }

    /// Leaves what is recorded as a process would that died, once its lease and then `lag` have passed.
    #[cfg(feature = "testing")]
    pub(super) fn abandon(&self, lag: Duration, now: Time) -> Write {
        let opened = self.secrets.open(self.key, &self.stored);
        let entry = self.entry();
        let Some(mut open) = (Seen { key: self.key, entry, opened, at: now, is_alive: false }).abandoned() else {
            return self.restore(None);
        };
        open.progress.iter_mut().for_each(|progress| progress.age = progress.age + self.lease + lag);
        self.write(open.encode(), open.retention, Over::Nothing)
    }

    /// No request has had the next round, so its record names none.
    fn next(&self) -> Free {
        let round = Round::Number(self.open.round.number().wrapping_add(1));
        Free { fingerprint: Fingerprint::NONE, round, ..self.free(None) }
    }

    fn free(&self, bound_above: Option<Duration>) -> Free {
        let Answered { fingerprint, round, audit, .. } = self.answered();
        Free { token: self.open.token, fingerprint, round, bound_above, audit }
    }

    /// A record that has only a round is not sealed, so that it can outlast its secret.
    fn freeing(&self, kind: fn(Free) -> Record<'static>, free: Free, life: Duration) -> Write {
        let (is_only_round, over) =
            (free.fingerprint == Fingerprint::NONE && free.audit.is_none(), self.any_free_key());
        let value = kind(free).encode();
        if is_only_round { self.write_entry(Some(Entry { value, life }), over) } else { self.write(value, life, over) }
    }

    fn any_free_key(&self) -> Over {
        Over::FreeKey(self.open.round.number())
    }

    fn with_progress(&self, progress: Option<Box<Progress>>) -> Open {
        let Open { details, labels, audit, .. } = &self.open;
        Open { details: details.clone(), labels: labels.clone(), audit: audit.clone(), progress, ..self.open }
    }

    fn write(&self, record: Bytes, life: Duration, over: Over) -> Write {
        self.write_entry(Some(Entry { value: self.seal(self.key, record), life }), over)
    }

    fn write_entry(&self, new: Option<Entry>, over: Over) -> Write {
        Write { key: self.key, expected: self.stored.clone(), new, owner: self.open.token, over }
    }
}

fn keep_provider_keys(open: &mut Open, (fingerprint, round): (Fingerprint, Round)) {
    open.round = round;
    // Those of version 1 do not depend on it, and today's rules know more spellings.
    if round != Round::Version1 {
        open.fingerprint = fingerprint;
    }
}
