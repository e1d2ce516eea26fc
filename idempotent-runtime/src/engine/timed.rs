//! The store, with each operation timed and its failures logged.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::key::StorageKey;
use crate::store::queued::Queued;
use crate::store::{Entry, Inserted, Store, StoreError, Swap};
use crate::telemetry;
use crate::throttle::Throttles;

pub(crate) struct TimedStore {
    pub(crate) inner: Arc<dyn Store>,
    queued: Arc<dyn Store>,
    failures: Throttles,
}

impl TimedStore {
    pub(super) fn new(inner: Arc<dyn Store>) -> Self {
        Self { queued: Queued::wrap(Arc::clone(&inner)), inner, failures: Throttles::default() }
    }

    pub(super) fn insert(
        &self,
        key: StorageKey,
        value: Bytes,
        life: Duration,
    ) -> impl Future<Output = Result<Inserted, StoreError>> {
        self.timed("insert", self.queued.insert(key, value, life))
    }

    pub(super) fn read(&self, key: StorageKey) -> impl Future<Output = Result<Option<Entry>, StoreError>> {
        self.timed("read", self.queued.read(key))
    }

    pub(super) fn swap(&self, key: StorageKey, swap: Swap) -> impl Future<Output = Result<bool, StoreError>> {
        self.timed("swap", self.queued.swap(key, swap))
    }

    pub(crate) async fn timed<T>(
        &self,
        name: &'static str,
        operation: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let timer = telemetry::Timer::start();
        let result = operation.await;
        timer.store_operation(name, result.is_ok());
        if let Err(error) = &result
            && let Some(count) = self.failures.count(&error.to_string())
        {
            tracing::warn!(operation = name, %error, count, "the idempotency store failed");
        }
        result
    }
}
