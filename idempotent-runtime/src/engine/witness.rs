//! Telling the logs and the metrics how an attempt went, also one that is cancelled.

use super::run::Run;
use crate::telemetry;

/// An unknown outcome, with its cause.
#[derive(Clone, Copy)]
pub(super) enum Unknown {
    /// This run has left it.
    Left(&'static str),
    /// A retry has found it. That may be the first that anyone hears of a server's death.
    Met(&'static str),
}

/// It reports when it is dropped.
pub(super) struct Witness<'r, Route: Fn() -> String> {
    pub(super) run: &'r Run,
    pub(super) route: Route,
}

impl<Route: Fn() -> String> Drop for Witness<'_, Route> {
    fn drop(&mut self) {
        let state = self.run.state.lock();
        let (unknown, counts) = (state.unknown, state.counts);
        drop(state);
        match unknown {
            Some(Unknown::Left(cause)) => {
                tracing::error!(route = (self.route)(), cause, "a handler ended with an unknown outcome");
            }
            Some(Unknown::Met(cause)) => {
                tracing::warn!(route = (self.route)(), cause, "a retry is refused, because its outcome is unknown");
            }
            None => {}
        }
        telemetry::steps(counts, &self.route);
    }
}
