//! The settings that an attempt runs under.

use std::time::Duration;

use crate::record::Round;
use crate::rejection::Rejection;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const YEAR: Duration = Duration::from_secs(365 * DAY.as_secs());
const SHORTEST: Duration = Duration::from_millis(1);
/// Ten years: far below where any store's clock arithmetic overflows.
const LONGEST: Duration = Duration::from_secs(3653 * DAY.as_secs());

/// The durations that a route, a call or the builder names.
#[allow(missing_docs, reason = "public only for generated code")]
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    pub ttl: Option<Duration>,
    pub lease: Option<Duration>,
    pub wait: Option<Duration>,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub(crate) ttl: Duration,
    pub(crate) lease: Duration,
    /// Zero when duplicates are refused at once.
    pub(crate) wait: Duration,
    pub(crate) timeout: Option<Duration>,
    pub(crate) max_response: usize,
    pub(crate) rerun: bool,
}

impl Times {
    #[allow(missing_docs, reason = "public only for generated code")]
    pub const NONE: Self = Self { ttl: None, lease: None, wait: None, timeout: None };

    pub(crate) fn or(self, others: Self) -> Self {
        Self {
            ttl: self.ttl.or(others.ttl),
            lease: self.lease.or(others.lease),
            wait: self.wait.or(others.wait),
            timeout: self.timeout.or(others.timeout),
        }
    }

    /// The error names the first that is out of range.
    pub(crate) fn check(self) -> Result<Self, String> {
        let wait = self.wait.filter(|wait| *wait > SHORTEST);
        for (name, time) in [("ttl", self.ttl), ("lease", self.lease), ("wait", wait), ("timeout", self.timeout)] {
            if let Some(time) = time.filter(|time| !(SHORTEST..=LONGEST).contains(time)) {
                return Err(format!("`{name}` is {time:?}; use at least 1 ms and at most 10 years"));
            }
        }
        Ok(self)
    }
}

impl Terms {
    pub(crate) const DEFAULT: Self = Self {
        // Covers a phone that was offline overnight.
        ttl: DAY,
        // Renewed every third of it, so it survives a store failover of 20 seconds.
        lease: Duration::from_secs(30),
        wait: Duration::ZERO,
        // A handler that is stopped leaves its outcome unknown, so only the user can pick a time.
        timeout: None,
        max_response: 1 << 20,
        rerun: false,
    };

    pub(crate) fn of(times: Times) -> Result<Self, Rejection> {
        let Times { ttl, lease, wait, timeout } = times.check().map_err(Rejection::misconfigured)?;
        Ok(Self {
            ttl: ttl.unwrap_or(Self::DEFAULT.ttl),
            lease: lease.unwrap_or(Self::DEFAULT.lease),
            wait: wait.unwrap_or(Self::DEFAULT.wait),
            timeout,
            ..Self::DEFAULT
        })
    }

    /// Two minutes by default, which covers a gateway that takes one minute and a search that lags by another.
    pub(crate) fn default_lag(&self) -> Duration {
        self.lease * 4
    }

    /// How long an unfinished record lasts, unless it is resolved.
    pub(super) fn retention(&self) -> Duration {
        self.ttl.max(YEAR)
    }
}

/// How long an operator's answer lasts. Providers commonly remember a key for a day.
pub(crate) fn at_least_a_day(ttl: Duration) -> Duration {
    ttl.max(DAY)
}

/// A later round lasts as long as an unknown outcome, or the provider keys of a decline would come back.
pub(crate) fn life_of_free_key(round: Round, ttl: Duration) -> Duration {
    ttl.max(if round.number() == 0 { DAY } else { YEAR })
}

impl Default for Terms {
    fn default() -> Self {
        Self::DEFAULT
    }
}
