//! The PostgreSQL store: one row for each key.

mod connections;
mod schema;
mod statements;
mod transaction;

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use sqlx::PgPool;
use tokio::time::Instant;

use self::connections::Connections;
pub(crate) use self::transaction::SharedTransaction;
pub use self::transaction::Transaction;
use super::{Bytes, DEADLINE, Entry, Inserted, Progress, StorageKey, Store, StoreError, Swap, async_trait, until};

/// At a stricter level, the fence would conflict with the attempt's own renewals.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// Few enough that a sweep's locks last milliseconds.
const SWEEP_BATCH: u32 = 1000;

/// Keeps records in the table `idempotency_records`, and lets a handler's writes commit together
/// with its answer: see [`Attempt::transaction`](crate::Attempt::transaction).
///
/// Transactions come from the application's pool. The store opens up to 8 more connections for
/// itself, so that they cannot starve it. It deletes expired rows in the background.
#[derive(Clone)]
pub struct PostgresStore(Arc<Pools>);

struct Pools {
    application: PgPool,
    own: Connections,
}

impl PostgresStore {
    /// The table, for your own migrations. The application's role then needs only `SELECT`,
    /// `INSERT`, `UPDATE` and `DELETE` on it.
    pub const SCHEMA: &str = include_str!("schema.sql");

    /// Connects to `postgres://user:password@host/database`, with a pool of sqlx's default size.
    ///
    /// # Errors
    ///
    /// As [`from_pool`](Self::from_pool).
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, StoreError> {
        Self::from_pool(lazy_pool(url.as_ref()).await?).await
    }

    /// Uses the application's pool, and creates the table if it is missing.
    ///
    /// # Errors
    ///
    /// If the server cannot be reached, the table is missing and cannot be created, or its schema
    /// is of another version.
    pub async fn from_pool(pool: PgPool) -> Result<Self, StoreError> {
        schema::ensure(&pool, true).await?;
        let store = Self::on(pool);
        tokio::spawn(sweep_forever(Arc::downgrade(&store.0)));
        Ok(store)
    }

    /// For an operator, whose look at a database must change nothing in it.
    #[cfg(feature = "cli")]
    pub(crate) async fn visit(url: &str) -> Result<(PgPool, Self), StoreError> {
        let pool = lazy_pool(url).await?;
        schema::ensure(&pool, false).await?;
        Ok((pool.clone(), Self::on(pool)))
    }

    fn on(pool: PgPool) -> Self {
        Self(Arc::new(Pools { own: Connections::beside(&pool), application: pool }))
    }
}

/// Tries one connection first: a pool would retry for 30 seconds, and then hide the cause.
async fn lazy_pool(url: &str) -> Result<PgPool, StoreError> {
    use sqlx::{Connection, PgConnection};

    let failed = |error| StoreError::refused(format!("cannot connect to PostgreSQL: {error}"));
    let trial = async { PgConnection::connect(url).await.map_err(failed) };
    until(Instant::now() + 2 * DEADLINE, trial).await?.close().await.map_err(failed)?;
    PgPool::connect_lazy(url).map_err(failed)
}

async fn sweep_forever(pools: Weak<Pools>) {
    while let Some(pools) = pools.upgrade() {
        pools.own.refresh(&pools.application);
        let sweep = pools.own.run(&(), |connection, ()| Box::pin(statements::sweep(connection, SWEEP_BATCH)));
        let swept = until(Instant::now() + SWEEP_INTERVAL, sweep).await;
        drop(pools);
        if !swept
            .inspect_err(|error| tracing::warn!(%error, "cannot delete expired idempotency records"))
            .unwrap_or(false)
        {
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("PostgresStore").finish_non_exhaustive()
    }
}

#[async_trait]
impl Store for PostgresStore {
    async fn insert(&self, key: StorageKey, value: Bytes, life: Duration) -> Result<Inserted, StoreError> {
        let arguments = (key, Entry { value, life });
        self.0
            .own
            .run(&arguments, |connection, (key, entry)| Box::pin(statements::insert(connection, *key, entry)))
            .await
    }

    async fn read(&self, key: StorageKey) -> Result<Option<Entry>, StoreError> {
        self.0.own.run(&key, |connection, key| Box::pin(statements::read(connection, *key))).await
    }

    async fn swap(&self, key: StorageKey, swap: Swap) -> Result<bool, StoreError> {
        self.0.own.run(&(key, swap), |connection, (key, swap)| Box::pin(statements::swap(connection, *key, swap))).await
    }

    async fn scan(&self, prefix: &[u8], progress: Progress<'_>) -> Result<Vec<StorageKey>, StoreError> {
        let (mut keys, mut after) = (Vec::new(), Vec::new());
        loop {
            let arguments = (after, prefix.to_vec());
            let mut page = self
                .0
                .own
                .run(&arguments, |connection, (after, prefix)| Box::pin(statements::scan(connection, after, prefix)))
                .await?;
            progress(page.len() as u64);
            let wanted = page.iter().filter(|(_, is_wanted)| *is_wanted);
            keys.extend(wanted.filter_map(|(key, _)| <[u8; 32]>::try_from(key.as_slice()).ok()).map(StorageKey::from));
            let Some((last, _)) = page.pop() else { return Ok(keys) };
            after = last;
        }
    }
}
