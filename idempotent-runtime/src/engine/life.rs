//! An attempt's life, top to bottom: start, run, conclude, record.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use futures_util::FutureExt;

use super::driver::Driver;
use super::frontend::{Frontend, Report};
use super::load::Permit;
use super::run::Run;
use super::start::{Needs, Start};
use crate::machine::{Attempt, Stop};
use crate::rejection::Rejection;
use crate::telemetry;

/// Runs the handler if the request may, and records its end before it gives the answer.
pub(crate) async fn attempt<F: Frontend>(
    run: &Arc<Run>,
    mut permit: Permit,
    needs: &Needs<'_>,
    frontend: &F,
    handler: impl Future<Output = F::Answer>,
) -> Report<F::Answer> {
    {
        let mut start = Start::new(run, needs);
        let started = start.start(&mut permit).await;
        // That may be the first that anyone hears of a server's death.
        if let Some(cause) = start.unknown_cause {
            tracing::warn!(route = frontend.route(), cause, "a retry is refused, because its outcome is unknown");
        }
        match started.and_then(|record| record.map(|record| frontend.replay(&record)).transpose()) {
            Ok(None) => {}
            Ok(Some(answer)) => return Report { answer: Ok(answer), outcome: "replayed" },
            Err(rejection) => return rejection.into(),
        }
    }
    Life { run, frontend, driver: Driver::new(Arc::clone(run), permit, needs.keys()) }.live(handler).await
}

/// Dropped before the handler's end, it counts as a crash.
struct Life<'a, F: Frontend> {
    run: &'a Run,
    frontend: &'a F,
    driver: Driver,
}

impl<F: Frontend> Life<'_, F> {
    async fn live(mut self, handler: impl Future<Output = F::Answer>) -> Report<F::Answer> {
        let (run, frontend) = (self.run, self.frontend);
        let concluded = self.supervise(AssertUnwindSafe(conclude(run, frontend, handler)).catch_unwind()).await;
        let answer = concluded.map(|concluded| {
            concluded.unwrap_or_else(|panic| {
                run.panicked();
                frontend.crashed(Some(panic))
            })
        });
        if let Some(transaction) = run.take_transaction() {
            transaction.roll_back().await;
        }
        self.driver.settle(run).await;

        let (stop, outcome) = run.ask(|attempt| (attempt.stopped().cloned(), attempt.outcome()));
        let answer = match stop {
            None => answer.ok_or(Rejection::Unavailable),
            Some(Stop::Rejected(rejection)) => Err(rejection),
            #[cfg(feature = "testing")]
            Some(Stop::Killed) => Ok(frontend.crashed(None)),
        };
        Report { answer, outcome }
    }

    /// Polls the work until it ends or is stopped. Either way it has then been dropped.
    async fn supervise<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut has_waited) = (pin!(work), false);
        poll_fn(|context| {
            let is_stopped = |attempt: &Attempt| attempt.stopped().is_some();
            if std::mem::replace(&mut has_waited, true) && self.run.ask(is_stopped) {
                return Poll::Ready(None);
            }
            if let Poll::Ready(output) = work.as_mut().poll(context) {
                return Poll::Ready(Some(output));
            }
            self.driver.spawn();
            self.run.poll_request(context, is_stopped).map(|()| None)
        })
        .await
    }
}

async fn conclude<F: Frontend>(run: &Run, frontend: &F, handler: impl Future<Output = F::Answer>) -> F::Answer {
    let mut answer = handler.await;
    let (said, transaction) = (frontend.said(&answer, run.ask(|attempt| attempt.claim().is_some())), run.transaction());
    let (answered, commits) = run.tell(|attempt, now| attempt.returned(said, transaction.is_some(), now));
    let mut record = None;
    if let Some(answered) = answered {
        let captured = frontend.capture(answer, answered).await;
        (answer, record) = (captured.0, Some(captured.1));
    }
    run.tell(|attempt, _| {
        record.into_iter().for_each(|record| attempt.set_answer(record));
        if !commits {
            attempt.conclude();
        }
    });
    if let Some(transaction) = transaction.filter(|_| commits)
        && Box::pin(run.commit(&*transaction, None)).await.is_ok()
    {
        run.tell(|attempt, _| attempt.conclude());
    }
    answer
}

impl<F: Frontend> Drop for Life<'_, F> {
    fn drop(&mut self) {
        let (unknown, counts) = self.run.tell(|attempt, now| {
            attempt.crash("its handler was cancelled", now);
            (attempt.unknown_cause(), attempt.counts())
        });
        if let Some(cause) = unknown {
            tracing::error!(route = self.frontend.route(), cause, "a handler ended with an unknown outcome");
        }
        telemetry::steps(counts, || self.frontend.route());
    }
}
