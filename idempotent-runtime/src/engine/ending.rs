//! A run's beginning and end, as the engine sees them.

use std::collections::VecDeque;

use bytes::Bytes;

use super::claim::Claim;
use super::decide::{self, End, Facts, Journal, Meaning, Standing, Tone};
use super::run::{Run, Stage, State, Stop, Takes};
use super::settle::{Overwrites, Write};
use super::witness::Unknown;
use crate::record::{Progress, Status};
use crate::rejection::Rejection;

/// What a handler's end does to its key.
pub(super) struct Decision {
    pub(super) end: End,
    /// What the client gets in place of the handler's answer.
    pub(super) rejection: Option<Rejection>,
}

impl Run {
    pub(super) fn begin(&self, claim: Option<Claim>, has_lock: bool) {
        let mut state = self.state.lock();
        if state.takes == Some(Takes::Steps) {
            let progress = claim.as_ref().and_then(|claim| claim.open.progress.clone());
            state.journal = Some(Box::new(Journal::new(progress.unwrap_or_default())));
        }
        (state.stage, state.claim, state.has_lock) = (Stage::Running, claim, has_lock);
    }

    /// Begins a run that has no key, and that no engine supervises.
    #[cfg(feature = "testing")]
    pub(crate) fn begin_alone(&self) {
        self.begin(None, false);
        self.state.lock().is_alone = true;
    }

    /// Also notes why the outcome is unknown, if it is.
    pub(super) fn decide(&self, meaning: Meaning) -> Decision {
        let mut state = self.state.lock();
        let Some(claim) = &state.claim else { return Decision { end: End::Restore, rejection: None } };
        let facts = Facts {
            meaning,
            effect: state.effect,
            has_used_provider_key: state.provider_keys.is_some(),
            inheritance: claim.inheritance(),
            steps: state.journal.as_ref().map(|journal| journal.standing(claim.age())),
        };
        let (end, rejection) = decide::end(facts);
        let is_stuck = rejection == Some(Rejection::OutcomeUnknown)
            || matches!(state.stop, Some(Stop::Rejected(Rejection::OutcomeUnknown)));
        state.unknown = decide::why_end_is_unknown(facts, end, is_stuck).map(Unknown::Left);
        state.counts.in_doubt = u32::from(matches!(facts.steps, Some(Standing::InDoubt { .. })));
        drop(state);
        warn_of_likely_mistake(facts);
        Decision { end, rejection }
    }

    /// The end of a handler that has not chosen one, for the given cause.
    pub(super) fn decide_crash(&self, cause: &'static str) -> End {
        let end = self.decide(Meaning::CRASH).end;
        if end == End::Unknown {
            self.state.lock().unknown = Some(Unknown::Left(cause));
        }
        end
    }

    /// Ends the run, and gives the writes for its key. `answer` is the record for [`End::Store`].
    pub(super) fn end(&self, end: End, answer: Option<Bytes>) -> VecDeque<Write> {
        let mut state = self.state.lock();
        state.stage = Stage::Ended;
        let State { claim: Some(claim), journal, unconfirmed_commit, unknown, .. } = &*state else {
            return VecDeque::new();
        };
        let progress = journal.as_deref().map(Journal::progress);
        #[cfg(feature = "testing")]
        if let Some(Stop::Killed) = state.stop {
            return [claim.abandon()].into();
        }
        if let Some(commit) = unconfirmed_commit {
            return after_unconfirmed_commit(claim, progress, commit).into();
        }
        let write = match (end, answer) {
            (End::Store, Some(answer)) => claim.store(answer),
            (End::Restore, _) => claim.restore(),
            (End::Bind, _) => claim.bind(),
            (End::NextRound, _) => claim.next_round(),
            (End::KeepSteps, _) if unknown.is_some() => claim.leave_open(Status::Stuck, progress),
            _ => claim.leave_open(Status::Ended, progress),
        };
        [write].into()
    }
}

fn warn_of_likely_mistake(facts: Facts) {
    match (facts.steps, facts.meaning.tone) {
        (Some(Standing::InDoubt { is_met: true, .. }), Tone::Success | Tone::ClientError) => tracing::warn!(
            "a handler's answer is not sent, because a step is in doubt; return a provider's verdict in `Ok`, \
             from the step and from its `recover`"
        ),
        (Some(Standing::Settled { starts_over: true, .. }), Tone::Success) => {
            tracing::warn!("`start_over()` has no effect, because the handler's answer is no 4xx and no error");
        }
        _ => {}
    }
}

/// One write for each way that the commit can have gone. At most one of them applies.
fn after_unconfirmed_commit(
    claim: &Claim,
    before: Option<&Progress>,
    (record, after): &(Bytes, Progress),
) -> [Write; 2] {
    let leave_open = |progress| Write { overwrites: Overwrites::Expected, ..claim.leave_open(Status::Ended, progress) };
    [leave_open(before), Write { expected: record.clone(), ..leave_open(Some(after)) }]
}
