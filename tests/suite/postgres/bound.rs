//! The store's 8 connections, counted on the server while its statements hang.

use std::time::Duration;

use futures_util::future::join_all;
use idempotent_runtime::PostgresStore;
use sqlx::Executor;
use sqlx::postgres::PgPoolOptions;
use test_servers::{Fault, PgBouncer, Postgres};

use super::support::{
    assert_every_key_settles, assert_serves_again, backends, claim, lock_table, steady_load, url_for,
};
use crate::support::{Answer, Backend, Call, World, eventually, sleep};

const STORE_CONNECTIONS: usize = 8;
/// The size of the test server's pool.
const POOL_CONNECTIONS: usize = 4;

/// Sends requests for long enough that each connection is given up twice. All get 503.
async fn refused_within_the_bound(world: &mut World, call: Call, bound: usize) -> Vec<Answer> {
    let load = actix_web::rt::spawn(steady_load(call, 60, Duration::from_secs(6)));
    while !load.is_finished() {
        let backends = backends(world.database()).len();
        assert!(backends <= bound, "the server has {backends} connections");
        sleep(200).await;
    }
    load.await.unwrap().into_iter().map(|answer| answer.is("503 unavailable")).collect()
}

#[actix_web::test]
async fn it_holds_while_the_table_is_locked() {
    let mut world = World::postgres();
    let (lock, call) = (lock_table(world.database()).await, world.post("/pay"));
    let answers = refused_within_the_bound(&mut world, call, STORE_CONNECTIONS).await;
    drop(lock);
    assert_serves_again(&world).await;
    assert_every_key_settles(&world, &answers).await;
}

#[actix_web::test]
async fn it_holds_while_the_standby_is_gone_and_no_claim_counts() {
    let mut world = World::postgres();
    lose_the_standby(world.database());
    let call = world.post("/pay");
    let answers = refused_within_the_bound(&mut world, call, STORE_CONNECTIONS).await;
    assert_eq!(world.runs(), 0);
    world.database().set("synchronous_standby_names", "");
    assert_serves_again(&world).await;
    assert_every_key_settles(&world, &answers).await;
}

#[actix_web::test]
async fn it_holds_behind_a_black_hole() {
    let mut world = World::postgres();
    let proxy = world.behind_proxy();
    Call::send_all((0..20).map(|key| world.post("/pay").key(format!("before {key}")))).await;
    proxy.black_hole(true);
    let call = world.post("/pay");
    let answers = refused_within_the_bound(&mut world, call, STORE_CONNECTIONS).await;
    proxy.black_hole(false);
    assert_serves_again(&world).await;
    assert_every_key_settles(&world, &answers).await;
}

#[actix_web::test]
async fn a_backend_that_never_hears_of_its_closed_connection_is_ended() {
    let mut world = World::postgres();
    let proxy = world.behind_proxy();
    // Enough at once that all of the store's connections are open.
    proxy.set_latency(Duration::from_millis(20));
    Call::send_all((0..50).map(|key| world.post("/pay").key(key))).await;
    let (before, runs) = (backends(world.database()), world.runs());
    proxy.trap("stranded", 0, Fault::Delay);
    world.post("/pay").key("stranded").send().await.is("503 unavailable");
    let is_one_gone = async || {
        let now = backends(world.database());
        before.iter().any(|backend| !now.contains(backend))
    };
    eventually("its backend has ended", is_one_gone).await;
    world.post("/pay").key("stranded").settled().await.is("201");
    assert_eq!(world.runs(), runs + 1);
}

#[actix_web::test]
async fn it_holds_behind_pgbouncer() {
    let postgres = Postgres::start();
    let settings =
        "pool_mode = transaction\nmax_prepared_statements = 200\nignore_startup_parameters = extra_float_digits";
    let pgbouncer = PgBouncer::recent(&postgres, settings);
    let mut world = World::new(Backend::Postgres(postgres), [pgbouncer.url()]);
    let (lock, call) = (lock_table(world.database()).await, world.post("/pay"));
    // PgBouncer opens a spare backend ahead of need.
    let answers = refused_within_the_bound(&mut world, call, STORE_CONNECTIONS + 2).await;
    drop(lock);
    assert_serves_again(&world).await;
    assert_every_key_settles(&world, &answers).await;
}

#[actix_web::test]
async fn a_role_without_special_rights_ends_its_stuck_backends() {
    let postgres = Postgres::start();
    postgres.run(PostgresStore::SCHEMA);
    postgres
        .run("CREATE ROLE app; GRANT ALL ON idempotency_records TO app; CREATE ROLE login LOGIN NOINHERIT IN ROLE app");
    let pool = PgPoolOptions::new()
        .after_connect(|connection, _| Box::pin(async { connection.execute("SET ROLE app").await.map(drop) }));
    let store = PostgresStore::from_pool(pool.connect_lazy(&url_for(&postgres, "login")).unwrap()).await.unwrap();
    let _lock = lock_table(&postgres).await;
    assert!(join_all((0..7).map(|name| claim(&store, name))).await.iter().all(Result::is_err));
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
    eventually("no backend waits for the lock", async || postgres.run(waiting) == "0").await;
}

#[actix_web::test]
async fn a_commit_that_waits_for_a_standby_is_not_replayed_before_it_ends() {
    let mut world = World::postgres();
    world.database().run("CREATE TABLE effects ()");
    let call = world.post("/pay").doing("sql INSERT INTO effects DEFAULT VALUES;hold b");
    let unconfirmed = call.clone().key("k").spawn();
    world.until_label_is_recorded().await;
    lose_the_standby(world.database());
    world.release("b");
    unconfirmed.await.unwrap().unwrap().is("503 unavailable");
    sleep(1000).await;
    assert!(call.clone().key("k").send().await.invites_retry());
    let committing = "SELECT count(*) FROM pg_stat_activity WHERE query = 'COMMIT' AND wait_event = 'SyncRep'";
    assert_eq!(world.database().run(committing), "1");

    world.database().set("synchronous_standby_names", "");
    call.key("k").settled().await.is("201 replayed");
    assert_eq!(world.database().run("SELECT count(*) FROM effects"), "1");
}

#[actix_web::test]
async fn commits_whose_replies_are_lost_do_not_use_up_the_pool() {
    let mut world = World::postgres();
    world.database().run("CREATE TABLE effects ()");
    let proxy = world.behind_proxy();
    let call = world.post("/pay").doing("sql INSERT INTO effects DEFAULT VALUES");
    let mut unconfirmed = Vec::new();
    for key in 0..POOL_CONNECTIONS {
        proxy.trap("COMMIT\0", 0, Fault::LoseReply);
        unconfirmed.push(call.clone().key(key).spawn());
        eventually("the commit was sent", async || proxy.has_sprung()).await;
    }
    for answer in join_all(unconfirmed).await {
        answer.unwrap().unwrap().is("201");
    }
    call.key("afterwards").send().await.is("201");
    assert_eq!(world.database().run("SELECT count(*) FROM effects"), (POOL_CONNECTIONS + 1).to_string());
}

/// Commits wait only once the checkpointer has read the setting, which a checkpoint makes sure of.
fn lose_the_standby(postgres: &Postgres) {
    postgres.set("synchronous_standby_names", "nobody");
    postgres.run("CHECKPOINT");
}
