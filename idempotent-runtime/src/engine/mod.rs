//! The life of an attempt, which `life` tells from top to bottom. It knows stores, but no web framework.

mod acquire;
mod claim;
mod commit;
pub(crate) mod crash;
mod decide;
mod drain;
mod ending;
mod frontend;
mod hold;
mod keep_alive;
mod life;
mod load;
mod lock;
mod operator;
mod run;
mod running;
mod settle;
mod start;
mod steps;
mod terms;
mod timed;
mod waiting;
mod witness;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

pub(crate) use self::acquire::Keyed;
#[cfg(feature = "postgres")]
pub(crate) use self::commit::ONE_TRANSACTION;
pub use self::decide::Outcome;
pub(crate) use self::decide::{Advice, Effect, Meaning, Tone};
pub(crate) use self::frontend::{Frontend, Recorded, Recorder, Report};
pub(crate) use self::life::attempt;
pub(crate) use self::load::{Caller, Limits, Load, Permit};
pub use self::operator::{AttemptDetails, Inspection, KeyState, ResolutionDetails, ResolveError, StepDetails};
pub(crate) use self::operator::{Change, Finding, Signature};
pub(crate) use self::run::{Run, Stopped, Takes};
use self::running::Attempts;
pub(crate) use self::start::Needs;
pub(crate) use self::steps::{Next, Try};
pub(crate) use self::terms::Terms;
pub use self::terms::Times;
use self::timed::TimedStore;
use self::waiting::Waiting;
use crate::record::Secrets;
use crate::store::Store;
use crate::store::per_worker::PerWorker;
use crate::throttle::Throttles;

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
    pub(crate) store: TimedStore,
    pub(crate) load: Arc<Load>,
    waiting: Waiting,
    attempts: Attempts,
    /// Turns for the writes that go on in the background.
    writers: PerWorker<Semaphore>,
    unreadable: Throttles,
}

impl Engine {
    pub(crate) fn new(store: Box<dyn Store>, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            store: TimedStore::new(store.into()),
            load: Load::new(settings.limits),
            waiting: Waiting::default(),
            attempts: Attempts::default(),
            writers: PerWorker::default(),
            unreadable: Throttles::default(),
            settings,
        })
    }
}
