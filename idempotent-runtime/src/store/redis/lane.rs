//! A worker's way to Redis: a task that sends simultaneous operations together.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::RwLock;
use tokio::runtime::{self, Handle};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::batch::Operation;
use super::builder::Settings;
use super::courier::{Courier, Parcel, Reply};
use crate::store::{DEADLINE, StorageKey, StoreError};

const LONGEST_GATHERING: Duration = Duration::from_millis(1);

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
        tokio::spawn(run(Courier::new(Arc::clone(settings), None), inbox));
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
            // A batch is shared out among the nodes, and one that is down must not hold up the others.
            _ if settings.topology.is_cluster() => Self { batch_size: 512, max_batches: None },
            // Larger batches would move in a convoy, and leave the worker idle while a distant server answers.
            0 => Self { batch_size: 64, max_batches: None },
            // Waits for replicas take turns on the connection, so fewer and larger batches are faster.
            _ => Self { batch_size: 512, max_batches: Some(2) },
        }
    }
}

async fn run(courier: Courier, mut inbox: mpsc::UnboundedReceiver<Request>) {
    let Pace { batch_size, max_batches } = Pace::of(&courier.settings);
    #[cfg(feature = "redis-cluster")]
    let shards = super::shards::Shards::default();
    let deliver = async |parcel: Parcel| {
        let deadline = Instant::now() + DEADLINE;
        #[cfg(feature = "redis-cluster")]
        if courier.settings.topology.is_cluster() {
            return Box::pin(shards.deliver(&courier, parcel, deadline)).await;
        }
        courier.deliver(parcel, deadline, false).await;
    };
    let mut batches = FuturesUnordered::new();
    let mut requests = Vec::new();
    loop {
        let has_room = max_batches.is_none_or(|max| batches.len() < max);
        tokio::select! {
            biased;
            Some(()) = batches.next() => {}
            1.. = inbox.recv_many(&mut requests, batch_size), if has_room => {
                gather(&mut inbox, &mut requests, batch_size).await;
                let mut parcel = (Vec::with_capacity(requests.len()), Vec::with_capacity(requests.len()));
                parcel.extend(requests.drain(..).filter(|(_, sender)| !sender.is_closed()));
                if !parcel.0.is_empty() {
                    batches.push(deliver(parcel));
                }
            }
            else => return,
        }
    }
}
