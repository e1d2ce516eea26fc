//! A queue's way to one primary, over a link that is replaced when it fails.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::batch::Keyed;
use super::context::Context;
use super::link::{CHECK_INTERVAL, Link};
use super::topology::Target;
use crate::store::queue::{Capacity, Queue, Reply, Transport};
use crate::store::{DEADLINE, StoreError, until};

/// The least time between two attempts to connect.
const PAUSE: Duration = Duration::from_millis(100);

/// Larger batches would save some CPU time, but leave the worker idle while the server answers.
const SMALL: Capacity = Capacity { batch_size: 32, batches: 16 };
/// Waits for replicas take turns on the connection, so fewer and larger batches are faster.
const SMALL_WITH_REPLICAS: Capacity = Capacity { batch_size: 512, batches: 2 };
/// One batch travels while the other is answered. More would only share the same bandwidth.
const LARGE: Capacity = Capacity { batch_size: 64, batches: 2 };

struct Primary {
    context: Arc<Context>,
    target: Target,
    is_large: bool,
    is_asking: bool,
    has_replicas: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    link: Option<Arc<Link>>,
    last_attempt: Option<Instant>,
    last_failure: Option<(Instant, StoreError)>,
}

/// A queue with two connections, each opened on first use. `is_asking` is for the keys of a slot
/// that is still moving to this primary.
pub(super) fn queue(runtime: &Handle, context: &Arc<Context>, target: &Target, is_asking: bool) -> Queue {
    let primary = |is_large| Primary {
        context: Arc::clone(context),
        target: target.clone(),
        is_large,
        is_asking,
        has_replicas: false.into(),
        state: Mutex::default(),
    };
    Queue::spawn(runtime, primary(false), primary(true))
}

impl Transport for Primary {
    fn capacity(&self) -> Capacity {
        match self.has_replicas.load(Relaxed) {
            _ if self.is_large => LARGE,
            true => SMALL_WITH_REPLICAS,
            false => SMALL,
        }
    }

    async fn send(&self, batch: &[Keyed], deadline: Instant) -> Vec<Result<Reply, StoreError>> {
        let failure = match self.send_once(batch, deadline).await {
            Ok(results) => return results,
            Err(unsent) if !unsent.may_have_written() => unsent,
            Err(late) if Instant::now() >= deadline => late,
            // Once more on a new link, because one that was closed while idle fails only on use.
            Err(_) => match Box::pin(self.send_once(batch, deadline)).await {
                Ok(results) => {
                    return results.into_iter().map(|result| result.map_err(StoreError::after_resend)).collect();
                }
                Err(error) => error.after_resend(),
            },
        };
        vec![Err(failure); batch.len()]
    }
}

impl Primary {
    async fn send_once(
        &self,
        batch: &[Keyed],
        deadline: Instant,
    ) -> Result<Vec<Result<Reply, StoreError>>, StoreError> {
        let link = match timeout_at(deadline.min(Instant::now() + DEADLINE), self.link()).await {
            Ok(link) if Instant::now() < deadline => link?,
            _ => return Err(too_slow()),
        };
        self.has_replicas.store(link.fitness().awaited > 0, Relaxed);
        until(deadline, link.send(batch, self.is_asking)).await.inspect_err(|_| link.mark_broken())
    }

    async fn link(&self) -> Result<Arc<Link>, StoreError> {
        let arrived = Instant::now();
        let mut state = self.state.lock().await;
        state.link.take_if(|link| link.is_broken());
        if let Some(link) = state.link.clone() {
            let is_recent = state.last_attempt.is_some_and(|last| arrived < last + CHECK_INTERVAL);
            if is_recent || !link.take_doubt() {
                return Ok(link);
            }
            // Looks for the primary again. If that fails, the old link can still replay.
            let found = timeout(DEADLINE / 2, Box::pin(self.open(&mut state))).await;
            state.last_attempt = Some(Instant::now());
            return Ok(found.ok().and_then(Result::ok).unwrap_or(link));
        }
        match &state.last_failure {
            // All who have waited for an attempt share its failure.
            Some((failed, error)) if *failed > arrived => Err(error.clone()),
            _ => Box::pin(self.open(&mut state)).await,
        }
    }

    async fn open(&self, state: &mut State) -> Result<Arc<Link>, StoreError> {
        if let Some(last) = state.last_attempt {
            sleep_until(last + PAUSE).await;
        }
        state.last_attempt = Some(Instant::now());
        match async { Link::open(&self.context, &self.target.locate().await?).await }.await {
            Ok(link) => Ok(Arc::clone(state.link.insert(Arc::new(link)))),
            Err(error) => {
                state.last_failure = Some((Instant::now(), error.clone()));
                Err(error)
            }
        }
    }
}

pub(super) fn too_slow() -> StoreError {
    StoreError::refused("cannot connect to Redis in time")
}
