//! A store whose operations can be made to travel in one batch.

use futures_util::future::{join, join_all};
use idempotent_runtime::PostgresStore;
use idempotent_runtime::store::Store;
use sqlx::{Executor, PgPool};
use test_servers::Postgres;

use super::support::{exact, key};
use crate::support::{eventually, sleep};

/// The store sends nothing more while this many operations are on their way, each by itself.
pub const LONE_AT_ONCE: i64 = 7;

/// A statement that may delete, other than the sweep, waits for as long as somebody holds the advisory lock.
const GATE: &str = "
    CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
    AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
    CREATE TRIGGER gate BEFORE DELETE ON idempotency_records
    WHEN (current_query() NOT LIKE '%ORDER BY expires_at%') EXECUTE FUNCTION gate()";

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
        // Just after a large batch, the store uses fewer connections.
        sleep(25).await;
        let mut gate = self.pool.begin().await.unwrap();
        gate.execute("SELECT pg_advisory_xact_lock(1)").await.unwrap();
        let mut stuck = Vec::new();
        for count in 1..=LONE_AT_ONCE {
            let store = self.store.clone();
            stuck.push(tokio::spawn(async move { store.swap(key("absent"), exact("".into(), None)).await }));
            eventually("it waits at the gate", async || self.backends_at_the_gate().await == count).await;
        }
        let (output, opened) = join(operations, gate.rollback()).await;
        opened.unwrap();
        join_all(stuck).await;
        output
    }

    async fn backends_at_the_gate(&self) -> i64 {
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory'";
        sqlx::query_scalar(waiting).fetch_one(&self.pool).await.unwrap()
    }
}
