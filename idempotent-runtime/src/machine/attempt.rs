//! One run of a handler: what it may do, and what each thing that it does means for its key.

use std::time::Duration;

use bytes::Bytes;
use uuid::Uuid;

use super::claim::{Claim, Inheritance};
use super::claiming::Claiming;
use super::end::{Becomes, Effect, Facts, Outcome, Said};
use super::journal::{Journal, Meeting};
use super::lock::Lock;
use super::seen::{CANNOT_PASS, OVERTAKEN};
use super::terms::Terms;
use super::write::{Operation, Page, Reply};
use super::writer::Writer;
use crate::key::StorageKey;
use crate::record::{Age, Answered, ProviderKeys, Remedies, Step, Time, Token, has_body};
use crate::rejection::Rejection;
use crate::store::Swap;
use crate::telemetry::StepCounts;

/// A handler is logged when it has run for this many leases, and each time that doubles.
const SUSPICIOUS_LEASES: u32 = 4;
/// A handler that ends this soon after it has asked for a provider key needs no write for its label.
const LABEL_DELAY: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Attempt {
    stage: Stage,
    terms: Terms,
    takes: Option<Takes>,
    effect: Effect,
    /// Set when the handler first asks for a provider key.
    provider_keys: Option<Box<ProviderKeys>>,
    /// Only with `Steps`. Without a key, it only knows their names.
    journal: Option<Box<Journal>>,
    this_try: Option<Try>,
    writer: Writer,
    began: Time,
    suspicious_after: Duration,
    stop: Option<Stop>,
    counts: StepCounts,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    /// The extractors and the attribute's expressions run.
    #[default]
    Preparing,
    Running,
    /// The handler's answer is read, and its transaction committed.
    Returned(Becomes),
    Ended,
}

#[derive(Clone, Copy)]
struct Try {
    began: Time,
    can_ask: bool,
    is_repeat: bool,
    is_sent: bool,
}

/// What a request has taken before its handler may run.
#[derive(Default)]
pub(crate) struct Holdings {
    pub(crate) claiming: Option<Claiming>,
    /// Whether the claim may not have landed, and may yet.
    pub(crate) is_unsure: bool,
    pub(crate) lock: Option<Box<Lock>>,
    /// Whether the steps that it has taken over have lost their lock.
    pub(crate) is_overtaken: bool,
    /// Those of the steps that it has taken over, and what they hold.
    pub(crate) pages: (Vec<Page>, Vec<Step>),
}

/// The handle through which a handler speaks of its effects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Takes {
    Attempt,
    Steps,
}

/// What the client gets in place of the handler's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Rejected(Rejection),
    /// A test has ended the handler as if its process had died.
    #[cfg(feature = "testing")]
    Killed,
}

/// The run has ended. Whoever gets this must not go on.
#[derive(Debug)]
pub(crate) struct Stopped;

/// Before the handler's body.
impl Attempt {
    /// Notes which handle the handler takes.
    pub(crate) fn hand_out(&mut self, handle: Takes) -> Result<(), Rejection> {
        let mistake = match (self.takes, handle) {
            (None, Takes::Steps) if self.stage != Stage::Preparing => "take `Steps` as an argument of the handler",
            (None, _) | (Some(Takes::Attempt), Takes::Attempt) => {
                self.takes = Some(handle);
                return Ok(());
            }
            (Some(Takes::Steps), Takes::Steps) => "a handler takes `Steps` once; pass `&mut steps` on",
            _ => "a handler takes `Steps` or `Attempt`, not both",
        };
        Err(Rejection::misconfigured(mistake))
    }

    /// Whether the claim of a key is for steps.
    pub(crate) fn claims_for_steps(&self) -> Result<bool, Rejection> {
        let too_early = "call `downstream_key` in the handler's body, not in an extractor or the attribute";
        match self.provider_keys {
            None => Ok(self.takes == Some(Takes::Steps)),
            Some(_) => Err(Rejection::misconfigured(too_early)),
        }
    }

    pub(crate) fn begin(&mut self, Holdings { claiming, lock, pages, .. }: Holdings, terms: Terms, now: Time) {
        let mut claim = claiming.map(Claiming::into_claim);
        let progress = claim.as_mut().and_then(|claim| claim.open.progress.take());
        if progress.is_some() || self.takes == Some(Takes::Steps) {
            self.journal = Some(Box::new(Journal::new(progress.map(|boxed| *boxed).unwrap_or_default(), pages.1)));
        }
        self.writer = Writer::new(claim, lock, pages.0, terms.lease, now);
        (self.stage, self.terms, self.began) = (Stage::Running, terms, now);
        self.suspicious_after = terms.lease * SUSPICIOUS_LEASES;
    }

    /// An attempt that only gives back what a request has taken, because its handler will not run.
    pub(crate) fn giving_back(holdings: Holdings, terms: Terms, now: Time) -> Self {
        let becomes = match holdings {
            Holdings { is_overtaken: true, .. } => Becomes::Unknown(OVERTAKEN),
            Holdings { is_unsure: true, .. } => Becomes::Withdrawn,
            _ => Becomes::AsFound,
        };
        let mut attempt = Self::default();
        attempt.begin(holdings, terms, now);
        attempt.end(becomes);
        attempt
    }
}

/// What the handler does.
impl Attempt {
    pub(crate) fn terms(&self) -> &Terms {
        &self.terms
    }

    pub(crate) fn provider_key(&mut self, name: &str) -> Uuid {
        let keys = || Box::new(self.writer.claim().map_or_else(ProviderKeys::random, Claim::provider_keys));
        self.provider_keys.get_or_insert_with(keys).named(name)
    }

    /// A provider key outside a step. The record gets its label, so that an operator need not guess it.
    pub(crate) fn labelled_key(&mut self, label: &str, now: Time) -> Uuid {
        self.writer.add_label(label, now + LABEL_DELAY);
        self.provider_key(label)
    }

    pub(crate) fn set_effect(&mut self, effect: Effect) {
        self.effect = effect;
    }

    pub(crate) fn set_starts_over(&mut self, starts_over: bool) {
        self.journal.iter_mut().for_each(|journal| journal.set_starts_over(starts_over));
    }

    pub(crate) fn is_recovery(&self) -> bool {
        self.writer.claim().is_some_and(|claim| claim.inheritance() == Inheritance::Attempt)
    }

    /// A read has no `remedies`.
    pub(crate) fn meet(&mut self, name: &str, remedies: Option<Remedies>, now: Time) -> Result<Meeting, Stopped> {
        self.consult(now, |journal| journal.use_name(name).and_then(|()| journal.meet(name, remedies, now)))
    }

    /// The provider does not know the step. Goes on only if it may be tried again.
    pub(crate) fn not_found(&mut self, asked: Age, lag: Duration, now: Time) -> Result<(), Stopped> {
        self.consult(now, |journal| journal.after_not_found(asked, lag, now))
    }

    /// Has the step's start written.
    pub(crate) fn begin_try(&mut self, name: &str, remedies: Remedies, now: Time) {
        if let (Stage::Running, Some(journal), Some(_)) = (self.stage, &mut self.journal, self.writer.claim()) {
            let is_repeat = journal.begin_try(name, remedies, now);
            self.this_try = Some(Try { began: now, can_ask: remedies.can_ask, is_repeat, is_sent: false });
            self.writer.write_now();
        }
    }

    /// Gives the step's provider key once its start is recorded. From then on, it is in doubt.
    pub(crate) fn send(&mut self, name: &str, now: Time) -> Result<Option<Uuid>, Stopped> {
        self.may_go_on(now)?;
        if self.writer.is_awaited() {
            return Ok(None);
        }
        if let Some(this_try) = &mut self.this_try {
            // Later than this, another owner may have asked about the step, or the provider have forgotten it.
            if now >= this_try.began + self.terms.lease {
                return Err(self.lapse(now));
            }
            this_try.is_sent = true;
            self.counts.repeated += u32::from(this_try.is_repeat);
        }
        Ok(Some(self.provider_key(name)))
    }

    /// The try has failed or was dropped. Unless it is known to have done nothing, it is in doubt.
    pub(crate) fn end_try(&mut self, did_nothing: bool, now: Time) {
        match (self.this_try.take(), &mut self.journal) {
            (Some(Try { is_sent: true, .. }), Some(journal)) if !did_nothing => journal.leave_in_doubt(now),
            (Some(_), Some(journal)) => journal.undo_try(),
            _ => {}
        }
    }

    /// A step has its value, which goes with the next write.
    pub(crate) fn finish(&mut self, mut step: Step) {
        if self.stage != Stage::Running || self.writer.claim().is_none() {
            return;
        }
        // Stopping here would strand a payment that this run can still finish.
        if !self.has_room_for(&step) {
            tracing::error!(step = step.name, "the steps' values pass `max_response`, so no retry can go on from here");
            step.value = None;
        }
        self.counts.recovered += u32::from(step.is_effect && self.this_try.take().is_none());
        self.journal.iter_mut().for_each(|journal| journal.finish(step.clone()));
    }

    fn has_room_for(&self, step: &Step) -> bool {
        self.journal.as_ref().is_some_and(|journal| journal.value_bytes() + step.size() <= self.terms.max_response)
    }

    /// The write that a transaction makes for its step, or else for the answer. It is `None` while an earlier
    /// write must land, and holds `None` without a key.
    pub(crate) fn fence(
        &mut self,
        step: Option<&Step>,
        now: Time,
    ) -> Result<Option<Option<(StorageKey, Swap)>>, Stopped> {
        match step {
            None if self.stage == Stage::Ended => return Err(Stopped),
            None => {}
            Some(step) if self.writer.claim().is_some() && (step.value.is_none() || !self.has_room_for(step)) => {
                let mistake =
                    format!("the value of the step {:?} cannot be stored, or passes `max_response`", step.name);
                return Err(self.stop(Rejection::misconfigured(mistake), now));
            }
            Some(_) => self.may_go_on(now)?,
        }
        let is_ready = self.writer.prepare_fence(self.journal.as_deref_mut());
        Ok(is_ready.then(|| self.writer.fence(step.cloned(), self.journal.as_deref(), now)))
    }

    pub(crate) fn committed(&mut self) {
        self.writer.committed(self.journal.as_deref_mut());
    }

    /// With a `refusal` it has surely not committed. Without one, the last write finds out.
    pub(crate) fn not_committed(&mut self, refusal: Option<Rejection>, now: Time) -> Stopped {
        if refusal.is_some() {
            self.writer.rolled_back();
        }
        self.stop_for(refusal.unwrap_or(Rejection::Unavailable), "its transaction has not committed", now)
    }

    pub(crate) fn may_go_on(&mut self, now: Time) -> Result<(), Stopped> {
        self.consult(now, |_| Ok(()))
    }

    fn consult<T>(
        &mut self,
        now: Time,
        decide: impl FnOnce(&mut Journal) -> Result<T, Rejection>,
    ) -> Result<T, Stopped> {
        self.tick(now);
        let decided = match (self.stage, &mut self.journal) {
            _ if self.stop.is_some() => return Err(Stopped),
            (Stage::Running, Some(journal)) => decide(journal),
            _ => Err(Rejection::misconfigured("a step runs in the handler's body, and not before or after it")),
        };
        decided.map_err(|rejection| self.stop(rejection, now))
    }
}

/// How the handler ends.
impl Attempt {
    /// Gives what the record of the answer starts from, if the answer is to be stored, and whether a
    /// transaction is to commit.
    pub(crate) fn returned(
        &mut self,
        (said, classified): (Said, Option<Outcome>),
        has_transaction: bool,
        now: Time,
    ) -> (Option<Answered<()>>, bool) {
        if self.stage != Stage::Running {
            return (None, false);
        }
        let (becomes, rejection) = self.decide(said, classified, now);
        (self.stage, self.stop) = (Stage::Returned(becomes), rejection.map(Stop::Rejected));
        let answered = self.writer.claim().filter(|_| becomes == Becomes::Answered).map(Claim::answered);
        let wants_commit = has_transaction && said == Said::Yes && self.effect != Effect::None;
        if wants_commit && answered.is_none() && self.writer.claim().is_some() {
            // The `classify` hook keeps a success from being stored, so its writes are gone.
            self.stop = Some(Stop::Rejected(Rejection::Unavailable));
        }
        (answered, wants_commit && self.stop.is_none())
    }

    pub(crate) fn set_answer(&mut self, record: Bytes) {
        self.writer.set_answer(record);
    }

    /// Has what [`returned`](Self::returned) has decided written.
    pub(crate) fn conclude(&mut self) {
        if let Stage::Returned(becomes) = self.stage {
            self.end(becomes);
        }
    }

    /// For a handler that has not chosen its end.
    pub(crate) fn crash(&mut self, cause: &'static str, now: Time) {
        if matches!(self.stage, Stage::Running | Stage::Returned(_)) {
            let cannot_pass = self.stop == Some(Stop::Rejected(Rejection::OutcomeUnknown));
            match self.decide(Said::Crashed(cause), None, now).0 {
                Becomes::Unfinished if cannot_pass => self.end(Becomes::Unknown(CANNOT_PASS)),
                becomes => self.end(becomes),
            }
        }
    }

    /// Ends the handler, and has the client told this.
    pub(crate) fn stop(&mut self, rejection: Rejection, now: Time) -> Stopped {
        self.stop_for(rejection, "its handler was stopped", now)
    }

    #[cfg(feature = "testing")]
    pub(crate) fn kill(&mut self, lag: Duration) -> Stopped {
        self.stop = Some(Stop::Killed);
        self.end(Becomes::Abandoned(lag));
        Stopped
    }

    fn stop_for(&mut self, rejection: Rejection, cause: &'static str, now: Time) -> Stopped {
        if self.stage != Stage::Ended {
            self.stop.get_or_insert(Stop::Rejected(rejection));
            self.crash(cause, now);
        }
        Stopped
    }

    fn lapse(&mut self, now: Time) -> Stopped {
        tracing::warn!("a step is stopped, because its lease may have lapsed");
        self.stop(Rejection::Unavailable, now)
    }

    fn decide(&mut self, said: Said, classified: Option<Outcome>, now: Time) -> (Becomes, Option<Rejection>) {
        self.end_try(false, now);
        let Some(claim) = self.writer.claim() else { return (Becomes::AsFound, None) };
        let (effect, has_used_provider_key) = (self.effect, self.provider_keys.is_some());
        let facts = Facts { said, classified, effect, has_used_provider_key, inheritance: claim.inheritance() };
        let Some(journal) = &self.journal else { return (facts.without_steps(), None) };
        self.counts.in_doubt = u32::from(journal.is_in_doubt());
        facts.with_steps(journal, now)
    }

    fn end(&mut self, becomes: Becomes) {
        self.stage = Stage::Ended;
        // A transaction may have done it.
        if self.writer.becomes().is_none() {
            self.writer.end(becomes);
        }
    }
}

/// What the driver does, and asks.
impl Attempt {
    /// When there is something to do, unless a reply or the handler brings it sooner.
    pub(crate) fn deadline(&self) -> Option<Time> {
        [self.writer.due(), self.timeout_at(), self.lapses_at(), self.suspicious_at()].into_iter().flatten().min()
    }

    pub(crate) fn tick(&mut self, now: Time) {
        let has_come = |time: Option<Time>| time.is_some_and(|time| time <= now);
        if has_come(self.timeout_at()) {
            tracing::error!(timeout = ?self.terms.timeout, "a handler has passed its `timeout`, and is stopped");
            self.stop_for(Rejection::TimedOut, "its handler has passed its `timeout`", now);
        } else if has_come(self.lapses_at()) {
            self.lapse(now);
        } else if has_come(self.suspicious_at()) {
            tracing::warn!(
                storage_key = self.claim().map(|(key, _)| tracing::field::display(key)),
                running_for = ?self.suspicious_after,
                "a handler is still running and keeps its key or its lock; `timeout` would end it"
            );
            self.suspicious_after *= 2;
        }
    }

    pub(crate) fn poll_operation(&mut self, now: Time) -> Option<Operation> {
        self.tick(now);
        self.writer.poll(self.journal.as_deref_mut(), now)
    }

    pub(crate) fn on_reply(&mut self, reply: Reply, now: Time) {
        if let Err(rejection) = self.writer.on_reply(reply, self.journal.as_deref_mut(), now) {
            self.stop(rejection, now);
        }
        if self.writer.becomes() == Some(Becomes::Answered) {
            // Its commit was not confirmed, and has been found.
            self.stop = None;
        }
    }

    fn timeout_at(&self) -> Option<Time> {
        self.terms.timeout.filter(|_| self.stage == Stage::Running).map(|timeout| self.began + timeout)
    }

    /// Once the lease has lapsed, the next owner counts the try as ended. If that owner can ask and
    /// then try again, this try must send nothing more.
    fn lapses_at(&self) -> Option<Time> {
        let this_try = self.this_try.filter(|this_try| this_try.is_sent && this_try.can_ask);
        this_try.filter(|_| self.stage == Stage::Running).map(|_| self.writer.confirmed() + self.terms.lease)
    }

    fn suspicious_at(&self) -> Option<Time> {
        (self.stage == Stage::Running && self.writer.holds_anything()).then(|| self.began + self.suspicious_after)
    }

    pub(crate) fn claim(&self) -> Option<(StorageKey, Token)> {
        self.writer.claim().map(|claim| (claim.key, claim.open.token))
    }

    /// Whether a transaction can still commit with the answer.
    pub(crate) fn has_not_returned(&self) -> bool {
        matches!(self.stage, Stage::Preparing | Stage::Running)
    }

    /// Whether dropping the handler now would leave something half done that a retry would meet.
    pub(crate) fn must_finish(&self) -> bool {
        self.writer.holds_anything() || self.journal.is_some()
    }

    pub(crate) fn stopped(&self) -> Option<&Stop> {
        self.stop.as_ref()
    }

    pub(crate) fn is_done(&self) -> bool {
        self.writer.is_done()
    }

    /// Whether its end is written, or has failed to be. Its client does not wait for more tries.
    pub(crate) fn may_answer(&self) -> bool {
        self.is_done() || self.is_retrying()
    }

    pub(crate) fn is_retrying(&self) -> bool {
        self.writer.is_retrying()
    }

    /// The size of an answer that is not yet recorded.
    pub(crate) fn answer_bytes(&self) -> usize {
        self.writer.answer().map_or(0, Bytes::len)
    }

    /// Why it has left its outcome unknown, if it has.
    pub(crate) fn unknown_cause(&self) -> Option<&'static str> {
        if let Some(Becomes::Unknown(cause)) = self.writer.becomes() { Some(cause) } else { None }
    }

    pub(crate) fn counts(&self) -> StepCounts {
        self.counts
    }

    /// The `outcome` of events and metrics.
    pub(crate) fn outcome(&self) -> &'static str {
        match (self.writer.becomes(), &self.stop) {
            (Some(Becomes::Unknown(_)), _) if self.journal.is_none() => "unknown",
            (_, Some(Stop::Rejected(rejection))) => rejection.code(),
            _ if self.writer.claim().is_none() => "no_key",
            (Some(Becomes::Answered), _) if self.writer.answer().is_some_and(|answer| has_body(answer)) => "stored",
            (Some(Becomes::Answered), _) => "not_stored",
            (Some(Becomes::Unknown(_)), _) => "unknown",
            (Some(Becomes::Unfinished), _) => "unfinished",
            _ => "freed",
        }
    }
}
