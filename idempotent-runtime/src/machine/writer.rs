//! What the store must get next. An attempt has one operation on its way at a time, so its writes never cross.

use std::time::Duration;

use bytes::Bytes;

use super::claim::Claim;
use super::end::Becomes;
use super::journal::Journal;
use super::lock::Lock;
use super::seen::OVERTAKEN;
use super::write::{Operation, Over, Page, Reply, Write};
use crate::key::StorageKey;
use crate::record::{Record, Status, Step, Time, page_key};
use crate::rejection::Rejection;
use crate::store::{DEADLINE, Entry, Swap};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
/// Short, so that service is normal soon after the store is back.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A last write that is this much larger than the record may be failing for its size.
const LARGER: usize = 256;
/// It is taken to, once it has failed this often while the store took a small write each time. That is
/// more tries than a slow link needs.
const MAX_STRIKES: u32 = 16;

#[derive(Default)]
pub(super) struct Writer {
    claim: Option<Claim>,
    lock: Option<Box<Lock>>,
    /// What is deleted once no steps are kept.
    pages: Vec<Page>,
    phase: Phase,
    sent: Option<Sent>,
    /// A third of the lease, so that one renewal may fail, and more are tried in its place.
    interval: Duration,
    due: Time,
    lock_due: Time,
    /// When the last write that is known to have landed was sent.
    confirmed: Time,
    /// Whether a write may have landed that the claim does not know of.
    is_uncertain: bool,
    /// Whether the handler waits for the next write.
    is_awaited: bool,
    has_lost: bool,
    answer: Option<(Bytes, Paging)>,
    /// The record of a transaction whose end is not known, and its step unless it is the answer's.
    commit: Option<Box<(Bytes, Option<Step>)>>,
    /// Of the writes after the handler's end.
    failures: u32,
    strikes: u32,
    must_probe: bool,
}

#[derive(Default)]
enum Phase {
    #[default]
    Renewing,
    /// The write is made once, so that a later copy knows an earlier one.
    Ending(Becomes, Option<Write>),
    /// The lock and the pages are deleted.
    Clearing(Becomes),
}

enum Sent {
    Renewal { record: Bytes, at: Time, is_awaited: bool },
    Lock,
    Steps(usize, Box<Page>),
    Answer,
    End { may_be_too_large: bool },
    Probe,
    Deletion,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Paging {
    Wanted,
    Done,
    No,
}

impl Writer {
    pub(super) fn new(
        claim: Option<Claim>,
        lock: Option<Box<Lock>>,
        pages: Vec<Page>,
        lease: Duration,
        now: Time,
    ) -> Self {
        let (interval, confirmed) = (lease / 3, claim.as_ref().map_or(now, |claim| claim.sent));
        let (due, lock_due) = (confirmed + interval, now + interval);
        Self { claim, lock, pages, interval, due, lock_due, confirmed, ..Self::default() }
    }

    pub(super) fn claim(&self) -> Option<&Claim> {
        self.claim.as_ref()
    }

    pub(super) fn holds_anything(&self) -> bool {
        self.claim.is_some() || self.lock.is_some()
    }

    /// From when the lease counts.
    pub(super) fn confirmed(&self) -> Time {
        self.confirmed
    }

    /// Has the record written before the handler goes on.
    pub(super) fn write_now(&mut self) {
        self.is_awaited = self.claim.is_some();
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.is_awaited || matches!(self.sent, Some(Sent::Renewal { is_awaited: true, .. }))
    }

    pub(super) fn add_label(&mut self, label: &str, write_by: Time) {
        if self.claim.as_mut().is_some_and(|claim| claim.open.add_label(label)) {
            self.due = self.due.min(write_by);
        }
    }

    pub(super) fn set_answer(&mut self, record: Bytes) {
        let is_first_round = self.claim.as_ref().is_none_or(|claim| claim.open.round.number() == 0);
        self.answer = Some((record, if is_first_round { Paging::No } else { Paging::Wanted }));
    }

    pub(super) fn answer(&self) -> Option<&Bytes> {
        self.answer.as_ref().map(|(record, _)| record)
    }

    pub(super) fn end(&mut self, becomes: Becomes) {
        (self.due, self.is_awaited) = (Time::ZERO, false);
        self.phase = if self.claim.is_some() { Phase::Ending(becomes, None) } else { Phase::Clearing(becomes) };
    }

    pub(super) fn becomes(&self) -> Option<Becomes> {
        match self.phase {
            Phase::Renewing => None,
            Phase::Ending(becomes, _) | Phase::Clearing(becomes) => Some(becomes),
        }
    }

    pub(super) fn is_done(&self) -> bool {
        matches!(self.phase, Phase::Clearing(_)) && self.lock.is_none() && self.pages.is_empty() && self.sent.is_none()
    }

    /// Whether a write has failed since the handler's end.
    pub(super) fn is_retrying(&self) -> bool {
        self.failures > 0
    }

    /// When there is something to send.
    pub(super) fn due(&self) -> Option<Time> {
        match self.phase {
            _ if self.sent.is_some() || self.is_done() => None,
            Phase::Renewing if self.is_awaited => Some(Time::ZERO),
            Phase::Renewing => {
                self.claim.as_ref().map(|_| self.due).into_iter().chain(self.lock.as_ref().map(|_| self.lock_due)).min()
            }
            Phase::Ending(..) | Phase::Clearing(_) => Some(self.due),
        }
    }

    pub(super) fn poll(&mut self, mut journal: Option<&mut Journal>, now: Time) -> Option<Operation> {
        let due = self.due().filter(|due| *due <= now)?;
        let (sent, operation) = match (&self.phase, &self.lock) {
            (Phase::Renewing, Some(lock)) if due == self.lock_due && !self.is_awaited => {
                self.lock_due = now + self.interval;
                (Sent::Lock, Operation::Write(lock.renewal()))
            }
            (Phase::Renewing, _) => self.page(journal.as_deref_mut()).or_else(|| self.renewal(journal, now))?,
            (Phase::Ending(..), _) => self.page(None).or_else(|| self.last_write(journal.as_deref(), now))?,
            (Phase::Clearing(_), lock) => (
                Sent::Deletion,
                Operation::Delete(lock.iter().map(|lock| lock.release()).chain(self.pages.clone()).collect()),
            ),
        };
        self.sent = Some(sent);
        Some(operation)
    }

    /// A page is only ever a gain. If its write fails, its contents stay in the record.
    fn page(&self, journal: Option<&mut Journal>) -> Option<(Sent, Operation)> {
        let claim = self.claim.as_ref()?;
        if let (Some((answer, Paging::Wanted)), None | Some(Becomes::Answered)) = (&self.answer, self.becomes()) {
            let key = page_key(claim.open.token, 0);
            let entry = Entry { value: claim.seal(key, answer.clone()), life: claim.open.ttl };
            return Some((Sent::Answer, Operation::Insert(key, entry)));
        }
        let (key, steps) = journal.filter(|_| self.commit.is_none())?.page()?;
        let value = claim.seal(key, Record::Page(steps.to_vec()).encode());
        let entry = Entry { value: value.clone(), life: claim.open.life_of_parts() };
        Some((Sent::Steps(steps.len(), Box::new((key, value))), Operation::Insert(key, entry)))
    }

    fn renewal(&mut self, journal: Option<&mut Journal>, now: Time) -> Option<(Sent, Operation)> {
        let write = self.sparing_commit(self.claim.as_ref()?.renewal(journal.map(|journal| journal.progress(now))));
        let (record, is_awaited) = (write.new.as_ref()?.value.clone(), std::mem::take(&mut self.is_awaited));
        self.due = now + self.interval;
        Some((Sent::Renewal { record, at: now, is_awaited }, Operation::Write(write)))
    }

    fn last_write(&mut self, journal: Option<&Journal>, now: Time) -> Option<(Sent, Operation)> {
        let (Phase::Ending(becomes, made), Some(claim)) = (&self.phase, &self.claim) else { return None };
        let write = made.clone().or_else(|| Some(self.sparing_commit(self.write_for(*becomes, journal, now)?)))?;
        if self.must_probe {
            let probe = Write { new: Some(claim.entry()), over: Over::Nothing, ..write };
            return Some((Sent::Probe, Operation::Write(self.sparing_commit(probe))));
        }
        let may_be_too_large = write.new.as_ref().is_some_and(|new| new.value.len() > claim.stored.len() + LARGER);
        self.phase = Phase::Ending(*becomes, Some(write.clone()));
        Some((Sent::End { may_be_too_large }, Operation::Write(write)))
    }

    fn write_for(&self, becomes: Becomes, journal: Option<&Journal>, now: Time) -> Option<Write> {
        let (claim, progress) = (self.claim.as_ref()?, || journal.map(|journal| journal.progress(now)));
        let leave_open = |status| claim.leave_open(status, progress(), journal.is_none_or(Journal::has_added));
        Some(match (becomes, &self.answer) {
            (Becomes::Answered, Some((_, Paging::Done))) => claim.store_round(),
            (Becomes::Answered, Some((answer, _))) => claim.store(answer.clone()),
            (Becomes::AsFound, _) => claim.restore(progress()),
            (Becomes::Withdrawn, _) => claim.withdraw(progress()),
            (Becomes::Bound, _) => claim.bind(),
            (Becomes::NextRound, _) => claim.next_round(),
            (Becomes::Unfinished, _) => leave_open(Status::Ended),
            (Becomes::Unknown(OVERTAKEN), _) => leave_open(Status::Overtaken),
            (Becomes::Unknown(_) | Becomes::Answered, _) => leave_open(Status::Stuck),
            #[cfg(feature = "testing")]
            (Becomes::Abandoned(lag), _) => claim.abandon(lag, now),
        })
    }

    fn sparing_commit(&self, write: Write) -> Write {
        if self.commit.is_some() { Write { over: Over::OnlyExpected, ..write } } else { write }
    }

    /// The error is for a handler that waits for this write.
    pub(super) fn on_reply(&mut self, reply: Reply, journal: Option<&mut Journal>, now: Time) -> Result<(), Rejection> {
        let Some(sent) = self.sent.take() else { return Ok(()) };
        if let (Reply::Refused(Some(found)), Some((record, _))) = (&reply, self.commit.as_deref())
            && found == record
        {
            self.committed(journal);
            return Ok(());
        }
        match (sent, reply) {
            (Sent::Renewal { record, at, .. }, Reply::Done) => self.confirm(record, at),
            (Sent::Renewal { is_awaited, .. }, Reply::Refused(_)) => {
                self.warn_of_loss();
                return if is_awaited { Err(Rejection::InProgress) } else { Ok(()) };
            }
            (Sent::Renewal { is_awaited, .. }, _) => {
                (self.is_uncertain, self.due) = (true, self.due.min(now + self.interval / 4));
                return if is_awaited { Err(Rejection::Unavailable) } else { Ok(()) };
            }
            (Sent::Lock, Reply::Done) => {}
            (Sent::Lock, Reply::Refused(_)) => self.warn_of_loss(),
            (Sent::Lock, _) => self.lock_due = now + self.interval / 4,
            (Sent::Steps(steps, page), Reply::Done) => {
                journal.into_iter().for_each(|journal| journal.paged(steps));
                self.pages.push(*page);
            }
            (Sent::Steps(..), _) => journal.into_iter().for_each(Journal::not_paged),
            (Sent::Answer, reply) => {
                let paging = if matches!(reply, Reply::Done) { Paging::Done } else { Paging::No };
                self.answer.iter_mut().for_each(|answer| answer.1 = paging);
            }
            (Sent::End { .. }, Reply::Done) => self.clear(journal.as_deref(), true),
            (Sent::End { .. }, Reply::Refused(_)) => self.clear(journal.as_deref(), false),
            (Sent::End { may_be_too_large }, reply) => {
                self.must_probe = may_be_too_large && !matches!(reply, Reply::Failed { is_busy: true });
                self.pause(now);
            }
            (Sent::Probe, Reply::Done) => self.strike(journal),
            (Sent::Probe, Reply::Refused(_)) => self.must_probe = false,
            (Sent::Deletion, Reply::NotDeleted(keys)) if keys.is_empty() => {
                (self.lock, self.pages) = (None, Vec::new())
            }
            (Sent::Deletion, Reply::NotDeleted(keys)) => {
                self.lock.take_if(|lock| !keys.contains(&lock.key()));
                self.pages.retain(|(key, _)| keys.contains(key));
                self.pause(now);
            }
            (Sent::Probe | Sent::Deletion, _) => self.pause(now),
        }
        Ok(())
    }

    fn confirm(&mut self, record: Bytes, sent: Time) {
        self.claim.iter_mut().for_each(|claim| claim.stored = record.clone());
        (self.confirmed, self.is_uncertain) = (sent, false);
    }

    fn warn_of_loss(&mut self) {
        if !std::mem::replace(&mut self.has_lost, true) {
            tracing::warn!("a running handler has lost its key or its lock");
        }
    }

    fn pause(&mut self, now: Time) {
        let pause = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << self.failures.min(8)));
        // A key's bytes are as good as random, and keep the writes of one outage out of step.
        let jitter = self.claim.as_ref().map_or(0, |claim| claim.key.as_bytes()[self.failures as usize % 32]);
        (self.due, self.failures) =
            (now + pause / 2 + pause * u32::from(jitter) / 512, self.failures.saturating_add(1));
    }

    fn strike(&mut self, journal: Option<&mut Journal>) {
        (self.strikes, self.must_probe) = (self.strikes + 1, false);
        if let (MAX_STRIKES, Phase::Ending(_, made)) = (self.strikes, &mut self.phase) {
            tracing::error!(
                "the store keeps refusing an answer or a step's value, as for its size, so it is not stored"
            );
            let status_only = |(answer, _): (Bytes, _)| Some(Record::decode(&answer).ok()?.status_only()?.encode());
            (*made, self.answer) = (None, self.answer.take().and_then(status_only).map(|record| (record, Paging::No)));
            journal.into_iter().for_each(Journal::forget_values);
        }
    }

    /// Steps that are kept keep their pages and their lock, and so do those that another attempt has taken over.
    fn clear(&mut self, journal: Option<&Journal>, is_recorded: bool) {
        let Some(becomes) = self.becomes() else { return };
        if !is_recorded && !matches!(becomes, Becomes::AsFound | Becomes::Withdrawn) {
            let storage_key = self.claim.as_ref().map(|claim| tracing::field::display(claim.key));
            tracing::warn!(storage_key, "a handler's end is not recorded: another attempt has its key");
        }
        let has_steps = journal.is_some_and(|journal| !journal.is_blank());
        if !is_recorded || has_steps && !matches!(becomes, Becomes::Answered | Becomes::NextRound) {
            self.lock.take_if(|lock| lock.is_held());
            self.pages.clear();
        }
        (self.phase, self.due) = (Phase::Clearing(becomes), Time::ZERO);
    }

    /// Whether a transaction can compare the record, byte for byte. If not, that is brought about.
    pub(super) fn prepare_fence(&mut self, journal: Option<&mut Journal>) -> bool {
        if self.sent.is_none() && (self.is_uncertain || self.page(journal).is_some()) {
            self.write_now();
        }
        self.sent.is_none() && !self.is_awaited
    }

    /// The write that a transaction must make, of its step or else of the answer.
    pub(super) fn fence(
        &mut self,
        step: Option<Step>,
        journal: Option<&Journal>,
        now: Time,
    ) -> Option<(StorageKey, Swap)> {
        let write = match (&step, journal.map(|journal| journal.progress(now))) {
            (Some(step), Some(mut progress)) => {
                progress.steps.push(step.clone());
                self.claim.as_ref()?.renewal(Some(progress))
            }
            _ => self.write_for(Becomes::Answered, None, now)?,
        };
        self.commit = Some(Box::new((write.new.as_ref()?.value.clone(), step)));
        // A renewal would make the fence fail, so it waits for as long as a commit may take.
        self.due = self.due.max(now + DEADLINE);
        // A vanished record fails it too: it may have been taken over and have expired since.
        Some((write.key, Swap { or_absent: false, ..write.swap(None) }))
    }

    pub(super) fn rolled_back(&mut self) {
        self.commit = None;
    }

    pub(super) fn committed(&mut self, journal: Option<&mut Journal>) {
        let Some((record, step)) = self.commit.take().map(|commit| *commit) else { return };
        self.confirm(record, self.confirmed);
        match (step, journal) {
            (Some(step), Some(journal)) => {
                journal.finish(step);
                self.due = self.due.min(self.confirmed + self.interval);
                if self.becomes().is_some() {
                    self.end(Becomes::Unfinished);
                }
            }
            _ => (self.phase, self.due) = (Phase::Clearing(Becomes::Answered), Time::ZERO),
        }
    }
}
