//! A step that is being awaited.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::meet::{finish, meet};
use super::probe::{self, Point};
use super::step::Plan;
use crate::engine::Run;
use crate::machine::{Attempt, Meeting, Stopped};
use crate::record::{Age, Remedies};

/// A [`Step`](crate::Step) that is being awaited. It is `Send` if the step's closures and their futures are.
// Written by hand, because a boxed `async` block would have to be always `Send` or never.
#[must_use = "a step does nothing until it is awaited"]
pub struct StepFuture<'s, Action, Acting, LookUp, Asking, Proof> {
    run: &'s Run,
    name: &'s str,
    remedies: Remedies,
    lag: Duration,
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

/// Dropped before its step has finished, it leaves that in doubt if it was sent, and as it was if not.
struct Try<'s> {
    run: &'s Run,
    did_nothing: bool,
}

impl Drop for Try<'_> {
    fn drop(&mut self) {
        self.run.tell(|attempt, now| attempt.end_try(self.did_nothing, now));
    }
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
    pub(super) fn new(run: &'s Run, name: &'s str, plan: Plan<Action, LookUp, Proof>) -> Self {
        let Plan { action, look_up, proof, provider_memory, lag } = plan;
        let terms = run.tell(|attempt, _| {
            // What the handler has said of the earlier steps does not cover this one, however it gets its value.
            attempt.set_starts_over(false);
            *attempt.terms()
        });
        let remedies =
            Remedies { can_ask: look_up.is_some(), repeatable_for: provider_memory.saturating_sub(terms.lease) };
        let lag = if remedies.can_ask { lag.unwrap_or(terms.default_lag()) } else { Duration::ZERO };
        Self { run, name, remedies, lag, phase: Phase::New { action, look_up, proof } }
    }

    /// Goes from phase to phase, until the step has its result or must wait.
    fn advance(&mut self, context: &mut Context<'_>) -> Result<Poll<Result<T, E>>, Stopped> {
        let Self { run, name, remedies, lag, .. } = *self;
        let record_start = |action, proof| {
            run.tell(|attempt, now| attempt.begin_try(name, remedies, now));
            Phase::Recording { this_try: Try { run, did_nothing: false }, action, proof }
        };
        self.phase = loop {
            self.phase = match std::mem::replace(&mut self.phase, Phase::Over) {
                Phase::New { action, look_up, proof } => match (meet(run, name, Some(remedies))?, look_up) {
                    (Ok(value), _) => return Ok(Poll::Ready(Ok(value))),
                    (Err(Meeting::Ask(asked)), Some(look_up)) => {
                        let asking = Box::pin(look_up(run.tell(|attempt, _| attempt.provider_key(name))));
                        Phase::Asking { asking, asked, action, proof }
                    }
                    (Err(_), _) => record_start(action, proof),
                },
                Phase::Asking { mut asking, asked, action, proof } => match asking.as_mut().poll(context) {
                    Poll::Pending => break Phase::Asking { asking, asked, action, proof },
                    Poll::Ready(Ok(Some(value))) => return Ok(Poll::Ready(Ok(finish(run, name, true, value)))),
                    Poll::Ready(Ok(None)) => {
                        run.tell(|attempt, now| attempt.not_found(asked, lag, now))?;
                        record_start(action, proof)
                    }
                    Poll::Ready(Err(error)) => return Ok(Poll::Ready(Err(error))),
                },
                Phase::Recording { this_try, action, proof } => {
                    let Poll::Ready(key) = run.poll_written(context, |attempt, now| attempt.send(name, now))? else {
                        break Phase::Recording { this_try, action, proof };
                    };
                    probe::pass(run, name, Point::Inside, lag)?;
                    Phase::Acting { acting: Box::pin(action(key)), this_try, proof }
                }
                Phase::Acting { mut acting, mut this_try, proof } => {
                    run.tell(Attempt::may_go_on)?;
                    let Poll::Ready(result) = acting.as_mut().poll(context) else {
                        break Phase::Acting { acting, this_try, proof };
                    };
                    match &result {
                        Ok(_) => probe::pass(run, name, Point::After, lag)?,
                        Err(error) => this_try.did_nothing = proof(error),
                    }
                    return Ok(Poll::Ready(result.map(|value| finish(run, name, true, value))));
                }
                Phase::Over => return Err(Stopped),
            };
        };
        Ok(Poll::Pending)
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

impl<Action, Acting, LookUp, Asking, Proof> fmt::Debug for StepFuture<'_, Action, Acting, LookUp, Asking, Proof> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("StepFuture").field("name", &self.name).finish_non_exhaustive()
    }
}
