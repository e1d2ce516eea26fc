//! Upgrading from format version 2. `version_2.json` holds what commit 1f50f72 left in its store, in the
//! clear and sealed, with what its providers had seen by then, and all their keys once it had finished.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use idempotent_runtime::{KeyState, Resolution, Scope, StorageKey, Uuid};
use serde::Deserialize;
use serde_json::json;
use test_servers::Redis;

use crate::support::World;

on_stores!([redis, postgres, sealed, sealed_redis]:
    an_unfinished_payment_is_finished_under_its_own_provider_keys,
    answers_bindings_and_unknown_outcomes_stay_as_they_were,
    a_plain_function_goes_on_after_it_has_gained_a_read_and_an_optional_field,
);

#[derive(Deserialize)]
struct Captured {
    body: String,
    provider_keys: HashMap<String, Uuid>,
    receipts: HashMap<Uuid, u32>,
    keys_when_finished: BTreeSet<Uuid>,
    records: Vec<Stored>,
}

#[derive(Deserialize)]
struct Stored {
    storage_key: String,
    value: String,
    life_ms: u64,
}

async fn load(world: &World) -> Captured {
    let mut both: HashMap<String, Captured> = serde_json::from_str(include_str!("version_2.json")).unwrap();
    let captured = both.remove(if world.secrets.is_empty() { "clear" } else { "sealed" }).unwrap();
    let store = world.store().await;
    for record in &captured.records {
        let (value, life) = (hex::decode(&record.value).unwrap(), Duration::from_millis(record.life_ms));
        store.insert(record.storage_key.parse().unwrap(), value.into(), life).await.unwrap();
    }
    captured
}

/// Each of three payments is named after the step whose reply was lost.
async fn an_unfinished_payment_is_finished_under_its_own_provider_keys(world: World) {
    let (captured, providers) = (load(&world).await, Redis::with("appendonly no"));
    for (key, receipt) in &captured.receipts {
        providers.query::<()>(redis::cmd("HSET").arg("receipts").arg(key.as_bytes()).arg(receipt)).unwrap();
    }
    assert_eq!(world.operator().await.unfinished_payments().await.unwrap().len(), 5);
    for (order, earlier_receipts) in [("hold", 1), ("charge", 2), ("book", 3)] {
        let retry = world.post(&format!("/payments/{order}")).key(order).with("x-providers", providers.url());
        // These providers lose a call now and then.
        crate::support::eventually("it is paid", async || retry.send().await.status == 201).await;
        let receipts: Vec<u32> = serde_json::from_slice(&retry.send().await.body).unwrap();
        assert!(receipts[..earlier_receipts].iter().all(|kept| captured.receipts.values().any(|old| old == kept)));
    }
    let keys = providers.run::<Vec<Vec<u8>>>("HKEYS receipts");
    assert_eq!(BTreeSet::from_iter(keys.iter().map(|key| Uuid::from_slice(key).unwrap())), captured.keys_when_finished);
    let new_effects = ["hold charge", "hold book", "charge book"].map(|effect| (effect.to_owned(), 1));
    assert_eq!(providers.run::<HashMap<String, usize>>("HGETALL effects"), new_effects.into());
}

async fn answers_bindings_and_unknown_outcomes_stay_as_they_were(world: World) {
    let (captured, operator) = (load(&world).await, world.operator().await);
    assert_eq!(world.post("/pay").key("answered").send().await.is("201 replayed").text(), captured.body);
    world.post("/pay").key("bound").body("another").send().await.is("422 key_reused");
    world.post("/pay").key("unknown").send().await.is("409 outcome_unknown");

    let unknown =
        operator.inspect(StorageKey::for_client_key("", &Scope::User("one".into()), "unknown")).await.unwrap();
    assert!(matches!(unknown.state(), KeyState::Unknown(_)));
    operator.resolve(&unknown, Resolution::DidNotHappen).await.unwrap();
    for key in ["bound", "unknown"] {
        world.post("/pay").key(key).send().await.is("201");
        assert_eq!(world.journal().pop().unwrap().downstream_key, captured.provider_keys[key].to_string());
    }
    assert_eq!(world.runs(), 2);
}

async fn a_plain_function_goes_on_after_it_has_gained_a_read_and_an_optional_field(world: World) {
    let (keys, operator) = (load(&world).await.provider_keys, world.operator().await);
    let once = |key| operator.once("payouts", key).global();
    for name in ["with null", "without"] {
        let payout = once(name).input(&json!({ "cents": 5, "memo": null })).steps(async |mut steps| {
            steps.read("fee", async || Ok(1)).await?;
            let hold = steps.run("hold", async |_| Ok::<_, ()>(Uuid::nil())).await?;
            Ok::<_, ()>([hold, steps.run("send", async |_| Ok(Uuid::nil())).recover(async |key| Ok(Some(key))).await?])
        });
        assert_eq!(payout.await, Ok(["hold", "send"].map(|step| keys[&format!("{name} {step}")])));
    }
    let key_of = async |name| once(name).run(async |key| Ok::<_, ()>(key)).await.unwrap();
    assert_eq!(key_of("returned").await, keys["returned"]);
    assert_ne!(key_of("declined").await, keys["declined"]);
}
