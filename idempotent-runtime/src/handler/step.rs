//! One step, from its description to its result.

use std::fmt;
use std::future::Pending;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::engine::{Next, Run, Stopped, Try};
use crate::record::{Age, Remedies};

/// A step that has not begun, from [`Steps::run`](crate::Steps::run). Say how it gets out of doubt, and await it.
#[must_use = "a step does nothing until it is awaited"]
pub struct Step<'s, Action, LookUp, Proof> {
    pub(super) run: &'s Arc<Run>,
    pub(super) name: &'s str,
    pub(super) plan: Plan<Action, LookUp, Proof>,
}

/// What a step does, and how it gets out of doubt.
pub(crate) struct Plan<Action, LookUp, Proof> {
    action: Action,
    look_up: Option<LookUp>,
    proof: Proof,
    pub(crate) provider_memory: Duration,
}

/// The types of a step's hooks until they are given. Both are `Send`.
pub(crate) type NoLookUp<T, E> = fn(Uuid) -> Pending<Result<Option<T>, E>>;
pub(crate) type NoProof<E> = fn(&E) -> bool;

impl<Action, LookUp, Proof> Plan<Action, LookUp, Proof> {
    pub(crate) fn new(action: Action, proof: Proof) -> Self {
        Self { action, look_up: None, proof, provider_memory: Duration::ZERO }
    }

    pub(crate) fn with_look_up<F>(self, look_up: F) -> Plan<Action, F, Proof> {
        Plan { action: self.action, look_up: Some(look_up), proof: self.proof, provider_memory: self.provider_memory }
    }

    pub(crate) fn with_proof<F>(self, proof: F) -> Plan<Action, LookUp, F> {
        Plan { action: self.action, look_up: self.look_up, proof, provider_memory: self.provider_memory }
    }
}

impl<'s, T, E, Action, Acting, LookUp, Proof> Step<'s, Action, LookUp, Proof>
where
    Action: FnOnce(Uuid) -> Acting,
    Acting: Future<Output = Result<T, E>>,
{
    /// How a retry asks the provider about a step in doubt. `look_up` gets the step's key.
    ///
    /// `Some` finishes the step with that value. An error goes to the handler, and the step stays in
    /// doubt. `None` runs the action again under the same key. Providers lag, so `None` counts only
    /// if one `lease` had passed since the last try ended; before that, the retry gets 409 `in_progress`.
    pub fn recover<F, Asking>(self, look_up: F) -> Step<'s, Action, F, Proof>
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
    pub fn failed_if<F: FnOnce(&E) -> bool>(self, proof: F) -> Step<'s, Action, LookUp, F> {
        Step { run: self.run, name: self.name, plan: self.plan.with_proof(proof) }
    }
}

impl<'s, T, E, Action, Acting, LookUp, Asking, Proof> IntoFuture for Step<'s, Action, LookUp, Proof>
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
        let Self { run, name, plan: Plan { action, look_up, proof, provider_memory } } = self;
        // What the handler has said of the earlier steps does not cover this one, however it gets its value.
        run.set_starts_over(false);
        let remedies = run.remedies(look_up.is_some(), provider_memory);
        StepFuture { run, name, remedies, phase: Phase::New { action, look_up, proof } }
    }
}

/// A [`Step`] that is being awaited. It is `Send` if the step's closures and their futures are.
// Written by hand, because a boxed `async` block would have to be always `Send` or never.
#[must_use = "a step does nothing until it is awaited"]
pub struct StepFuture<'s, Action, Acting, LookUp, Asking, Proof> {
    run: &'s Arc<Run>,
    name: &'s str,
    remedies: Remedies,
    phase: Phase<'s, Action, Acting, LookUp, Asking, Proof>,
}

enum Phase<'s, Action, Acting, LookUp, Asking, Proof> {
    New {
        action: Action,
        look_up: Option<LookUp>,
        proof: Proof,
    },
    Asking {
        asking: Pin<Box<Asking>>,
        asked: Age,
        action: Action,
        proof: Proof,
    },
    Recording {
        recording: BoxFuture<'static, Result<(), Stopped>>,
        this_try: Try<'s>,
        action: Action,
        proof: Proof,
    },
    Acting {
        acting: Pin<Box<Acting>>,
        this_try: Try<'s>,
        proof: Proof,
    },
    /// It has returned, or the engine is about to drop the handler.
    Over,
}

/// The futures are boxed, and the closures are never pinned.
impl<Action, Acting, LookUp, Asking, Proof> Unpin for StepFuture<'_, Action, Acting, LookUp, Asking, Proof> {}

impl<'s, T, E, Action, Acting, LookUp, Asking, Proof> StepFuture<'s, Action, Acting, LookUp, Asking, Proof>
where
    Action: FnOnce(Uuid) -> Acting,
    Acting: Future<Output = Result<T, E>>,
    LookUp: FnOnce(Uuid) -> Asking,
    Asking: Future<Output = Result<Option<T>, E>>,
    Proof: FnOnce(&E) -> bool,
    T: Serialize + DeserializeOwned,
{
    /// Goes from phase to phase, until the step has its result or must wait.
    fn advance(&mut self, context: &mut Context<'_>) -> Result<Poll<Result<T, E>>, Stopped> {
        let (run, name) = (self.run, self.name);
        self.phase = loop {
            self.phase = match std::mem::replace(&mut self.phase, Phase::Over) {
                Phase::New { action, look_up, proof } => match (run.meet(name, self.remedies)?, look_up) {
                    (Next::Return(value), _) => return Ok(Poll::Ready(Ok(value))),
                    (Next::Ask(asked), Some(look_up)) => {
                        Phase::Asking { asking: Box::pin(look_up(run.provider_key(name))), asked, action, proof }
                    }
                    (Next::Ask(_), None) => return Err(Stopped),
                    (Next::Try, _) => self.record_start(action, proof),
                },
                Phase::Asking { mut asking, asked, action, proof } => match asking.as_mut().poll(context) {
                    Poll::Pending => break Phase::Asking { asking, asked, action, proof },
                    Poll::Ready(Ok(Some(value))) => {
                        run.recovered(name, &value);
                        return Ok(Poll::Ready(Ok(value)));
                    }
                    Poll::Ready(Ok(None)) => {
                        run.not_found(asked)?;
                        self.record_start(action, proof)
                    }
                    Poll::Ready(Err(error)) => return Ok(Poll::Ready(Err(error))),
                },
                Phase::Recording { mut recording, mut this_try, action, proof } => {
                    if recording.as_mut().poll(context)?.is_pending() {
                        break Phase::Recording { recording, this_try, action, proof };
                    }
                    this_try.send()?;
                    Phase::Acting { acting: Box::pin(action(run.provider_key(name))), this_try, proof }
                }
                Phase::Acting { mut acting, this_try, proof } => {
                    this_try.may_go_on()?;
                    let Poll::Ready(result) = acting.as_mut().poll(context) else {
                        break Phase::Acting { acting, this_try, proof };
                    };
                    match &result {
                        Ok(value) => this_try.finished(value)?,
                        Err(error) => this_try.failed(proof(error)),
                    }
                    return Ok(Poll::Ready(result));
                }
                Phase::Over => return Err(Stopped),
            };
        };
        Ok(Poll::Pending)
    }

    fn record_start(&self, action: Action, proof: Proof) -> Phase<'s, Action, Acting, LookUp, Asking, Proof> {
        let (this_try, recording) = Try::begin(self.run, self.name, self.remedies);
        Phase::Recording { recording: Box::pin(recording), this_try, action, proof }
    }
}

impl<T, E, Action, Acting, LookUp, Asking, Proof> Future for StepFuture<'_, Action, Acting, LookUp, Asking, Proof>
where
    Action: FnOnce(Uuid) -> Acting,
    Acting: Future<Output = Result<T, E>>,
    LookUp: FnOnce(Uuid) -> Asking,
    Asking: Future<Output = Result<Option<T>, E>>,
    Proof: FnOnce(&E) -> bool,
    T: Serialize + DeserializeOwned,
{
    type Output = Result<T, E>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        // A handler that is stopped gets no error that it could swallow.
        self.advance(context).unwrap_or(Poll::Pending)
    }
}

impl<Action, LookUp, Proof> fmt::Debug for Step<'_, Action, LookUp, Proof> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Step").field("name", &self.name).finish_non_exhaustive()
    }
}

impl<Action, Acting, LookUp, Asking, Proof> fmt::Debug for StepFuture<'_, Action, Acting, LookUp, Asking, Proof> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("StepFuture").field("name", &self.name).finish_non_exhaustive()
    }
}
