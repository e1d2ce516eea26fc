//! Settings that break the promise, at start-up and later.

use idempotent_runtime::{Idempotency, OnceError, RedisStore, Rejection};
use test_servers::{Cluster, Redis, Sentinel};

use super::{NO_LOG, logs, until_noticed};
use crate::support::{Backend, World};

const EVICT: [&str; 2] = ["maxmemory 100mb maxmemory-policy volatile-lru", "maxmemory-policy noeviction"];

/// Breaks a setting under a running handler, and then repairs it.
async fn is_noticed(world: &World, servers: &[Redis], [bad, good]: [&str; 2], cause: &str) {
    let set = |setting| servers.iter().for_each(|server| server.run(&format!("CONFIG SET {setting}")));
    let first = world.post("/pay").key("done").send().await.is("201");
    let running = world.post("/pay").key("running").doing("hold a").spawn();
    world.until_runs(2).await;

    set(bad);
    until_noticed().await;
    // The first try finds out, and leaves a marker. Its retries must not take the key by way of that.
    for _ in 0..3 {
        world.post("/pay").key("new").send().await.is("503 unavailable");
        world.post("/pay").key("done").send().await.replays(&first);
    }
    world.release("a");
    let finished = running.await.unwrap().unwrap().is("201");
    world.post("/pay").key("running").send().await.replays(&finished);
    assert!(world.runs() == 2 && logs(world, cause));

    set(good);
    until_noticed().await;
    world.post("/pay").key("new").send().await.is("201");
}

#[actix_web::test]
async fn eviction_is_noticed_on_one_server() {
    let redis = Redis::start();
    is_noticed(&World::new(Backend::Other, [redis.url()]), &[redis], EVICT, "noeviction").await;
}

#[actix_web::test]
async fn eviction_is_noticed_under_sentinel() {
    let group = Sentinel::start();
    let world = World::new(Backend::Other, [vec!["sentinel".into()], group.urls()].concat());
    is_noticed(&world, &group.servers, EVICT, "noeviction").await;
}

#[actix_web::test]
async fn eviction_is_noticed_in_a_cluster() {
    let cluster = Cluster::start();
    let world = World::new(Backend::Other, [vec!["cluster".into()], cluster.urls()].concat());
    is_noticed(&world, &cluster.nodes, EVICT, "noeviction").await;
}

#[actix_web::test]
async fn the_end_of_the_append_only_file_is_noticed() {
    let redis = Redis::start();
    let world = World::new(Backend::Other, [redis.url()]);
    is_noticed(&world, &[redis], [NO_LOG, "appendonly yes"], "--appendonly yes").await;
}

#[actix_web::test]
async fn sealed_answers_and_plain_results_are_still_given_meanwhile() {
    let mut world = World::redis().redeployed("actix", "a");
    let in_clear = Idempotency::builder(world.store().await).build();
    let pay_out =
        async |id: u8, result: u8| in_clear.once("payouts", id).global().run(async |_| Ok::<_, ()>(result)).await;
    let first = world.post("/pay").key("done").send().await.is("201");
    assert_eq!(pay_out(1, 7).await.unwrap(), 7);

    world.redis_server().run::<()>(&format!("CONFIG SET {NO_LOG}"));
    until_noticed().await;
    world.post("/pay").key("new").send().await.is("503 unavailable");
    world.post("/pay").key("done").send().await.replays(&first);
    assert!(matches!(pay_out(2, 8).await, Err(OnceError::Rejected(Rejection::Unavailable))));
    assert_eq!((pay_out(1, 9).await.unwrap(), world.runs()), (7, 1));
}

#[actix_web::test]
async fn a_first_replica_is_awaited_from_the_next_request_on() {
    let mut world = World::redis();
    world.post("/pay").key("warm").send().await.is("201");
    let replica = Redis::with(&format!("replicaof 127.0.0.1 {}", world.redis_server().port()));
    world.redis_server().wait_for_replicas(1);
    until_noticed().await;
    replica.process.freeze();
    world.post("/pay").key("k").send().await.is("503 unavailable");
    assert_eq!(world.runs(), 1);
}

#[actix_web::test]
async fn a_server_that_forgets_is_refused_unless_that_is_accepted() {
    let redis = Redis::with(NO_LOG);
    let error = RedisStore::connect(redis.url()).await.unwrap_err().to_string();
    assert!(error.contains("redis-server --appendonly yes") && error.contains("allow_data_loss()"), "{error}");
    RedisStore::builder(redis.url()).allow_data_loss().connect().await.unwrap();
    // It starts without its replica, and takes no key until that is there.
    RedisStore::builder(redis.url()).replicas(1).connect().await.unwrap();

    let _replica = Redis::with(&format!("replicaof 127.0.0.1 {}", redis.port()));
    redis.wait_for_replicas(1);
    RedisStore::connect(redis.url()).await.unwrap();
    assert!(RedisStore::builder(redis.url()).replicas(0).connect().await.is_err());
}

#[actix_web::test]
async fn a_lazy_store_starts_during_an_outage_and_checks_the_server_on_first_use() {
    let mut redis = Redis::with(NO_LOG);
    redis.process.kill();
    let world = World::new(Backend::Other, ["lazy".into(), redis.url()]);
    world.post("/pay").send().await.is("201");
    world.post("/pay").key("k").send().await.is("503 unavailable");
    assert!(logs(&world, "cannot connect to Redis"));

    redis.restart();
    world.post("/pay").key("k").send().await.is("503 unavailable");
    redis.run::<()>("ACL SETUSER default -eval");
    redis.run::<()>("CONFIG SET appendonly yes");
    let mut world = World::new(Backend::Other, ["lazy".into(), redis.url()]);
    world.post("/pay").key("k").send().await.is("503 unavailable");
    assert!(world.runs() == 0 && logs(&world, "+eval"));

    redis.run::<()>("ACL SETUSER default +eval");
    world.add_node();
    let first = world.post("/pay").key("k").send().await.is("201");
    world.post_to(1, "/pay").key("k").send().await.replays(&first);
}

#[test]
fn a_lazy_store_needs_no_runtime_and_refuses_only_what_can_never_work() {
    assert!(RedisStore::builder("redis://127.0.0.1:1").connect_lazy().is_ok());
    for builder in [
        RedisStore::builder("http://127.0.0.1"),
        RedisStore::builder("rediss://127.0.0.1").root_certificate("no PEM"),
        RedisStore::builder("redis://127.0.0.1").root_certificate("not for a plain URL"),
        RedisStore::sentinel([""; 0], "redis://payments"),
        RedisStore::cluster([""; 0]),
    ] {
        assert!(builder.connect_lazy().is_err());
    }
}
