//! A worker's way to Redis: a task that sends simultaneous operations together.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::RwLock;
use redis::Value;
use tokio::runtime::{self, Handle};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::Instant;

use super::batch::{Batch, Operation};
use super::builder::Settings;
use super::link::Link;
use crate::store::{DEADLINE, StorageKey, StoreError, until};

const LONGEST_GATHERING: Duration = Duration::from_millis(1);

type Reply = Result<Value, StoreError>;
type Request = ((StorageKey, Operation), oneshot::Sender<Reply>);

/// One lane for each runtime, because a connection is driven by the runtime that opened it.
#[derive(Default)]
pub(super) struct Lanes(RwLock<Vec<(runtime::Id, mpsc::UnboundedSender<Request>)>>);

impl Lanes {
    pub(super) fn send(
        &self,
        settings: &Arc<Settings>,
        key: StorageKey,
        operation: Operation,
    ) -> impl Future<Output = Reply> + use<> {
        let (sender, receiver) = oneshot::channel();
        self.enqueue(settings, ((key, operation), sender));
        async { receiver.await.unwrap_or_else(|_| Err(StoreError::uncertain("the Redis connection's task has ended"))) }
    }

    /// A request that cannot be queued is dropped, which its receiver sees.
    fn enqueue(&self, settings: &Arc<Settings>, request: Request) {
        let runtime = Handle::current().id();
        if let Some((_, lane)) = self.0.read().iter().find(|(id, lane)| *id == runtime && !lane.is_closed()) {
            let _ = lane.send(request);
            return;
        }
        let (lane, inbox) = mpsc::unbounded_channel();
        let _ = lane.send(request);
        tokio::spawn(Lane { settings: Arc::clone(settings), link: Mutex::new(None) }.run(inbox));
        let mut lanes = self.0.write();
        lanes.retain(|(id, lane)| *id != runtime && !lane.is_closed());
        lanes.push((runtime, lane));
    }
}

/// Lets the worker run for as long as that brings more operations. A round trip costs both sides
/// far more than an operation does, and a worker with nothing else to do is not held up.
async fn gather(inbox: &mut mpsc::UnboundedReceiver<Request>, requests: &mut Vec<Request>, batch_size: usize) {
    let started = Instant::now();
    while requests.len() < batch_size && started.elapsed() < LONGEST_GATHERING {
        tokio::task::yield_now().await;
        if inbox.is_empty() {
            return;
        }
        inbox.recv_many(requests, batch_size - requests.len()).await;
    }
}

pub(super) struct Pace {
    batch_size: usize,
    /// How many batches may be on their way. Without a limit, no operation queues, and the deadline
    /// of its batch is its own.
    pub(super) max_batches: Option<usize>,
}

impl Pace {
    pub(super) fn of(settings: &Settings) -> Self {
        match settings.replicas {
            // Each key has its own node.
            _ if settings.topology.is_cluster() => Self { batch_size: 1, max_batches: Some(1024) },
            // Larger batches would move in a convoy, and leave the worker idle while a distant server answers.
            0 => Self { batch_size: 64, max_batches: None },
            // Waits for replicas take turns on the connection, so fewer and larger batches are faster.
            _ => Self { batch_size: 512, max_batches: Some(2) },
        }
    }
}

struct Lane {
    settings: Arc<Settings>,
    link: Mutex<Option<Arc<Link>>>,
}

impl Lane {
    async fn run(self, mut inbox: mpsc::UnboundedReceiver<Request>) {
        let Pace { batch_size, max_batches } = Pace::of(&self.settings);
        let mut batches = FuturesUnordered::new();
        let mut requests = Vec::new();
        loop {
            tokio::select! {
                biased;
                Some(()) = batches.next() => {}
                1.. = inbox.recv_many(&mut requests, batch_size), if max_batches.is_none_or(|max| batches.len() < max) => {
                    gather(&mut inbox, &mut requests, batch_size).await;
                    let count = requests.len();
                    let wanted = requests.drain(..).filter(|(_, sender)| !sender.is_closed());
                    let mut batch = (Vec::with_capacity(count), Vec::with_capacity(count));
                    batch.extend(wanted);
                    batches.push(self.deliver(batch.0, batch.1));
                }
                else => return,
            }
        }
    }

    async fn deliver(&self, operations: Vec<(StorageKey, Operation)>, senders: Vec<oneshot::Sender<Reply>>) {
        let Some(&(first_key, _)) = operations.first() else { return };
        let deadline = Instant::now() + DEADLINE;
        let mut resent = false;
        // Sent once more on a new connection, because one that was closed while idle fails only on use.
        let error = loop {
            let link = match until(deadline, self.link()).await {
                Ok(link) => link,
                Err(error) => break error,
            };
            let batch = Batch { operations: &operations, settings: &self.settings, has_ifeq: link.has_ifeq };
            let error = match until(deadline, link.send(batch.pipeline(), &self.settings, first_key)).await {
                Ok(replies) => {
                    let mut healthy = true;
                    for (sender, result) in senders.into_iter().zip(batch.results(replies)) {
                        healthy &= result.is_ok();
                        let _ = sender.send(result);
                    }
                    // A primary that has lost its replicas may have been replaced by one of them.
                    if !healthy {
                        link.discard();
                    }
                    return;
                }
                Err(error) => error,
            };
            link.discard();
            if std::mem::replace(&mut resent, true) || Instant::now() >= deadline {
                break error;
            }
        };
        let error = if resent { error.after_resend() } else { error };
        for sender in senders {
            let _ = sender.send(Err(error.clone()));
        }
    }

    async fn link(&self) -> Result<Arc<Link>, StoreError> {
        let mut current = self.link.lock().await;
        current.take_if(|link| link.is_discarded());
        match &*current {
            Some(link) => Ok(Arc::clone(link)),
            None => Ok(Arc::clone(current.insert(Arc::new(Box::pin(Link::open(&self.settings)).await?)))),
        }
    }
}
