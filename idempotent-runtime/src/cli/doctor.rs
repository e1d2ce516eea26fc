//! Whether a store can keep the promise.

use std::time::{Duration, Instant};

use serde::Serialize;
use sqlx::PgPool;

use super::Result;
use super::connect::Backend;
use crate::store::redis::server::Server;
use crate::{Idempotency, StorageKey};

const LATENCY_SAMPLES: usize = 21;
const SLOW: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Level {
    Ok,
    /// The promise holds, unless something else goes wrong too.
    Warning,
    /// A payment can run twice, or the store cannot be used.
    Fault,
}

#[derive(Serialize)]
pub(super) struct Finding {
    pub(super) server: String,
    pub(super) check: &'static str,
    pub(super) found: String,
    pub(super) level: Level,
    pub(super) meaning: &'static str,
}

/// A check's name, what it found, and what that means.
type Check = (&'static str, String, (Level, &'static str));

pub(super) async fn examine(idempotency: &Idempotency, backend: Backend) -> Result<Vec<Finding>> {
    let mut checks: Vec<(String, Vec<Check>)> = match backend {
        Backend::Redis { servers, awaited_replicas } => {
            servers.iter().map(|server| (server.address.clone(), redis(server, awaited_replicas))).collect()
        }
        Backend::Postgres(pool) => vec![("PostgreSQL".into(), postgres(&pool).await?)],
    };
    checks.push(("all".into(), vec![latency(idempotency).await]));
    let findings = checks.into_iter().flat_map(|(server, checks)| {
        checks.into_iter().map(move |(check, found, (level, meaning))| Finding {
            server: server.clone(),
            check,
            found,
            level,
            meaning,
        })
    });
    Ok(findings.collect())
}

fn redis(server: &Server, awaited_replicas: u32) -> Vec<Check> {
    let version = match server.is_supported() {
        true => (Level::Ok, "A claim is one atomic command."),
        false => (Level::Fault, "Claims need Redis 7.0 or later, or Valkey."),
    };
    let eviction = match server.may_evict() {
        true => (Level::Fault, "An evicted payment can run twice. Set maxmemory-policy to noeviction."),
        false => (Level::Ok, "No record is evicted. A full server refuses new keys."),
    };
    let has_log = server.get::<u8>("aof_enabled") == 1;
    let persistence = match has_log {
        true => (Level::Ok, "Records survive a restart; a power cut too, if appendfsync is always."),
        false => (Level::Fault, "A restart forgets recent keys, whose retries run again. Set appendonly to yes."),
    };
    let replicas: u32 = server.get("connected_slaves");
    let replication = match (replicas, awaited_replicas) {
        _ if server.is_replica() => (Level::Fault, "This is a replica. Connect to the primary."),
        _ if replicas < awaited_replicas => {
            (Level::Fault, "Too few replicas can confirm a claim, so new keys get 503.")
        }
        (0, _) => (Level::Warning, "Losing this server's disk loses every key."),
        (_, 0) => (Level::Warning, "A failover can lose claims, unless the application sets replicas(1) or more."),
        _ if replicas == awaited_replicas => {
            (Level::Ok, "A failover loses no claim, but new keys get 503 while a replica is missing.")
        }
        _ => (Level::Ok, "A failover loses no claim, if it promotes the replica that is furthest ahead."),
    };
    vec![
        ("version", server.get("redis_version"), version),
        ("eviction", server.get("maxmemory_policy"), eviction),
        ("persistence", format!("appendonly {}", if has_log { "yes" } else { "no" }), persistence),
        ("replicas", format!("{replicas}, {awaited_replicas} awaited"), replication),
    ]
}

async fn postgres(pool: &PgPool) -> Result<Vec<Check>> {
    let facts =
        "SELECT current_setting('server_version'), current_setting('fsync'), current_setting('synchronous_commit'),
                        current_setting('synchronous_standby_names') <> '', count(*), pg_is_in_recovery()
                 FROM pg_stat_replication";
    let (version, fsync, commit, waits, replicas, is_standby): (String, String, String, bool, i64, bool) =
        sqlx::query_as(facts).fetch_one(pool).await?;
    let persistence = match fsync == "on" && commit != "off" {
        true => (Level::Ok, "Acknowledged records survive a crash."),
        false => (Level::Fault, "A crash loses recent keys, whose retries run again. Turn both on."),
    };
    let replication = match (replicas, waits && !["off", "local"].contains(&commit.as_str())) {
        _ if is_standby => (Level::Fault, "This is a standby. Connect to the primary."),
        (0, true) => (Level::Fault, "No standby can confirm a claim, so new keys get 503."),
        (0, false) => (Level::Warning, "Losing this server's disk loses every key."),
        (_, false) => (Level::Warning, "A failover can lose claims. Set synchronous_standby_names."),
        (_, true) => (Level::Ok, "A failover to a synchronous standby loses no claim."),
    };
    Ok(vec![
        ("version", version, (Level::Ok, "The table has the schema that this release needs.")),
        ("persistence", format!("fsync {fsync}, synchronous_commit {commit}"), persistence),
        ("replicas", replicas.to_string(), replication),
    ])
}

async fn latency(idempotency: &Idempotency) -> Check {
    let mut samples = Vec::new();
    for _ in 0..LATENCY_SAMPLES {
        let started = Instant::now();
        if let Err(error) = idempotency.inspect(StorageKey::random()).await {
            return ("latency", error.to_string(), (Level::Fault, "A key cannot be read, so keyed requests get 503."));
        }
        samples.push(started.elapsed());
    }
    samples.sort();
    let median = samples[LATENCY_SAMPLES / 2];
    let verdict = match median < SLOW {
        true => (Level::Ok, "A first request waits for this twice, and a replay once."),
        false => (Level::Warning, "Slow: a first request waits for this twice, and gets 503 past 2 s."),
    };
    ("latency", format!("{median:.1?}"), verdict)
}
