//! What a record says about its steps.

use std::ops::Add;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// At the moment when the record has only its retention left: its lease lapses, or it has ended.
    pub(crate) age: Age,
    /// The age up to which a retry resumes the steps.
    pub(crate) resumable_until: Duration,
    /// In the order of their runs. Only the last can be in doubt.
    pub(crate) steps: Vec<Step>,
}

/// The time since a payment's first try. It is carried from owner to owner by the store's clock, and
/// the time that messages take makes it less exact with each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Age {
    /// For waits, which must not end early.
    pub(crate) at_least: Duration,
    /// For a provider's memory, which must not be relied on for too long.
    pub(crate) at_most: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Step {
    pub(crate) name: String,
    pub(crate) state: StepState,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum StepState {
    InDoubt(Doubt),
    /// Its value, as JSON.
    Finished(Bytes),
    /// It has finished, with a value that is too large or cannot be written as JSON.
    ValueNotStored,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Doubt {
    /// On the scale of [`Age::at_most`].
    pub(crate) first_try_began: Duration,
    /// On the scale of [`Age::at_least`]. `None` while the try runs.
    pub(crate) last_try_ended: Option<Duration>,
    /// As of the last handler that met the step.
    pub(crate) remedies: Remedies,
}

/// How a step can be got out of doubt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Remedies {
    pub(crate) can_ask: bool,
    /// For how long after its first try it may be sent again.
    pub(crate) repeatable_for: Duration,
}

impl Add<Duration> for Age {
    type Output = Self;

    fn add(self, more: Duration) -> Self {
        Self { at_least: self.at_least.saturating_add(more), at_most: self.at_most.saturating_add(more) }
    }
}

impl Doubt {
    pub(crate) fn is_repeatable(&self, now: Age) -> bool {
        now.at_most.saturating_sub(self.first_try_began) < self.remedies.repeatable_for
    }

    pub(crate) fn is_resolvable(&self, now: Age) -> bool {
        self.remedies.can_ask || self.is_repeatable(now)
    }
}

impl Step {
    pub(crate) fn doubt(&self) -> Option<&Doubt> {
        match &self.state {
            StepState::InDoubt(doubt) => Some(doubt),
            StepState::Finished(_) | StepState::ValueNotStored => None,
        }
    }
}

impl Progress {
    pub(crate) fn has_expired(&self, now: Age) -> bool {
        now.at_least > self.resumable_until
    }

    /// Whether a retry can be expected to finish these steps.
    pub(crate) fn can_finish(&self, now: Age) -> bool {
        !self.has_expired(now) && self.can_pass(now)
    }

    /// Whether each step has a value or a remedy.
    pub(crate) fn can_pass(&self, now: Age) -> bool {
        let can_pass = |step: &Step| match &step.state {
            StepState::InDoubt(doubt) => doubt.is_resolvable(now),
            StepState::Finished(_) => true,
            StepState::ValueNotStored => false,
        };
        self.steps.iter().all(can_pass)
    }

    /// Notes the end of the try that was running, if there is one.
    pub(crate) fn end_try(&mut self, now: Age) {
        if let Some(Step { state: StepState::InDoubt(doubt), .. }) = self.steps.last_mut() {
            doubt.last_try_ended.get_or_insert(now.at_least);
        }
    }
}
