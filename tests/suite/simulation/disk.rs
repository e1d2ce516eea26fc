//! What the simulated store holds, under a clock that can step.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use idempotent_runtime::StorageKey;
use idempotent_runtime::store::{Bytes, Entry, Swap};
use tokio::time::Instant;

#[derive(Default)]
pub struct Disk {
    entries: Mutex<BTreeMap<StorageKey, (Bytes, Instant)>>,
    /// The application's own table, which transactions write.
    pub bookings: Mutex<Vec<String>>,
}

impl Disk {
    fn live(&self) -> MutexGuard<'_, BTreeMap<StorageKey, (Bytes, Instant)>> {
        let (mut entries, now) = (self.entries.lock().unwrap(), Instant::now());
        entries.retain(|_, (_, expiry)| *expiry > now);
        entries
    }

    pub fn read(&self, key: StorageKey) -> Option<Entry> {
        self.live().get(&key).map(|(value, expiry)| Entry { value: value.clone(), life: *expiry - Instant::now() })
    }

    /// Gives what was there.
    pub fn insert(&self, key: StorageKey, entry: Entry) -> Option<Entry> {
        let found = self.read(key);
        self.live().entry(key).or_insert((entry.value, Instant::now() + entry.life));
        found
    }

    pub fn swap(&self, key: StorageKey, swap: Swap) -> bool {
        let applies = swap.applies_to(self.read(key).as_ref());
        match swap.new {
            _ if !applies => None,
            Some(new) => self.live().insert(key, (new.value, Instant::now() + new.life)),
            None => self.live().remove(&key),
        };
        applies
    }

    /// In an order that does not depend on random tokens.
    pub fn scan(&self, prefix: &[u8]) -> Vec<StorageKey> {
        self.live().iter().filter(|(_, (value, _))| value.starts_with(prefix)).map(|(key, _)| *key).collect()
    }

    pub fn step_forward(&self, time: Duration) {
        let now = Instant::now();
        self.live().values_mut().for_each(|(_, expiry)| *expiry = now + (*expiry - now).saturating_sub(time));
    }

    pub fn step_back(&self, time: Duration) {
        self.live().values_mut().for_each(|(_, expiry)| *expiry += time);
    }
}
