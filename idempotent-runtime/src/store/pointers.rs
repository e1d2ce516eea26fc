//! A store behind a pointer is a store, so that one can be shared, or chosen at run time.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{Bytes, Entry, Inserted, Progress, StorageKey, Store, StoreError, Swap, async_trait};

type Pending<'f, T> = BoxFuture<'f, Result<T, StoreError>>;

// A request's three operations are spelled as `async_trait` expands them, so that their futures are not boxed twice.
macro_rules! stores_behind {
    ($($pointer:ident),*) => {$(
        #[async_trait]
        impl<S: Store + ?Sized> Store for $pointer<S> {
            fn insert<'s: 'f, 'f>(&'s self, key: StorageKey, value: Bytes, life: Duration) -> Pending<'f, Inserted> {
                S::insert(self, key, value, life)
            }

            fn read<'s: 'f, 'f>(&'s self, key: StorageKey) -> Pending<'f, Option<Entry>> {
                S::read(self, key)
            }

            fn swap<'s: 'f, 'f>(&'s self, key: StorageKey, swap: Swap) -> Pending<'f, bool> {
                S::swap(self, key, swap)
            }

            async fn scan(&self, prefix: &[u8], progress: Progress<'_>) -> Result<Vec<StorageKey>, StoreError> {
                S::scan(self, prefix, progress).await
            }

            fn keeps_deadline(&self) -> bool {
                S::keeps_deadline(self)
            }

            async fn realm(&self) -> Result<String, StoreError> {
                S::realm(self).await
            }

            #[cfg(feature = "postgres")]
            fn postgres(&self) -> Option<&super::PostgresStore> {
                S::postgres(self)
            }
        }
    )*};
}

stores_behind!(Arc, Box);
