//! Why a plain function has no result.

use std::error::Error;
use std::fmt;

use crate::rejection::Rejection;

/// Why a call of [`once`](crate::Idempotency::once) has no result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OnceError<E> {
    /// Your own code has returned this error. The next call goes on with its steps.
    Failed(E),
    /// The library has not started your code, or has stopped it.
    Rejected(Rejection),
}

impl<E> OnceError<E> {
    /// Whether the same call may succeed later, so that its message should be delivered again, after a pause.
    ///
    /// If not, a person must look at it: move the message to a dead-letter queue, and do not drop it.
    /// Every error of your own code invites a redelivery, so return a final verdict in `Ok`.
    pub fn should_redeliver(&self) -> bool {
        match self {
            Self::Failed(_) | Self::Rejected(Rejection::TimedOut) => true,
            Self::Rejected(rejection) => rejection.is_temporary(),
        }
    }
}

impl<E: fmt::Display> fmt::Display for OnceError<E> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => error.fmt(formatter),
            Self::Rejected(rejection) => rejection.fmt(formatter),
        }
    }
}

/// Also for errors that are no `Error` themselves, such as a `Box<dyn Error>`, so that `?` works on them.
impl<E: fmt::Debug + fmt::Display> Error for OnceError<E> {}
