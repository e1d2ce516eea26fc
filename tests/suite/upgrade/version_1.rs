//! Upgrading from format version 1. `version_1.json` holds what the test server of commit 43ef288
//! left in its store, and the provider keys that its handlers had used.

use std::collections::HashMap;
use std::time::Duration;

use idempotent_runtime::{KeyState, PostgresStore, RedisStore, Resolution, StorageKey, Store};
use serde::Deserialize;

use crate::support::{Backend, Call, World};

on_stores!([redis, postgres]:
    old_answers_are_replayed_and_old_attempts_do_not_run_again,
    an_old_unknown_outcome_keeps_its_provider_keys_to_its_end,
);

#[derive(Deserialize)]
struct Captured {
    name: String,
    storage_key: String,
    value: String,
    life_ms: u64,
    body: Option<String>,
    provider_key: Option<String>,
}

async fn load(world: &World) -> HashMap<String, Captured> {
    let store: Box<dyn Store> = match world.backend {
        Backend::Postgres(_) => Box::new(PostgresStore::connect(world.url()).await.unwrap()),
        _ => Box::new(RedisStore::connect(world.url()).await.unwrap()),
    };
    let records: Vec<Captured> = serde_json::from_str(include_str!("version_1.json")).unwrap();
    for record in &records {
        let (value, life) = (hex::decode(&record.value).unwrap(), Duration::from_millis(record.life_ms));
        store.insert(record.storage_key.parse().unwrap(), value.into(), life).await.unwrap();
    }
    records.into_iter().map(|record| (record.name.clone(), record)).collect()
}

fn retry(world: &World, path: &str, key: &str) -> Call {
    world.post(path).key(key).json(r#"{"cents": 12.50}"#)
}

async fn old_answers_are_replayed_and_old_attempts_do_not_run_again(world: World) {
    let records = load(&world).await;
    let replay = retry(&world, "/pay", "answered").send().await.is("201 replayed");
    assert_eq!((Some(replay.text()), replay.header("x-receipt")), (records["answered"].body.as_deref(), Some("7")));
    // The rules of version 1 count a number's spelling, and not white space.
    retry(&world, "/pay", "answered").json(r#"{ "cents":12.50 }"#).send().await.replays(&replay);
    retry(&world, "/pay", "answered").json(r#"{"cents": 12.5}"#).send().await.is("422 key_reused");

    retry(&world, "/small", "not stored").send().await.is("409 response_not_stored");
    retry(&world, "/pay", "running").send().await.is("409 in_progress");
    retry(&world, "/leased", "killed").send().await.is("409 outcome_unknown");
    world.post("/lock/1").send().await.is("429 resource_busy");
    assert_eq!(world.runs(), 0);
}

async fn an_old_unknown_outcome_keeps_its_provider_keys_to_its_end(world: World) {
    let (records, operator) = (load(&world).await, world.operator().await);
    let unknown = operator.unknown_outcomes().await.unwrap();
    let [panicked, killed] = ["panicked", "killed"].map(|name| &records[name]);
    for (listed, record) in unknown.iter().zip([panicked, killed]) {
        assert_eq!(Ok(listed.key()), record.storage_key.parse::<StorageKey>());
        assert_eq!(listed.presumed_downstream_key("charge").map(|key| key.to_string()), record.provider_key);
        assert!(matches!(listed.state(), KeyState::Unknown(details) if details.client_key == record.name));
    }

    let rerun = retry(&world, "/rerun", "panicked");
    rerun.clone().with("x-status", 500).send().await.is("500");
    rerun.clone().doing("panic").send().await.is("500");
    let first = rerun.send().await.is("201");
    rerun.send().await.replays(&first);

    operator.resolve(&unknown[1], Resolution::DidNotHappen).await.unwrap();
    retry(&world, "/leased", "killed").send().await.is("201");
    let used: Vec<_> = world.journal().into_iter().map(|run| Some(run.downstream_key)).collect();
    assert_eq!(used, [panicked, panicked, panicked, killed].map(|record| record.provider_key.clone()));
}
