//! Where records live, and the trait for a store of your own.
//!
//! A store knows nothing about idempotency. It keeps bytes under a key for a time, and offers three
//! atomic operations on one key. The feature `store-suite` has the tests that it must pass.

pub(crate) mod commit;
mod error;
mod memory;
pub(crate) mod per_worker;
mod pointers;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod queue;
pub(crate) mod queued;
#[cfg(feature = "redis")]
pub(crate) mod redis;
#[cfg(feature = "store-suite")]
pub mod suite;

use std::time::Duration;

#[doc(no_inline)]
pub use async_trait::async_trait;
#[doc(no_inline)]
pub use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

pub use self::error::StoreError;
pub use self::memory::MemoryStore;
#[cfg(feature = "postgres")]
pub use self::postgres::{PostgresBuilder, PostgresStore, SqlTransaction, Transaction};
#[cfg(feature = "redis")]
pub use self::redis::{RedisBuilder, RedisStore};
pub use crate::key::StorageKey;

/// How long one operation may take, reconnecting included, before the request gets 503.
pub(crate) const DEADLINE: Duration = Duration::from_secs(2);

/// Gives an operation up at `deadline`.
pub(crate) async fn until<T>(
    deadline: Instant,
    operation: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    timeout_at(deadline, operation).await.unwrap_or_else(|_| Err(StoreError::timed_out()))
}

/// Bytes under a key, for a time.
///
/// - Each operation is atomic, across all processes that share the store.
/// - Lives run on the store's own clock, and an expired entry is absent at once.
/// - An acknowledged write is never lost or evicted.
/// - A store may resend an operation, and its future may be dropped at any point. The caller
///   copes with an operation that lands twice, late or never.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Writes `value` if the key is absent. Otherwise changes nothing, and returns what is there.
    async fn insert(&self, key: StorageKey, value: Bytes, life: Duration) -> Result<Inserted, StoreError>;

    /// The key's value and its remaining life, read in one step.
    async fn read(&self, key: StorageKey) -> Result<Option<Entry>, StoreError>;

    /// Compare-and-set: writes if [`Swap::applies_to`] the key's entry, and says whether it did.
    ///
    /// A full store should still do this, because it is how a finished handler's answer is recorded.
    async fn swap(&self, key: StorageKey, swap: Swap) -> Result<bool, StoreError>;

    /// The keys whose value starts with `prefix`, in any order and perhaps more than once.
    ///
    /// Only operators call it, and it has no deadline. It must not block the other operations for
    /// long, and tells `progress` how many more entries it has looked at.
    async fn scan(&self, prefix: &[u8], progress: Progress<'_>) -> Result<Vec<StorageKey>, StoreError>;

    /// Whether the store bounds the time of its operations, and their number at once, by itself.
    ///
    /// If not, each worker calls it through a queue: 64 operations at a time, swaps first, and with
    /// 2 seconds for each.
    fn keeps_deadline(&self) -> bool {
        false
    }

    /// What sets this application's records apart from another's on the same server, such as a prefix.
    /// It is empty by default, and never changes. New provider keys depend on it, so that two
    /// applications with one provider do not send the same keys. A wrapper passes it on.
    async fn realm(&self) -> Result<String, StoreError> {
        #[cfg(feature = "postgres")]
        if let Some(store) = self.postgres() {
            return store.realm().await;
        }
        Ok(String::new())
    }

    /// The `PostgresStore` that holds this store's records. A wrapper passes it on, so that handlers
    /// keep their transactions.
    #[cfg(feature = "postgres")]
    fn postgres(&self) -> Option<&PostgresStore> {
        None
    }
}

/// Hears how many more entries a scan has looked at.
pub type Progress<'a> = &'a (dyn Fn(u64) + Sync);

/// A value, and how long it has to live.
#[derive(Clone, PartialEq, Eq)]
pub struct Entry {
    /// The stored bytes.
    pub value: Bytes,
    /// The time until the entry expires.
    pub life: Duration,
}

impl std::fmt::Debug for Entry {
    /// Leaves out the value, which may hold an answer's body.
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Entry({} bytes for {:?})", self.value.len(), self.life)
    }
}

/// What [`Store::insert`] did.
#[derive(Clone, PartialEq, Eq)]
pub enum Inserted {
    /// The key was absent, and now holds the value.
    Written,
    /// The key was taken.
    Found {
        /// What it holds.
        value: Bytes,
        /// Its remaining life, if the store has that at no cost. It saves a [`Store::read`].
        life: Option<Duration>,
    },
}

impl std::fmt::Debug for Inserted {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Written => formatter.write_str("Written"),
            Self::Found { value, life } => write!(formatter, "Found({} bytes for {life:?})", value.len()),
        }
    }
}

/// A compare-and-set.
#[derive(Clone)]
pub struct Swap {
    /// What the key must hold, byte for byte.
    pub expected: Bytes,
    /// Whether an absent key also counts as a match.
    pub or_absent: bool,
    /// If set, an entry with more than this left to live does not match.
    pub max_life: Option<Duration>,
    /// What to write; `None` deletes the entry.
    pub new: Option<Entry>,
}

impl std::fmt::Debug for Swap {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { or_absent, max_life, new, .. } = self;
        let mut swap = formatter.debug_struct("Swap");
        swap.field("or_absent", or_absent).field("max_life", max_life).field("new", new).finish_non_exhaustive()
    }
}

impl Swap {
    /// Writes `new` where the key holds exactly `expected`.
    pub(crate) fn exact(expected: Bytes, new: Option<Entry>) -> Self {
        Self { expected, or_absent: false, max_life: None, new }
    }

    /// Whether the swap takes place on a key that holds `current`.
    pub fn applies_to(&self, current: Option<&Entry>) -> bool {
        current.map_or(self.or_absent, |current| {
            current.value == self.expected && self.max_life.is_none_or(|max_life| current.life <= max_life)
        })
    }
}

/// A life as the stores count it.
#[cfg(any(feature = "redis", feature = "postgres", test))]
pub(crate) fn millis(life: Duration) -> u64 {
    u64::try_from(life.as_millis()).unwrap_or(u64::MAX)
}
