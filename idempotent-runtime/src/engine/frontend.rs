//! What the engine asks of a front end, and what it gives back.

use std::any::Any;

use bytes::Bytes;

use crate::machine::{Outcome, Said};
use crate::record::Answered;
use crate::rejection::Rejection;

/// Turns a framework's answers into what the engine understands, and back.
pub(crate) trait Frontend {
    type Answer;

    /// With the verdict of the application's hook, which is asked only about a keyed request.
    fn said(&self, answer: &Self::Answer, is_keyed: bool) -> (Said, Option<Outcome>);

    /// Gives the answer back, ready to send, with its record.
    fn capture(&self, answer: Self::Answer, record: Answered<()>) -> impl Future<Output = (Self::Answer, Bytes)>;

    fn replay(&self, record: &Bytes) -> Result<Self::Answer, Rejection>;

    /// What the caller of a handler that has panicked gets. A crash in a user's test has no panic.
    fn crashed(&self, panic: Option<Box<dyn Any + Send>>) -> Self::Answer;

    /// For logs and metrics. Unlike a path, it has few values.
    fn route(&self) -> String;
}

/// What to send, and the `outcome` of events and metrics.
pub(crate) struct Report<A> {
    pub(crate) answer: Result<A, Rejection>,
    pub(crate) outcome: &'static str,
}

impl<A> From<Rejection> for Report<A> {
    fn from(rejection: Rejection) -> Self {
        Self { outcome: rejection.code(), answer: Err(rejection) }
    }
}
