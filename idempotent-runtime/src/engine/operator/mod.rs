//! What an operator sees of the keys, and how one is changed by hand.

mod change;
mod inspection;
mod resolve_error;

use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::{StreamExt, TryStreamExt, stream};

pub(crate) use self::change::{Change, Finding, Signature};
pub use self::inspection::{AttemptDetails, Inspection, KeyState, ResolutionDetails, StepDetails};
pub use self::resolve_error::ResolveError;
use super::Engine;
use crate::key::StorageKey;
use crate::record::OPEN_PREFIXES;
use crate::store::{Entry, Progress, StoreError, Swap};

const CONCURRENT_READS: usize = 16;

/// The result of a scan.
pub(crate) struct Listing {
    /// The keys that held an open record, oldest first. Some may have ended since.
    pub(crate) attempts: Vec<Inspection>,
    /// How many keys of any kind the store has.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) scanned: u64,
}

impl Engine {
    pub(crate) async fn inspect(&self, key: StorageKey) -> Result<Inspection, StoreError> {
        Ok(Inspection::new(key, self.store.read(key).await?, &self.settings.secrets))
    }

    pub(crate) async fn list(&self, progress: Progress<'_>) -> Result<Listing, StoreError> {
        let (mut keys, mut scanned) = (Vec::new(), 0);
        for prefix in OPEN_PREFIXES {
            let seen = AtomicU64::new(0);
            let count = |more| {
                seen.fetch_add(more, Ordering::Relaxed);
                progress(more);
            };
            keys.extend(self.store.inner.scan(prefix, &count).await?);
            scanned = seen.into_inner().max(scanned);
        }
        keys.sort_unstable();
        keys.dedup();
        let inspections = stream::iter(keys).map(|key| self.inspect(key)).buffered(CONCURRENT_READS);
        let mut attempts: Vec<Inspection> = inspections.try_collect().await?;
        attempts.sort_by_key(|key| key.attempt().map(|attempt| attempt.started));
        Ok(Listing { attempts, scanned })
    }

    /// Writes the change, if its key is still as it was inspected.
    pub(crate) async fn apply(&self, change: Change) -> Result<(), ResolveError> {
        let Change { key, expected, max_life, new } = change;
        let value = self.settings.secrets.seal(key, new.value);
        let swap = Swap { max_life, ..Swap::exact(expected, Some(Entry { value: value.clone(), life: new.life })) };
        // A swap that was resent fails on its own first copy.
        if self.store.swap(key, swap).await? || self.store.read(key).await?.is_some_and(|now| now.value == value) {
            tracing::info!(storage_key = %key, "an operator has resolved or erased a key");
            return Ok(());
        }
        Err(ResolveError::Changed)
    }
}
