//! A handler's transaction, which the handler borrows and the library ends.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use sqlx::{AssertSqlSafe, PgConnection, Postgres};
use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::connections::GRACE;
use super::fence::{self, SqlTransaction};
use super::orphans::Orphan;
use super::{PostgresStore, failure};
use crate::store::commit::{Commit, Committed};
use crate::store::{DEADLINE, StorageKey, StoreError, Swap, async_trait};

/// At a stricter level, the fence would conflict with the attempt's own renewals, and so a handler
/// would fail only when it is slow. After the query, a `SET TRANSACTION` for such a level fails at once.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT";

struct Open {
    transaction: sqlx::Transaction<'static, Postgres>,
    began: Instant,
}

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
        let begun = match open.take() {
            Some(begun) => begun,
            None => self.begin().await?,
        };
        Ok(Transaction(OwnedMutexGuard::map(open, |open| &mut *open.insert(begun).transaction)))
    }

    async fn begin(&self) -> sqlx::Result<Open> {
        let shared = self.store.0.started();
        let transaction = shared.thread.host(shared.connections.application.begin_with(BEGIN)).await?;
        Ok(Open { transaction, began: Instant::now() })
    }

    fn take(&self) -> Option<Open> {
        self.open.try_lock().ok()?.take()
    }

    /// Runs `ending` on the store's thread, where it outlasts its caller. The connection keeps its
    /// place in the pool while the server works on it, and is closed if only the answer is missing.
    async fn end<T: Send + 'static>(
        &self,
        began: Instant,
        ending: impl Future<Output = sqlx::Result<T>> + Send + 'static,
    ) -> Result<T, StoreError> {
        let orphans = Arc::clone(&self.store.0.connections.orphans);
        let is_lost = async move {
            sleep(DEADLINE + GRACE).await;
            let (held, released) = oneshot::channel::<()>();
            orphans.add(Orphan::Transaction { began }, held);
            let _ = released.await;
        };
        let task = self.store.0.thread.runtime.spawn(async move {
            let mut ending = Box::pin(ending);
            tokio::select! {
                biased;
                result = &mut ending => return result.map_err(StoreError::uncertain),
                () = is_lost => close_connection_of(ending),
            }
            Err(StoreError::timed_out())
        });
        task.await.map_err(StoreError::uncertain)?
    }
}

#[async_trait]
impl Commit for SharedTransaction {
    fn has_begun(&self) -> bool {
        self.open.try_lock().map_or(true, |open| open.is_some())
    }

    async fn commit(&self, fence: Option<(StorageKey, Swap)>) -> Result<Committed, StoreError> {
        let Some(Open { mut transaction, began }) = self.take() else {
            let cause =
                "its `Transaction` is still held after the handler's end; do not keep it in a task or in the answer";
            return Ok(Committed::Never(cause.into()));
        };
        let (store, deadline) = (self.store.clone(), Instant::now() + DEADLINE);
        let commit = async move {
            match fence::write_by(deadline, &mut transaction, &store, fence).await? {
                Committed::Yes => transaction.commit().await.map(|()| Committed::Yes),
                refused => transaction.rollback().await.map(|()| refused),
            }
        };
        self.end(began, async { commit.await.or_else(failure::of_commit) }).await
    }

    /// A rollback that fails needs no more: what is not committed is lost with its connection.
    async fn roll_back(&self) {
        if let Some(Open { transaction, began }) = self.take() {
            let _ = timeout(DEADLINE, self.end(began, transaction.rollback())).await;
        }
    }
}

/// For a transaction from a pool of your own, or one that you have begun in your own way.
impl SqlTransaction for sqlx::Transaction<'_, Postgres> {
    type Error = sqlx::Error;

    async fn execute(&mut self, sql: &str, parameters: &[&[u8]]) -> sqlx::Result<u64> {
        let query = parameters.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, parameter| query.bind(*parameter));
        Ok(query.execute(&mut **self).await?.rows_affected())
    }

    async fn commit(self) -> sqlx::Result<()> {
        sqlx::Transaction::commit(self).await
    }
}

/// sqlx cannot close a transaction's connection. Its drop spawns a task that waits for the server,
/// however long, and only dropping that task closes it. So the task gets a runtime that never runs.
fn close_connection_of(owner: impl Sized) {
    if let Ok(runtime) = tokio::runtime::Builder::new_current_thread().build() {
        let entered = runtime.enter();
        drop(owner);
        drop(entered);
        runtime.shutdown_background();
    }
}
