//! One attempt's claim on a key, and each version of its record.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::acquire::Keyed;
use super::decide::{Inheritance, age_of};
use super::settle::{Overwrites, Write};
use super::terms::{Terms, at_least_a_day};
use crate::key::StorageKey;
use crate::record::{Age, Audit, Free, Open, Progress, ProviderKeys, Record, Round, Secrets, Status, Token};
use crate::store::{Entry, Swap};

/// How long a claim that was given up stays blocked. Longer than any client resends.
const MARKER_LIFE: Duration = Duration::from_secs(60);
/// A store takes a life in whole milliseconds, and its clock ticks in them.
const STORE_ROUNDING: Duration = Duration::from_millis(2);

pub(super) struct Claim {
    pub(super) key: StorageKey,
    lease: Duration,
    secrets: Secrets,
    /// As it was claimed. The later steps are in the run's journal.
    pub(super) open: Open,
    /// What the store is believed to hold.
    pub(super) stored: Bytes,
    /// False from the sending of a write until it is known what the store holds.
    pub(super) is_certain: bool,
    /// When the last write that is known to have landed was sent. The lease lasts from no earlier.
    pub(super) confirmed: Instant,
    /// The attempt's age at some moment.
    clock: (Age, Instant),
    found: Option<Box<Found>>,
}

/// The record that a claim has replaced.
pub(super) struct Found {
    /// As the store holds it, and opened.
    pub(super) stored: Bytes,
    pub(super) record: Bytes,
    pub(super) life: Option<Duration>,
    /// When the claim began to look, and when it had the record.
    pub(super) asked: Instant,
    pub(super) seen: Instant,
}

impl Claim {
    /// For a key that holds nothing.
    pub(super) fn new(keyed: &Keyed<'_>, terms: &Terms, takes_steps: bool, secrets: Secrets) -> Self {
        let open = Open {
            token: Token::random(),
            fingerprint: keyed.fingerprint,
            round: Round::FIRST,
            status: Status::Running,
            retention: terms.retention(),
            ttl: terms.ttl,
            details: keyed.details.clone(),
            progress: takes_steps.then(|| Progress {
                age: Age::default() + terms.lease,
                resumable_until: terms.ttl,
                steps: Vec::new(),
            }),
            labels: Vec::new(),
            audit: None,
        };
        let now = Instant::now();
        Self {
            key: keyed.key,
            lease: terms.lease,
            stored: secrets.seal(keyed.key, open.encode()),
            secrets,
            open,
            is_certain: true,
            confirmed: now,
            clock: (Age::default(), now),
            found: None,
        }
    }

    /// The same claim, for a key that is free under a record.
    pub(super) fn replacing(&self, found: Found, round: Round) -> Self {
        let audit = Record::decode(&found.record).ok().and_then(|record| Audit::closed(record.audit()));
        self.over(found, Open { round, audit, ..self.open.clone() }, self.clock)
    }

    /// The same claim, going on with an abandoned attempt.
    pub(super) fn taking_over(&self, found: Found, abandoned: Open) -> Self {
        let Open { round, details, labels, audit, .. } = abandoned.clone();
        let mut open = Open { round, details, labels, audit, ..self.open.clone() };
        let mut clock = self.clock;
        if let Some(progress) = &abandoned.progress {
            let mut age = age_of(&abandoned, progress, found.life.unwrap_or_default());
            // The store's clock ran on while its reply came, and will while our writes go there.
            age.at_most = age.at_most.saturating_add(2 * (found.seen - found.asked) + STORE_ROUNDING);
            // Or the rounding would add up, and a client that retries quickly would shorten its own wait.
            age.at_least = age.at_least.saturating_sub(STORE_ROUNDING).max(progress.age.at_least);
            clock = (age, found.seen);
            let mut progress = progress.clone();
            progress.end_try(progress.age);
            open.progress = Some(Progress { age: age + self.lease, ..progress });
        }
        self.over(found, open, clock)
    }

    fn over(&self, found: Found, open: Open, clock: (Age, Instant)) -> Self {
        let (stored, found) = (self.seal(open.encode()), Some(Box::new(found)));
        Self {
            key: self.key,
            lease: self.lease,
            secrets: self.secrets.clone(),
            stored,
            open,
            is_certain: true,
            confirmed: Instant::now(),
            clock,
            found,
        }
    }

    fn seal(&self, record: Bytes) -> Bytes {
        self.secrets.seal(self.key, record)
    }

    /// For the record of this attempt's answer, or of its key once it is free.
    pub(super) fn closed_audit(&self) -> Option<Box<Audit>> {
        Audit::closed(self.open.audit.as_deref())
    }

    pub(super) fn age(&self) -> Age {
        self.clock.0 + self.clock.1.elapsed()
    }

    pub(super) fn provider_keys(&self) -> ProviderKeys {
        ProviderKeys { key: self.key, request: self.open.fingerprint.digest, round: self.open.round }
    }

    fn found(&self) -> Option<(&Found, Record<'_>)> {
        let found = self.found.as_deref()?;
        Some((found, Record::decode(&found.record).ok()?))
    }

    pub(super) fn inheritance(&self) -> Inheritance {
        match self.found() {
            Some((_, Record::Open(open))) if !open.is_blank() => Inheritance::Attempt,
            Some((_, Record::Free(free)))
                if free.bound_above.is_some() && free.fingerprint == self.open.fingerprint =>
            {
                Inheritance::Binding
            }
            _ => Inheritance::Nothing,
        }
    }

    /// The claim's own record, as it is first written.
    pub(super) fn entry(&self) -> Entry {
        Entry { value: self.stored.clone(), life: self.open.retention + self.lease }
    }

    /// Extends the lease, and records the steps as they now stand.
    pub(super) fn renewal(&self, progress: Option<&Progress>) -> Swap {
        let progress = progress.map(|progress| Progress { age: self.age() + self.lease, ..progress.clone() });
        let value = self.seal(Open { progress, ..self.open.clone() }.encode());
        Swap::exact(self.stored.clone(), Some(Entry { value, ..self.entry() }))
    }

    pub(super) fn store(&self, answer: Bytes) -> Write {
        self.write(Some(Entry { value: self.seal(answer), life: self.open.ttl }), Overwrites::FreeKey(self.open.round))
    }

    /// Frees the key for the same request, under the same provider keys.
    pub(super) fn bind(&self) -> Write {
        let entry = self.free_entry(self.open.round, Some(at_least_a_day(self.open.ttl) - self.open.ttl));
        self.write(Some(entry), Overwrites::FreeKey(self.open.round))
    }

    /// Frees the key for any request, under new provider keys.
    pub(super) fn next_round(&self) -> Write {
        self.write(Some(self.free_entry(self.open.round.next(), None)), Overwrites::FreeKey(self.open.round))
    }

    /// Leaves the record as a process would that died two leases ago.
    #[cfg(feature = "testing")]
    pub(super) fn abandon(&self) -> Write {
        let life = self.open.retention.saturating_sub(self.lease + 2 * STORE_ROUNDING);
        self.write(Some(Entry { value: self.stored.clone(), life }), Overwrites::OwnRecord)
    }

    fn free_entry(&self, round: Round, bound_above: Option<Duration>) -> Entry {
        let (token, fingerprint, audit) = (self.open.token, self.open.fingerprint, self.closed_audit());
        Entry {
            value: self.seal(Record::Free(Free { token, fingerprint, round, bound_above, audit }).encode()),
            life: at_least_a_day(self.open.ttl),
        }
    }

    /// Leaves the attempt open, for a retry or an operator.
    pub(super) fn leave_open(&self, status: Status, progress: Option<&Progress>) -> Write {
        let mut open = Open { status, ..self.open.clone() };
        if let Some(progress) = progress {
            let mut progress = Progress { age: self.age(), ..progress.clone() };
            progress.end_try(progress.age);
            // A run that has added nothing hands the record back, so that an owner who was only slow can go on.
            if let Some((_, Record::Open(abandoned))) = self.found()
                && open.progress.as_ref().is_some_and(|claimed| claimed.steps == progress.steps)
            {
                open.token = abandoned.token;
            }
            open.progress = Some(progress);
        }
        let entry = Entry { value: self.seal(open.encode()), life: open.retention };
        Write { ages_since: Some(Instant::now()), ..self.write(Some(entry), Overwrites::FreeKey(self.open.round)) }
    }

    /// Puts back what the claim found.
    pub(super) fn restore(&self) -> Write {
        let (entry, ages_since) = match self.found() {
            Some((_, Record::Open(open))) if open.is_blank() => (
                (self.open.round != Round::FIRST || open.audit.is_some())
                    .then(|| self.free_entry(self.open.round, None)),
                None,
            ),
            Some((_, Record::Open(Open { status, progress: Some(_), .. }))) => {
                let status = if status == Status::Stuck { status } else { Status::Ended };
                return Write {
                    overwrites: Overwrites::OwnRecord,
                    ..self.leave_open(status, self.open.progress.as_ref())
                };
            }
            // Byte for byte, so that its owner can still finish.
            Some((found, Record::Open(open))) => (
                Some(Entry { value: found.stored.clone(), life: found.life.unwrap_or(open.retention) }),
                Some(found.seen),
            ),
            Some((found, Record::Free(free))) => {
                let value = self.seal(Record::Free(Free { token: self.open.token, ..free }).encode());
                (Some(Entry { value, life: found.life.unwrap_or(at_least_a_day(self.open.ttl)) }), Some(found.seen))
            }
            _ => (None, None),
        };
        Write { ages_since, ..self.write(entry, Overwrites::OwnRecord) }
    }

    /// Puts back what the claim found, in a way that also keeps the claim from landing later.
    pub(super) fn withdraw(&self) -> Write {
        let mut write = self.restore();
        if self.inheritance() != Inheritance::Attempt {
            let marker = || Entry { value: Record::Marker(self.open.token).encode(), life: MARKER_LIFE };
            write.new.get_or_insert_with(marker);
            write.overwrites = Overwrites::Unclaimed(self.found.as_ref().map(|found| found.stored.clone()));
        }
        write
    }

    fn write(&self, new: Option<Entry>, overwrites: Overwrites) -> Write {
        Write {
            key: self.key,
            expected: self.stored.clone(),
            new,
            owner: self.open.token,
            overwrites,
            ages_since: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Fingerprint, Rules};
    use crate::store::millis;

    #[test]
    fn quick_retries_on_a_store_that_rounds_make_a_payment_no_older() {
        let fingerprint = Fingerprint { rules: Rules::Version2, digest: [0; 32] };
        let keyed = Keyed { key: [0; 32].into(), fingerprint, is_same: &|_| true, details: Bytes::new() };
        let fresh = || Claim::new(&keyed, &Terms::DEFAULT, true, Secrets::default());
        let (started, mut claim) = (Instant::now(), fresh());
        for _ in 0..1000 {
            let Entry { value, life } =
                claim.leave_open(Status::Ended, claim.open.progress.as_ref()).swap().new.unwrap();
            let Ok(Record::Open(open)) = Record::decode(&value) else { panic!("the record is not open") };
            let (life, now) = (Some(Duration::from_millis(millis(life))), Instant::now());
            claim =
                fresh().taking_over(Found { stored: value.clone(), record: value, life, asked: now, seen: now }, open);
        }
        let age = claim.age();
        assert!(age.at_least <= started.elapsed(), "{age:?}");
    }
}
