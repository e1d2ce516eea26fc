//! Drives attempts against a store. `life` tells one from top to bottom. It knows no web framework.

pub(crate) mod clock;
mod driver;
mod frontend;
mod life;
mod load;
mod locks;
mod records;
mod run;
mod running;
mod start;
mod waiting;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

pub(crate) use self::frontend::{Frontend, Report};
pub(crate) use self::life::attempt;
pub(crate) use self::load::{Caller, Limits, Load, Permit};
pub(crate) use self::records::Records;
#[cfg(feature = "postgres")]
pub(crate) use self::run::ONE_TRANSACTION;
pub(crate) use self::run::Run;
pub(crate) use self::start::Needs;
use self::waiting::Waiting;
use crate::machine::Times;
use crate::record::Secrets;
use crate::store::Store;
use crate::store::per_worker::PerWorker;

const FIRST_REPORT: Duration = Duration::from_secs(1);
const REPORT_INTERVAL: Duration = Duration::from_secs(5);
const KEYS_SHOWN: usize = 10;

/// What the builder collects.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) limits: Limits,
    /// For the routes and calls that name none.
    pub(crate) times: Times,
    pub(crate) secrets: Secrets,
    pub(crate) upload_timeout: Duration,
    pub(crate) drain_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            limits: Limits::DEFAULT,
            times: Times::NONE,
            secrets: Secrets::default(),
            upload_timeout: Duration::from_secs(15),
            drain_timeout: Duration::from_secs(30),
        }
    }
}

pub(crate) struct Engine {
    pub(crate) settings: Settings,
    pub(crate) records: Records,
    pub(crate) load: Arc<Load>,
    waiting: Waiting,
    /// Turns for the writes that have failed.
    writers: PerWorker<Semaphore>,
}

impl Engine {
    pub(crate) fn new(store: Box<dyn Store>, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            records: Records::new(store.into(), settings.secrets.clone()),
            load: Load::new(settings.limits),
            waiting: Waiting::default(),
            writers: PerWorker::default(),
            settings,
        })
    }

    /// Starts no more handlers, and waits until all have ended and are recorded, or for `drain_timeout`.
    pub(crate) async fn drain(&self) {
        let left = || (self.load.running_and_unrecorded(), self.records.running.some_keys(KEYS_SHOWN));
        let mut drained = pin!(self.load.drain());
        let reports = async {
            let mut interval = FIRST_REPORT;
            while timeout(interval, &mut drained).await.is_err() {
                let ((running, unrecorded), storage_keys) = left();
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
            let ((running, unrecorded), storage_keys) = left();
            tracing::error!(running, unrecorded, ?storage_keys, "the drain gives up; what is left may end unknown");
        }
    }
}
