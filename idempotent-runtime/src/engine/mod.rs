//! The life of a key: claim it, wait for it, hold it, settle it. Knows stores, but not actix-web.

mod claim;
mod decide;
mod hold;
mod load;
mod operator;
mod settle;
mod timed;
mod waiting;

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

pub(crate) use self::claim::Keyed;
pub use self::decide::Outcome;
pub(crate) use self::decide::{Effect, outcome};
pub(crate) use self::hold::{Ending, Hold};
pub(crate) use self::load::{Limits, Load, Permit};
pub use self::operator::{AttemptDetails, Inspection, KeyState, ResolveError};
use self::timed::TimedStore;
use self::waiting::{Place, Waiting};
use crate::key::StorageKey;
use crate::policy::Policy;
use crate::record::Token;
use crate::rejection::Refusal;
use crate::store::Store;

pub(crate) struct Engine {
    pub(crate) store: TimedStore,
    pub(crate) load: Arc<Load>,
    waiting: Waiting,
    /// Attempts that this process runs, and so knows to be alive without asking the store.
    running: Mutex<HashSet<Token>>,
}

/// What a request needs before its handler may run.
pub(crate) struct Needs<'a> {
    pub(crate) policy: &'static Policy,
    pub(crate) key: Option<Keyed<'a>>,
    pub(crate) lock: Option<StorageKey>,
}

pub(crate) enum Start<'e> {
    Run(Hold<'e>),
    /// The bytes of an answered record.
    Replay(Bytes),
}

impl Needs<'_> {
    pub(crate) fn is_empty(&self) -> bool {
        self.key.is_none() && self.lock.is_none()
    }

    /// What to wait for, if waiting can lift this refusal.
    fn obstacle(&self, refusal: Refusal) -> Option<StorageKey> {
        match refusal {
            Refusal::InProgress => self.key.as_ref().map(|keyed| keyed.key),
            Refusal::ResourceBusy => self.lock,
            _ => None,
        }
    }
}

impl Engine {
    pub(crate) fn new(store: Box<dyn Store>, limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            store: TimedStore(store),
            load: Load::new(limits),
            waiting: Waiting::default(),
            running: Mutex::default(),
        })
    }

    /// Takes the key and then the lock, waiting for them if the route allows it.
    pub(crate) async fn start(
        self: &Arc<Self>,
        needs: &Needs<'_>,
        permit: &mut Permit<'_>,
    ) -> Result<Start<'_>, Refusal> {
        if needs.is_empty() {
            return Ok(Start::Run(Hold::empty(self, needs.policy)));
        }
        // The rare paths are boxed, to keep every request's future small.
        if !permit.enter()? {
            let keyed = needs.key.as_ref().ok_or(Refusal::Unavailable)?;
            return Box::pin(self.replay_only(needs.policy, keyed)).await.map(Start::Replay);
        }
        match self.try_start(needs).await {
            Err(refusal) if !needs.policy.wait.is_zero() => Box::pin(self.wait_to_start(needs, refusal)).await,
            decided => decided,
        }
    }

    async fn try_start(self: &Arc<Self>, needs: &Needs<'_>) -> Result<Start<'_>, Refusal> {
        let mut hold = Hold::empty(self, needs.policy);
        if let Some(keyed) = &needs.key {
            match self.claim(needs.policy, keyed).await? {
                claim::Claimed::Won(claim) => hold.keep(claim),
                claim::Claimed::Answered(record) => return Ok(Start::Replay(record)),
            }
        }
        match needs.lock {
            Some(lock) => Box::pin(hold.with_lock(lock)).await.map(Start::Run),
            None => Ok(Start::Run(hold)),
        }
    }

    async fn wait_to_start(self: &Arc<Self>, needs: &Needs<'_>, mut refusal: Refusal) -> Result<Start<'_>, Refusal> {
        let deadline = Instant::now() + needs.policy.wait;
        let mut place: Option<Place<'_>> = None;
        while let Some(obstacle) = needs.obstacle(refusal).filter(|_| Instant::now() < deadline) {
            place.take_if(|place| place.key() != obstacle);
            let place = place.get_or_insert_with(|| self.waiting.join(obstacle));
            // Past the deadline there is one last try.
            let _ = timeout_at(deadline, place.wait(|| self.is_held(obstacle))).await;

            let result = self.try_start(needs).await;
            let is_final = match &result {
                Ok(start) => matches!(start, Start::Replay(_)),
                Err(refusal) => needs.obstacle(*refusal).is_none(),
            };
            if is_final && refusal == Refusal::InProgress {
                place.dismiss_all();
            }
            match result {
                Ok(start) => return Ok(start),
                Err(again) => refusal = again,
            }
        }
        Err(refusal)
    }
}
