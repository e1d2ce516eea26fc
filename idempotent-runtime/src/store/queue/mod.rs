//! The queue in front of a store's connections, which keeps a slow store from collapsing.
//!
//! - Only so many operations are on their way, so those that are sent end in time.
//! - One that has waited too long is refused unsent, so it is known not to have been written.
//! - Swaps go first. They renew and end the attempts that are running, and inserts start new ones.
//! - Large values travel apart, so they hold up no other operation.
//! - One that meets a locked row waits for it here, and not on a connection.

mod dispatcher;
#[cfg(test)]
mod tests;

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use self::dispatcher::{Dispatcher, Job, LARGE_BATCH_BYTES, LONGEST_WAIT};
use super::{Entry, Inserted, StorageKey, StoreError, Swap};

/// A value of more bytes than this is large.
pub(crate) const LARGE_VALUE: usize = 32 << 10;
/// Between the tries of a blocked operation. Most locks last for one commit.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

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

/// An operation that could not be done without waiting, and has been left out.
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

    /// Sends the operations that come back as [`Blocked`] again, through this transport.
    #[cfg(feature = "postgres")]
    pub(crate) fn with_blocked(self, runtime: &Handle, for_blocked: impl Transport) -> Self {
        Self { blocked: Some(Dispatcher::spawn(runtime, for_blocked, false)), ..self }
    }

    pub(crate) async fn insert(&self, key: StorageKey, entry: Entry) -> Result<Inserted, StoreError> {
        // A large record can expire before it is read, which leaves the key free for the second try.
        for entry in [entry.clone(), entry] {
            let found = match self.send(key, Operation::Insert(entry)).await? {
                Reply::Inserted(inserted) => return Ok(inserted),
                Reply::Large => self.read_large(key).await.map_err(StoreError::before_writing)?,
                _ => return Err(mismatch()),
            };
            if let Some(Entry { value, life }) = found {
                return Ok(Inserted::Found { value, life: Some(life) });
            }
        }
        Err(StoreError::refused("a record keeps expiring while it is read"))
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
            match (reply.await?, &self.blocked) {
                (Reply::Blocked(blocked), Some(inbox)) => Box::pin(resend(inbox, key, blocked, queued)).await,
                (reply, _) => Ok(reply),
            }
        }
    }
}

/// Tries a blocked operation again, for as long as any operation may wait.
async fn resend(
    inbox: &mpsc::UnboundedSender<Job>,
    key: StorageKey,
    mut blocked: Box<Blocked>,
    queued: Instant,
) -> Result<Reply, StoreError> {
    let (mut pause, mut may_have_written) = (FIRST_PAUSE, blocked.may_have_written);
    let locked = || StoreError::refused("another transaction keeps a key's row locked; pg_locks shows which");
    let mut has_paused = false;
    let error = loop {
        blocked = match submit(inbox, key, blocked.operation, queued).await {
            Ok(Reply::Blocked(again)) => again,
            Ok(reply) => return Ok(reply),
            // A pause can end late, and the queue would then blame the load.
            Err(error) if has_paused && !error.may_have_written() && queued.elapsed() >= LONGEST_WAIT => {
                break locked();
            }
            Err(error) => break error,
        };
        may_have_written |= blocked.may_have_written;
        if queued.elapsed() + pause >= LONGEST_WAIT {
            break locked();
        }
        sleep(pause).await;
        (pause, has_paused) = (LONGEST_PAUSE.min(pause * 2), true);
    };
    Err(if may_have_written { error.after_resend() } else { error })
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
