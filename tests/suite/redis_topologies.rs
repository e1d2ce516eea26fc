//! Replicas, Sentinel and Cluster.

use std::cell::Cell;

use futures_util::future::{join, join_all};
use idempotent_runtime::RedisStore;
use idempotent_runtime::store::suite;
use test_servers::{Cluster, Redis, Sentinel};

use crate::support::{Backend, World, sleep};

/// Pays with new keys while `disturb` runs on another thread. Each must run once and be replayed.
async fn under_load<T: Send + 'static>(world: &World, disturb: impl FnOnce() -> T + Send + 'static) -> T {
    let done = Cell::new(false);
    let payers = join_all((0..4).map(async |payer| {
        let mut paid = Vec::new();
        while !done.get() {
            let call = world.post("/pay").key(format!("{payer} {}", idempotent_runtime::Uuid::new_v4()));
            paid.push((call.settled().await.is("201"), call));
        }
        paid
    }));
    let disturbance = async {
        sleep(200).await;
        let servers = tokio::task::spawn_blocking(disturb).await;
        sleep(200).await;
        done.set(true);
        servers.unwrap()
    };
    let before = world.runs();
    let (paid, servers) = join(payers, disturbance).await;
    for (first, call) in paid.iter().flatten() {
        call.settled().await.replays(first);
    }
    assert_eq!(world.runs() - before, paid.iter().flatten().count());
    servers
}

#[actix_web::test]
async fn a_claim_counts_only_once_a_replica_has_it() {
    let primary = Redis::start();
    let replica = Redis::with(&format!("replicaof 127.0.0.1 {}", primary.port()));
    primary.wait_for_replicas(1);
    let world = World::new(Backend::Other, [primary.url(), "1".into()]);
    let first = world.post("/pay").key("done").send().await.is("201");
    assert_eq!(replica.run::<usize>("DBSIZE"), 1);

    replica.process.freeze();
    world.post("/pay").key("k").send().await.is("503 unavailable");
    world.post("/pay").key("done").settled().await.replays(&first);
    assert_eq!(world.runs(), 1);
    replica.process.thaw();
    world.post("/pay").key("k").settled().await.is("201");
}

#[actix_web::test]
async fn sentinel_passes_the_suite_and_heals_after_failovers() {
    let mut group = Sentinel::start();
    suite::run(&RedisStore::sentinel(group.urls(), "redis://payments/2").connect().await.unwrap()).await;
    assert!(
        group.servers[0].info::<String>("db2").is_some() && group.servers[0].info::<String>("cmdstat_wait").is_some()
    );
    assert!(RedisStore::sentinel(group.urls(), "redis://unheard-of").connect().await.is_err());

    let world = World::new(Backend::Other, [vec!["sentinel".into()], group.urls()].concat());
    group = under_load(&world, move || {
        group.fail_over();
        group
    })
    .await;
    // A frozen primary closes no connection, and a frozen sentinel gives no answer.
    under_load(&world, move || {
        let old = group.primary();
        group.servers[old].process.freeze();
        test_servers::wait_until("a replica is promoted", || group.primary() != old);
        group.sentinels[0].process.freeze();
        group
    })
    .await;
}

#[actix_web::test]
async fn a_cluster_passes_the_suite_and_heals_after_resharding_and_failover() {
    let mut cluster = Cluster::start();
    suite::run(&RedisStore::cluster(cluster.urls()).connect().await.unwrap()).await;
    assert!(cluster.nodes[..3].iter().all(|node| node.info::<String>("cmdstat_wait").is_some()));

    let world = World::new(Backend::Other, [vec!["cluster".into()], cluster.urls()].concat());
    cluster = under_load(&world, move || {
        (0..1000).for_each(|slot| cluster.move_slot(slot, 0, 1));
        cluster
    })
    .await;
    under_load(&world, move || {
        cluster.nodes[2].process.kill();
        let is_primary = |index: usize| cluster.nodes[index].info::<String>("role").unwrap() == "master";
        test_servers::wait_until("a replica is promoted", || is_primary(5) || is_primary(8));
        cluster
    })
    .await;
}
