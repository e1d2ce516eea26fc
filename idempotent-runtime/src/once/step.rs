//! A call that is one step.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::{Once, OnceError};
use crate::handler::Plan;

/// The name of the step, in the record and in its provider key.
const NAME: &str = "run";

/// A call of one step that has not begun, from [`Once::run`]. Say how it gets out of doubt, and await it.
///
/// `into_future()` gives its future, as `join_all` and `spawn` need. That is `Send`, and so must its closures be.
/// [`Once::steps`] takes others too.
#[must_use = "nothing runs until it is awaited"]
pub struct OnceStep<'a, Action, LookUp, Proof, const RECOVERS: bool = false> {
    once: Once,
    plan: Plan<Action, LookUp, Proof>,
    /// For how long the closures borrow.
    borrows: PhantomData<&'a ()>,
}

impl<Action, LookUp, Proof> OnceStep<'_, Action, LookUp, Proof> {
    pub(super) fn new(once: Once, action: Action, proof: Proof) -> Self {
        Self { once, plan: Plan::new(action, proof), borrows: PhantomData }
    }
}

impl<'a, T, E, Action, Acting, LookUp, Proof, const RECOVERS: bool> OnceStep<'a, Action, LookUp, Proof, RECOVERS>
where
    Action: FnOnce(Uuid) -> Acting,
    Acting: Future<Output = Result<T, E>>,
{
    /// How a later call asks the provider about a step in doubt, as in [`Step::recover`](crate::Step::recover).
    pub fn recover<F, Asking>(self, look_up: F) -> OnceStep<'a, Action, F, Proof, true>
    where
        F: FnOnce(Uuid) -> Asking,
        Asking: Future<Output = Result<Option<T>, E>>,
    {
        OnceStep { once: self.once, plan: self.plan.with_look_up(look_up), borrows: PhantomData }
    }

    /// For how long the provider remembers keys, as in [`Step::repeatable`](crate::Step::repeatable).
    pub fn repeatable(mut self, provider_memory: Duration) -> Self {
        self.plan.provider_memory = provider_memory;
        self
    }

    /// Which errors prove that this try did nothing, as in [`Step::failed_if`](crate::Step::failed_if).
    pub fn failed_if<F: FnOnce(&E) -> bool>(self, proof: F) -> OnceStep<'a, Action, LookUp, F, RECOVERS> {
        OnceStep { once: self.once, plan: self.plan.with_proof(proof), borrows: PhantomData }
    }
}

impl<Action, LookUp, Proof> OnceStep<'_, Action, LookUp, Proof, true> {
    /// For how long after a try "not found" proves nothing, as in [`Step::lag`](crate::Step::lag).
    pub fn lag(mut self, lag: Duration) -> Self {
        self.plan.lag = Some(lag);
        self
    }
}

impl<'a, T, E, Action, Acting, LookUp, Asking, Proof, const RECOVERS: bool> IntoFuture
    for OnceStep<'a, Action, LookUp, Proof, RECOVERS>
where
    Action: FnOnce(Uuid) -> Acting + Send + 'a,
    Acting: Future<Output = Result<T, E>> + Send + 'a,
    LookUp: FnOnce(Uuid) -> Asking + Send + 'a,
    Asking: Future<Output = Result<Option<T>, E>> + Send + 'a,
    Proof: FnOnce(&E) -> bool + Send + 'a,
    T: Serialize + DeserializeOwned + Send + 'a,
    E: Send + 'a,
{
    type Output = Result<T, OnceError<E>>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { once, plan, .. } = self;
        Box::pin(once.steps(|mut steps| async move { steps.planned(NAME, plan).await }))
    }
}

impl<Action, LookUp, Proof, const RECOVERS: bool> fmt::Debug for OnceStep<'_, Action, LookUp, Proof, RECOVERS> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("OnceStep").field(&self.once).finish()
    }
}
