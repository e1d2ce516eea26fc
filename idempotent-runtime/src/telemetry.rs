//! Events and metrics. Neither ever holds a body, a client's key or a caller's name.

use tracing::Span;
use tracing::level_filters::LevelFilter;

/// If our span is filtered out, it is the caller's that follows the request to another task.
pub(crate) fn request_span() -> Span {
    if LevelFilter::current() == LevelFilter::OFF {
        return Span::none();
    }
    tracing::info_span!("idempotent", storage_key = tracing::field::Empty).or_current()
}

/// What one run has done about steps in doubt.
#[cfg_attr(not(feature = "metrics"), allow(dead_code))]
#[derive(Clone, Copy, Default)]
pub(crate) struct StepCounts {
    pub(crate) recovered: u32,
    pub(crate) repeated: u32,
    pub(crate) in_doubt: u32,
}

#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
pub(crate) fn steps(counts: StepCounts, route: impl Fn() -> String) {
    #[cfg(feature = "metrics")]
    for (event, count) in
        [("recovered", counts.recovered), ("repeated", counts.repeated), ("in_doubt", counts.in_doubt)]
    {
        if count > 0 {
            metrics::counter!("idempotent_steps_total", "route" => route(), "event" => event).increment(count.into());
        }
    }
}

/// Times a request or a store operation. Without the feature `metrics` it reads no clock.
pub(crate) struct Timer {
    #[cfg(feature = "metrics")]
    started: std::time::Instant,
}

impl Timer {
    pub(crate) fn start() -> Self {
        Self {
            #[cfg(feature = "metrics")]
            started: std::time::Instant::now(),
        }
    }

    /// `route` gives the route's pattern, which unlike its path has few values.
    pub(crate) fn request(&self, outcome: &'static str, route: impl Fn() -> String) {
        tracing::debug!(route = route(), outcome, "an idempotent request ended");
        #[cfg(feature = "metrics")]
        {
            let labels = [metrics::Label::new("route", route()), metrics::Label::from_static_parts("outcome", outcome)];
            metrics::counter!("idempotent_requests_total", labels.iter()).increment(1);
            metrics::histogram!("idempotent_request_duration_seconds", labels.iter()).record(self.started.elapsed());
        }
    }

    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub(crate) fn store_operation(self, operation: &'static str, succeeded: bool) {
        #[cfg(feature = "metrics")]
        {
            let result = if succeeded { "ok" } else { "error" };
            metrics::histogram!("idempotent_store_duration_seconds", "operation" => operation, "result" => result)
                .record(self.started.elapsed());
        }
    }
}
