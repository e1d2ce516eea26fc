//! The store, in terms of records: each operation is timed, its failure is logged, and what it finds is opened.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::clock;
use super::running::Running;
use crate::key::StorageKey;
use crate::machine::{Claiming, Operation, Page, Reply, Seen, Write};
use crate::record::{Pages, Record, Salt, Secrets, Status, Step, is_finished, page_key};
use crate::store::commit::{Commit, Committed};
use crate::store::queued::Queued;
use crate::store::{DEADLINE, Entry, Inserted, Store, StoreError, Swap, until};
use crate::telemetry;
use crate::throttle::Throttles;

/// A write is repeated at once only when its key holds another record that it may replace.
const MAX_TRIES: usize = 3;
const CONCURRENT_PAGES: usize = 32;

pub(crate) struct Records {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) secrets: Secrets,
    pub(super) running: Running,
    queued: Arc<dyn Store>,
    salt: OnceLock<Option<Salt>>,
    complaints: Throttles,
}

impl Records {
    pub(super) fn new(store: Arc<dyn Store>, secrets: Secrets) -> Self {
        let (running, salt, complaints) = Default::default();
        Self { queued: Queued::wrap(Arc::clone(&store)), store, secrets, running, salt, complaints }
    }

    pub(super) async fn salt(&self) -> Result<Option<Salt>, StoreError> {
        if let Some(salt) = self.salt.get() {
            return Ok(*salt);
        }
        // Boxed, as all rare paths are, to keep every request's future small.
        let realm = Box::pin(until(Instant::now() + DEADLINE, self.store.realm())).await;
        let realm = realm.inspect_err(|error| self.complain_of("realm", error))?;
        Ok(*self.salt.get_or_init(|| self.secrets.salt(&realm)))
    }

    pub(super) async fn insert(&self, key: StorageKey, entry: Entry) -> Result<Inserted, StoreError> {
        self.timed("insert", self.queued.insert(key, entry.value, entry.life)).await
    }

    pub(crate) async fn swap(&self, key: StorageKey, swap: Swap) -> Result<bool, StoreError> {
        self.timed("swap", self.queued.swap(key, swap)).await
    }

    pub(crate) async fn read(&self, key: StorageKey) -> Result<Option<Entry>, StoreError> {
        self.timed("read", self.queued.read(key)).await
    }

    /// Whether the claim is still what its key holds.
    pub(super) async fn has(&self, claiming: &Claiming) -> Result<bool, StoreError> {
        Ok(self.read(claiming.key()).await?.is_some_and(|now| claiming.is(&now.value)))
    }

    /// What the key holds.
    pub(crate) async fn look(&self, key: StorageKey) -> Result<Option<Seen>, StoreError> {
        let Some(entry) = self.read(key).await? else { return Ok(None) };
        let mut seen = self.open(key, entry);
        if let Ok(Record::AnsweredInPage(free)) = seen.record() {
            let page = page_key(free.token, 0);
            if let Some(answer) = self.read(page).await? {
                return Ok(Some(self.open(page, answer)));
            }
            seen.opened = Ok(Record::Free(free).encode());
        }
        if seen.has_clock_step()
            && let Some(count) = self.complaints.count("clock")
        {
            tracing::warn!(storage_key = %key, count, "the store's clock or a server's has stepped, so a retry may wait longer");
        }
        Ok(Some(seen))
    }

    /// The same, for a key in which an insert has found this. Most need no second look.
    pub(super) async fn found(
        &self,
        key: StorageKey,
        value: Bytes,
        life: Option<Duration>,
    ) -> Result<Option<Seen>, StoreError> {
        let is_finished = is_finished(&value);
        let seen = self.open(key, Entry { value, life: life.unwrap_or_default() });
        let is_plain = || !matches!(seen.record(), Ok(Record::AnsweredInPage(_))) && !seen.has_clock_step();
        match is_finished || seen.is_alive || life.is_some() && is_plain() {
            true => Ok(Some(seen)),
            false => Box::pin(self.look(key)).await,
        }
    }

    fn open(&self, key: StorageKey, entry: Entry) -> Seen {
        let (opened, at) = (self.secrets.open(key, &entry.value), clock::now());
        let mut seen = Seen { key, entry, opened, at, is_alive: false };
        seen.is_alive = !is_finished(&seen.entry.value)
            && matches!(seen.record(), Ok(Record::Open(open)) if open.status == Status::Running && self.running.is_alive(open.token, at));
        seen
    }

    /// The pages as they are stored, and their steps. `None` if one is gone or cannot be read.
    pub(crate) async fn pages(&self, pages: &Pages) -> Result<Option<(Vec<Page>, Vec<Step>)>, StoreError> {
        let (mut stored, mut steps) = (Vec::new(), Vec::new());
        let read = |key| async move { Ok::<_, StoreError>(self.read(key).await?.map(|entry| self.open(key, entry))) };
        let mut reads = stream::iter(pages.keys()).map(read).buffered(CONCURRENT_PAGES);
        while let Some(page) = reads.next().await {
            let Some(page) = page? else { return Ok(None) };
            let Ok(Record::Page(more)) = page.record() else { return Ok(None) };
            steps.extend(more);
            stored.push((page.key, page.entry.value));
        }
        Ok(Some((stored, steps)))
    }

    pub(super) async fn perform(&self, operation: Operation) -> Reply {
        let reply = match operation {
            Operation::Write(write) => self.write(write).await,
            // A page that is found is its own earlier copy, which may not have been replicated.
            Operation::Insert(key, entry) => Box::pin(self.insert(key, entry)).await.map(|inserted| match inserted {
                Inserted::Written => Reply::Done,
                Inserted::Found { .. } => Reply::Refused(None),
            }),
            Operation::Delete(pages) => Ok(Reply::NotDeleted(Box::pin(self.delete(pages)).await)),
        };
        reply.unwrap_or_else(|error| Reply::Failed { is_busy: error.is_busy() })
    }

    async fn write(&self, write: Write) -> Result<Reply, StoreError> {
        let mut found = None;
        for _ in 0..MAX_TRIES {
            if self.swap(write.key, write.swap(found)).await? {
                return Ok(Reply::Done);
            }
            found = self.read(write.key).await?.map(|entry| entry.value);
            if !write.replaces(found.as_ref(), &self.secrets) {
                return Ok(Reply::Refused(found));
            }
        }
        Err(StoreError::uncertain("the key keeps changing"))
    }

    /// Gives the keys that have failed.
    pub(crate) async fn delete(&self, pages: Vec<Page>) -> Vec<StorageKey> {
        let delete =
            |(key, value)| async move { self.swap(key, Swap::exact(value, None)).await.is_err().then_some(key) };
        join_all(pages.into_iter().map(delete)).await.into_iter().flatten().collect()
    }

    /// After an error it is not known whether it has committed.
    pub(super) async fn commit(
        &self,
        transaction: &dyn Commit,
        fence: Option<(StorageKey, Swap)>,
    ) -> Result<Committed, StoreError> {
        self.timed("commit", until(Instant::now() + DEADLINE, transaction.commit(fence))).await
    }

    pub(crate) async fn timed<T>(
        &self,
        name: &'static str,
        operation: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let timer = telemetry::Timer::start();
        let result = operation.await;
        timer.store_operation(name, result.is_ok());
        result.inspect_err(|error| self.complain_of(name, error))
    }

    fn complain_of(&self, operation: &'static str, error: &StoreError) {
        if let Some(count) = self.complaints.count(&error.to_string()) {
            tracing::warn!(operation, %error, count, "the idempotency store failed");
        }
    }

    pub(super) fn complain_if_unreadable(&self, seen: &Seen) {
        if let crate::machine::State::Unreadable(cause) = seen.state()
            && let Some(count) = self.complaints.count(&cause.to_string())
        {
            tracing::error!(storage_key = %seen.key, count, "cannot read an idempotency record: {cause}");
        }
    }
}
