//! The extractor for a handler whose effects are steps.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::meet::{finish, meet, unless_stopped};
use super::step::{NoLookUp, NoProof, Plan, Step};
use crate::engine::Run;
use crate::machine::Takes;
use crate::rejection::Rejection;

/// An argument of an `#[idempotent]` handler that runs each of its effects once, and lets a retry
/// finish the work after an error or a crash.
///
/// Taking it declares that **all of the handler's effects are inside steps**. A retry on any server
/// runs the handler again from the top, and the steps that have finished give their recorded values.
///
/// ```
/// # use actix_web::{Responder, Result, post, web::{Data, Json}};
/// # use idempotent_runtime::{Steps, Uuid, idempotent};
/// # struct Bank;
/// # impl Bank {
/// #     async fn charge(&self, _: Uuid, _: u64) -> Result<String> { Ok(String::new()) }
/// #     async fn find(&self, _: Uuid) -> Result<Option<String>> { Ok(None) }
/// # }
/// #[post("/payments")]
/// #[idempotent(ttl = "24h", scope = "user")]
/// async fn pay(cents: Json<u64>, bank: Data<Bank>, mut steps: Steps) -> Result<impl Responder> {
///     let charge = steps.run("charge", |key| bank.charge(key, *cents)).recover(|key| bank.find(key)).await?;
///     Ok(Json(charge))
/// }
/// ```
///
/// When the library cannot go on, because the store is down, another server has taken the key over, or
/// a step cannot be resolved, it drops the handler at that step and sends a [`Rejection`]. So await
/// steps in the handler's own task: in a spawned one, such a step never returns.
///
/// A handler takes `Steps` or [`Attempt`](crate::Attempt), not both. For a request with no key, the
/// steps simply run, under random provider keys.
pub struct Steps {
    pub(super) run: Arc<Run>,
}

impl Steps {
    pub(crate) fn new(run: Arc<Run>) -> Result<Self, Rejection> {
        run.tell(|attempt, _| attempt.hand_out(Takes::Steps))?;
        Ok(Self { run })
    }

    /// A step. Awaiting it records its start, calls `action` with the idempotency key to hand to the
    /// provider, and gives the action's own result.
    ///
    /// `Ok` finishes the step: its value is recorded as JSON and read back, and the action never runs again. Return
    /// a provider's verdict in `Ok`, a decline included. An error, a panic or a crash leaves the step
    /// in doubt, and no other step starts. Give it [`recover`](Step::recover) or
    /// [`repeatable`](Step::repeatable), or only an operator can get it out of doubt.
    ///
    /// Each step of a run needs a name of its own, and every run must meet the steps in the same order.
    pub fn run<'s, T, E, Action, Acting>(
        &'s mut self,
        name: &'s str,
        action: Action,
    ) -> Step<'s, Action, NoLookUp<T, E>, NoProof<E>>
    where
        Action: FnOnce(Uuid) -> Acting,
        Acting: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned,
    {
        self.planned(name, Plan::new(action, |_| false))
    }

    /// Records a value that must not change between runs: a price, a list, a random id, or the result of a check.
    ///
    /// `look` must have no effect. Its value goes with the next step's write, and later runs get that value
    /// without calling it. It is never in doubt, and reads alone do not keep a key.
    ///
    /// ```
    /// # use actix_web::Result;
    /// # use idempotent_runtime::{Steps, Uuid};
    /// # struct Shop;
    /// # impl Shop {
    /// #     async fn price(&self, _: u64) -> Result<u64> { Ok(0) }
    /// #     async fn charge(&self, _: Uuid, _: u64) -> Result<String> { Ok(String::new()) }
    /// #     async fn find(&self, _: Uuid) -> Result<Option<String>> { Ok(None) }
    /// # }
    /// async fn pay(shop: &Shop, order: u64, steps: &mut Steps) -> Result<(u64, String)> {
    ///     // A retry gets the price that was charged, even if the order's has changed since.
    ///     let cents = steps.read("price", || shop.price(order)).await?;
    ///     let receipt = steps.run("charge", |key| shop.charge(key, cents)).recover(|key| shop.find(key)).await?;
    ///     Ok((cents, receipt))
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// Only those of `look`, which are not recorded.
    pub async fn read<T, E, Looking>(&mut self, name: &str, look: impl FnOnce() -> Looking) -> Result<T, E>
    where
        Looking: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned,
    {
        if let Ok(recorded) = unless_stopped(meet(&self.run, name, None)).await {
            return Ok(recorded);
        }
        look().await.map(|value| finish(&self.run, name, false, value))
    }

    pub(crate) fn planned<'s, Action, LookUp, Proof>(
        &'s mut self,
        name: &'s str,
        plan: Plan<Action, LookUp, Proof>,
    ) -> Step<'s, Action, LookUp, Proof> {
        Step { run: &self.run, name, plan }
    }

    /// Says that nothing of the steps stands, as after a decline. If the handler then answers with a
    /// 4xx, or the code of `once` returns an error, the key is freed, and the next request starts
    /// afresh under new provider keys.
    ///
    /// It is for a derived `key`: under a client's key, let the decline be stored.
    ///
    /// Call it just before you answer. It has no effect while a step is in doubt, and a later
    /// [`run`](Self::run) takes it back.
    pub fn start_over(&mut self) {
        self.run.tell(|attempt, _| attempt.set_starts_over(true));
    }
}

impl fmt::Debug for Steps {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Steps").finish_non_exhaustive()
    }
}
