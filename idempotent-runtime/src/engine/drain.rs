//! Shutting down.

use std::pin::pin;
use std::time::Duration;

use tokio::time::timeout;

use super::Engine;

const FIRST_REPORT: Duration = Duration::from_secs(1);
const REPORT_INTERVAL: Duration = Duration::from_secs(5);
const KEYS_SHOWN: usize = 10;

impl Engine {
    /// Starts no more handlers, and waits until all have ended and are recorded, or for `drain_timeout`.
    pub(crate) async fn drain(&self) {
        let mut drained = pin!(self.load.drain());
        let reports = async {
            let mut interval = FIRST_REPORT;
            while timeout(interval, &mut drained).await.is_err() {
                let (running, unrecorded) = self.load.running_and_unrecorded();
                let storage_keys = self.attempts.some_keys(KEYS_SHOWN);
                tracing::warn!(
                    running,
                    unrecorded,
                    ?storage_keys,
                    "the drain is waiting for handlers or for the store"
                );
                interval = REPORT_INTERVAL;
            }
        };
        if timeout(self.settings.drain_timeout, reports).await.is_err() {
            let (running, unrecorded) = self.load.running_and_unrecorded();
            let storage_keys = self.attempts.some_keys(KEYS_SHOWN);
            tracing::error!(running, unrecorded, ?storage_keys, "the drain gives up; what is left may end unknown");
        }
    }
}
