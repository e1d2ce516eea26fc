//! What a record says about the operators who have resolved it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Audit {
    /// The oldest first.
    pub(crate) resolutions: Vec<Resolved>,
    /// Until a retry has built on the last resolution.
    pub(crate) undo: Option<Undo>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Resolved {
    /// Since the Unix epoch, by the operator's clock.
    pub(crate) at_ms: u64,
    pub(crate) by: String,
    pub(crate) reason: String,
    /// What was found, in words.
    pub(crate) finding: String,
}

/// What an amendment starts from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Undo {
    /// The open record that was resolved, unsealed, with all its steps and without its audit. A retry that
    /// adds to the resolution leaves another token than this one's.
    pub(crate) attempt: Bytes,
    /// Version 2 wrote a number here.
    pub(crate) reserved: usize,
}

impl Audit {
    /// For the record of a later attempt, which no amendment may replace.
    pub(crate) fn closed(audit: Option<&Self>) -> Option<Box<Self>> {
        audit.map(|audit| Box::new(Self { resolutions: audit.resolutions.clone(), undo: None }))
    }
}
