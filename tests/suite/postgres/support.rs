//! What the PostgreSQL tests share.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use idempotent_runtime::store::{Bytes, Entry, Inserted, StorageKey, Store, StoreError, Swap};
use idempotent_runtime::{PostgresStore, Scope};
use sqlx::{Connection, Executor, PgConnection};
use test_servers::Postgres;

use crate::support::{Answer, Call, World};

pub const HOUR: Duration = Duration::from_secs(3600);
/// The promise is 5 seconds. The rest allows for a busy machine.
const RECOVERY: Duration = Duration::from_secs(10);

pub fn key(name: impl ToString) -> StorageKey {
    StorageKey::for_client_key("", &Scope::Global, &name.to_string())
}

pub async fn claim(store: &PostgresStore, name: impl ToString) -> Result<(), StoreError> {
    let inserted = store.insert(key(name), "claim".into(), HOUR).await?;
    assert!(inserted == Inserted::Written, "the key was taken");
    Ok(())
}

pub fn exact(expected: Bytes, new: Option<Entry>) -> Swap {
    Swap { expected, or_absent: false, max_life: None, new }
}

/// Without a commit that waits, its log reaches the disk only after 10 seconds.
pub fn forgetful_server() -> Postgres {
    let postgres = Postgres::with(&["fsync=off", "wal_writer_delay=10s", "bgwriter_lru_maxpages=0", "autovacuum=off"]);
    postgres.run(&format!("{} CREATE TABLE effects ()", PostgresStore::SCHEMA));
    postgres
}

pub fn url_for(postgres: &Postgres, role: &str) -> String {
    postgres.url().replace("postgres@", &format!("{role}@"))
}

/// Why `connect` refuses.
pub async fn refusal(url: impl AsRef<str>) -> String {
    PostgresStore::connect(url).await.unwrap_err().to_string()
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} are not all in: {text}");
}

/// The table stays locked until the connection is dropped.
pub async fn lock_table(postgres: &Postgres) -> PgConnection {
    let mut connection = PgConnection::connect(&format!("{}&application_name=lock", postgres.url())).await.unwrap();
    connection.execute("BEGIN; LOCK idempotency_records").await.unwrap();
    connection
}

/// The server's backends for the application, without the test's own.
pub fn backends(postgres: &Postgres) -> Vec<String> {
    let query = "SELECT pid FROM pg_stat_activity
                 WHERE backend_type = 'client backend' AND application_name NOT IN ('psql', 'lock') ORDER BY 1";
    postgres.run(query).lines().map(String::from).collect()
}

/// Sends `call` under `count` new keys, spread evenly over `time`. Each key is the index of its answer.
pub async fn steady_load(call: Call, count: usize, time: Duration) -> Vec<Answer> {
    // A connection for each: on a busy machine, a kept one is reused just as the server closes it.
    let started = tokio::time::Instant::now();
    let requests = (0..count).map(|index| {
        let call = call.clone().key(index);
        actix_web::rt::spawn(async move {
            tokio::time::sleep_until(started + time.mul_f64(index as f64 / count as f64)).await;
            call.send().await
        })
    });
    join_all(requests).await.into_iter().map(Result::unwrap).collect()
}

pub async fn assert_serves_again(world: &World) {
    let started = Instant::now();
    world.post("/pay").key("afterwards").settled().await.is("201");
    assert!(started.elapsed() < RECOVERY, "the recovery took {:?}", started.elapsed());
}

/// Every answer of a [`steady_load`] is replayed, every refused key is served, and no key has run twice.
pub async fn assert_every_key_settles(world: &World, answers: &[Answer]) {
    let answers: Vec<_> = answers.iter().enumerate().collect();
    for some in answers.chunks(16) {
        let retries = some.iter().map(async |(key, first)| {
            let retry = world.post("/pay").key(key).settled().await;
            match first.status {
                201 => retry.replays(first),
                _ => retry.is("201"),
            }
        });
        join_all(retries).await;
    }
    let keys: HashSet<String> = world.journal().into_iter().map(|run| run.key).collect();
    assert_eq!(keys.len(), world.runs(), "a key ran twice");
}
