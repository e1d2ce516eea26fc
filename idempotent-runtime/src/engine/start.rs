//! Getting what a handler needs before it may run: room in this process, its key, and its lock.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::acquire::{Acquired, Acquisition, Keyed};
use super::claim::Claim;
use super::decide::Claimant;
use super::hold::Hold;
use super::load::Caller;
use super::lock::Lock;
use super::run::Takes;
use super::terms::Terms;
use super::waiting::Place;
use super::witness::Unknown;
use crate::key::StorageKey;
use crate::rejection::Rejection;

/// What a request needs before its handler may run.
pub(crate) struct Needs<'a> {
    pub(crate) key: Option<Keyed<'a>>,
    pub(crate) lock: Option<StorageKey>,
    pub(crate) terms: Terms,
    pub(crate) caller: Caller,
    /// The size of its buffered body.
    pub(crate) bytes: usize,
}

impl Needs<'_> {
    /// What to wait for, if waiting can lift this rejection.
    fn obstacle(&self, rejection: &Rejection) -> Option<StorageKey> {
        match rejection {
            Rejection::InProgress => self.key.as_ref().map(|keyed| keyed.key),
            Rejection::ResourceBusy => self.lock,
            _ => None,
        }
    }
}

impl Hold {
    /// Takes the key and then the lock, waiting for them if the route allows it.
    pub(super) async fn start(&mut self, needs: &Needs<'_>) -> Result<Acquired, Rejection> {
        if needs.key.is_none() && needs.lock.is_none() {
            return Ok(Acquired::Key);
        }
        // The rare paths are boxed, to keep every request's future small.
        match self.try_start(needs).await {
            Err(rejection) if !self.run.terms().wait.is_zero() => Box::pin(self.wait_to_start(needs, rejection)).await,
            decided => decided,
        }
    }

    async fn try_start(&mut self, needs: &Needs<'_>) -> Result<Acquired, Rejection> {
        let room = self.permit.run(needs.caller, needs.bytes);
        if let Some(keyed) = &needs.key {
            let acquired = self.acquire(keyed, room.is_ok()).await;
            if !matches!(acquired, Ok(Acquired::Key)) {
                self.settle_in_background();
                return acquired;
            }
        }
        room?;
        if let Some(key) = needs.lock {
            Box::pin(self.lock(key)).await?;
        }
        Ok(Acquired::Key)
    }

    async fn acquire(&mut self, keyed: &Keyed<'_>, has_room: bool) -> Result<Acquired, Rejection> {
        let (engine, terms) = (&self.run.engine, self.run.terms());
        let takes_steps = match &*self.run.state.lock() {
            state if state.provider_keys.is_none() => state.takes == Some(Takes::Steps),
            _ => {
                return Err(Rejection::misconfigured(
                    "call `downstream_key` in the handler's body, not in an extractor or the attribute",
                ));
            }
        };
        let claim = Claim::new(keyed, terms, takes_steps, engine.settings.secrets.clone());
        let acquisition = self.acquisition.insert(Acquisition::new(claim));
        let token = acquisition.token();
        let claimant = Claimant { token, is_same_request: keyed.is_same, takes_steps, may_rerun: terms.rerun };
        if !has_room {
            return Box::pin(engine.replay_only(keyed.key, &claimant)).await.map(Acquired::Answer);
        }
        let acquired = acquisition.run(engine, &claimant).await;
        if let Some(cause) = acquisition.unknown_cause {
            self.run.state.lock().unknown = Some(Unknown::Met(cause));
        }
        if acquisition.may_hold_key() {
            self.running = Some(engine.attempts.add(token, keyed.key));
        }
        acquired
    }

    /// Takes the lock, or else gives the key back.
    async fn lock(&mut self, key: StorageKey) -> Result<(), Rejection> {
        let lock = self.lock.insert(Box::new(Lock::new(key, self.run.terms().lease)));
        match lock.take(&self.run.engine).await {
            Ok(true) => Ok(()),
            Ok(false) => {
                self.lock = None;
                self.settle().await;
                Err(Rejection::ResourceBusy)
            }
            Err(error) => {
                self.lock.take_if(|_| !error.may_have_written());
                // The store has just failed, so the client is not kept waiting for it again.
                self.settle_in_background();
                Err(Rejection::Unavailable)
            }
        }
    }

    async fn wait_to_start(&mut self, needs: &Needs<'_>, mut rejection: Rejection) -> Result<Acquired, Rejection> {
        let (engine, deadline) = (Arc::clone(&self.run.engine), Instant::now() + self.run.terms().wait);
        let mut place: Option<Place<'_>> = None;
        while let Some(obstacle) = needs.obstacle(&rejection)
            && Instant::now() < deadline
            && self.permit.wait(needs.caller, needs.bytes).is_ok()
        {
            place.take_if(|place| place.key() != obstacle);
            let place = place.get_or_insert_with(|| engine.waiting.join(obstacle));
            let is_duplicate = rejection == Rejection::InProgress;
            let is_there = || async {
                if is_duplicate { engine.is_running(obstacle).await } else { Lock::is_taken(&engine, obstacle).await }
            };
            // Past the deadline there is one last try.
            let _ = timeout_at(deadline, place.wait(is_there)).await;

            let result = self.try_start(needs).await;
            let is_final = match &result {
                Ok(acquired) => matches!(acquired, Acquired::Answer(_)),
                Err(rejection) => needs.obstacle(rejection).is_none(),
            };
            if is_final && is_duplicate {
                place.dismiss_all();
            }
            match result {
                Ok(acquired) => return Ok(acquired),
                Err(again) => rejection = again,
            }
        }
        Err(rejection)
    }
}
