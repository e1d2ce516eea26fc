//! A payment's steps as one run meets them, and what that run may do about each.

use std::time::Duration;

use bytes::Bytes;

use crate::record::{Age, Doubt, Progress, Remedies, Step, StepState};
use crate::rejection::Rejection;

pub(crate) struct Journal {
    progress: Progress,
    /// How many of the recorded steps this run has got past.
    passed: usize,
    /// Of all the steps that this run has met, also those that were not done.
    names: Vec<String>,
    /// Whether this run has met the step that is in doubt.
    has_met_doubt: bool,
    /// The doubt that earlier tries had left, while this run tries the step again.
    earlier_doubt: Option<Doubt>,
    starts_over: bool,
}

/// What a run does about a step that it has come to.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Meeting {
    /// It gives the handler this recorded value.
    Finished(Bytes),
    Ask,
    Try,
}

/// How the steps stand at the end of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    InDoubt {
        can_finish: bool,
        /// Whether the run has come to that step.
        is_met: bool,
    },
    /// The run has ended before it came to every recorded step.
    NotAllMet,
    Settled {
        any_recorded: bool,
        starts_over: bool,
    },
}

impl Journal {
    pub(crate) fn new(progress: Progress) -> Self {
        Self { progress, passed: 0, names: Vec::new(), has_met_doubt: false, earlier_doubt: None, starts_over: false }
    }

    pub(crate) fn progress(&self) -> &Progress {
        &self.progress
    }

    /// The steps as they will be once this one has finished.
    pub(crate) fn progress_with(&self, name: &str, value: Bytes) -> Progress {
        let mut progress = self.progress.clone();
        progress.steps.push(Step { name: name.into(), state: StepState::Finished(value) });
        progress
    }

    /// Two steps of one name would share a provider key, and the provider would drop the second.
    pub(crate) fn use_name(&mut self, name: &str) -> Result<(), Rejection> {
        if self.names.iter().any(|used| used == name) {
            return Err(Rejection::misconfigured(format_args!("two steps are named {name:?}; give each its own name")));
        }
        self.names.push(name.into());
        Ok(())
    }

    pub(crate) fn meet(&mut self, name: &str, remedies: Remedies, now: Age) -> Result<Meeting, Rejection> {
        if self.has_met_doubt {
            return Err(if self.progress.can_finish(now) { Rejection::Unavailable } else { Rejection::OutcomeUnknown });
        }
        let Some(step) = self.progress.steps.get_mut(self.passed) else { return Ok(Meeting::Try) };
        if step.name != name {
            tracing::error!(met = name, recorded = step.name, "a handler has met another step than the recorded one");
            return Err(Rejection::OutcomeUnknown);
        }
        match &mut step.state {
            StepState::Finished(value) => {
                self.passed += 1;
                Ok(Meeting::Finished(value.clone()))
            }
            StepState::ValueNotStored => Err(Rejection::OutcomeUnknown),
            StepState::InDoubt(doubt) => {
                (self.has_met_doubt, doubt.remedies) = (true, remedies);
                match remedies.can_ask {
                    true => Ok(Meeting::Ask),
                    false if doubt.is_repeatable(now) => Ok(Meeting::Try),
                    false => Err(Rejection::OutcomeUnknown),
                }
            }
        }
    }

    /// Whether the step in doubt may run again, now that its provider has not found it.
    pub(crate) fn after_not_found(&self, asked: Age, now: Age, lease: Duration) -> Result<(), Rejection> {
        let has_waited = |ended: Duration| asked.at_least.saturating_sub(ended) >= lease;
        match self.progress.steps.last().and_then(Step::doubt) {
            // Providers lag, so "not found" just after a try proves nothing.
            Some(doubt) if doubt.is_repeatable(now) || doubt.last_try_ended.is_some_and(has_waited) => Ok(()),
            _ => Err(Rejection::InProgress),
        }
    }

    /// Puts the step in doubt, for as long as it is tried.
    pub(crate) fn begin_try(&mut self, name: &str, remedies: Remedies, now: Age) {
        self.earlier_doubt = self.progress.steps.get(self.passed).and_then(Step::doubt).copied();
        let first_try_began = self.earlier_doubt.map_or(now.at_most, |doubt| doubt.first_try_began);
        self.set_current(name, StepState::InDoubt(Doubt { first_try_began, last_try_ended: None, remedies }));
        self.has_met_doubt = true;
    }

    /// Whether the try that has begun follows one that is in doubt.
    pub(crate) fn is_repeating(&self) -> bool {
        self.earlier_doubt.is_some()
    }

    /// This try is known to have done nothing.
    pub(crate) fn undo_try(&mut self) {
        match (self.earlier_doubt.take(), self.progress.steps.get_mut(self.passed)) {
            (Some(doubt), Some(step)) => step.state = StepState::InDoubt(doubt),
            _ => {
                self.progress.steps.truncate(self.passed);
                self.has_met_doubt = false;
            }
        }
    }

    pub(crate) fn leave_in_doubt(&mut self, now: Age) {
        self.progress.end_try(now);
    }

    pub(crate) fn finish(&mut self, name: &str, state: StepState) {
        self.set_current(name, state);
        (self.passed, self.has_met_doubt) = (self.passed + 1, false);
    }

    fn set_current(&mut self, name: &str, state: StepState) {
        self.progress.steps.truncate(self.passed);
        self.progress.steps.push(Step { name: name.into(), state });
    }

    /// The size of the values that are recorded.
    pub(crate) fn value_bytes(&self) -> usize {
        let size = |step: &Step| if let StepState::Finished(value) = &step.state { value.len() } else { 0 };
        self.progress.steps.iter().map(size).sum()
    }

    pub(crate) fn set_starts_over(&mut self, starts_over: bool) {
        self.starts_over = starts_over;
    }

    pub(crate) fn standing(&self, now: Age) -> Standing {
        let steps = &self.progress.steps;
        if steps.last().and_then(Step::doubt).is_some() {
            Standing::InDoubt { can_finish: self.progress.can_finish(now), is_met: self.has_met_doubt }
        } else if self.passed < steps.len() {
            Standing::NotAllMet
        } else {
            Standing::Settled { any_recorded: !steps.is_empty(), starts_over: self.starts_over }
        }
    }
}
