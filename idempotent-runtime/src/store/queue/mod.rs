//! The queue in front of a store's connections, which keeps a slow store from collapsing.
//!
//! - Only so many operations are on their way, so those that are sent end in time.
//! - One that has waited too long is refused unsent, so it is known not to have been written.
//! - Swaps go first. They renew and end the attempts that are running, and inserts start new ones.
//! - Large values travel apart, so they hold up no other operation.
//! - So does an operation that its batch could not do without waiting.

mod dispatcher;
#[cfg(test)]
mod tests;

use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use self::dispatcher::{Dispatcher, Job, LARGE_BATCH_BYTES};
use super::{Entry, Inserted, StorageKey, StoreError, Swap};

/// A value of more bytes than this is large.
pub(crate) const LARGE_VALUE: usize = 32 << 10;

#[derive(Clone)]
pub(crate) enum Operation {
    Insert(Entry),
    Read,
    /// A read that gives the value whatever its size.
    ReadLarge,
    Swap(Swap),
}

#[derive(Clone)]
pub(crate) enum Reply {
    Inserted(Inserted),
    Read(Option<Entry>),
    Swapped(bool),
    /// An insert or a read has found a large value, and left it where it is.
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    Large,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    Blocked(Box<Blocked>),
}

/// An operation that would have held up its batch, and has been left out.
#[derive(Clone)]
pub(crate) struct Blocked {
    pub(crate) operation: Operation,
    /// Whether an earlier copy of it may have landed.
    pub(crate) may_have_written: bool,
}

/// What a queue sends its operations through.
pub(crate) trait Transport: Send + Sync + 'static {
    /// It may change between batches.
    fn capacity(&self) -> Capacity;

    /// Gives one result for each operation, in order, by the deadline.
    fn send(
        &self,
        batch: &[(StorageKey, Operation)],
        deadline: Instant,
    ) -> impl Future<Output = Vec<Result<Reply, StoreError>>> + Send;
}

#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    /// The operations in one batch.
    pub(crate) batch_size: usize,
    /// The batches on their way at one time.
    pub(crate) batches: usize,
}

#[derive(Clone)]
pub(crate) struct Queue {
    small: mpsc::UnboundedSender<Job>,
    large: mpsc::UnboundedSender<Job>,
    blocked: Option<mpsc::UnboundedSender<Job>>,
}

impl Operation {
    /// The bytes that it sends.
    fn size(&self) -> usize {
        match self {
            Self::Insert(entry) => entry.value.len(),
            Self::Swap(swap) => swap.expected.len() + swap.new.as_ref().map_or(0, |new| new.value.len()),
            Self::Read => 0,
            // The size is not known yet, and this is the most that an answer has by default.
            Self::ReadLarge => LARGE_BATCH_BYTES,
        }
    }
}

impl Queue {
    /// Its tasks end when the last clone is dropped.
    pub(crate) fn spawn(runtime: &Handle, for_small: impl Transport, for_large: impl Transport) -> Self {
        let (small, large) =
            (Dispatcher::spawn(runtime, for_small, false), Dispatcher::spawn(runtime, for_large, true));
        Self { small, large, blocked: None }
    }

    /// Sends the operations that come back as [`Blocked`] through this transport, which may wait.
    #[cfg(feature = "postgres")]
    pub(crate) fn with_blocked(self, runtime: &Handle, for_blocked: impl Transport) -> Self {
        Self { blocked: Some(Dispatcher::spawn(runtime, for_blocked, false)), ..self }
    }

    pub(crate) async fn insert(&self, key: StorageKey, entry: Entry) -> Result<Inserted, StoreError> {
        match self.send(key, Operation::Insert(entry)).await? {
            Reply::Inserted(inserted) => Ok(inserted),
            Reply::Large => match self.read_large(key).await.map_err(StoreError::before_writing)? {
                Some(Entry { value, life }) => Ok(Inserted::Found { value, life: Some(life) }),
                None => Err(StoreError::refused("a record expired while it was read")),
            },
            _ => Err(mismatch()),
        }
    }

    pub(crate) async fn read(&self, key: StorageKey) -> Result<Option<Entry>, StoreError> {
        match self.send(key, Operation::Read).await? {
            Reply::Read(entry) => Ok(entry),
            Reply::Large => self.read_large(key).await,
            _ => Err(mismatch()),
        }
    }

    pub(crate) async fn swap(&self, key: StorageKey, swap: Swap) -> Result<bool, StoreError> {
        match self.send(key, Operation::Swap(swap)).await? {
            Reply::Swapped(swapped) => Ok(swapped),
            _ => Err(mismatch()),
        }
    }

    async fn read_large(&self, key: StorageKey) -> Result<Option<Entry>, StoreError> {
        match self.send(key, Operation::ReadLarge).await? {
            Reply::Read(entry) => Ok(entry),
            _ => Err(mismatch()),
        }
    }

    fn send(&self, key: StorageKey, operation: Operation) -> impl Future<Output = Result<Reply, StoreError>> {
        let queued = Instant::now();
        let inbox = if operation.size() > LARGE_VALUE { &self.large } else { &self.small };
        let reply = submit(inbox, key, operation, queued);
        async move {
            let (blocked, inbox) = match (reply.await?, &self.blocked) {
                (Reply::Blocked(blocked), Some(inbox)) => (blocked, inbox),
                (reply, _) => return Ok(reply),
            };
            let reply = submit(inbox, key, blocked.operation, queued).await;
            reply.map_err(|error| if blocked.may_have_written { error.after_resend() } else { error })
        }
    }
}

fn submit(
    inbox: &mpsc::UnboundedSender<Job>,
    key: StorageKey,
    operation: Operation,
    queued: Instant,
) -> impl Future<Output = Result<Reply, StoreError>> {
    let (caller, reply) = oneshot::channel();
    // A job that cannot be queued is dropped, which its caller sees.
    let _ = inbox.send(Job { key, operation, queued, caller });
    async { reply.await.unwrap_or_else(|_| Err(StoreError::uncertain("the store's task has ended"))) }
}

fn mismatch() -> StoreError {
    StoreError::uncertain("the store gave the reply of another operation")
}
