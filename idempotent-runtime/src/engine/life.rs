//! An attempt's life, top to bottom: start, run, conclude, record.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use futures_util::FutureExt;

use super::acquire::{Acquired, Acquisition};
use super::commit::CommitError;
use super::decide::{Effect, End, Tone};
use super::ending::Decision;
use super::frontend::{Frontend, Recorded, Recorder, Report};
use super::hold::Hold;
use super::load::Permit;
use super::run::{Run, Stop};
use super::settle::Overwrites;
use super::start::Needs;
use super::witness::{Unknown, Witness};
use crate::rejection::Rejection;
use crate::store::commit::Commit;

/// A handler's end, decided and not yet recorded.
struct Conclusion<A> {
    answer: Result<A, Rejection>,
    end: End,
    recorded: Option<Recorded>,
    /// Whether the handler means its transaction to commit.
    has_succeeded: bool,
}

/// Runs the handler if the request may, and records its end before it gives the answer.
pub(crate) async fn attempt<F: Frontend>(
    run: &Arc<Run>,
    permit: Permit,
    needs: &Needs<'_>,
    frontend: &F,
    handler: impl Future<Output = F::Answer>,
) -> Report<F::Answer> {
    run.terms.get_or_init(|| needs.terms);
    // Made first, so that it is dropped after the hold has decided the end of a cancelled run.
    let _witness = Witness { run, route: || frontend.route() };
    let mut hold = Hold::new(Arc::clone(run), permit);
    match hold.start(needs).await {
        // Boxed, so that a replay does without it.
        Ok(Acquired::Key) => Box::pin(hold.run_and_record(frontend, handler)).await,
        Ok(Acquired::Answer(record)) => match frontend.replay(&record) {
            Ok(answer) => Report { answer: Ok(answer), outcome: "replayed" },
            Err(rejection) => rejection.into(),
        },
        Err(rejection) => rejection.into(),
    }
}

impl Hold {
    async fn run_and_record<F: Frontend>(
        &mut self,
        frontend: &F,
        handler: impl Future<Output = F::Answer>,
    ) -> Report<F::Answer> {
        self.run.begin(self.acquisition.take().map(Acquisition::into_claim), self.lock.is_some());
        let concluded = {
            let work = pin!(AssertUnwindSafe(self.conclude(frontend, handler)).catch_unwind());
            self.keep_alive_during(work, F::MAY_BE_PARKED).await
        };
        let conclusion = concluded.unwrap_or_else(|panic| {
            self.run.state.lock().has_panicked = true;
            self.interrupted(Ok(frontend.crashed(Some(panic))), "its handler has panicked")
        });
        self.record(conclusion).await
    }

    async fn conclude<F: Frontend>(
        &self,
        frontend: &F,
        handler: impl Future<Output = F::Answer>,
    ) -> Conclusion<F::Answer> {
        let answer = match self.supervise(handler).await {
            Ok(answer) => answer,
            Err(Stop::Rejected(Rejection::TimedOut)) => {
                return self.interrupted(Err(Rejection::TimedOut), "its handler has passed its `timeout`");
            }
            Err(Stop::Rejected(rejection)) => return self.interrupted(Err(rejection), "its handler was stopped"),
            #[cfg(feature = "testing")]
            Err(Stop::Killed) => return self.interrupted(Ok(frontend.crashed(None)), "a test has crashed it"),
        };
        let (recorder, effect) = {
            let state = self.run.state.lock();
            (state.claim.as_ref().map(Recorder::of), state.effect)
        };
        let meaning = frontend.meaning(&answer, recorder.is_some());
        let has_succeeded = meaning.tone == Tone::Success && effect != Effect::None;
        let Decision { end, rejection } = self.run.decide(meaning);
        match (end, rejection, recorder) {
            (_, Some(rejection), _) => Conclusion { answer: Err(rejection), end, recorded: None, has_succeeded },
            (End::Store, None, Some(recorder)) => {
                let (answer, recorded) = frontend.capture(answer, recorder).await;
                Conclusion { answer: Ok(answer), end, recorded: Some(recorded), has_succeeded }
            }
            (_, None, _) => Conclusion { answer: Ok(answer), end, recorded: None, has_succeeded },
        }
    }

    /// Runs the handler until it returns or is stopped. Either way it has then been dropped.
    async fn supervise<A>(&self, handler: impl Future<Output = A>) -> Result<A, Stop> {
        let mut handler = pin!(handler);
        let mut limit = self.run.terms().timeout.map(|timeout| Box::pin(tokio::time::sleep(timeout)));
        poll_fn(|context| {
            let returned = handler.as_mut().poll(context);
            if returned.is_pending() && limit.as_mut().is_some_and(|limit| limit.poll_unpin(context).is_ready()) {
                tracing::error!(timeout = ?self.run.terms().timeout, "a handler has passed its `timeout`, and is stopped");
                self.run.stop(Rejection::TimedOut);
            }
            match self.run.poll_stop(context) {
                Poll::Ready(stop) => Poll::Ready(Err(stop)),
                Poll::Pending => returned.map(Ok),
            }
        })
        .await
    }

    /// For a handler that has not chosen its end.
    fn interrupted<A>(&self, answer: Result<A, Rejection>, cause: &'static str) -> Conclusion<A> {
        Conclusion { answer, end: self.run.decide_crash(cause), recorded: None, has_succeeded: false }
    }

    async fn record<A>(&mut self, conclusion: Conclusion<A>) -> Report<A> {
        let Conclusion { mut answer, mut end, recorded, has_succeeded } = conclusion;
        let is_whole = recorded.as_ref().is_some_and(|recorded| recorded.is_whole);
        let record = recorded.map(|recorded| recorded.record);
        self.permit.add_bytes(record.as_ref().map_or(0, Bytes::len));
        if self.run.state.lock().transaction.is_some() {
            // If this fails, so does the fence.
            let _ = Box::pin(self.run.make_certain()).await;
        }
        self.writes = self.run.end(end, record);

        let (is_keyed, transaction) = {
            let mut state = self.run.state.lock();
            (state.claim.is_some(), state.transaction.take().filter(|transaction| transaction.has_begun()))
        };
        if let Some(transaction) = transaction {
            if has_succeeded && (end == End::Store || !is_keyed) {
                if let Err(rejection) = Box::pin(self.commit(&*transaction)).await {
                    (answer, end) = (Err(rejection), End::Unknown);
                    self.run.state.lock().unknown =
                        is_keyed.then_some(Unknown::Left("its transaction has not committed"));
                }
            } else {
                self.keep_alive_during(transaction.roll_back(), false).await;
                if has_succeeded {
                    // The `classify` hook kept a success from being stored, so its writes are gone.
                    answer = Err(Rejection::Unavailable);
                }
            }
        }
        self.settle().await;

        let outcome = match (&answer, end) {
            (_, End::Unknown) if is_keyed => "unknown",
            (Err(rejection), _) => rejection.code(),
            _ if !is_keyed => "no_key",
            (_, End::Store) if is_whole => "stored",
            (_, End::Store) => "not_stored",
            (_, End::KeepSteps) if self.run.state.lock().unknown.is_some() => "unknown",
            (_, End::KeepSteps) => "unfinished",
            (_, End::Restore | End::Bind | End::NextRound | End::Unknown) => "freed",
        };
        Report { answer, outcome }
    }

    /// Commits the answer's write inside the handler's transaction.
    async fn commit(&mut self, transaction: &dyn Commit) -> Result<(), Rejection> {
        let (engine, answer) = (&self.run.engine, self.writes.pop_front());
        // This changes nothing if the commit lands. If not, the handler has still reported a success,
        // and may have had effects outside the transaction.
        self.writes = self.run.end(End::Unknown, None);
        self.writes.iter_mut().for_each(|write| write.overwrites = Overwrites::OwnRecord);

        let mut committed = engine.commit(transaction, answer.as_ref().map(|write| (write.key, write.swap()))).await;
        // That write waits for the commit's lock on the record, so what is there afterwards is the truth.
        if let (Err(CommitError::Unconfirmed), Some(answer), Some(unknown)) = (&committed, &answer, self.writes.front())
            && engine.write(unknown).await.is_ok()
            && let Ok(Some(found)) = engine.store.read(answer.key).await
            && answer.new.as_ref().is_some_and(|new| new.value == found.value)
        {
            committed = Ok(());
        }
        if let (Ok(()), Some(answer)) = (&committed, answer) {
            self.writes.clear();
            engine.waiting.wake(answer.key);
        }
        committed.map_err(CommitError::rejection)
    }
}
