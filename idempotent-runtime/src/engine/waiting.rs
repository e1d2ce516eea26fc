//! Waiting for a key or a lock. Waiters queue, and only the first asks the store.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, OwnedMutexGuard};

use crate::key::StorageKey;
use crate::sharded::Sharded;

/// How soon an end in another process is noticed. One in this process is noticed at once.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

#[derive(Default)]
pub(super) struct Waiting {
    /// Each queue, and how many are in it.
    queues: Sharded<StorageKey, (Arc<Queue>, usize)>,
}

#[derive(Default)]
struct Queue {
    /// Held by the first in line. Tokio's mutex is fair.
    front: Arc<tokio::sync::Mutex<()>>,
    released: Notify,
    dismissed: Notify,
}

pub(super) struct Place<'w> {
    waiting: &'w Waiting,
    key: StorageKey,
    queue: Arc<Queue>,
    front: Option<OwnedMutexGuard<()>>,
}

impl Waiting {
    pub(super) fn join(&self, key: StorageKey) -> Place<'_> {
        let mut queues = self.queues.of(&key);
        let (queue, length) = queues.entry(key).or_default();
        *length += 1;
        Place { waiting: self, key, queue: Arc::clone(queue), front: None }
    }

    /// Tells the first in line that this process has let go of the key.
    pub(super) fn wake(&self, key: StorageKey) {
        if let Some((queue, _)) = self.queues.of(&key).get(&key) {
            queue.released.notify_waiters();
        }
    }
}

impl Place<'_> {
    pub(super) fn key(&self) -> StorageKey {
        self.key
    }

    /// Returns when another try is worth it.
    pub(super) async fn wait<F: Future<Output = bool>>(&mut self, is_held: impl Fn() -> F) {
        if self.front.is_none() {
            tokio::select! {
                biased;
                () = self.queue.dismissed.notified() => return,
                front = Arc::clone(&self.queue.front).lock_owned() => self.front = Some(front),
            }
        }
        loop {
            // Listens before it looks, so that no release falls between the two.
            let released = self.queue.released.notified();
            if !is_held().await || tokio::time::timeout(POLL_INTERVAL, released).await.is_ok() {
                return;
            }
        }
    }

    /// Sends the whole queue to try at once, because there is an answer for all of them.
    pub(super) fn dismiss_all(&self) {
        self.queue.dismissed.notify_waiters();
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if let Entry::Occupied(mut entry) = self.waiting.queues.of(&self.key).entry(self.key) {
            entry.get_mut().1 -= 1;
            if entry.get().1 == 0 {
                entry.remove();
            }
        }
    }
}
