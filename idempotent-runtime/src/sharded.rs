//! A map that workers share without meeting at one lock.

use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::quality::RandomState;
use parking_lot::{Mutex, MutexGuard};

const SHARDS: usize = 64;

pub(crate) struct Sharded<K, V> {
    shards: Box<[Shard<K, V>; SHARDS]>,
    hasher: RandomState,
}

/// On a cache line of its own.
#[repr(align(64))]
struct Shard<K, V>(Mutex<HashMap<K, V>>);

impl<K, V> Default for Sharded<K, V> {
    fn default() -> Self {
        Self { shards: Box::new(std::array::from_fn(|_| Shard(Mutex::default()))), hasher: RandomState::default() }
    }
}

impl<K: Hash, V> Sharded<K, V> {
    /// The part of the map that has this key.
    pub(crate) fn of(&self, key: &K) -> MutexGuard<'_, HashMap<K, V>> {
        self.shards[self.hasher.hash_one(key) as usize % SHARDS].0.lock()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = MutexGuard<'_, HashMap<K, V>>> {
        self.shards.iter().map(|shard| shard.0.lock())
    }
}
