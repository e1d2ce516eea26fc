//! What state a record is in. Requests, look-ups, locks and the operator all ask here.

use std::time::Duration;

use bytes::Bytes;

use crate::key::StorageKey;
use crate::record::{Age, Open, Progress, RETURNED_STATUS, Record, Status, Time, Unreadable};
use crate::rejection::Rejection;
use crate::store::{Entry, Swap};

pub(super) const EXPIRED: &str = "no retry has finished it within its ttl";
pub(crate) const OVERTAKEN: &str = "it has lost its lock, so another request may have done the same work";
pub(super) const CANNOT_PASS: &str =
    "a retry could not get past the steps: a check before them fails, or a name or a type does not fit";
/// Well above what a healthy clock is off by, and a write's way to the store.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(10);

/// What a key held when it was read.
#[derive(Clone)]
pub(crate) struct Seen {
    pub(crate) key: StorageKey,
    /// As the store holds it.
    pub(crate) entry: Entry,
    pub(crate) opened: Result<Bytes, Unreadable>,
    pub(crate) at: Time,
    /// Whether this process runs the attempt, whose lease may have lapsed in an outage.
    pub(crate) is_alive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Free,
    /// A provider may have been called, so only the same request may run.
    Bound,
    Running,
    /// A retry is expected to finish its steps.
    Unfinished,
    /// With the cause.
    Unknown(&'static str),
    /// With the status.
    Answered(u16),
    Returned,
    NotStored(u16),
    Unreadable(Unreadable),
}

impl Seen {
    pub(crate) fn record(&self) -> Result<Record<'_>, Unreadable> {
        Record::decode(self.opened.as_deref().map_err(|cause| *cause)?)
    }

    pub(crate) fn state(&self) -> State {
        self.record().map_or_else(State::Unreadable, |record| self.state_of(&record))
    }

    /// The same, for a caller that has the [`record`](Self::record).
    pub(super) fn state_of(&self, record: &Record<'_>) -> State {
        let open = match record {
            Record::Open(open) => open,
            Record::Answered(first) => return State::Answered(first.answer.status),
            Record::Returned(_) => return State::Returned,
            Record::NotStored(first) => return State::NotStored(first.answer),
            Record::Free(free) if free.bound_above.is_some_and(|life| self.entry.life > life) => return State::Bound,
            Record::Free(_) | Record::Marker(_) => return State::Free,
            _ => return State::Unreadable(Unreadable::NoKey),
        };
        if self.is_alive || open.status == Status::Running && self.entry.life > open.retention {
            return State::Running;
        }
        match &open.progress {
            None if open.status == Status::Running => State::Unknown("its server has died, or has lost the store"),
            None => State::Unknown("its handler has failed after the effect may have started"),
            Some(progress) if progress.is_blank() => State::Free,
            Some(_) if open.status == Status::Overtaken => State::Unknown(OVERTAKEN),
            Some(progress) => why_stuck(progress, self.age(open, progress))
                .or((open.status == Status::Stuck).then_some(CANNOT_PASS))
                .map_or(State::Unfinished, State::Unknown),
        }
    }

    /// An attempt that its owner has let go of, as of now.
    pub(crate) fn abandoned(&self) -> Option<Open> {
        let Ok(Record::Open(mut open)) = self.record() else { return None };
        if let Some(mut progress) = open.progress.take() {
            // Its owner may have gone on for as long as its lease lasted.
            progress.end_try(progress.age + progress.lease);
            let age = self.age(&open, &progress);
            *progress = Progress { age, written: Some(self.at), lease: Duration::ZERO, ..*progress };
            open.progress = Some(progress);
        }
        Some(open)
    }

    /// Applies if the key is still as it was seen, and no lease has come back to life.
    pub(crate) fn swap(&self, new: Entry) -> Swap {
        let max_life = match self.record() {
            Ok(Record::Open(open)) if open.status == Status::Running => Some(open.retention),
            _ => None,
        };
        Swap { max_life, ..Swap::exact(self.entry.value.clone(), Some(new)) }
    }

    /// Whether the store's clock or a server's has stepped since the record was written.
    pub(crate) fn has_clock_step(&self) -> bool {
        let Ok(Record::Open(Open { retention, progress: Some(progress), .. })) = self.record() else { return false };
        let expiry_by_server = |written: Time| written.saturating_add(retention).saturating_add(progress.lease);
        let expiry_by_store = self.at.saturating_add(self.entry.life);
        progress.written.is_some_and(|written| expiry_by_server(written).abs_diff(expiry_by_store) > CLOCK_TOLERANCE)
    }

    /// Either clock can step. So a wait is over only when both say so, and a provider's memory when one does.
    fn age(&self, open: &Open, progress: &Progress) -> Age {
        let by_store = open.retention.saturating_add(progress.lease).saturating_sub(self.entry.life);
        let by_server = progress.written.map_or(by_store, |written| self.at.saturating_sub(written));
        Age {
            at_least: progress.age.at_least.saturating_add(by_store.min(by_server)),
            at_most: progress.age.at_most.saturating_add(by_store.max(by_server)),
        }
    }
}

impl State {
    /// What the same request is told if it cannot run. `None` if nothing is known to have run.
    pub(crate) fn refusal(self) -> Option<Rejection> {
        Some(match self {
            Self::Free => return None,
            Self::Running => Rejection::InProgress,
            Self::Bound | Self::Unfinished | Self::Unknown(_) => Rejection::OutcomeUnknown,
            Self::Answered(status) => Rejection::AlreadyAnswered { status },
            Self::Returned => Rejection::AlreadyAnswered { status: RETURNED_STATUS },
            Self::NotStored(status) => Rejection::ResponseNotStored { status },
            Self::Unreadable(_) => Rejection::RecordUnreadable,
        })
    }
}

/// Why no retry can finish these steps, if none can.
pub(crate) fn why_stuck(progress: &Progress, now: Age) -> Option<&'static str> {
    if now.at_least > progress.resumable_until {
        Some(EXPIRED)
    } else if progress.doubt.as_ref().is_some_and(|doubt| !doubt.remedies.can_ask && !doubt.is_repeatable(now)) {
        Some("a step is in doubt, and can be neither looked up nor repeated")
    } else {
        progress.steps.iter().any(|step| step.value.is_none()).then_some("the value of a step could not be stored")
    }
}
