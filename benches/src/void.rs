//! A store that keeps nothing, to show what a first request costs before any store does.

use std::time::Duration;

use idempotent_runtime::store::{Bytes, Entry, Inserted, Progress, StorageKey, Store, StoreError, Swap, async_trait};

pub struct Void;

#[async_trait]
impl Store for Void {
    async fn insert(&self, _: StorageKey, _: Bytes, _: Duration) -> Result<Inserted, StoreError> {
        Ok(Inserted::Written)
    }

    async fn read(&self, _: StorageKey) -> Result<Option<Entry>, StoreError> {
        Ok(None)
    }

    async fn swap(&self, _: StorageKey, _: Swap) -> Result<bool, StoreError> {
        Ok(true)
    }

    async fn scan(&self, _: &[u8], _: Progress<'_>) -> Result<Vec<StorageKey>, StoreError> {
        Ok(Vec::new())
    }

    fn keeps_deadline(&self) -> bool {
        true
    }
}
