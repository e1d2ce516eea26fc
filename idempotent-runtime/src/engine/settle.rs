//! The writes that end an attempt, repeated until they land.

use std::iter::once;
use std::sync::Arc;
use std::time::Duration;

use tracing::Instrument;

use super::Engine;
use crate::key::StorageKey;
use crate::record::Record;
use crate::store::{Entry, StoreError, Swap};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
/// Short, so that service is normal soon after the store is back.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Write {
    pub(super) key: StorageKey,
    pub(super) swap: Swap,
}

impl Engine {
    /// Makes the writes in order. From the first that fails, they move to the background.
    pub(super) async fn settle(self: &Arc<Self>, mut writes: impl Iterator<Item = Write>) {
        while let Some(write) = writes.next() {
            if self.write(&write).await.is_err() {
                return self.settle_in_background(once(write).chain(writes).collect());
            }
        }
    }

    pub(super) fn settle_in_background(self: &Arc<Self>, writes: Vec<Write>) {
        let bytes = writes.iter().filter_map(|write| write.swap.new.as_ref()).map(|new| new.value.len()).sum();
        let backlog = self.load.backlog(bytes);
        let engine = Arc::clone(self);
        let retries = async move {
            for write in writes {
                let mut pause = FIRST_PAUSE;
                while engine.write(&write).await.is_err() {
                    tokio::time::sleep(pause).await;
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
            }
            drop(backlog);
        };
        tokio::spawn(retries.in_current_span());
    }

    async fn write(&self, write: &Write) -> Result<(), StoreError> {
        if !self.store.swap(write.key, write.swap.clone()).await? && write.swap.or_absent {
            Box::pin(self.write_over_marker(write)).await?;
        }
        self.waiting.wake(write.key);
        Ok(())
    }

    /// A write for an absent key also applies to one that is free under a marker.
    async fn write_over_marker(&self, Write { key, swap }: &Write) -> Result<(), StoreError> {
        let expected = match self.store.read(*key).await? {
            Some(found) if swap.new.as_ref().is_some_and(|new| new.value == found.value) => return Ok(()),
            Some(found) if is_marker(&found) => found.value,
            Some(found) if found.value != swap.expected => {
                if !swap.new.as_ref().is_some_and(is_marker) {
                    tracing::warn!(storage_key = %key, "a handler's end is not recorded: another attempt has its key");
                }
                return Ok(());
            }
            _ => swap.expected.clone(),
        };
        let written = self.store.swap(*key, Swap { expected, ..swap.clone() }).await?;
        written.then_some(()).ok_or_else(|| StoreError::refused("the key changed meanwhile"))
    }
}

fn is_marker(entry: &Entry) -> bool {
    matches!(Record::decode(&entry.value), Ok(Record::Freed { .. }))
}
