//! A payment provider that is slow, times out, declines, and counts what it really does.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::{Rc, Weak};

use idempotent_runtime::Uuid;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::network::Process;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    /// With the number of the effect.
    Done(usize),
    Declined,
}

#[derive(Debug, PartialEq)]
pub enum Failure {
    Refused,
    TimedOut,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// It can be asked about a key, and acts again on a key that it has seen.
    Askable,
    /// It repeats its verdict on a key that it has seen, and cannot be asked.
    Deduplicating,
    /// It acts on every call, and only an operator can find out what it has done.
    Silent,
}

#[derive(Default)]
pub struct Provider {
    /// The numbers of the effects for each purpose.
    pub effects: RefCell<BTreeMap<String, Vec<usize>>>,
    /// Each key's verdict, and from when a look-up shows it.
    verdicts: RefCell<HashMap<Uuid, (Verdict, Instant)>>,
    /// The calls that have begun, with their senders until they have left them.
    calls: RefCell<Vec<(Uuid, Weak<Option<Process>>)>>,
}

impl Provider {
    /// A request takes under half a lease to arrive, and as long again to show in a look-up.
    pub async fn act(
        self: &Rc<Self>,
        from: &Process,
        kind: Kind,
        key: Uuid,
        purpose: String,
        may_decline: bool,
    ) -> Result<Verdict, Failure> {
        let (network, _unsent) = (&from.network, self.note_call(key, Some(from.clone())));
        sleep(network.up_to(if network.mishap(10) { 2500 } else { 10 })).await;
        from.running().await;
        if network.mishap(8) {
            return Err(Failure::Refused);
        }
        let (provider, is_lost) = (Rc::clone(self), network.mishap(8));
        let (travel, lag, declines) = (network.up_to(490), network.up_to(490), may_decline && network.mishap(30));
        // What is sent arrives, whatever becomes of the sender.
        let travelling = self.note_call(key, None);
        let arrival = tokio::task::spawn_local(async move {
            sleep(travel).await;
            drop(travelling);
            let remembered = provider.verdicts.borrow().get(&key).filter(|_| kind == Kind::Deduplicating).copied();
            let decide = || {
                let verdict = if declines { Verdict::Declined } else { provider.effect(purpose) };
                provider.verdicts.borrow_mut().insert(key, (verdict, Instant::now() + lag));
                verdict
            };
            (!is_lost).then(|| remembered.map_or_else(decide, |(verdict, _)| verdict))
        });
        if network.mishap(15) {
            return Err(Failure::TimedOut);
        }
        let verdict = arrival.await.unwrap();
        from.running().await;
        verdict.ok_or(Failure::TimedOut)
    }

    fn note_call(&self, key: Uuid, sender: Option<Process>) -> Rc<Option<Process>> {
        let call = Rc::new(sender);
        self.calls.borrow_mut().push((key, Rc::downgrade(&call)));
        call
    }

    /// What an operator learns from its staff. `None` while a call may yet arrive.
    pub fn truth(&self, key: Uuid) -> Option<Option<Verdict>> {
        let calls = self.calls.borrow();
        let mut senders = calls.iter().filter(|(called, _)| *called == key).filter_map(|(_, call)| call.upgrade());
        let is_over = senders.all(|sender| (*sender).as_ref().is_some_and(Process::has_crashed));
        is_over.then(|| self.verdicts.borrow().get(&key).map(|(verdict, _)| *verdict))
    }

    fn effect(&self, purpose: String) -> Verdict {
        let mut effects = self.effects.borrow_mut();
        let number = effects.values().map(Vec::len).sum();
        effects.entry(purpose).or_default().push(number);
        Verdict::Done(number)
    }

    pub async fn find(&self, from: &Process, key: Uuid) -> Result<Option<Verdict>, Failure> {
        from.running().await;
        let found = self.verdicts.borrow().get(&key).filter(|(_, shown)| *shown <= Instant::now()).copied();
        // The reply can be old by the time that it comes.
        sleep(from.network.up_to(if from.network.mishap(20) { 2500 } else { 10 })).await;
        from.running().await;
        if from.network.mishap(10) { Err(Failure::TimedOut) } else { Ok(found.map(|(verdict, _)| verdict)) }
    }
}
