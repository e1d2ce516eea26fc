//! What an operator sees of the keys, and how one is changed by hand.

mod change;
mod inspection;
mod resolve_error;

use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::{StreamExt, TryStreamExt, stream};

pub(crate) use self::change::{Change, Finding, Signature};
pub use self::inspection::{AttemptDetails, Inspection, KeyState, ResolutionDetails, StepDetails};
pub use self::resolve_error::ResolveError;
use crate::engine::Records;
use crate::key::StorageKey;
use crate::machine::Seen;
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

pub(crate) async fn inspect(records: &Records, key: StorageKey) -> Result<Inspection, StoreError> {
    let seen = records.look(key).await?;
    let pages = match seen.as_ref().and_then(Seen::abandoned).and_then(|open| open.progress) {
        Some(progress) => records.pages(&progress.pages).await?,
        None => None,
    };
    Ok(Inspection::new(key, seen, pages))
}

pub(crate) async fn list(records: &Records, progress: Progress<'_>) -> Result<Listing, StoreError> {
    let (mut keys, mut scanned) = (Vec::new(), 0);
    for prefix in OPEN_PREFIXES {
        let seen = AtomicU64::new(0);
        let count = |more| {
            seen.fetch_add(more, Ordering::Relaxed);
            progress(more);
        };
        keys.extend(records.store.scan(prefix, &count).await?);
        scanned = seen.into_inner().max(scanned);
    }
    keys.sort_unstable();
    keys.dedup();
    let inspections = stream::iter(keys).map(|key| inspect(records, key)).buffered(CONCURRENT_READS);
    let mut attempts: Vec<Inspection> = inspections.try_collect().await?;
    attempts.sort_by_key(|key| key.attempt().map(|attempt| attempt.started));
    Ok(Listing { attempts, scanned })
}

/// Writes the change, if its key is still as it was inspected.
pub(crate) async fn apply(records: &Records, change: Change) -> Result<(), ResolveError> {
    let Change { seen, new, mut pages, pages_life } = change;
    // They must last as long as the record, and need no secret that it does not.
    if let Some(life) = pages_life {
        for (key, stored) in pages.drain(..) {
            // A retry that has just read a page deletes it by its bytes, so those change only if they must.
            let value = match records.secrets.open(key, &stored) {
                Ok(page) if !records.secrets.would_seal_as(&stored) => records.secrets.seal(key, page),
                _ => stored.clone(),
            };
            records.swap(key, Swap::exact(stored, Some(Entry { value, life }))).await?;
        }
    }
    let (key, value) = (seen.key, records.secrets.seal(seen.key, new.value));
    let swap = seen.swap(Entry { value: value.clone(), life: new.life });
    // A swap that was resent fails on its own first copy.
    if !records.swap(key, swap).await? && records.read(key).await?.is_none_or(|now| now.value != value) {
        return Err(ResolveError::Changed);
    }
    tracing::info!(storage_key = %key, "an operator has resolved or erased a key");
    records.delete(pages).await;
    Ok(())
}
