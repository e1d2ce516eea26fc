//! Renewing a running handler's key and lock.

use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, join4, select};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::Instrument;

use super::hold::Hold;
use super::lock::Lock;
use super::run::Run;
use crate::store::StoreError;

/// A handler is logged when it has run for this many leases, and each time that doubles.
const SUSPICIOUS_LEASES: u32 = 4;
/// A handler that ends this soon after it has asked for a provider key needs no write for its label.
const LABEL_DELAY: Duration = Duration::from_millis(50);

struct Renewals {
    run: Arc<Run>,
    lock: Option<Box<Lock>>,
}

impl Hold {
    /// `may_be_parked` is for a future whose owner may stop polling it for a while, as `buffer_unordered`
    /// does. Its renewals get a task of their own.
    pub(super) async fn keep_alive_during<T>(
        &self,
        mut work: impl Future<Output = T> + Unpin,
        may_be_parked: bool,
    ) -> T {
        if let Poll::Ready(output) = poll_fn(|context| Poll::Ready(work.poll_unpin(context))).await {
            return output;
        }
        if self.running.is_none() && self.lock.is_none() {
            return work.await;
        }
        let renewals = Box::pin(Renewals { run: Arc::clone(&self.run), lock: self.lock.clone() }.forever());
        if may_be_parked {
            let mut aborted_on_drop = JoinSet::new();
            aborted_on_drop.spawn(renewals.in_current_span());
            return work.await;
        }
        match select(work, renewals).await {
            Either::Left((output, _)) => output,
            Either::Right((never, _)) => match never {},
        }
    }
}

impl Renewals {
    async fn forever(self) -> Infallible {
        let key = self.renew(|| self.run.renew());
        let lock = self.renew(|| async {
            let Some(lock) = &self.lock else { return Ok(true) };
            lock.renew(&self.run.engine).await
        });
        join4(key, lock, self.record_labels(), self.report_if_stuck()).await.0
    }

    async fn renew<F: Future<Output = Result<bool, StoreError>>>(&self, renewal: impl Fn() -> F) -> Infallible {
        // A third of the lease, so that one renewal may fail, and more are tried in its place.
        let interval = self.run.terms().lease / 3;
        let (mut pause, mut was_lost) = (interval, false);
        loop {
            sleep(pause).await;
            // Boxed, because most handlers end before their first renewal.
            let renewed = Box::pin(renewal()).await;
            if matches!(renewed, Ok(false)) && !std::mem::replace(&mut was_lost, true) {
                tracing::warn!("a running handler has lost its key or its lock");
            }
            pause = if renewed.is_ok() { interval } else { interval / 4 };
        }
    }

    /// Renews early after `downstream_key`, so that an operator need not guess the label of a server that died.
    async fn record_labels(&self) -> Infallible {
        let has_new_labels = || std::mem::take(&mut self.run.state.lock().has_new_labels);
        loop {
            // It needs no waker, because it is polled whenever the handler has been.
            poll_fn(|_| if has_new_labels() { Poll::Ready(()) } else { Poll::Pending }).await;
            sleep(LABEL_DELAY).await;
            let _ = Box::pin(self.run.renew()).await;
        }
    }

    async fn report_if_stuck(&self) -> Infallible {
        let (started, mut age) = (Instant::now(), self.run.terms().lease * SUSPICIOUS_LEASES);
        loop {
            sleep_until(started + age).await;
            tracing::warn!(
                storage_key = self.run.state.lock().claim.as_ref().map(|claim| tracing::field::display(claim.key)),
                running_for = ?age,
                "a handler is still running and keeps its key or its lock; `timeout` would end it"
            );
            age *= 2;
        }
    }
}
