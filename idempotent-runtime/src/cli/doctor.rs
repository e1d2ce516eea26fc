//! Whether a store can keep the promise.

use std::time::{Duration, Instant};

use serde::Serialize;
use sqlx::PgPool;

use super::Result;
use super::connect::Backend;
use crate::store::redis::fitness::Fitness;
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
pub(super) struct Diagnosis {
    pub(super) server: String,
    pub(super) check: &'static str,
    pub(super) found: String,
    pub(super) level: Level,
    pub(super) meaning: &'static str,
}

/// A check's name, what it found, and what that means.
type Check = (&'static str, String, (Level, &'static str));

pub(super) async fn examine(idempotency: &Idempotency, backend: Backend) -> Result<Vec<Diagnosis>> {
    let mut checks: Vec<(String, Vec<Check>)> = match backend {
        Backend::Redis { primaries, allow_data_loss } => primaries
            .iter()
            .map(|(server, fitness)| (server.address.clone(), redis(server, fitness, allow_data_loss)))
            .collect(),
        Backend::Postgres(pool) => vec![("PostgreSQL".into(), postgres(&pool).await?)],
    };
    checks.push(("all".into(), vec![latency(idempotency).await]));
    let diagnoses = checks.into_iter().flat_map(|(server, checks)| {
        checks.into_iter().map(move |(check, found, (level, meaning))| Diagnosis {
            server: server.clone(),
            check,
            found,
            level,
            meaning,
        })
    });
    Ok(diagnoses.collect())
}

fn redis(server: &Server, fitness: &Fitness, allow_data_loss: bool) -> Vec<Check> {
    let version = match server.is_supported() {
        true => (Level::Ok, "A claim is one atomic command."),
        false => (Level::Fault, "Claims need Redis 7.0 or later, or Valkey."),
    };
    let eviction = match server.may_evict() {
        true => (Level::Fault, "An evicted payment can run twice. Set maxmemory-policy to noeviction."),
        false => (Level::Ok, "No record is evicted. A full server refuses new keys."),
    };
    let (has_log, awaited) = (server.has_append_only_file(), fitness.awaited);
    let persistence = if has_log {
        (Level::Ok, "Records survive a restart; a power cut too, if appendfsync is always.")
    } else if awaited > 0 {
        (Level::Warning, "Only replicas keep the records, and a primary that restarts by itself empties them.")
    } else if allow_data_loss {
        (Level::Warning, "A restart forgets recent keys, unless the server is durable in another way.")
    } else {
        (Level::Fault, "A restart forgets recent keys, so the store refuses this server. Set appendonly to yes.")
    };
    let replicas: u32 = server.get("connected_slaves");
    let replication = match (replicas, awaited) {
        _ if server.is_replica() => (Level::Fault, "This is a replica. Connect to the primary."),
        _ if replicas < awaited || fitness.missing_replica.is_some() => {
            (Level::Fault, "Too few replicas can confirm a claim, so new keys get 503.")
        }
        (0, _) => (Level::Warning, "Losing this server's disk loses every key."),
        _ if replicas == awaited => (Level::Ok, "Every replica confirms a claim, so a failover loses none."),
        _ => (Level::Warning, "A failover loses claims if it promotes a replica that writes do not wait for."),
    };
    vec![
        ("version", server.get("redis_version"), version),
        ("eviction", server.get("maxmemory_policy"), eviction),
        ("persistence", format!("appendonly {}", if has_log { "yes" } else { "no" }), persistence),
        ("replicas", format!("{replicas}, {awaited} awaited"), replication),
    ]
}

async fn postgres(pool: &PgPool) -> Result<Vec<Check>> {
    // `synchronous_commit` does not matter, because the store turns it on for its own writes.
    let facts = "SELECT current_setting('server_version'), current_setting('fsync'),
                        current_setting('synchronous_standby_names') <> '', count(*), pg_is_in_recovery()
                 FROM pg_stat_replication";
    let (version, fsync, waits, replicas, is_standby): (String, String, bool, i64, bool) =
        sqlx::query_as(facts).fetch_one(pool).await?;
    let persistence = match fsync == "on" {
        true => (Level::Ok, "Acknowledged records survive a crash."),
        false => (Level::Fault, "A power cut loses recent keys, whose retries run again. Turn fsync on."),
    };
    let replication = match (replicas, waits) {
        _ if is_standby => (Level::Fault, "This is a standby. Connect to the primary."),
        (0, true) => (Level::Fault, "No standby can confirm a claim, so new keys get 503."),
        (0, false) => (Level::Warning, "Losing this server's disk loses every key."),
        (_, false) => (Level::Warning, "A failover can lose claims. Set synchronous_standby_names."),
        (_, true) => (Level::Ok, "A failover to a synchronous standby loses no claim."),
    };
    Ok(vec![
        ("version", version, (Level::Ok, "The table has the schema that this release needs.")),
        ("persistence", format!("fsync {fsync}"), persistence),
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
