//! A store's failure, and whether the operation may have happened anyway.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

/// A store could not be reached, or refused an operation. It never shows a password.
#[derive(Clone)]
pub struct StoreError {
    cause: Arc<dyn Error + Send + Sync>,
    may_have_written: bool,
    is_busy: bool,
}

impl StoreError {
    /// The operation may or may not have happened, as after a time-out. When in doubt, use this one.
    pub fn uncertain(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self { cause: cause.into().into(), may_have_written: true, is_busy: false }
    }

    /// The operation did not happen and never will, so there is nothing to undo.
    pub fn refused(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self { cause: cause.into().into(), may_have_written: false, is_busy: false }
    }

    pub(crate) fn timed_out() -> Self {
        Self::uncertain("the store did not answer in time")
    }

    /// The operation has waited too long in the queue, and the store has not seen it.
    pub(crate) fn busy() -> Self {
        Self { is_busy: true, ..Self::refused("the store is too slow to take more operations") }
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.is_busy
    }

    pub(crate) fn may_have_written(&self) -> bool {
        self.may_have_written
    }

    #[cfg(feature = "redis-cluster")]
    pub(crate) fn cause<E: Error + 'static>(&self) -> Option<&E> {
        self.cause.downcast_ref()
    }

    /// The same failure, of an operation that had not come to its write.
    pub(crate) fn before_writing(self) -> Self {
        Self { may_have_written: false, ..self }
    }

    /// The same failure, of an operation that was sent before and whose fate is not known.
    pub(crate) fn after_resend(self) -> Self {
        Self { may_have_written: true, ..self }
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.cause, formatter)
    }
}

impl fmt::Debug for StoreError {
    /// The cause's own `Debug` can hold the row that a database refused.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "StoreError({self})")
    }
}

impl Error for StoreError {
    /// The client's own error, where there is one.
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.cause)
    }
}
