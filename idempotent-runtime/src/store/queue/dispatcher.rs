//! The task that makes batches of a queue's operations, and hands out their replies.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::{Operation, Reply, Transport};
use crate::store::{DEADLINE, StorageKey, StoreError};

/// Half of an operation's time, so that it has the other half once it is sent.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_GATHERING: Duration = Duration::from_millis(1);
/// The fewest replies, of those at hand, that are worth a turn of the worker.
const LEAST_REPLIES: usize = 16;
/// The bytes that a batch writes, unless a single operation has more.
const SMALL_BATCH_BYTES: usize = 64 << 10;
pub(super) const LARGE_BATCH_BYTES: usize = 1 << 20;
/// On a slow link, large values get up to this many times their usual time.
const MAX_PATIENCE: u32 = 32;

type Caller = oneshot::Sender<Result<Reply, StoreError>>;

pub(super) struct Job {
    pub(super) key: StorageKey,
    pub(super) operation: Operation,
    pub(super) queued: Instant,
    pub(super) caller: Caller,
}

pub(super) struct Dispatcher {
    inbox: mpsc::UnboundedReceiver<Job>,
    is_large: bool,
    swaps: VecDeque<Job>,
    others: VecDeque<Job>,
    completed: VecDeque<Completed>,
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
struct Completed {
    callers: Vec<Caller>,
    results: Vec<Result<Reply, StoreError>>,
    pace: Pace,
}

/// How a batch fared in the time that it was given.
#[derive(Clone, Copy)]
enum Pace {
    Quick,
    InTime,
    TimedOut,
    Refused,
}

impl Dispatcher {
    pub(super) fn spawn(runtime: &Handle, transport: impl Transport, is_large: bool) -> mpsc::UnboundedSender<Job> {
        let (sender, inbox) = mpsc::unbounded_channel();
        let dispatcher = Self {
            inbox,
            is_large,
            swaps: VecDeque::new(),
            others: VecDeque::new(),
            completed: VecDeque::new(),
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
                Some(completed) = sent.next() => {
                    self.learn(completed.pace);
                    self.completed.push_back(completed);
                }
                () = async {}, if !self.completed.is_empty() => {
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
            && let Some(Completed { callers, results, .. }) = self.completed.pop_front()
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
                let _ = job.caller.send(Err(StoreError::busy()));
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
    fn learn(&mut self, pace: Pace) {
        self.patience = match pace {
            Pace::Quick => (self.patience / 2).max(1),
            Pace::InTime => self.patience,
            Pace::TimedOut => (self.patience * 2).min(MAX_PATIENCE),
            // The store is out of reach, which says nothing about the link's speed.
            Pace::Refused => 1,
        };
    }
}

impl Job {
    fn overdue(&self) -> Instant {
        self.queued + LONGEST_WAIT
    }
}

impl Batch {
    async fn send(self, transport: &impl Transport) -> Completed {
        let Self { operations, callers, sharers, deadline } = self;
        let started = Instant::now();
        let results = transport.send(&operations, deadline).await;
        let ended = Instant::now();
        let pace = match results.iter().find_map(|result| result.as_ref().err()) {
            Some(error) if !error.may_have_written() => Pace::Refused,
            _ if ended >= deadline => Pace::TimedOut,
            None if (ended - started) * 4 < deadline - started => Pace::Quick,
            _ => Pace::InTime,
        };
        if let Some(shared) = results.first() {
            sharers.into_iter().for_each(|sharer| _ = sharer.send(shared.clone()));
        }
        Completed { callers, results, pace }
    }
}

/// Takes the first job, if it meets the condition.
fn pop_if(jobs: &mut VecDeque<Job>, condition: impl FnOnce(&Job) -> bool) -> Option<Job> {
    if jobs.front().is_some_and(condition) { jobs.pop_front() } else { None }
}
