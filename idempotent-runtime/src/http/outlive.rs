//! Letting a handler finish after its framework has dropped the request, as when the client has left.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use futures_util::FutureExt;
use tracing::{Instrument, Span};

use crate::engine::Run;

/// A boxed future, which its framework knows how to spawn.
pub(crate) trait Detach: Future + Unpin {
    /// Spawns [`finish`].
    fn detach(self, run: Arc<Run>, span: Span);
}

/// Where a route tells the middleware `outlive_client` about its run.
#[derive(Clone, Default)]
pub(crate) struct RunSlot(Arc<OnceLock<Arc<Run>>>);

impl RunSlot {
    pub(crate) fn fill(&self, run: &Arc<Run>) {
        self.0.get_or_init(|| Arc::clone(run));
    }
}

pub(crate) trait HasRun: Unpin {
    fn run(&self) -> Option<&Arc<Run>>;
}

impl HasRun for RunSlot {
    fn run(&self) -> Option<&Arc<Run>> {
        self.0.get()
    }
}

impl HasRun for Option<Arc<Run>> {
    fn run(&self) -> Option<&Arc<Run>> {
        self.as_ref()
    }
}

/// A future that moves to a task of its own if it is dropped after its handler has begun.
pub(crate) struct Outliving<F: Detach, R: HasRun = Option<Arc<Run>>> {
    future: Option<F>,
    run: R,
    span: Span,
}

impl<F: Detach, R: HasRun> Outliving<F, R> {
    pub(crate) fn new(future: F, run: R, span: Span) -> Self {
        Self { future: Some(future), run, span }
    }
}

impl<F: Detach, R: HasRun> Future for Outliving<F, R> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // Taken out while it runs, so that a future which panicked is never spawned.
        let Some(mut future) = self.future.take() else { return Poll::Pending };
        let poll = self.span.in_scope(|| future.poll_unpin(context));
        if poll.is_pending() {
            self.future = Some(future);
        }
        poll
    }
}

impl<F: Detach, R: HasRun> Drop for Outliving<F, R> {
    fn drop(&mut self) {
        if let Some(future) = self.future.take()
            && let Some(run) = self.run.run().filter(|run| run.ask(|attempt| attempt.must_finish()))
            // A worker that is being torn down has no runtime left to spawn on.
            && tokio::runtime::Handle::try_current().is_ok()
        {
            future.detach(Arc::clone(run), self.span.clone());
        }
    }
}

pub(crate) fn finish(future: impl Future, run: Arc<Run>, span: Span) -> impl Future<Output = ()> {
    let finish = async move {
        future.await;
        if run.has_panicked() {
            tracing::error!(
                "a handler has panicked after its client left; if it uses a task-local of a middleware, add \
                 `from_fn(outlive_client)` after all other middleware"
            );
        }
    };
    finish.instrument(span)
}
