//! The store, with the deadline on each operation.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use crate::key::StorageKey;
use crate::store::{DEADLINE, Entry, Inserted, Store, StoreError, Swap, until};
use crate::telemetry;

pub(crate) struct TimedStore {
    pub(crate) inner: Box<dyn Store>,
    keeps_deadline: bool,
}

impl TimedStore {
    pub(super) fn new(inner: Box<dyn Store>) -> Self {
        Self { keeps_deadline: inner.keeps_deadline(), inner }
    }

    pub(super) fn insert(
        &self,
        key: StorageKey,
        value: Bytes,
        life: Duration,
    ) -> impl Future<Output = Result<Inserted, StoreError>> {
        self.timed("insert", self.inner.insert(key, value, life))
    }

    pub(super) fn read(&self, key: StorageKey) -> impl Future<Output = Result<Option<Entry>, StoreError>> {
        self.timed("read", self.inner.read(key))
    }

    pub(super) fn swap(&self, key: StorageKey, swap: Swap) -> impl Future<Output = Result<bool, StoreError>> {
        self.timed("swap", self.inner.swap(key, swap))
    }

    pub(super) async fn timed<T>(
        &self,
        name: &'static str,
        operation: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let timer = telemetry::Timer::start();
        let result = match self.keeps_deadline {
            true => operation.await,
            false => Box::pin(until(Instant::now() + DEADLINE, operation)).await,
        };
        timer.store_operation(name, result.as_ref().err().map(|error| error as _));
        result
    }
}
