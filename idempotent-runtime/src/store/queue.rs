//! The queue in front of a store's connections, which keeps a slow store from collapsing.
//!
//! - Only so many operations are on their way, so those that are sent end in time.
//! - One that has waited too long is refused unsent, so it is known not to have been written.
//! - Swaps go first. They renew and end the attempts that are running, and inserts start new ones.
//! - Large values travel apart, so they hold up no other operation.
//! - So does an operation that its batch could not do without waiting.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::{DEADLINE, Entry, Inserted, StorageKey, StoreError, Swap};

/// A value of more bytes than this is large.
pub(crate) const LARGE_VALUE: usize = 32 << 10;
/// Half of an operation's time, so that it has the other half once it is sent.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_GATHERING: Duration = Duration::from_millis(1);
/// The fewest replies, of those at hand, that are worth a turn of the worker.
const LEAST_REPLIES: usize = 16;
/// The bytes that a batch writes, unless a single operation has more.
const SMALL_BATCH_BYTES: usize = 64 << 10;
const LARGE_BATCH_BYTES: usize = 1 << 20;
/// On a slow link, large values get up to this many times their usual time.
const MAX_PATIENCE: u32 = 32;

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

type Caller = oneshot::Sender<Result<Reply, StoreError>>;

struct Job {
    key: StorageKey,
    operation: Operation,
    queued: Instant,
    caller: Caller,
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

/// Takes the first job, if it meets the condition.
fn pop_if(jobs: &mut VecDeque<Job>, condition: impl FnOnce(&Job) -> bool) -> Option<Job> {
    if jobs.front().is_some_and(condition) { jobs.pop_front() } else { None }
}

fn mismatch() -> StoreError {
    StoreError::uncertain("the store gave the reply of another operation")
}

struct Dispatcher {
    inbox: mpsc::UnboundedReceiver<Job>,
    is_large: bool,
    swaps: VecDeque<Job>,
    others: VecDeque<Job>,
    answered: VecDeque<Answered>,
    /// How many times their usual time large values get, as learnt from the last ones.
    patience: u32,
}

struct Batch {
    operations: Vec<(StorageKey, Operation)>,
    callers: Vec<Caller>,
    /// More callers of the batch's one large read.
    sharers: Vec<Caller>,
    deadline: Instant,
}

/// A batch whose callers have yet to get their results.
struct Answered {
    callers: Vec<Caller>,
    results: Vec<Result<Reply, StoreError>>,
    progress: Progress,
}

/// How a batch fared in the time that it was given.
#[derive(Clone, Copy)]
enum Progress {
    Quick,
    InTime,
    TimedOut,
    Refused,
}

impl Dispatcher {
    fn spawn(runtime: &Handle, transport: impl Transport, is_large: bool) -> mpsc::UnboundedSender<Job> {
        let (sender, inbox) = mpsc::unbounded_channel();
        let dispatcher = Self {
            inbox,
            is_large,
            swaps: VecDeque::new(),
            others: VecDeque::new(),
            answered: VecDeque::new(),
            patience: 1,
        };
        runtime.spawn(dispatcher.run(transport));
        sender
    }

    async fn run(mut self, transport: impl Transport) {
        let mut sent = FuturesUnordered::new();
        loop {
            let capacity = transport.capacity();
            self.add_arrived();
            self.refuse_overdue();
            while sent.len() < capacity.batches
                && let Some(batch) = self.next_batch(capacity.batch_size)
            {
                sent.push(batch.send(&transport));
            }
            let overdue = self.swaps.front().into_iter().chain(self.others.front()).map(Job::overdue).min();
            tokio::select! {
                biased;
                Some(answered) = sent.next() => {
                    self.learn(answered.progress);
                    self.answered.push_back(answered);
                }
                () = async {}, if !self.answered.is_empty() => {
                    self.reply_to_some();
                    self.gather(capacity.batch_size).await;
                }
                // While jobs wait for room, one more is no reason to wake.
                Some(job) = self.inbox.recv(), if overdue.is_none() => {
                    self.add(job);
                    self.gather(capacity.batch_size).await;
                }
                () = async { sleep_until(overdue.unwrap_or_else(Instant::now)).await }, if overdue.is_some() => {}
                else => return,
            }
        }
    }

    /// What these callers send next leaves before the others get their replies, so the store and the
    /// worker are busy at the same time. With all replies at once, they would take turns.
    fn reply_to_some(&mut self) {
        let mut replied = 0;
        while replied < LEAST_REPLIES
            && let Some(Answered { callers, results, .. }) = self.answered.pop_front()
        {
            replied += callers.len();
            callers.into_iter().zip(results).for_each(|(caller, result)| _ = caller.send(result));
        }
    }

    /// Lets the worker run for as long as that brings more operations. A round trip costs both sides
    /// far more than an operation does, and a worker with nothing else to do is not held up.
    async fn gather(&mut self, batch_size: usize) {
        let started = Instant::now();
        self.add_arrived();
        while self.swaps.len() + self.others.len() < batch_size && started.elapsed() < LONGEST_GATHERING {
            tokio::task::yield_now().await;
            if self.inbox.is_empty() {
                return;
            }
            self.add_arrived();
        }
    }

    fn add_arrived(&mut self) {
        while let Ok(job) = self.inbox.try_recv() {
            self.add(job);
        }
    }

    fn add(&mut self, job: Job) {
        match job.operation {
            Operation::Swap(_) => self.swaps.push_back(job),
            _ => self.others.push_back(job),
        }
    }

    fn refuse_overdue(&mut self) {
        let now = Instant::now();
        for jobs in [&mut self.swaps, &mut self.others] {
            while let Some(job) = pop_if(jobs, |job| job.overdue() <= now) {
                let _ = job.caller.send(Err(StoreError::refused("the store is too slow to take more operations")));
            }
        }
    }

    fn next_batch(&mut self, batch_size: usize) -> Option<Batch> {
        let max_bytes = if self.is_large { LARGE_BATCH_BYTES } else { SMALL_BATCH_BYTES };
        let size = batch_size.min(self.swaps.len() + self.others.len());
        let (mut operations, mut callers) = (Vec::with_capacity(size), Vec::with_capacity(size));
        let (mut bytes, mut oldest) = (0, None);
        while operations.len() < size {
            let jobs = if self.swaps.is_empty() { &mut self.others } else { &mut self.swaps };
            let fits = |job: &Job| operations.is_empty() || bytes + job.operation.size() <= max_bytes;
            let Some(job) = pop_if(jobs, fits) else { break };
            if !job.caller.is_closed() {
                bytes += job.operation.size();
                oldest = Some(job.queued.min(oldest.unwrap_or(job.queued)));
                operations.push((job.key, job.operation));
                callers.push(job.caller);
            }
        }
        let deadline = match oldest? {
            _ if self.is_large => Instant::now() + self.time_for(bytes),
            queued => queued + DEADLINE,
        };
        let sharers = match operations[..] {
            [(key, Operation::ReadLarge)] => self.take_readers_of(key),
            _ => Vec::new(),
        };
        Some(Batch { operations, callers, sharers, deadline })
    }

    fn take_readers_of(&mut self, key: StorageKey) -> Vec<Caller> {
        let is_reader = |job: &Job| job.key == key && matches!(job.operation, Operation::ReadLarge);
        let readers: VecDeque<Job>;
        (readers, self.others) = std::mem::take(&mut self.others).into_iter().partition(is_reader);
        readers.into_iter().map(|job| job.caller).collect()
    }

    fn time_for(&self, bytes: usize) -> Duration {
        let mebibytes = u32::try_from(bytes >> 20).unwrap_or(u32::MAX).max(1);
        DEADLINE * self.patience * mebibytes
    }

    /// With a fixed time, a link that is too slow for it would carry the same value for ever.
    fn learn(&mut self, progress: Progress) {
        self.patience = match progress {
            Progress::Quick => (self.patience / 2).max(1),
            Progress::InTime => self.patience,
            Progress::TimedOut => (self.patience * 2).min(MAX_PATIENCE),
            // The store is out of reach, which says nothing about the link's speed.
            Progress::Refused => 1,
        };
    }
}

impl Job {
    fn overdue(&self) -> Instant {
        self.queued + LONGEST_WAIT
    }
}

impl Batch {
    async fn send(self, transport: &impl Transport) -> Answered {
        let Self { operations, callers, sharers, deadline } = self;
        let started = Instant::now();
        let results = transport.send(&operations, deadline).await;
        let ended = Instant::now();
        let progress = match results.iter().find_map(|result| result.as_ref().err()) {
            Some(error) if !error.may_have_written() => Progress::Refused,
            _ if ended >= deadline => Progress::TimedOut,
            None if (ended - started) * 4 < deadline - started => Progress::Quick,
            _ => Progress::InTime,
        };
        if let Some(shared) = results.first() {
            sharers.into_iter().for_each(|sharer| _ = sharer.send(shared.clone()));
        }
        Answered { callers, results, progress }
    }
}

#[cfg(test)]
mod tests;
