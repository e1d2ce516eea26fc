//! Getting what a handler needs before it may run: room in this process, its key, and its lock.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use super::driver::Driver;
use super::load::{Caller, Permit};
use super::waiting::Place;
use super::{Run, clock, locks};
use crate::key::StorageKey;
use crate::machine::{Attempt, Claiming, Holdings, Keyed, Lock, Next, OVERTAKEN, Seen, State, Terms};
use crate::record::Step;
use crate::rejection::Rejection;
use crate::store::{Inserted, StoreError};

/// A claim is repeated only when the key has changed between two of its operations.
const MAX_TRIES: usize = 8;

/// What a request needs before its handler may run.
pub(crate) struct Needs<'a> {
    pub(crate) key: Option<Keyed<'a>>,
    pub(crate) lock: Option<StorageKey>,
    pub(crate) terms: Terms,
    pub(crate) caller: Caller,
    /// The size of its buffered body.
    pub(crate) bytes: usize,
}

/// Wherever it is dropped, it gives back what it has taken.
pub(super) struct Start<'a> {
    run: &'a Run,
    needs: &'a Needs<'a>,
    holdings: Holdings,
    /// Set if the key holds an unknown outcome.
    pub(super) unknown_cause: Option<&'static str>,
}

/// `None` if the handler may run, or else the bytes of an answered record.
type Started = Result<Option<Bytes>, Rejection>;

impl Needs<'_> {
    pub(super) fn keys(&self) -> [Option<StorageKey>; 2] {
        [self.key.as_ref().map(|keyed| keyed.key), self.lock]
    }

    /// What to wait for, if waiting can lift this rejection.
    fn obstacle(&self, rejection: &Rejection) -> Option<StorageKey> {
        match (rejection, self.keys()) {
            (Rejection::InProgress, [key, _]) | (Rejection::ResourceBusy, [_, key]) => key,
            _ => None,
        }
    }
}

impl<'a> Start<'a> {
    pub(super) fn new(run: &'a Run, needs: &'a Needs<'a>) -> Self {
        Self { run, needs, holdings: Holdings::default(), unknown_cause: None }
    }

    /// Takes the key and then the lock, waiting for them if the route allows it, and begins the attempt.
    pub(super) async fn start(&mut self, permit: &mut Permit) -> Started {
        // The rare paths are boxed, to keep every request's future small.
        let answer = match self.try_start(permit).await {
            Err(rejection) if !self.needs.terms.wait.is_zero() => Box::pin(self.wait(permit, rejection)).await?,
            started => started?,
        };
        if answer.is_none() {
            self.run.tell(|attempt, now| attempt.begin(std::mem::take(&mut self.holdings), self.needs.terms, now));
        }
        Ok(answer)
    }

    async fn try_start(&mut self, permit: &mut Permit) -> Started {
        let needs = self.needs;
        if needs.key.is_none() && needs.lock.is_none() {
            return Ok(None);
        }
        let room = permit.run(needs.caller, needs.bytes);
        if let Some(keyed) = &needs.key
            && let Some(answer) = self.claim(keyed, room.is_ok()).await.inspect_err(|_| _ = self.give_back())?
        {
            return Ok(Some(answer));
        }
        room?;
        match needs.lock {
            Some(key) => Box::pin(self.lock(key)).await.map(|()| None),
            None => Ok(None),
        }
    }

    async fn claim(&mut self, keyed: &Keyed<'_>, has_room: bool) -> Started {
        let (records, takes_steps) = (&self.run.engine.records, self.run.ask(Attempt::claims_for_steps)?);
        let sealing = (records.secrets.clone(), records.salt().await.map_err(|_| Rejection::Unavailable)?);
        let mut claiming = Claiming::new(keyed, &self.needs.terms, takes_steps, sealing, clock::now());
        if !has_room {
            // A process that is full or draining answers from the record alone.
            let seen = Box::pin(records.look(keyed.key)).await.ok().flatten().ok_or(Rejection::Unavailable)?;
            return match claiming.meet(seen, keyed) {
                Next::Replay(record) => Ok(Some(record)),
                Next::Reject(rejection, _) => Err(rejection),
                Next::Swap(_) => Err(Rejection::Unavailable),
            };
        }
        (self.holdings.claiming, self.holdings.is_unsure) = (Some(claiming), true);
        for _ in 0..MAX_TRIES {
            match self.try_claim(keyed).await {
                Ok(None) => {}
                Ok(Some(Ok(None))) => {
                    self.holdings.is_unsure = false;
                    return self.read_pages().await.map(|()| None);
                }
                Ok(Some(lost)) => {
                    self.holdings.claiming = None;
                    return lost;
                }
                Err(error) => {
                    // A swap that was refused may have been the resend of one that landed.
                    self.holdings.claiming.take_if(|claiming| !error.may_have_written() && !claiming.has_swapped());
                    break;
                }
            }
        }
        Err(Rejection::Unavailable)
    }

    /// `None` if the key has changed meanwhile.
    async fn try_claim(&mut self, keyed: &Keyed<'_>) -> Result<Option<Started>, StoreError> {
        let (records, Some(claiming)) = (&self.run.engine.records, &mut self.holdings.claiming) else {
            return Ok(None);
        };
        let (key, entry) = claiming.insertion();
        let Inserted::Found { value, life } = records.insert(key, entry).await? else {
            claiming.inserted();
            return Ok(Some(Ok(None)));
        };
        // What was found may be this claim's own first copy.
        let Some(seen) = records.found(key, value, life).await.map_err(StoreError::after_resend)? else {
            return Ok(None);
        };
        Ok(match claiming.meet(seen.clone(), keyed) {
            Next::Replay(record) => Some(Ok(Some(record))),
            Next::Reject(rejection, cause) => {
                records.complain_if_unreadable(&seen);
                self.unknown_cause = cause;
                Some(Err(rejection))
            }
            Next::Swap(swap) => {
                Box::pin(records.swap(key, swap)).await.map_err(StoreError::after_resend)?.then_some(Ok(None))
            }
        })
    }

    async fn read_pages(&mut self) -> Result<(), Rejection> {
        let (records, Some(claiming)) = (&self.run.engine.records, &self.holdings.claiming) else { return Ok(()) };
        let Some(pages) = claiming.pages() else { return Ok(()) };
        self.holdings.pages = match Box::pin(records.pages(pages)).await.map_err(|_| Rejection::Unavailable)? {
            Some(pages) => pages,
            None => {
                Box::pin(self.confirm_claim()).await?;
                tracing::error!("the store has lost a payment's earlier steps, or their secret is missing");
                // No handler gets past this one.
                (Vec::new(), vec![Step { name: "(lost)".into(), is_effect: true, value: None }])
            }
        };
        Ok(())
    }

    /// For when a page or the lock is gone: a later owner may have finished the payment, and deleted them.
    async fn confirm_claim(&self) -> Result<(), Rejection> {
        let Some(claiming) = &self.holdings.claiming else { return Ok(()) };
        let is_owner = self.run.engine.records.has(claiming).await.map_err(|_| Rejection::Unavailable)?;
        is_owner.then_some(()).ok_or(Rejection::InProgress)
    }

    /// Takes the lock, or else gives the key back.
    async fn lock(&mut self, key: StorageKey) -> Result<(), Rejection> {
        let (records, claiming) = (&self.run.engine.records, self.holdings.claiming.as_ref());
        let held = claiming.and_then(|claiming| claiming.lock(key));
        let lock = held.unwrap_or_else(|| Lock::plain(key, self.needs.terms.lease));
        let lock = self.holdings.lock.insert(Box::new(lock));
        let is_inherited = lock.is_inherited();
        let taken =
            if is_inherited { locks::inherit(records, lock).await } else { locks::take(records, lock, claiming).await };
        match taken {
            Ok(true) => {
                self.holdings.claiming.iter_mut().for_each(|claiming| claiming.locked(lock));
                Ok(())
            }
            Ok(false) => {
                self.holdings.lock = None;
                let mut rejection = Rejection::ResourceBusy;
                if is_inherited {
                    rejection = self.confirm_claim().await.err().unwrap_or(Rejection::OutcomeUnknown);
                    self.holdings.is_overtaken = rejection == Rejection::OutcomeUnknown;
                    self.unknown_cause = self.holdings.is_overtaken.then_some(OVERTAKEN);
                }
                if let Some((mut driver, run)) = self.give_back() {
                    driver.settle(&run).await;
                }
                Err(rejection)
            }
            Err(error) => {
                self.holdings.lock.take_if(|_| !error.may_have_written());
                // The store has just failed, so the client is not kept waiting for it again.
                self.give_back();
                Err(Rejection::Unavailable)
            }
        }
    }

    fn give_back(&mut self) -> Option<(Driver, Arc<Run>)> {
        if self.holdings.claiming.is_none() && self.holdings.lock.is_none() {
            return None;
        }
        let (engine, holdings) = (&self.run.engine, std::mem::take(&mut self.holdings));
        let run = Run::of(Arc::clone(engine), Attempt::giving_back(holdings, self.needs.terms, clock::now()));
        Some((Driver::new(Arc::clone(&run), engine.load.backlog(), self.needs.keys()), run))
    }

    async fn wait(&mut self, permit: &mut Permit, mut rejection: Rejection) -> Started {
        let (engine, needs) = (&self.run.engine, self.needs);
        let (deadline, mut place) = (Instant::now() + needs.terms.wait, None::<Place<'_>>);
        while let Some(obstacle) = needs.obstacle(&rejection)
            && Instant::now() < deadline
            && permit.wait(needs.caller, needs.bytes).is_ok()
        {
            place.take_if(|place| place.key() != obstacle);
            let place = place.get_or_insert_with(|| engine.waiting.join(obstacle));
            let is_duplicate = rejection == Rejection::InProgress;
            // A failed read says no, so that the waiter goes on to meet the failure itself.
            let is_there = || async {
                let is_running = |seen: Option<Seen>| seen.is_some_and(|seen| seen.state() == State::Running);
                match is_duplicate {
                    true => engine.records.look(obstacle).await.is_ok_and(is_running),
                    false => locks::is_taken(&engine.records, obstacle, needs.keys()[0]).await.unwrap_or(false),
                }
            };
            // Past the deadline there is one last try.
            let _ = timeout_at(deadline, place.wait(is_there)).await;

            let started = self.try_start(permit).await;
            let is_final = started.as_ref().map_or_else(|again| needs.obstacle(again).is_none(), Option::is_some);
            if is_final && is_duplicate {
                place.dismiss_all();
            }
            match started {
                Err(again) => rejection = again,
                started => return started,
            }
        }
        Err(rejection)
    }
}

impl Drop for Start<'_> {
    fn drop(&mut self) {
        self.give_back();
    }
}
