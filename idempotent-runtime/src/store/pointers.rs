//! A store behind a pointer is a store, so that one can be shared, or chosen at run time.

use std::sync::Arc;
use std::time::Duration;

use super::{Bytes, Entry, Inserted, Progress, StorageKey, Store, StoreError, Swap, async_trait};

macro_rules! stores_behind {
    ($($pointer:ident),*) => {$(
        #[async_trait]
        impl<S: Store + ?Sized> Store for $pointer<S> {
            async fn insert(&self, key: StorageKey, value: Bytes, life: Duration) -> Result<Inserted, StoreError> {
                S::insert(self, key, value, life).await
            }

            async fn read(&self, key: StorageKey) -> Result<Option<Entry>, StoreError> {
                S::read(self, key).await
            }

            async fn swap(&self, key: StorageKey, swap: Swap) -> Result<bool, StoreError> {
                S::swap(self, key, swap).await
            }

            async fn scan(&self, prefix: &[u8], progress: Progress<'_>) -> Result<Vec<StorageKey>, StoreError> {
                S::scan(self, prefix, progress).await
            }

            fn keeps_deadline(&self) -> bool {
                S::keeps_deadline(self)
            }

            #[cfg(feature = "postgres")]
            fn postgres(&self) -> Option<&super::PostgresStore> {
                S::postgres(self)
            }
        }
    )*};
}

stores_behind!(Arc, Box);
