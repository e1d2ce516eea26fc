//! A handler's transaction, which the handler borrows and the library ends.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use sqlx::{AssertSqlSafe, Executor, PgConnection, Postgres, Row};
use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::connections::GRACE;
use super::orphans::Orphan;
use super::schema::{Table, quote};
use super::statements::Statements;
use super::{PostgresStore, failure};
use crate::store::commit::{Commit, Committed};
use crate::store::{DEADLINE, StorageKey, StoreError, Swap, async_trait};

/// At a stricter level, the fence would conflict with the attempt's own renewals, and so a handler
/// would fail only when it is slow. After the query, a `SET TRANSACTION` for such a level fails at once.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT";
/// The fence locks the key's row, so a server that freezes before its COMMIT must not keep it. Nor
/// may the handler's locks stay while the fence waits for a locked table.
/// The statement also fails in an aborted transaction, where COMMIT would roll back and say nothing.
const PREPARE_TO_COMMIT: &str = "SET LOCAL idle_in_transaction_session_timeout = '2s'; SET LOCAL lock_timeout = '2s';
    SELECT current_setting('role')";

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
        let (connections, deadline) = (Arc::clone(&self.store.0.connections), Instant::now() + DEADLINE);
        let commit = async move {
            let role: String = transaction.fetch_one(PREPARE_TO_COMMIT).await?.try_get(0)?;
            let holds = match (fence, connections.table.get()) {
                (Some((key, swap)), Some(table)) => write_fence(&mut transaction, &role, table, key, &swap).await?,
                (Some(_), None) => false,
                (None, _) => true,
            };
            // After the deadline, the client has been told 503.
            if holds && Instant::now() < deadline {
                transaction.commit().await.map(|()| Committed::Yes)
            } else {
                transaction.rollback().await.map(|()| Committed::NotNow)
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

/// Writes under the store's role, and then gives the handler's back, for its deferred triggers.
async fn write_fence(
    connection: &mut PgConnection,
    handler_role: &str,
    table: &Table,
    key: StorageKey,
    swap: &Swap,
) -> sqlx::Result<bool> {
    let set_role = |role| AssertSqlSafe(format!("SET LOCAL ROLE {}", quote(role)));
    let has_other_role = handler_role != table.role;
    if has_other_role {
        connection.execute(set_role(&table.role)).await?;
    }
    let holds = Statements::untagged(connection, table).swap(key, swap).await?;
    if has_other_role {
        connection.execute(set_role(handler_role)).await?;
    }
    Ok(holds)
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
