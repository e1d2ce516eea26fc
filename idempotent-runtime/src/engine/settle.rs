//! The writes that end an attempt, repeated until they land.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tracing::Instrument;

use super::Engine;
use super::running::Running;
use crate::key::StorageKey;
use crate::record::{Record, Round, Secrets, Token};
use crate::store::{Entry, StoreError, Swap};

/// How many of a worker's background writes try or pause at one time. The others wait in line, so
/// a store that is down or slow meets the same few tries however much has piled up.
const WRITERS: usize = 32;
const FIRST_PAUSE: Duration = Duration::from_millis(25);
/// Short, so that service is normal soon after the store is back.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Write {
    pub(super) key: StorageKey,
    /// What the key is believed to hold.
    pub(super) expected: Bytes,
    /// `None` deletes the record.
    pub(super) new: Option<Entry>,
    pub(super) owner: Token,
    pub(super) overwrites: Overwrites,
    /// When the new record's life began to run, if that is not when it lands.
    pub(super) ages_since: Option<Instant>,
}

/// What a write may replace.
pub(super) enum Overwrites {
    /// Only what it expects.
    Expected,
    /// Also another version of its owner's record, whose write was not confirmed.
    OwnRecord,
    /// Also nothing, a marker, or the record that the owner's claim had found.
    Unclaimed(Option<Bytes>),
    /// Also any free key, unless that has gone beyond this round. The handler has run, and what it
    /// did must be known even if the store has lost its claim.
    FreeKey(Round),
}

impl Write {
    pub(super) fn swap(&self) -> Swap {
        let elapsed = self.ages_since.map(|since| since.elapsed()).unwrap_or_default();
        let new = self.new.clone().map(|new| Entry { life: new.life.saturating_sub(elapsed), ..new });
        Swap { or_absent: self.applies_to_absent_key(), ..Swap::exact(self.expected.clone(), new) }
    }

    fn applies_to_absent_key(&self) -> bool {
        matches!(self.overwrites, Overwrites::Unclaimed(_) | Overwrites::FreeKey(_))
    }

    fn applies_to(&self, found: &Bytes, secrets: &Secrets) -> bool {
        // An earlier copy is written again, because a store confirms only a write as replicated.
        if self.new.as_ref().is_some_and(|new| new.value == found) {
            return true;
        }
        let opened = secrets.open(self.key, found);
        match (opened.as_deref().map_err(|cause| *cause).and_then(Record::decode), &self.overwrites) {
            (_, Overwrites::Expected) => false,
            (Ok(Record::Open(open)), _) if open.token == self.owner => true,
            (Ok(Record::Marker(_)), _) => self.applies_to_absent_key(),
            (_, Overwrites::Unclaimed(unclaimed)) => unclaimed.as_ref() == Some(found),
            (Ok(Record::Free(free)), Overwrites::FreeKey(round)) => free.round <= (*round).max(Round::FIRST),
            _ => false,
        }
    }
}

impl Engine {
    /// The attempt counts as running until its writes have landed.
    pub(super) fn write_in_background(self: &Arc<Self>, writes: VecDeque<Write>, running: Option<Running>) {
        // Without a runtime the process is ending, which its lapsing leases will show.
        let Ok(runtime) = Handle::try_current() else { return };
        let bytes = writes.iter().filter_map(|write| write.new.as_ref()).map(|new| new.value.len()).sum();
        let (engine, permit) = (Arc::clone(self), self.load.backlog(bytes));
        let retries = async move {
            for write in writes {
                engine.write_until_it_lands(&write).await;
            }
            drop((running, permit));
        };
        runtime.spawn(retries.in_current_span());
    }

    async fn write_until_it_lands(&self, write: &Write) {
        let writers = self.writers.get(|_| Semaphore::new(WRITERS));
        let mut pause = FIRST_PAUSE;
        // A key's bytes are as good as random, and keep the writes of one outage out of step.
        for jitter in write.key.as_bytes().iter().cycle() {
            let _turn = writers.acquire().await;
            if self.write(write).await.is_ok() {
                return;
            }
            tokio::time::sleep(pause / 2 + pause * u32::from(*jitter) / 512).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    pub(super) async fn write(&self, write: &Write) -> Result<(), StoreError> {
        if !self.store.swap(write.key, write.swap()).await? {
            Box::pin(self.write_over_what_is_there(write)).await?;
        }
        self.waiting.wake(write.key);
        Ok(())
    }

    async fn write_over_what_is_there(&self, write: &Write) -> Result<(), StoreError> {
        let expected = match self.store.read(write.key).await? {
            Some(found) if write.applies_to(&found.value, &self.settings.secrets) => found.value,
            None if write.applies_to_absent_key() => write.expected.clone(),
            _ => {
                if let Overwrites::FreeKey(_) = write.overwrites {
                    tracing::warn!(storage_key = %write.key, "a handler's end is not recorded: another attempt has its key");
                }
                return Ok(());
            }
        };
        let written = self.store.swap(write.key, Swap { expected, ..write.swap() }).await?;
        written.then_some(()).ok_or_else(|| StoreError::refused("the key changed meanwhile"))
    }
}
