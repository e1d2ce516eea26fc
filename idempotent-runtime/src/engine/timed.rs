//! The store, with the deadline on each operation.

use std::time::Duration;

use bytes::Bytes;

use crate::key::StorageKey;
use crate::store::{DEADLINE, Entry, Inserted, Store, StoreError, Swap};
use crate::telemetry;

pub(crate) struct TimedStore(pub(crate) Box<dyn Store>);

impl TimedStore {
    pub(super) fn insert(
        &self,
        key: StorageKey,
        value: Bytes,
        life: Duration,
    ) -> impl Future<Output = Result<Inserted, StoreError>> {
        timed("insert", self.0.insert(key, value, life))
    }

    pub(super) fn read(&self, key: StorageKey) -> impl Future<Output = Result<Option<Entry>, StoreError>> {
        timed("read", self.0.read(key))
    }

    pub(super) fn swap(&self, key: StorageKey, swap: Swap) -> impl Future<Output = Result<bool, StoreError>> {
        timed("swap", self.0.swap(key, swap))
    }
}

pub(super) async fn timed<T>(
    name: &'static str,
    operation: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let timer = telemetry::Timer::start();
    let result = tokio::select! {
        biased;
        result = operation => result,
        // In a block, so that an operation that is ready at once reads no clock.
        () = async { tokio::time::sleep(DEADLINE).await } => Err(StoreError::timed_out()),
    };
    timer.store_operation(name, result.as_ref().err().map(|error| error as _));
    result
}
