//! An attempt's one writer. It owns the timer and the store's calls, and decides nothing.
//!
//! It gets a task of its own once its handler has to wait for something. So nothing that the handler or
//! its caller does, or fails to do, holds up a renewal or a `timeout`.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Sleep, sleep_until};
use tracing::Instrument;

use super::load::Permit;
use super::{Run, clock};
use crate::key::StorageKey;
use crate::machine::{Attempt, Operation, Reply};
use crate::record::{Time, Token};

/// How many of a worker's failed writes try or pause at one time. The others wait in line, so a store
/// that is down or slow meets the same few tries however much has piled up.
const WRITERS: usize = 32;

/// If it is dropped with work left, that goes on in a task.
pub(super) struct Driver {
    task: Option<Task>,
    /// A task that is done leaves its permit here, so that the drain also waits for the request's answer.
    _permit: Option<oneshot::Receiver<Permit>>,
}

struct Task {
    run: Arc<Run>,
    permit: Permit,
    /// Whose waiters are woken at the end.
    keys: [Option<StorageKey>; 2],
    /// Set while the process counts the attempt as alive.
    token: Option<Token>,
    /// When that is said again.
    pulse: Time,
}

impl Driver {
    pub(super) fn new(run: Arc<Run>, permit: Permit, keys: [Option<StorageKey>; 2]) -> Self {
        Self { task: Some(Task { run, permit, keys, token: None, pulse: Time::ZERO }), _permit: None }
    }

    pub(super) fn spawn(&mut self) {
        // Without a runtime the process is ending, which its lapsing leases will show.
        if let Some(mut task) = self.task.take_if(|task| task.run.ask(Attempt::deadline).is_some())
            && let Ok(runtime) = Handle::try_current()
        {
            task.beat();
            let (done, permit) = oneshot::channel();
            self._permit = Some(permit);
            runtime.spawn(task.drive(done).in_current_span());
        }
    }

    /// Returns once the attempt's end is written, or has failed to be.
    pub(super) async fn settle(&mut self, run: &Run) {
        let Some(task) = &mut self.task else {
            return poll_fn(|context| run.poll_request(context, Attempt::may_answer)).await;
        };
        while let Some(operation) =
            run.tell(|attempt, now| (!attempt.may_answer()).then(|| attempt.poll_operation(now))?)
        {
            run.on_reply(task.perform(operation).await);
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Some(task) = self.task.as_ref().filter(|task| !task.run.ask(Attempt::is_done)) {
            // For an operation that was dropped on its way.
            task.run.on_reply(Reply::Failed { is_busy: true });
            self.spawn();
        }
    }
}

impl Task {
    async fn drive(mut self, done: oneshot::Sender<Permit>) {
        let (run, mut timer) = (Arc::clone(&self.run), pin!(sleep_until(clock::instant(self.pulse))));
        // Kept through the pause after a failure.
        let mut turn = None;
        while let Some(operation) = self.next(timer.as_mut()).await {
            let (has_ended, is_retrying, bytes) =
                run.ask(|attempt| (!attempt.has_not_returned(), attempt.is_retrying(), attempt.answer_bytes()));
            if has_ended {
                self.permit.hold_answer(bytes, is_retrying);
            }
            let takes_turns = is_retrying || self.permit.is_backlog();
            let reply = async {
                turn = None;
                if takes_turns {
                    let writers = run.engine.writers.get(|_| Semaphore::new(WRITERS));
                    turn = writers.acquire_owned().await.ok();
                }
                run.engine.records.perform(operation).await
            };
            // While an operation is on its way there is no next one, but there are deadlines.
            tokio::select! {
                biased;
                reply = reply => run.on_reply(reply),
                _ = self.next(timer.as_mut()) => {}
            }
        }
        let _ = done.send(std::mem::replace(&mut self.permit, run.engine.load.permit()));
    }

    fn next(&mut self, mut timer: Pin<&mut Sleep>) -> impl Future<Output = Option<Operation>> {
        poll_fn(move |context| {
            loop {
                let deadline = match self.run.poll_driver(context, self.pulse) {
                    Ok(operation) => return Poll::Ready(operation),
                    Err(deadline) => clock::instant(deadline),
                };
                // A timer that is early only costs a look.
                if timer.is_elapsed() || deadline < timer.deadline() {
                    timer.as_mut().reset(deadline);
                }
                std::task::ready!(timer.as_mut().poll(context));
                self.beat();
            }
        })
    }

    fn beat(&mut self) {
        let (now, (claim, lease)) = (clock::now(), self.run.ask(|attempt| (attempt.claim(), attempt.terms().lease)));
        claim.inspect(|claim| self.run.engine.records.running.add(*claim, now + lease));
        (self.token, self.pulse) = (claim.map(|(_, token)| token), now + lease / 2);
    }

    async fn perform(&mut self, operation: Operation) -> Reply {
        self.permit.hold_answer(self.run.ask(Attempt::answer_bytes), false);
        self.run.engine.records.perform(operation).await
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let engine = &self.run.engine;
        self.token.inspect(|token| engine.records.running.remove(*token));
        self.keys.into_iter().flatten().for_each(|key| engine.waiting.wake(key));
    }
}
