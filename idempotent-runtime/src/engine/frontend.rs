//! What the engine asks of a front end, and what it gives back.

use std::any::Any;

use bytes::Bytes;

use super::claim::Claim;
use super::decide::Meaning;
use crate::record::{Answer, Answered, Audit, Blob, Fingerprint, Record, Round};
use crate::rejection::Rejection;

/// Turns a framework's answers into what the engine understands, and back.
pub(crate) trait Frontend {
    type Answer;

    /// Whether the caller may leave the future unpolled while it is woken, which no server does.
    const MAY_BE_PARKED: bool = false;

    /// The application's hooks are asked only about a keyed request.
    fn meaning(&self, answer: &Self::Answer, is_keyed: bool) -> Meaning;

    /// Gives the answer back, ready to send, with its record.
    fn capture(&self, answer: Self::Answer, recorder: Recorder) -> impl Future<Output = (Self::Answer, Recorded)>;

    fn replay(&self, record: &Bytes) -> Result<Self::Answer, Rejection>;

    /// What the caller of a handler that has panicked gets. A crash in a user's test has no panic.
    fn crashed(&self, panic: Option<Box<dyn Any + Send>>) -> Self::Answer;

    /// For logs and metrics. Unlike a path, it has few values.
    fn route(&self) -> String;
}

/// Makes the record of an answer.
pub(crate) struct Recorder {
    fingerprint: Fingerprint,
    round: Round,
    audit: Option<Box<Audit>>,
}

pub(crate) struct Recorded {
    pub(super) record: Bytes,
    pub(super) is_whole: bool,
}

/// What to send, and the `outcome` of events and metrics.
pub(crate) struct Report<A> {
    pub(crate) answer: Result<A, Rejection>,
    pub(crate) outcome: &'static str,
}

impl Recorder {
    pub(super) fn of(claim: &Claim) -> Self {
        Self { fingerprint: claim.open.fingerprint, round: claim.open.round, audit: claim.closed_audit() }
    }

    fn with<T>(self, answer: T) -> Answered<T> {
        Answered { fingerprint: self.fingerprint, round: self.round, answer, audit: self.audit }
    }

    pub(crate) fn whole(self, answer: Answer<'_>) -> Recorded {
        Recorded { record: Record::Answered(self.with(answer)).encode(), is_whole: true }
    }

    pub(crate) fn returned(self, json: &[u8]) -> Recorded {
        Recorded { record: Record::Returned(self.with(Blob(json))).encode(), is_whole: true }
    }

    pub(crate) fn status_only(self, status: u16) -> Recorded {
        Recorded { record: Record::NotStored(self.with(status)).encode(), is_whole: false }
    }
}

impl<A> From<Rejection> for Report<A> {
    fn from(rejection: Rejection) -> Self {
        Self { outcome: rejection.code(), answer: Err(rejection) }
    }
}
