//! The description of one step.

use std::fmt;
use std::future::Pending;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::StepFuture;
use crate::engine::Run;

/// A step that has not begun, from [`Steps::run`](crate::Steps::run). Say how it gets out of doubt, and await it.
#[must_use = "a step does nothing until it is awaited"]
pub struct Step<'s, Action, LookUp, Proof, const RECOVERS: bool = false> {
    pub(super) run: &'s Run,
    pub(super) name: &'s str,
    pub(super) plan: Plan<Action, LookUp, Proof>,
}

/// What a step does, and how it gets out of doubt.
pub(crate) struct Plan<Action, LookUp, Proof> {
    pub(super) action: Action,
    pub(super) look_up: Option<LookUp>,
    pub(super) proof: Proof,
    pub(crate) provider_memory: Duration,
    pub(crate) lag: Option<Duration>,
}

/// The types of a step's hooks until they are given. Both are `Send`.
pub(crate) type NoLookUp<T, E> = fn(Uuid) -> Pending<Result<Option<T>, E>>;
pub(crate) type NoProof<E> = fn(&E) -> bool;

impl<Action, LookUp, Proof> Plan<Action, LookUp, Proof> {
    pub(crate) fn new(action: Action, proof: Proof) -> Self {
        Self { action, look_up: None, proof, provider_memory: Duration::ZERO, lag: None }
    }

    pub(crate) fn with_look_up<F>(self, look_up: F) -> Plan<Action, F, Proof> {
        let Self { action, proof, provider_memory, lag, .. } = self;
        Plan { action, look_up: Some(look_up), proof, provider_memory, lag }
    }

    pub(crate) fn with_proof<F>(self, proof: F) -> Plan<Action, LookUp, F> {
        let Self { action, look_up, provider_memory, lag, .. } = self;
        Plan { action, look_up, proof, provider_memory, lag }
    }
}

impl<'s, T, E, Action, Acting, LookUp, Proof, const RECOVERS: bool> Step<'s, Action, LookUp, Proof, RECOVERS>
where
    Action: FnOnce(Uuid) -> Acting,
    Acting: Future<Output = Result<T, E>>,
{
    /// How a retry asks the provider about a step in doubt. `look_up` gets the step's key.
    ///
    /// `Some` finishes the step with that value. An error goes to the handler, and the step stays in
    /// doubt. `None` runs the action again under the same key, but only once the [`lag`](Step::lag) has
    /// passed; before that, the retry gets 409 `in_progress`.
    pub fn recover<F, Asking>(self, look_up: F) -> Step<'s, Action, F, Proof, true>
    where
        F: FnOnce(Uuid) -> Asking,
        Asking: Future<Output = Result<Option<T>, E>>,
    {
        Step { run: self.run, name: self.name, plan: self.plan.with_look_up(look_up) }
    }

    /// Says for how long the provider remembers idempotency keys. A retry then runs a step in doubt
    /// again under the same key, while its first try is younger than that by at least one `lease`.
    ///
    /// Together with [`recover`](Self::recover), the retry asks first, and need not wait after `None`.
    pub fn repeatable(mut self, provider_memory: Duration) -> Self {
        self.plan.provider_memory = provider_memory;
        self
    }

    /// Says which errors prove that this try did nothing, such as a refused connection. The next run
    /// then starts the step afresh, unless an earlier try had left it in doubt.
    ///
    /// A time-out proves nothing. When unsure, say no.
    pub fn failed_if<F: FnOnce(&E) -> bool>(self, proof: F) -> Step<'s, Action, LookUp, F, RECOVERS> {
        Step { run: self.run, name: self.name, plan: self.plan.with_proof(proof) }
    }
}

impl<Action, LookUp, Proof> Step<'_, Action, LookUp, Proof, true> {
    /// For how long after a try has ended "not found" proves nothing: the time that the provider may still
    /// work on a call that has timed out, plus the time until its look-up shows the result.
    ///
    /// The default is four leases, so two minutes. It follows [`recover`](Self::recover).
    pub fn lag(mut self, lag: Duration) -> Self {
        self.plan.lag = Some(lag);
        self
    }
}

impl<'s, T, E, Action, Acting, LookUp, Asking, Proof, const RECOVERS: bool> IntoFuture
    for Step<'s, Action, LookUp, Proof, RECOVERS>
where
    Action: FnOnce(Uuid) -> Acting,
    Acting: Future<Output = Result<T, E>>,
    LookUp: FnOnce(Uuid) -> Asking,
    Asking: Future<Output = Result<Option<T>, E>>,
    Proof: FnOnce(&E) -> bool,
    T: Serialize + DeserializeOwned,
{
    type Output = Result<T, E>;
    type IntoFuture = StepFuture<'s, Action, Acting, LookUp, Asking, Proof>;

    fn into_future(self) -> Self::IntoFuture {
        StepFuture::new(self.run, self.name, self.plan)
    }
}

impl<Action, LookUp, Proof, const RECOVERS: bool> fmt::Debug for Step<'_, Action, LookUp, Proof, RECOVERS> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Step").field("name", &self.name).finish_non_exhaustive()
    }
}
