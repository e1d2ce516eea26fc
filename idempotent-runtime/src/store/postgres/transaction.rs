//! A handler's transaction, which the handler borrows and the library ends.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use sqlx::{PgConnection, Postgres};
use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard};

use super::{BEGIN, PostgresStore, statements};
use crate::store::{DEADLINE, StorageKey, StoreError, Swap};

/// The fence locks the key's row, so a server that freezes before its COMMIT must not keep it.
/// The statement also fails in an aborted transaction, where COMMIT would roll back and say nothing.
const PREPARE_TO_COMMIT: &str = "SET LOCAL idle_in_transaction_session_timeout = '2s'";

type Open = sqlx::Transaction<'static, Postgres>;

/// The connection of [`Attempt::transaction`](crate::Attempt::transaction). Run queries on
/// `&mut *transaction`. Dropping it ends nothing: the handler's answer decides.
pub struct Transaction(OwnedMappedMutexGuard<Option<Open>, PgConnection>);

impl Deref for Transaction {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.0
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut PgConnection {
        &mut self.0
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Transaction").finish_non_exhaustive()
    }
}

pub(crate) struct SharedTransaction {
    store: PostgresStore,
    open: Arc<Mutex<Option<Open>>>,
}

impl SharedTransaction {
    pub(crate) fn new(store: PostgresStore) -> Self {
        Self { store, open: Arc::default() }
    }

    pub(crate) async fn lend(&self) -> sqlx::Result<Transaction> {
        // Waiting could only be for the caller itself.
        let held =
            |_| sqlx::Error::Configuration("the transaction is in use; drop it before you ask for it again".into());
        let mut open = Arc::clone(&self.open).try_lock_owned().map_err(held)?;
        let transaction = match open.take() {
            Some(transaction) => transaction,
            None => self.store.0.application.begin_with(BEGIN).await?,
        };
        Ok(Transaction(OwnedMutexGuard::map(open, |open| &mut **open.insert(transaction))))
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.open.try_lock().map_or(true, |open| open.is_some())
    }

    fn take(&self) -> Option<Open> {
        self.open.try_lock().ok()?.take()
    }

    /// Commits if the fence, which also writes the answer, holds. Says whether it did.
    pub(crate) async fn commit(&self, fence: Option<(StorageKey, Swap)>) -> Result<bool, StoreError> {
        let mut open = self
            .take()
            .ok_or_else(|| StoreError::refused("the transaction is still in use after the handler's end"))?;
        let commit = async {
            sqlx::raw_sql(PREPARE_TO_COMMIT).execute(&mut *open).await?;
            if let Some((key, swap)) = fence
                && !statements::swap(&mut open, key, &swap).await?
            {
                return open.rollback().await.map(|()| false);
            }
            open.commit().await.map(|()| true)
        };
        commit.await.map_err(StoreError::uncertain)
    }

    /// A rollback that fails needs no more: what is not committed is lost with its connection.
    pub(crate) async fn roll_back(&self) {
        if let Some(open) = self.take() {
            let _ = tokio::time::timeout(DEADLINE, open.rollback()).await;
        }
    }
}
