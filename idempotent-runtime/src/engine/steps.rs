//! A run's steps: the journal's decisions, joined to the clock and the store.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::commit::CommitError;
use super::crash::Moment;
use super::decide::{Journal, Meeting};
use super::run::{Run, Stage, Stopped};
use crate::key::StorageKey;
use crate::record::{Age, Remedies, StepState};
use crate::rejection::Rejection;
use crate::store::commit::Commit;
use crate::store::{StoreError, Swap};

/// What to do about a step that the handler has come to.
pub(crate) enum Next<T> {
    Return(T),
    /// Ask its provider. The age is that of the question.
    Ask(Age),
    Try,
}

/// One try of a step. Dropped, it leaves the step in doubt if it was sent, and as it was if not.
pub(crate) struct Try<'r> {
    run: &'r Arc<Run>,
    name: &'r str,
    can_ask: bool,
    began: Instant,
    fate: Fate,
}

enum Fate {
    NotDone,
    InDoubt,
    Finished,
}

impl Run {
    pub(crate) fn remedies(&self, can_ask: bool, provider_memory: Duration) -> Remedies {
        Remedies { can_ask, repeatable_for: provider_memory.saturating_sub(self.terms().lease) }
    }

    /// Lets the journal decide. Without a key nothing is recorded, and the answer is `unrecorded`.
    fn consult<T>(
        &self,
        unrecorded: T,
        decide: impl FnOnce(&mut Journal, Age) -> Result<T, Rejection>,
    ) -> Result<T, Stopped> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let decided = match (&mut state.journal, &state.claim) {
            _ if state.stop.is_some() => return Err(Stopped),
            _ if state.stage != Stage::Running => {
                Err(Rejection::misconfigured("a step runs in the handler's body, and not before or after it"))
            }
            (Some(journal), Some(claim)) => decide(journal, claim.age()),
            _ => Ok(unrecorded),
        };
        drop(guard);
        decided.map_err(|rejection| self.stop(rejection))
    }

    /// Changes the journal, also of a run that has been stopped.
    fn note(&self, change: impl FnOnce(&mut Journal, Age)) {
        let state = &mut *self.state.lock();
        if let (Some(journal), Some(claim)) = (&mut state.journal, &state.claim) {
            change(journal, claim.age());
        }
    }

    pub(crate) fn meet<T: DeserializeOwned>(&self, name: &str, remedies: Remedies) -> Result<Next<T>, Stopped> {
        let is_new_name = self.state.lock().journal.as_mut().map_or(Ok(()), |journal| journal.use_name(name));
        is_new_name.map_err(|rejection| self.stop(rejection))?;
        self.crash_point(name, Moment::Before)?;
        let unrecorded = (Meeting::Try, Age::default());
        match self.consult(unrecorded, |journal, now| Ok((journal.meet(name, remedies, now)?, now)))? {
            (Meeting::Try, _) => Ok(Next::Try),
            (Meeting::Ask, now) => Ok(Next::Ask(now)),
            (Meeting::Finished(value), _) => serde_json::from_slice(&value).map(Next::Return).map_err(|_| {
                // The cause is left out, because it may quote the value.
                tracing::error!(step = name, "a step's recorded value does not fit the type that it has now");
                self.stop(Rejection::OutcomeUnknown)
            }),
        }
    }

    /// The provider does not know the step. Goes on only if it may be tried again.
    pub(crate) fn not_found(&self, asked: Age) -> Result<(), Stopped> {
        self.consult((), |journal, now| journal.after_not_found(asked, now, self.terms().lease))
    }

    /// The provider has found the step.
    pub(crate) fn recovered(&self, name: &str, value: &impl Serialize) {
        self.state.lock().counts.recovered += 1;
        self.finish(name, value);
    }

    fn finish(&self, name: &str, value: &impl Serialize) {
        if self.state.lock().claim.is_none() {
            return;
        }
        // Stopping here would strand a payment that this run can still finish.
        let state = self.encode(value).map_or(StepState::ValueNotStored, StepState::Finished);
        if state == StepState::ValueNotStored {
            tracing::error!(step = name, "{UNRECORDABLE}, so no retry can go on from this step");
        }
        self.note(|journal, _| journal.finish(name, state));
    }

    fn encode(&self, value: &impl Serialize) -> Option<Bytes> {
        let json = serde_json::to_vec(value).ok()?;
        let recorded = self.state.lock().journal.as_ref()?.value_bytes();
        (recorded + json.len() <= self.terms().max_response).then(|| json.into())
    }

    pub(crate) fn set_starts_over(&self, starts_over: bool) {
        self.note(|journal, _| journal.set_starts_over(starts_over));
    }

    fn count_if_repeated(&self) {
        let state = &mut *self.state.lock();
        state.counts.repeated += u32::from(state.journal.as_deref().is_some_and(Journal::is_repeating));
    }

    /// Stops the run unless the fenced write has landed.
    fn require(&self, written: Result<bool, StoreError>) -> Result<(), Stopped> {
        match written {
            Ok(true) => Ok(()),
            Ok(false) => Err(self.stop(Rejection::InProgress)),
            Err(_) => Err(self.stop(Rejection::Unavailable)),
        }
    }

    /// Commits the transaction together with the step's value.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub(crate) async fn commit_step(
        &self,
        name: &str,
        value: Option<Bytes>,
        transaction: &dyn Commit,
    ) -> Result<(), Stopped> {
        self.crash_point(name, Moment::Inside)?;
        let _turn = self.writer.lock().await;
        let stop = |error: CommitError| self.stop(error.rejection());
        let Some(value) = value else { return self.engine.commit(transaction, None).await.map_err(stop) };
        self.require(self.make_certain().await)?;
        self.consult((), |_, _| Ok(()))?;
        let fence = self.prepare_commit(name, &value);
        let (sent, written) = (Instant::now(), fence.as_ref().and_then(|(_, swap)| swap.new.clone()));
        let cancelled = StopOnDrop(Some(self));
        let committed = self.engine.commit(transaction, fence).await;
        cancelled.defuse();
        if !matches!(committed, Err(CommitError::Unconfirmed)) {
            self.state.lock().unconfirmed_commit = None;
        }
        committed.map_err(stop)?;
        self.confirm(written.map(|entry| entry.value), Some(sent));
        self.note(|journal, _| journal.finish(name, StepState::Finished(value)));
        self.crash_point(name, Moment::After)
    }

    /// The value of a transaction step as it is recorded, or `None` without a key.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub(crate) fn value_to_commit(&self, name: &str, value: &impl Serialize) -> Result<Option<Bytes>, Stopped> {
        if self.state.lock().claim.is_none() {
            return Ok(None);
        }
        let unrecordable = || self.stop(Rejection::misconfigured(format_args!("{UNRECORDABLE}, in {name:?}")));
        self.encode(value).map(Some).ok_or_else(unrecordable)
    }

    /// Gives the fence, and notes what the record becomes if the commit lands.
    fn prepare_commit(&self, name: &str, value: &Bytes) -> Option<(StorageKey, Swap)> {
        let state = &mut *self.state.lock();
        let (claim, progress) = (state.claim.as_ref()?, state.journal.as_ref()?.progress_with(name, value.clone()));
        let swap = claim.renewal(Some(&progress));
        state.unconfirmed_commit = Some(Box::new((swap.new.as_ref()?.value.clone(), progress)));
        Some((claim.key, swap))
    }
}

const UNRECORDABLE: &str = "a step's value cannot be written as JSON, or the values together pass `max_response`";

/// A handler that drops a step in the middle of its commit cannot know what it has done.
struct StopOnDrop<'r>(Option<&'r Run>);

impl StopOnDrop<'_> {
    fn defuse(mut self) {
        self.0 = None;
    }
}

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.map(|run| run.stop(Rejection::Unavailable));
    }
}

impl<'r> Try<'r> {
    /// Also gives the write of the step's start, which must land before anything is sent.
    pub(crate) fn begin(
        run: &'r Arc<Run>,
        name: &'r str,
        remedies: Remedies,
    ) -> (Self, impl Future<Output = Result<(), Stopped>> + Send + use<>) {
        run.note(|journal, now| journal.begin_try(name, remedies, now));
        let writer = Arc::clone(run);
        let recorded = async move { writer.require(writer.renew().await) };
        (Self { run, name, can_ask: remedies.can_ask, began: Instant::now(), fate: Fate::NotDone }, recorded)
    }

    /// From here on, the step is in doubt.
    pub(crate) fn send(&mut self) -> Result<(), Stopped> {
        // Later than this, another owner may have asked about the step, or the provider have forgotten it.
        let is_late = self.began.elapsed() >= self.run.terms().lease;
        self.stop_if(is_late)?;
        self.fate = Fate::InDoubt;
        self.run.count_if_repeated();
        self.run.crash_point(self.name, Moment::Inside)
    }

    /// Once the lease has lapsed, the next owner counts the try as ended. If that owner can ask and
    /// then try again, this try must send nothing more.
    pub(crate) fn may_go_on(&self) -> Result<(), Stopped> {
        if !self.can_ask {
            return Ok(());
        }
        let confirmed = self.run.state.lock().claim.as_ref().map(|claim| claim.confirmed);
        let has_lapsed = confirmed.is_some_and(|confirmed| confirmed.elapsed() >= self.run.terms().lease);
        self.stop_if(has_lapsed)
    }

    fn stop_if(&self, may_have_lapsed: bool) -> Result<(), Stopped> {
        if may_have_lapsed {
            tracing::warn!(step = self.name, "a step is stopped, because its lease may have lapsed");
        }
        self.run.consult((), |_, _| if may_have_lapsed { Err(Rejection::Unavailable) } else { Ok(()) })
    }

    pub(crate) fn finished(mut self, value: &impl Serialize) -> Result<(), Stopped> {
        self.run.crash_point(self.name, Moment::After)?;
        self.run.finish(self.name, value);
        self.fate = Fate::Finished;
        Ok(())
    }

    pub(crate) fn failed(mut self, did_nothing: bool) {
        self.fate = if did_nothing { Fate::NotDone } else { Fate::InDoubt };
    }
}

impl Drop for Try<'_> {
    fn drop(&mut self) {
        match self.fate {
            Fate::NotDone => self.run.note(|journal, _| journal.undo_try()),
            Fate::InDoubt => self.run.note(Journal::leave_in_doubt),
            Fate::Finished => {}
        }
    }
}
