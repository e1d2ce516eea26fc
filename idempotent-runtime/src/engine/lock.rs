//! A route's `lock`.

use std::time::Duration;

use tokio::time::Instant;

use super::Engine;
use super::settle::{Overwrites, Write};
use crate::key::StorageKey;
use crate::record::{Record, Token};
use crate::store::{Entry, Inserted, StoreError, Swap};

#[derive(Clone)]
pub(super) struct Lock {
    key: StorageKey,
    token: Token,
    entry: Entry,
}

impl Lock {
    pub(super) fn new(key: StorageKey, lease: Duration) -> Self {
        let token = Token::random();
        Self { key, token, entry: Entry { value: Record::Lock(token).encode(), life: lease } }
    }

    /// Says whether it got the lock.
    pub(super) async fn take(&self, engine: &Engine) -> Result<bool, StoreError> {
        let sent = Instant::now();
        let is_taken = match engine.store.insert(self.key, self.entry.value.clone(), self.entry.life).await? {
            Inserted::Written => true,
            // It was sent twice, and a store confirms only a write as replicated.
            Inserted::Found { value, .. } if value == self.entry.value => {
                self.renew(engine).await.map_err(StoreError::after_resend)?
            }
            Inserted::Found { .. } => false,
        };
        if is_taken && sent.elapsed() >= self.entry.life {
            tracing::warn!("a lock may have lapsed before its handler could start");
            return Err(StoreError::timed_out());
        }
        Ok(is_taken)
    }

    /// Says whether it still has the lock.
    pub(super) async fn renew(&self, engine: &Engine) -> Result<bool, StoreError> {
        engine.store.swap(self.key, Swap::exact(self.entry.value.clone(), Some(self.entry.clone()))).await
    }

    pub(super) fn release(&self) -> Write {
        let (expected, overwrites) = (self.entry.value.clone(), Overwrites::Expected);
        Write { key: self.key, expected, new: None, owner: self.token, overwrites, ages_since: None }
    }

    /// Whatever lies under a lock's name keeps it from being taken. A failed read says no, so that
    /// the waiter goes on to meet the failure itself.
    pub(super) async fn is_taken(engine: &Engine, key: StorageKey) -> bool {
        matches!(engine.store.read(key).await, Ok(Some(_)))
    }
}
