//! The work of the store's connections: the queue's operations, the sweep, and an operator's scan.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use super::connections::{Connections, Ran, WORKING_CONNECTIONS};
use super::failure::{self, Failure, LOCKED};
use super::statements::Statements;
use crate::store::queue::{Blocked, Capacity, Operation, Queue, Reply, Transport};
use crate::store::{DEADLINE, StorageKey, StoreError};
use crate::throttle::Throttle;

const BATCH_SIZE: usize = 128;
/// Few, so that operations gather while these are on their way, and share a commit.
const BATCHES_UNDER_LOAD: usize = 2;
/// Several commits of a near server. A distant or slow one is better served by more connections.
const LOAD_LASTS: Duration = Duration::from_millis(20);
const LARGE_AT_ONCE: usize = 2;
/// These and the large ones leave the batches their connections.
const BLOCKED_AT_ONCE: usize = WORKING_CONNECTIONS - BATCHES_UNDER_LOAD - LARGE_AT_ONCE;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// Few enough that a sweep's locks last milliseconds.
const SWEEP_BATCH: u32 = 1000;
const SCAN_PAGE_TIME: Duration = Duration::from_secs(60);

pub(super) fn spawn_queue(runtime: &Handle, connections: &Arc<Connections>) -> Queue {
    let sender = |kind| Sender { connections: Arc::clone(connections), kind };
    let small = sender(Kind::Small { under_load_until: Mutex::new(Instant::now()) });
    Queue::spawn(runtime, small, sender(Kind::Large)).with_blocked(runtime, sender(Kind::Blocked))
}

/// Sends a batch as one statement, which waits for no locked row.
struct Sender {
    connections: Arc<Connections>,
    kind: Kind,
}

enum Kind {
    /// Load shows as more operations at once than there are connections. Without it, none waits for another.
    Small {
        under_load_until: Mutex<Instant>,
    },
    Large,
    Blocked,
}

/// A reply for each operation, or `None` where it is blocked.
type Replies = Vec<Option<Reply>>;

impl Transport for Sender {
    fn capacity(&self) -> Capacity {
        let (batch_size, batches) = match &self.kind {
            Kind::Small { under_load_until } if Instant::now() < *under_load_until.lock() => {
                (BATCH_SIZE, BATCHES_UNDER_LOAD)
            }
            Kind::Small { .. } => (BATCH_SIZE, WORKING_CONNECTIONS),
            Kind::Large => (1, LARGE_AT_ONCE),
            Kind::Blocked => (1, BLOCKED_AT_ONCE),
        };
        Capacity { batch_size, batches }
    }

    async fn send(&self, batch: &[(StorageKey, Operation)], deadline: Instant) -> Vec<Result<Reply, StoreError>> {
        if let Kind::Small { under_load_until } = &self.kind
            && batch.len() > WORKING_CONNECTIONS
        {
            *under_load_until.lock() = Instant::now() + LOAD_LASTS;
        }
        self.send_or_split(batch, deadline, false).await
    }
}

impl Sender {
    /// One operation can roll back its whole batch: its key may have an uncommitted insert, which no
    /// statement can skip, or the server may refuse its row. The batch is then halved until it is alone.
    fn send_or_split<'a>(
        &'a self,
        batch: &'a [(StorageKey, Operation)],
        deadline: Instant,
        may_have_written: bool,
    ) -> BoxFuture<'a, Vec<Result<Reply, StoreError>>> {
        Box::pin(async move {
            // A lone operation's own statement is quicker, but only a batch's passes a locked row at no cost.
            let is_lone = batch.len() == 1 && !matches!(self.kind, Kind::Blocked);
            let arguments = (batch, is_lone);
            let ran = self.connections.run(deadline, &arguments, |statements, &(batch, is_lone)| {
                Box::pin(try_batch(statements, batch, is_lone))
            });
            let (replies, may_have_written) = match ran.await {
                Ok(Ran { output, was_resent }) => (output, may_have_written || was_resent),
                Err(error) => {
                    return vec![Err(if may_have_written { error.after_resend() } else { error }); batch.len()];
                }
            };
            let blocked = |operation: &Operation| {
                Reply::Blocked(Box::new(Blocked { operation: operation.clone(), may_have_written }))
            };
            match (replies, batch) {
                (Some(replies), _) => {
                    let replies = replies.into_iter().zip(batch);
                    replies.map(|(reply, (_, operation))| Ok(reply.unwrap_or_else(|| blocked(operation)))).collect()
                }
                (None, [(_, operation)]) => vec![Ok(blocked(operation))],
                (None, _) => {
                    let halves = batch.chunks(batch.len().div_ceil(2));
                    join_all(halves.map(|half| self.send_or_split(half, deadline, may_have_written))).await.concat()
                }
            }
        })
    }
}

/// `None` if the server has rolled it back, and one of its operations may yet succeed.
async fn try_batch(
    mut statements: Statements<'_>,
    batch: &[(StorageKey, Operation)],
    is_lone: bool,
) -> sqlx::Result<Option<Replies>> {
    let replies = match batch {
        [(key, operation)] if is_lone => statements.apply(*key, operation).await.map(|reply| vec![Some(reply)]),
        _ => statements.apply_together(batch).await,
    };
    match replies {
        Err(error) if failure::code(&error).as_deref() == Some(LOCKED) => Ok(None),
        Err(error) if batch.len() > 1 && matches!(Failure::of(&error), Failure::Refused) => Ok(None),
        replies => replies.map(Some),
    }
}

pub(super) async fn sweep_forever(connections: Arc<Connections>) {
    let failures = Throttle::default();
    loop {
        let sweep = connections.run(Instant::now() + 2 * DEADLINE, &(), |mut statements, ()| {
            Box::pin(async move { statements.sweep(SWEEP_BATCH).await })
        });
        let may_be_more = sweep.await.map(|ran| ran.output).unwrap_or_else(|error| {
            if let Some(count) = failures.count() {
                tracing::warn!(%error, count, "cannot delete expired idempotency records");
            }
            false
        });
        if !may_be_more {
            sleep(SWEEP_INTERVAL).await;
        }
    }
}

/// The keys that follow `after`, each with whether its value starts with `prefix`.
pub(super) async fn scan_page(
    connections: Arc<Connections>,
    after: Vec<u8>,
    prefix: Vec<u8>,
) -> Result<Vec<(Vec<u8>, bool)>, StoreError> {
    let (deadline, arguments) = (Instant::now() + SCAN_PAGE_TIME, (after, prefix));
    let page = connections.run(deadline, &arguments, |mut statements, (after, prefix)| {
        Box::pin(async move { statements.scan(after, prefix).await })
    });
    Ok(page.await?.output)
}
