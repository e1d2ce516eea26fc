//! Why an operator's change is not made.

use std::error::Error;
use std::fmt;

use crate::store::StoreError;

/// Why a key was not resolved or erased.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ResolveError {
    /// The key is neither unknown nor unfinished. An attempt that is alive is never resolved.
    NotUnknown,
    /// No recorded step is in doubt, or not the one that was named.
    NoStepInDoubt,
    /// The key has no resolution, or a retry has built on it.
    NotAmendable,
    /// The key holds no answer to erase.
    NotAnswered,
    /// The key is no longer as it was inspected.
    Changed,
    /// The answer has a streamed body.
    StreamedAnswer,
    /// The answer or the value is malformed, or of the wrong kind for this key. The text says how.
    Invalid(String),
    /// The store failed, and the key may or may not be changed.
    Store(StoreError),
}

impl From<StoreError> for ResolveError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl fmt::Display for ResolveError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::NotUnknown => "the key is neither unknown nor unfinished, so there is nothing to resolve",
            Self::NoStepInDoubt => "no such step is in doubt; resume the payment, or give its true answer",
            Self::NotAmendable => "the key has no resolution to amend, or a retry has run since",
            Self::NotAnswered => "the key holds no answer; resolve an unknown or unfinished one first",
            Self::Changed => "the key has changed since it was inspected; inspect it again",
            Self::StreamedAnswer => "the answer's body is a stream; give it as bytes",
            Self::Invalid(cause) => cause,
            Self::Store(error) => return write!(formatter, "the store failed, so inspect the key again: {error}"),
        })
    }
}

impl Error for ResolveError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Store(error) => Some(error),
            _ => None,
        }
    }
}
