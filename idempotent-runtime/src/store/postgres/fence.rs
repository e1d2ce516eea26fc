//! Committing a record inside an application's transaction, whichever client has opened it.

use std::error::Error;
use std::fmt;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::schema::Table;
use super::statements::DURABLY;
use super::{PostgresStore, failure};
use crate::store::commit::{Commit, Committed};
use crate::store::{DEADLINE, Entry, StorageKey, Store, StoreError, Swap, async_trait, millis};

/// $1 the table, $2 the store's role. It gives no row in a transaction that cannot take the fence.
///
/// The fence locks the key's row, so a server that freezes before its COMMIT must not keep it. Nor may the
/// handler's locks stay while the fence waits for a locked table. At a stricter isolation level, the
/// fence would conflict with the attempt's own renewals, and so a handler would fail only when it is slow.
const PREPARE: &str = "
    SELECT WHERE CASE WHEN concat(
        set_config('idle_in_transaction_session_timeout', '2s', true), set_config('lock_timeout', '2s', true),
        set_config('idempotent.role', current_setting('role'), true), set_config('role', convert_from($2, 'UTF8'), true)
    ) <> '' THEN
        current_setting('transaction_isolation') = 'read committed' AND to_regclass(convert_from($1, 'UTF8')) IS NOT NULL
    END";
const IS_READ_COMMITTED: &str = "SELECT WHERE current_setting('transaction_isolation') = 'read committed'";
/// $1 key, $2 expected value, $3 new value, $4 its life in ms. Outside a transaction, the setting of
/// `PREPARE` is gone again. The handler gets its role back, for its deferred triggers.
const FENCE: &str = "
    UPDATE {table} SET value = $3,
        expires_at = statement_timestamp() + convert_from($4, 'UTF8')::int8 * interval '1 millisecond'
    WHERE key = $1 AND value = $2 AND expires_at > statement_timestamp() AND current_setting('idempotent.role', true) <> ''
    RETURNING set_config('role', current_setting('idempotent.role'), true), {durably}";
/// It fails in an aborted transaction, where COMMIT would roll back and say nothing.
const IS_USABLE: &str = "SELECT";

const ELSEWHERE: &str =
    "it is on another database than the store, or it has not begun; run BEGIN on the store's database";
const TOO_STRICT: &str = "it is not at READ COMMITTED; begin it at that level, and lock rows with SELECT .. FOR UPDATE";

/// An open transaction of any PostgreSQL client, on the database of the [`PostgresStore`].
///
/// Hand it to [`Steps::transaction_with`](crate::Steps::transaction_with) or
/// [`Attempt::commit_with`](crate::Attempt::commit_with). The library writes the key's record in it, and
/// commits only if the attempt still owns its key. It must be at READ COMMITTED, and its role must be
/// allowed to update the store's table. **Dropping it must roll it back.**
pub trait SqlTransaction: Send + Sized {
    /// The client's error. The first line of its innermost cause is logged.
    type Error: Error + Send + Sync + 'static;

    /// Runs one statement, with each parameter bound as `bytea`. Gives the number of rows that it has changed or selected.
    fn execute(&mut self, sql: &str, parameters: &[&[u8]]) -> impl Future<Output = Result<u64, Self::Error>> + Send;

    /// Runs COMMIT.
    fn commit(self) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

/// Writes the record, and says whether the transaction may commit.
pub(super) async fn write_by<T: SqlTransaction>(
    deadline: Instant,
    transaction: &mut T,
    store: &PostgresStore,
    fence: Option<(StorageKey, Swap)>,
) -> Result<Committed, T::Error> {
    Ok(match write(transaction, store, fence).await? {
        // The client has been told 503.
        Committed::Yes if Instant::now() >= deadline => Committed::NotNow,
        written => written,
    })
}

async fn write<T: SqlTransaction>(
    transaction: &mut T,
    store: &PostgresStore,
    fence: Option<(StorageKey, Swap)>,
) -> Result<Committed, T::Error> {
    let Some((key, swap)) = fence else { return transaction.execute(IS_USABLE, &[]).await.map(|_| Committed::Yes) };
    let (Some(Table { name, role, plans, .. }), Some(Entry { value, life })) =
        (store.0.connections.table.get(), &swap.new)
    else {
        return Ok(Committed::NotNow);
    };
    if transaction.execute(PREPARE, &[name.as_bytes(), role.as_bytes()]).await? == 0 {
        let is_too_strict = transaction.execute(IS_READ_COMMITTED, &[]).await? == 0;
        return Ok(Committed::Never(if is_too_strict { TOO_STRICT } else { ELSEWHERE }.into()));
    }
    // The table comes last, because its schema's name may be any text.
    let sql = plans.comment() + &FENCE.replace("{durably}", DURABLY).replace("{table}", name);
    let life = millis(*life).to_string();
    if transaction.execute(&sql, &[key.as_bytes(), &swap.expected, value, life.as_bytes()]).await? > 0 {
        return Ok(Committed::Yes);
    }
    // No other database can hold this attempt's record, which has a random token.
    Ok(match store.read(key).await {
        Ok(Some(found)) if found.value == swap.expected => Committed::Never(ELSEWHERE.into()),
        _ => Committed::NotNow,
    })
}

/// A transaction that the application has handed in.
pub(crate) struct HandedIn<T> {
    store: PostgresStore,
    transaction: Mutex<Option<T>>,
}

impl<T> HandedIn<T> {
    pub(crate) fn new(store: PostgresStore, transaction: Option<T>) -> Self {
        Self { store, transaction: Mutex::new(transaction) }
    }
}

#[async_trait]
impl<T: SqlTransaction> Commit for HandedIn<T> {
    fn has_begun(&self) -> bool {
        true
    }

    async fn commit(&self, fence: Option<(StorageKey, Swap)>) -> Result<Committed, StoreError> {
        let Some(mut transaction) = self.transaction.lock().take() else { return Ok(Committed::NotNow) };
        match write_by(Instant::now() + DEADLINE, &mut transaction, &self.store, fence).await {
            Ok(Committed::Yes) => {}
            Ok(refused) => return Ok(refused),
            Err(error) => {
                return Ok(verdict(error).unwrap_or_else(|error| {
                    tracing::error!(%error, "a handler's transaction has failed before its commit, and is rolled back");
                    Committed::NotNow
                }));
            }
        }
        transaction.commit().await.map(|()| Committed::Yes).or_else(verdict).map_err(StoreError::uncertain)
    }

    async fn roll_back(&self) {
        self.transaction.lock().take();
    }
}

/// Only the store's own client tells us its SQLSTATE.
fn verdict(error: impl Error + Send + Sync + 'static) -> Result<Committed, Headline> {
    match Box::<dyn Error + Send + Sync>::from(error).downcast::<sqlx::Error>() {
        Ok(error) => failure::of_commit(*error).map_err(|error| Headline::of(&error)),
        Err(error) => Err(Headline::of(&*error)),
    }
}

/// An error's own words, without the lines of detail, which may quote a row.
#[derive(Debug)]
struct Headline(String);

impl Headline {
    fn of(error: &dyn Error) -> Self {
        let innermost = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
        Self(innermost.to_string().lines().next().unwrap_or_default().into())
    }
}

impl fmt::Display for Headline {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Error for Headline {}
