//! The PostgreSQL store: one row for each key.

mod batch;
mod checks;
mod connections;
mod failure;
mod fence;
mod orphans;
mod plans;
mod pooler;
mod schema;
mod session;
mod shared;
mod statements;
mod supervisor;
mod thread;
mod transaction;
mod transport;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use sqlx::PgPool;
use sqlx::postgres::PgConnectOptions;

use self::checks::Purpose;
pub(crate) use self::fence::HandedIn;
pub use self::fence::SqlTransaction;
use self::shared::Shared;
use self::thread::Thread;
pub(crate) use self::transaction::SharedTransaction;
pub use self::transaction::Transaction;
use super::{Bytes, Entry, Inserted, Progress, StorageKey, Store, StoreError, Swap, async_trait};

/// Keeps records in the table `idempotency_records`, and lets a handler's writes commit together
/// with its answer: see [`Attempt::transaction`](crate::Attempt::transaction).
///
/// Transactions come from the application's pool. The store opens up to 8 more connections for
/// itself, on a thread of its own, so that they cannot starve it. It deletes expired rows in the
/// background.
#[derive(Clone)]
pub struct PostgresStore(Arc<Shared>);

/// The settings of a [`PostgresStore`], from [`PostgresStore::builder`].
#[must_use]
pub struct PostgresBuilder {
    pool: PgPool,
    schema: Option<String>,
}

impl PostgresStore {
    /// The table, for your own migrations. The application's role then needs only `SELECT`,
    /// `INSERT`, `UPDATE` and `DELETE` on it.
    pub const SCHEMA: &str = schema::SCHEMA;

    /// Connects to `postgres://user:password@host/database`, with a pool of sqlx's default size.
    ///
    /// # Errors
    ///
    /// As [`PostgresBuilder::connect`].
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, StoreError> {
        Self::at(url.as_ref(), None, Purpose::Serve)?.checked().await
    }

    /// Uses the application's pool. It is short for `builder(pool).connect()`.
    ///
    /// # Errors
    ///
    /// As [`PostgresBuilder::connect`].
    pub async fn from_pool(pool: PgPool) -> Result<Self, StoreError> {
        Self::builder(pool).connect().await
    }

    /// Uses the application's pool, with a choice of the schema and of when to connect.
    pub fn builder(pool: PgPool) -> PostgresBuilder {
        PostgresBuilder { pool, schema: None }
    }

    /// For an operator, whose look at a database must change nothing in it.
    #[cfg(feature = "cli")]
    pub(crate) async fn visit(url: &str, schema: Option<String>) -> Result<(PgPool, Self), StoreError> {
        let store = Self::at(url, schema, Purpose::Visit)?.checked().await?;
        Ok((store.0.connections.application.clone(), store))
    }

    fn at(url: &str, schema: Option<String>, purpose: Purpose) -> Result<Self, StoreError> {
        let options: PgConnectOptions =
            url.parse().map_err(|error| StoreError::refused(format!("cannot connect to PostgreSQL: {error}")))?;
        let thread = Thread::start()?;
        let pool = {
            let _entered = thread.runtime.enter();
            // PgBouncer refuses this parameter, and PostgreSQL has not needed it since version 12.
            PgPool::connect_lazy_with(options.extra_float_digits(None))
        };
        Ok(Self(Arc::new(Shared::new(thread, pool, schema, purpose))))
    }

    async fn checked(self) -> Result<Self, StoreError> {
        self.0.started().connections.checked().await?;
        Ok(self)
    }
}

impl PostgresBuilder {
    /// The schema that holds the table, by its exact name and without quotes. It must exist.
    ///
    /// By default the store uses the table on the connection's `search_path`. It creates one only
    /// if no schema has any, because servers with different tables would each run the same key.
    pub fn schema(self, schema: impl Into<String>) -> Self {
        Self { schema: Some(schema.into()), ..self }
    }

    /// Connects, creates the table if it is missing, and tries every operation on it.
    ///
    /// # Errors
    ///
    /// With the cause and the fix, if the server cannot be reached or is read-only; if the table
    /// cannot be created, cannot be used, or would not survive a crash; or if a pooler mixes up
    /// prepared statements.
    pub async fn connect(self) -> Result<PostgresStore, StoreError> {
        self.connect_lazy()?.checked().await
    }

    /// Connects on first use, so that an outage at start-up leaves the other routes working.
    ///
    /// The checks of [`connect`](Self::connect) are then repeated until they pass. Until then,
    /// requests with a key get 503, and the log has the cause.
    ///
    /// # Errors
    ///
    /// Only if the system refuses the store its thread.
    pub fn connect_lazy(self) -> Result<PostgresStore, StoreError> {
        Ok(PostgresStore(Arc::new(Shared::new(Thread::start()?, self.pool, self.schema, Purpose::Serve))))
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("PostgresStore").finish_non_exhaustive()
    }
}

impl fmt::Debug for PostgresBuilder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("PostgresBuilder").field("schema", &self.schema).finish_non_exhaustive()
    }
}

#[async_trait]
impl Store for PostgresStore {
    async fn insert(&self, key: StorageKey, value: Bytes, life: Duration) -> Result<Inserted, StoreError> {
        self.0.started().queue.insert(key, Entry { value, life }).await
    }

    async fn read(&self, key: StorageKey) -> Result<Option<Entry>, StoreError> {
        self.0.started().queue.read(key).await
    }

    async fn swap(&self, key: StorageKey, swap: Swap) -> Result<bool, StoreError> {
        self.0.started().queue.swap(key, swap).await
    }

    async fn realm(&self) -> Result<String, StoreError> {
        let schema = &self.0.started().connections.checked().await?.schema;
        Ok(if schema == "public" { String::new() } else { format!("schema {schema}") })
    }

    fn postgres(&self) -> Option<&PostgresStore> {
        Some(self)
    }

    async fn scan(&self, prefix: &[u8], progress: Progress<'_>) -> Result<Vec<StorageKey>, StoreError> {
        let Shared { thread, connections, .. } = self.0.started();
        let (mut keys, mut after) = (Vec::new(), Vec::new());
        loop {
            let page = thread.runtime.spawn(transport::scan_page(Arc::clone(connections), after, prefix.to_vec()));
            let mut page = page.await.map_err(StoreError::refused)??;
            progress(page.len() as u64);
            let wanted = page.iter().filter(|(_, is_wanted)| *is_wanted);
            keys.extend(wanted.filter_map(|(key, _)| <[u8; 32]>::try_from(key.as_slice()).ok()).map(StorageKey::from));
            let Some((last, _)) = page.pop() else { return Ok(keys) };
            after = last;
        }
    }

    fn keeps_deadline(&self) -> bool {
        true
    }
}
