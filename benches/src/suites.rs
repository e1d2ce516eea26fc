//! The comparisons.

use std::time::Duration;

use test_servers::{Cluster, Postgres, Redis, Sentinel};

use crate::case::{Case, Traffic};
use crate::compare::compare;
use crate::server::{IN_MEMORY, start};

pub async fn peers() {
    let (bare, redis) = (start("bare", &[]), Redis::with(IN_MEMORY));
    println!("\nRedis {}", redis.info::<String>("redis_version").unwrap());
    let [ours, peer, sessions, textbook] =
        ["redis", "idempotent", "actix-idempotent", "textbook"].map(|contender| start(contender, &[redis.url()]));
    let cases = |traffic, connections| {
        let on_redis = |name, server| Case { traffic, connections, ..Case::new(name, server, Some(&redis)) };
        let bare = Case { connections, ..Case::new("bare handler", &bare, None) };
        [
            bare,
            on_redis("#[idempotent]", &ours),
            on_redis("idempotent", &peer),
            on_redis("actix-idempotent", &sessions),
            on_redis("textbook", &textbook),
        ]
    };
    for (title, traffic, connections) in [
        ("First request", Traffic::First, 64),
        ("Replay", Traffic::Replay, 64),
        ("First request, one connection", Traffic::First, 1),
    ] {
        let rounds = compare(title, cases(traffic, connections)).await;
        println!(
            "\nAgainst `idempotent`: throughput {}, added CPU {}, latency {}",
            rounds.spread(|[_, ours, peer, ..]| ours.rate / peer.rate),
            rounds.spread(|[bare, ours, peer, ..]| ours.added_cpu(bare) / peer.added_cpu(bare)),
            rounds.spread(|[_, ours, peer, ..]| ours.latency / peer.latency),
        );
    }
}

/// Beside the best correct peer, with an append-only file.
pub async fn durable() {
    for (title, setting, pinned) in [
        ("everysec, on one core", "appendfsync everysec", true),
        ("everysec", "appendfsync everysec", false),
        ("always", "appendfsync always", false),
    ] {
        let redis = Redis::with(setting);
        let [ours, peer] = ["redis", "idempotent"].map(|contender| start(contender, &[redis.url()]));
        let case = |name, server| Case { pinned, ..Case::new(name, server, Some(&redis)) };
        compare(title, [case("idempotent", &peer), case("#[idempotent]", &ours)]).await;
    }
}

/// Beside the peer's own tower layer, with an append-only file.
pub async fn axum() {
    for (title, pinned) in [("axum, on one core", true), ("axum", false)] {
        // A process that has been pinned stays so.
        let redis = Redis::with("appendfsync everysec");
        let [ours, peer, bare] = ["axum redis", "axum idempotent", "axum bare"].map(|name| start(name, &[redis.url()]));
        let case = |name, server| Case { pinned, ..Case::new(name, server, Some(&redis)) };
        compare(title, [case("idempotent", &peer), case("#[idempotent]", &ours), case("bare handler", &bare)]).await;
    }
}

/// On durable stores, with both cores free.
pub async fn encryption() {
    let (redis, postgres) = (Redis::with("appendfsync everysec"), Postgres::with(&[]));
    for (store, url) in [("memory", vec![]), ("redis", vec![redis.url()]), ("postgres", vec![postgres.url()])] {
        let [clear, sealed] = [store.into(), format!("sealed {store}")].map(|name: String| start(&name, &url));
        for (title, path) in
            [("no steps", "/pay"), ("3 steps", "/steps/3/30"), ("3 steps of 100 KiB", "/steps/3/102400")]
        {
            let case = |name, server| match store {
                "postgres" => Case::on_postgres(name, server, &postgres, path),
                _ => Case { path, ..Case::new(name, server, (store == "redis").then_some(&redis)).unpinned() },
            };
            compare(&format!("{store}, {title}"), [case("in the clear", &clear), case("sealed", &sealed)]).await;
        }
    }
}

pub async fn paths() {
    // One Redis is emptied before each round, and the other keeps the keys that are retried.
    let (bare, emptied, kept) = (start("bare", &[]), Redis::with(IN_MEMORY), Redis::with(IN_MEMORY));
    let [fresh, ours, other] = [&emptied, &kept, &kept].map(|redis| start("redis", &[redis.url()]));
    let case = |name, path, traffic| match traffic {
        Traffic::First => Case { path, traffic, ..Case::new(name, &fresh, Some(&emptied)) },
        _ => Case { path, traffic, ..Case::new(name, &ours, Some(&kept)) },
    };
    let cases = [
        Case::new("bare handler", &bare, None),
        case("first request", "/pay", Traffic::First),
        case("first request, derived key", "/derived", Traffic::First),
        case("first request, lock", "/locked", Traffic::First),
        case("replay", "/pay", Traffic::Replay),
        case("422", "/pay", Traffic::Reused),
        case("409, running in this process", "/endless", Traffic::Running(ours.port)),
        case("409, running in another", "/endless", Traffic::Running(other.port)),
    ];
    compare("On Redis", cases).await;
}

/// On durable stores, with both cores free.
pub async fn steps() {
    let (redis, postgres) = (Redis::with("appendfsync everysec"), Postgres::with(&[]));
    let stores = [("memory", vec![]), ("redis", vec![redis.url()]), ("postgres", vec![postgres.url()])];
    for (store, url) in stores {
        let server = start(store, &url);
        let case = |name, path| match store {
            "postgres" => Case::on_postgres(name, &server, &postgres, path),
            _ => Case { path, ..Case::new(name, &server, (store == "redis").then_some(&redis)).unpinned() },
        };
        let cases = [
            case("no `Steps`", "/pay"),
            case("1 step", "/steps/1/30"),
            case("`once`", "/once"),
            case("3 steps", "/steps/3/30"),
            case("50 steps", "/steps/50/30"),
            case("3 steps of 100 KiB", "/steps/3/102400"),
        ];
        compare(store, cases).await;
    }
}

pub async fn scale() {
    let (empty, full) = (Redis::with(IN_MEMORY), Redis::with(IN_MEMORY));
    let [on_empty, on_full] = [&empty, &full].map(|redis| start("redis", &[redis.url()]));
    let filled = Case { keeps_keys: true, ..Case::new("a million stored keys and more", &on_full, Some(&full)) };
    while full.run::<u64>("DBSIZE") < 1_000_000 {
        filled.round(&filled.source().await, Duration::from_secs(1)).await;
    }
    let base = Case::new("64 connections, empty", &on_empty, Some(&empty));
    compare("First request", [base, Case { name: "1,000 connections", connections: 1000, ..base }, filled]).await;
}

pub async fn topologies() {
    let (bare, redis, group, cluster) =
        (start("bare", &[]), Redis::with(IN_MEMORY), Sentinel::with(IN_MEMORY), Cluster::with(IN_MEMORY));
    let servers = [start("redis", &[redis.url()]), start("sentinel", &group.urls()), start("cluster", &cluster.urls())];
    for (title, traffic) in [("First request", Traffic::First), ("Replay", Traffic::Replay)] {
        let case = |name, index: usize| Case { traffic, ..Case::new(name, &servers[index], None) };
        compare(
            title,
            [Case::new("bare handler", &bare, None), case("one Redis", 0), case("Sentinel", 1), case("Cluster", 2)],
        )
        .await;
    }
}
