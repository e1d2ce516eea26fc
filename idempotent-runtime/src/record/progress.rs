//! What a record says about its steps.

use std::ops::Add;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Token;
use crate::digest::{Digest, Hasher, Kind};
use crate::key::StorageKey;

/// A server's clock: the time since the Unix epoch.
pub(crate) type Time = Duration;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// When the record was written.
    pub(crate) age: Age,
    /// The same moment by its server's clock. Version 2 kept none.
    pub(crate) written: Option<Time>,
    /// For how long after that its owner may go on without another write.
    pub(crate) lease: Duration,
    /// The age up to which a retry resumes the steps.
    pub(crate) resumable_until: Duration,
    /// It began in version 2, and so has no record of its reads.
    pub(crate) predates_reads: bool,
    /// The earlier steps.
    pub(crate) pages: Pages,
    /// The later ones, in order.
    pub(crate) steps: Vec<Step>,
    /// The step after those, if it has started.
    pub(crate) doubt: Option<Doubt>,
    pub(crate) tenure: Option<Tenure>,
}

/// One unbroken hold of a lock, which passes from run to run. What the steps have read is true only within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tenure {
    /// Its storage key.
    pub(crate) lock: Digest,
    pub(crate) token: Token,
}

/// The time since a payment's first try, as far as the store's clock and the servers' agree on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Age {
    /// For waits, which must not end early.
    pub(crate) at_least: Duration,
    /// For a provider's memory, which must not be relied on for too long.
    pub(crate) at_most: Duration,
}

/// Steps that lie under keys of their own, where they are written once. Each has its value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Pages {
    /// The name of each series of pages, and their number. Only one run writes to a series.
    pub(crate) series: Vec<(Token, u32)>,
    pub(crate) has_effect: bool,
}

/// A step that has finished.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Step {
    pub(crate) name: String,
    /// False for a read.
    pub(crate) is_effect: bool,
    /// As JSON. `None` if it was too large, or would not come back as it went in.
    pub(crate) value: Option<Bytes>,
}

/// A step that may or may not have had its effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Doubt {
    pub(crate) name: String,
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

pub(crate) fn page_key(series: Token, index: u32) -> StorageKey {
    Hasher::default().part(Kind::Series, series.0).part(Kind::Page, index.to_be_bytes()).finish().into()
}

impl Add<Duration> for Age {
    type Output = Self;

    fn add(self, more: Duration) -> Self {
        Self { at_least: self.at_least.saturating_add(more), at_most: self.at_most.saturating_add(more) }
    }
}

impl Pages {
    pub(crate) fn keys(&self) -> impl Iterator<Item = StorageKey> + use<> {
        self.series.clone().into_iter().flat_map(|(series, count)| (0..count).map(move |index| page_key(series, index)))
    }
}

impl Step {
    pub(crate) fn size(&self) -> usize {
        self.value.as_ref().map_or(0, Bytes::len)
    }
}

impl Doubt {
    pub(crate) fn is_repeatable(&self, now: Age) -> bool {
        now.at_most.saturating_sub(self.first_try_began) < self.remedies.repeatable_for
    }
}

impl Progress {
    /// Whether no step with an effect has started. Reads alone keep no key.
    pub(crate) fn is_blank(&self) -> bool {
        self.doubt.is_none() && !self.pages.has_effect && !self.steps.iter().any(|step| step.is_effect)
    }

    /// Notes the end of the try that was running, if there is one.
    pub(crate) fn end_try(&mut self, at: Age) {
        if let Some(doubt) = &mut self.doubt {
            doubt.last_try_ended.get_or_insert(at.at_least);
        }
    }
}
