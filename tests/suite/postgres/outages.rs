//! Outages, bursts and slow links, from which the store recovers by itself.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use actix_web::error::ErrorInternalServerError;
use actix_web::web;
use futures_util::future::{join, join_all};
use idempotent_runtime::store::{Bytes, Inserted, Store};
use idempotent_runtime::{Attempt, Idempotency, PostgresStore, idempotent};
use sqlx::postgres::PgPoolOptions;
use test_servers::{Postgres, Proxy};

use super::support::{HOUR, assert_every_key_settles, assert_serves_again, backends, claim, key, steady_load};
use crate::support::{Answer, World, eventually, post, serve, size, sleep};

async fn assert_recovers(mut world: World, answers: &[Answer]) {
    assert!(answers.iter().all(|answer| [201, 503].contains(&answer.status)));
    assert_serves_again(&world).await;
    // Only a claim that was sent has to be undone, which leaves a row.
    let rows: usize = world.database().run("SELECT count(*) FROM idempotency_records").parse().unwrap();
    assert!(rows < world.runs() + 100, "{rows} rows for {} runs", world.runs());
    assert_every_key_settles(&world, answers).await;
    world.nodes[0].terminate();
    eventually("the process has ended", async || world.nodes[0].exit_status().is_some()).await;
}

fn through(proxy: &Proxy, postgres: &Postgres) -> String {
    postgres.url().replace(&postgres.process.port.to_string(), &proxy.port.to_string())
}

#[actix_web::test]
async fn it_recovers_from_a_stop_under_load() {
    let (mut world, seconds) = (World::postgres(), size("OUTAGE_SECONDS", 4));
    let call = world.post("/pay").doing("sleep 100");
    let load = steady_load(call, 200 * (seconds + 1), Duration::from_secs(seconds as u64 + 1));
    let stop = async {
        world.until_runs(50).await;
        world.database().crash();
    };
    let (answers, ()) = join(load, stop).await;
    assert!(answers.last().is_some_and(|answer| answer.status == 503));
    world.database().restart();
    assert_recovers(world, &answers).await;
}

#[actix_web::test]
async fn it_recovers_from_a_burst_and_keeps_its_connections() {
    let mut world = World::postgres();
    let proxy = world.behind_proxy();
    proxy.set_latency(Duration::from_millis(5));
    let answers = steady_load(world.post("/pay"), 3000, Duration::from_secs(3)).await;
    let sessions = world.database().run("SELECT sessions FROM pg_stat_database WHERE datname = 'postgres'");
    assert!(sessions.parse::<u32>().unwrap() < 50, "{sessions} connections were opened");
    assert_recovers(world, &answers).await;
}

#[actix_web::test]
async fn an_outage_brings_no_storm_of_connections() {
    let postgres = Postgres::start();
    let proxy = Proxy::to(postgres.process.port);
    let store = PostgresStore::connect(through(&proxy, &postgres)).await.unwrap();
    postgres.run("CREATE DATABASE other");
    let other = sqlx::PgPool::connect(&postgres.url().replace("/postgres?", "/other?")).await.unwrap();
    let shut_out = "ALTER DATABASE postgres ALLOW_CONNECTIONS false;
                    SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'postgres'";
    sqlx::raw_sql(shut_out).execute(&other).await.unwrap();
    eventually("it has noticed", async || store.read(key("k")).await.is_err()).await;

    let before = proxy.requests();
    for name in 0..500 {
        let error = claim(&store, name).await.unwrap_err().to_string();
        assert!(error.contains("not currently accepting connections"), "{error}");
    }
    assert!(proxy.requests() - before < 100, "{} attempts", proxy.requests() - before);
}

#[actix_web::test]
async fn a_late_answer_or_a_caller_that_leaves_closes_no_connection() {
    let postgres = Postgres::start();
    let store = PostgresStore::connect(postgres.url()).await.unwrap();
    postgres.run(
        "CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(2.1); RETURN NEW; END';
         CREATE TRIGGER slowly BEFORE INSERT ON idempotency_records EXECUTE FUNCTION slowly()",
    );
    let before = backends(&postgres);
    let leaving = tokio::time::timeout(Duration::from_millis(200), claim(&store, "left"));
    let (late, left) = join(claim(&store, "late"), leaving).await;
    assert!(late.is_err() && left.is_err());
    sleep(1500).await;
    let after = backends(&postgres);
    assert!(before.iter().all(|backend| after.contains(backend)), "{before:?} became {after:?}");
}

#[actix_web::test]
async fn a_large_value_is_sent_once_for_many_readers_and_holds_up_no_other_key() {
    let postgres = Postgres::start();
    let proxy = Proxy::to(postgres.process.port);
    let store = PostgresStore::connect(through(&proxy, &postgres)).await.unwrap();
    let large = Bytes::from_iter((0..500_000).map(|_| fastrand::u8(..)));
    store.insert(key("large"), large.clone(), HOUR).await.unwrap();
    // One copy for each reader would take 10 seconds.
    proxy.set_bandwidth(Some(5_000_000));
    let replays = join_all((0..100).map(|_| store.insert(key("large"), "claim".into(), HOUR)));
    let (replays, small) = join(replays, claim(&store, "small")).await;
    small.unwrap();
    assert!(replays.into_iter().all(|found| matches!(found, Ok(Inserted::Found { value, .. }) if value == large)));
}

#[test]
fn a_worker_that_stalls_or_ends_fails_no_other() {
    let postgres = Postgres::start();
    let worker = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (first, second) = (worker(), worker());
    let store = first.block_on(PostgresStore::connect(postgres.url())).unwrap();
    let claim_many = |worker: &tokio::runtime::Runtime, round: &str| {
        let claims = join_all((0..20).map(|index| claim(&store, format!("{round} {index}"))));
        worker.block_on(async { tokio::time::timeout(Duration::from_secs(10), claims).await.unwrap() })
    };
    assert!(claim_many(&first, "first").iter().all(Result::is_ok));
    // Nothing runs the first worker now.
    assert!(claim_many(&second, "stalled").iter().all(Result::is_ok));
    drop(first);
    assert!(claim_many(&second, "ended").iter().all(Result::is_ok));

    drop(store);
    test_servers::wait_until("the store's connections have closed", || backends(&postgres).is_empty());
}

#[actix_web::test]
async fn a_stalled_worker_holds_up_no_transaction_of_another() {
    #[idempotent(scope = "global")]
    async fn book(attempt: Attempt) -> actix_web::Result<&'static str> {
        attempt.transaction().await.map_err(ErrorInternalServerError)?;
        Ok("booked")
    }

    let postgres = Postgres::start();
    let pool = PgPoolOptions::new().max_connections(1).connect_lazy(&postgres.url()).unwrap();
    let idempotency = Idempotency::builder(PostgresStore::from_pool(pool).await.unwrap()).build();
    let stall = Arc::new(Barrier::new(2));
    let worker = || {
        let (idempotency, stall) = (idempotency.clone(), Arc::clone(&stall));
        serve(move |routes| {
            let stall = Arc::clone(&stall);
            let stalling = move || {
                stall.wait();
                stall.wait();
                async { "awake" }
            };
            routes.app_data(idempotency.clone()).route("/book", web::to(book)).route("/stall", web::to(stalling));
        })
    };
    let (first, second) = (worker(), worker());
    post(first, "/book").key("opens the connection").send().await.is("200");
    post(first, "/stall").spawn();
    let meet = Arc::clone(&stall);
    web::block(move || meet.wait()).await.unwrap();
    let answer = post(second, "/book").key("borrows it").send().await;
    stall.wait();
    answer.is("200");
}

#[actix_web::test]
async fn a_lazy_store_starts_during_an_outage() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    #[idempotent(scope = "global")]
    async fn pay() -> String {
        format!("run {}", RUNS.fetch_add(1, Ordering::SeqCst))
    }

    let mut postgres = Postgres::start();
    postgres.crash();
    let pool = PgPoolOptions::new().connect_lazy(&postgres.url()).unwrap();
    let store = PostgresStore::builder(pool).connect_lazy().unwrap();
    let idempotency = Idempotency::builder(store.clone()).build();
    let port = serve(move |routes| _ = routes.app_data(idempotency.clone()).route("/pay", web::to(pay)));

    post(port, "/pay").send().await.is("200");
    post(port, "/pay").key("k").send().await.is("503 unavailable");
    assert!(claim(&store, "k").await.unwrap_err().to_string().contains("cannot connect to PostgreSQL"));

    postgres.restart();
    let first = post(port, "/pay").key("k").settled().await.is("200");
    post(port, "/pay").key("k").send().await.replays(&first);
    assert_eq!(RUNS.load(Ordering::SeqCst), 2);
}
