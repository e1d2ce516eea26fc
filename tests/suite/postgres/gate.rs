//! A store whose operations can be made to travel in one batch.

use futures_util::future::{join, join_all};
use idempotent_runtime::PostgresStore;
use idempotent_runtime::store::Store;
use sqlx::{Executor, PgPool};
use test_servers::Postgres;

use super::support::{exact, key};
use crate::support::eventually;

/// How many batches the store has on their way at one time.
const BATCHES: i64 = 2;

/// A statement that may delete waits for as long as somebody holds the advisory lock.
const GATE: &str = "
    CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
    AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
    CREATE TRIGGER gate BEFORE DELETE ON idempotency_records EXECUTE FUNCTION gate()";

pub struct Gated {
    pub store: PostgresStore,
    /// The test's own connections.
    pub pool: PgPool,
}

impl Gated {
    pub async fn on(postgres: &Postgres) -> Self {
        Self::through(postgres.url(), postgres).await
    }

    pub async fn through(url: String, postgres: &Postgres) -> Self {
        let store = PostgresStore::connect(url).await.unwrap();
        postgres.run(GATE);
        Self { store, pool: PgPool::connect(&postgres.url()).await.unwrap() }
    }

    /// Keeps the store busy until `operations` has been polled, so that all that it starts is sent together.
    pub async fn together<T>(&self, operations: impl Future<Output = T>) -> T {
        let mut gate = self.pool.begin().await.unwrap();
        gate.execute("SELECT pg_advisory_xact_lock(1)").await.unwrap();
        let mut stuck = Vec::new();
        while self.waiting_for("advisory").await < BATCHES {
            let (store, before) = (self.store.clone(), self.waiting_for("advisory").await);
            stuck.push(tokio::spawn(async move { store.swap(key("absent"), exact("".into(), None)).await }));
            eventually("it waits at the gate", async || self.waiting_for("advisory").await > before).await;
        }
        let (output, opened) = join(operations, gate.rollback()).await;
        opened.unwrap();
        join_all(stuck).await;
        output
    }

    /// How many of the store's operations wait for this kind of lock. Its sweep does not count.
    pub async fn waiting_for(&self, lock: &str) -> i64 {
        let waiting =
            "SELECT count(*) FROM pg_stat_activity WHERE wait_event = $1 AND query NOT LIKE '%ORDER BY expires_at%'";
        sqlx::query_scalar(waiting).bind(lock).fetch_one(&self.pool).await.unwrap()
    }
}
