//! The store for one process.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Bytes, Entry, Inserted, Progress, StorageKey, Store, StoreError, Swap, async_trait};

/// About 380,000 answers of 300 bytes.
const DEFAULT_CAPACITY: usize = 256 << 20;
/// What an entry costs beside its value: its places in the table and in the expiry order.
const OVERHEAD: usize = 320;
/// More than one, so that expired entries leave faster than new ones come.
const EXPIRED_PER_INSERT: usize = 4;

/// Keeps records in this process: for tests, examples and a single server that may forget on restart.
///
/// When full it refuses new keys, and never evicts one. Clones share their records.
#[derive(Clone)]
pub struct MemoryStore {
    table: Arc<Mutex<Table>>,
    capacity: usize,
}

#[derive(Default)]
struct Table {
    entries: HashMap<StorageKey, (Bytes, Instant)>,
    by_expiry: BTreeSet<(Instant, StorageKey)>,
    size: usize,
}

impl MemoryStore {
    /// A store of 256 MiB.
    pub fn new() -> Self {
        Self::with_capacity(DEFAULT_CAPACITY)
    }

    /// A store that refuses new keys once it holds `bytes`, counting 320 for each key beside its record.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { table: Arc::default(), capacity: bytes }
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("MemoryStore").field("capacity", &self.capacity).finish_non_exhaustive()
    }
}

impl Table {
    fn get(&self, key: StorageKey, now: Instant) -> Option<Entry> {
        let (value, expiry) = self.entries.get(&key).filter(|(_, expiry)| *expiry > now)?;
        Some(Entry { value: value.clone(), life: *expiry - now })
    }

    fn set(&mut self, key: StorageKey, entry: Option<Entry>, now: Instant) {
        let added = entry.as_ref().map(|entry| (now + entry.life, OVERHEAD + entry.value.len()));
        let replaced = match entry {
            Some(entry) => self.entries.insert(key, (entry.value, now + entry.life)),
            None => self.entries.remove(&key),
        };
        if let Some((value, expiry)) = replaced {
            self.by_expiry.remove(&(expiry, key));
            self.size -= OVERHEAD + value.len();
        }
        if let Some((expiry, size)) = added {
            self.by_expiry.insert((expiry, key));
            self.size += size;
        }
    }

    fn remove_one_expired(&mut self, now: Instant) -> bool {
        let expired = self.by_expiry.first().copied().filter(|&(expiry, _)| expiry <= now);
        expired.inspect(|&(_, key)| self.set(key, None, now)).is_some()
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn insert(&self, key: StorageKey, value: Bytes, life: Duration) -> Result<Inserted, StoreError> {
        let mut table = self.table.lock();
        let now = Instant::now();
        if let Some(Entry { value, life }) = table.get(key, now) {
            return Ok(Inserted::Found { value, life: Some(life) });
        }
        (0..EXPIRED_PER_INSERT).all(|_| table.remove_one_expired(now));
        while table.size + OVERHEAD + value.len() > self.capacity {
            if !table.remove_one_expired(now) {
                return Err(StoreError::refused("the MemoryStore is full; raise it with MemoryStore::with_capacity"));
            }
        }
        table.set(key, Some(Entry { value, life }), now);
        Ok(Inserted::Written)
    }

    async fn read(&self, key: StorageKey) -> Result<Option<Entry>, StoreError> {
        Ok(self.table.lock().get(key, Instant::now()))
    }

    async fn swap(&self, key: StorageKey, swap: Swap) -> Result<bool, StoreError> {
        let mut table = self.table.lock();
        let now = Instant::now();
        let applies = swap.applies_to(table.get(key, now).as_ref());
        if applies {
            table.set(key, swap.new, now);
        }
        Ok(applies)
    }

    async fn scan(&self, prefix: &[u8], progress: Progress<'_>) -> Result<Vec<StorageKey>, StoreError> {
        let table = self.table.lock();
        let now = Instant::now();
        let matching = table.entries.iter().filter(|(_, (value, expiry))| *expiry > now && value.starts_with(prefix));
        let (keys, seen) = (matching.map(|(key, _)| *key).collect(), table.entries.len());
        drop(table);
        progress(seen as u64);
        Ok(keys)
    }

    fn keeps_deadline(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    async fn insert(store: &MemoryStore, key: u8) -> Result<Inserted, StoreError> {
        store.insert([key; 32].into(), Bytes::from_static(b"old"), MINUTE).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_store_refuses_new_keys_but_finishes_and_replays_old_ones() {
        let store = MemoryStore::with_capacity(2 * (OVERHEAD + 3));
        assert!(insert(&store, 1).await.is_ok() && insert(&store, 2).await.is_ok());
        assert!(insert(&store, 3).await.is_err());

        let answer = Entry { value: vec![0; 1000].into(), life: MINUTE };
        assert!(store.swap([1; 32].into(), Swap::exact("old".into(), Some(answer))).await.unwrap());
        assert!(matches!(insert(&store, 1).await, Ok(Inserted::Found { value, .. }) if value.len() == 1000));

        tokio::time::advance(MINUTE).await;
        assert!(matches!(insert(&store, 3).await, Ok(Inserted::Written)));
        let table = store.table.lock();
        assert_eq!((table.entries.len(), table.by_expiry.len(), table.size), (1, 1, OVERHEAD + 3));
    }
}
