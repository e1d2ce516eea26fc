//! Rounds and bindings, and what else provider keys depend on.

use actix_web::rt::spawn;
use actix_web::{HttpResponse, Result};
use idempotent_runtime::{Attempt, Idempotency, KeyState, PostgresStore, RedisStore, Resolution, Steps, Store, Uuid};
use test_servers::{Postgres, Redis};
use tokio::sync::oneshot;
use tokio::time::{Duration, sleep};

use super::bank::Bank;
use super::shop::{Shop, answer, pay};
use crate::support::Answer;

stories! {
    a_500_after_a_provider_key_binds_the_key_to_its_request_for_the_ttl,
    no_effect_starts_the_next_round,
    no_effect_leaves_a_binding_and_its_round,
    a_402_under_a_derived_key_starts_the_next_round,
    another_4xx_under_a_derived_key_is_stored_once_the_effect_has_started,
    a_gateway_error_is_unknown,
    a_busy_lock_leaves_the_round_and_the_binding,
    an_operators_did_not_happen_keeps_the_round,
    the_first_round_survives_the_loss_of_the_store,
    a_payment_keeps_its_keys_when_the_secret_changes,
    an_answer_of_a_later_round_is_replayed_and_erased_as_any_other,
}

/// Calls the bank, and then answers with `status`.
async fn charge(shop: &Shop, status: u16) -> Answer {
    shop.send(async move |attempt: Attempt, bank| {
        bank.charge(attempt.downstream_key("charge")).await.and(answer(status))
    })
    .await
}

async fn no_effect(attempt: Attempt, bank: Bank) -> Result<HttpResponse> {
    bank.charge(attempt.downstream_key("charge")).await?;
    attempt.no_effect();
    answer(402)
}

/// Each charge's key as a letter, so that equal keys are equal letters.
fn keys(shop: &Shop) -> String {
    let mut seen = Vec::new();
    let letter = |key| {
        if !seen.contains(&key) {
            seen.push(key);
        }
        ('a'..).zip(&seen).find(|(_, seen)| **seen == key).unwrap().0
    };
    shop.bank.charges().into_iter().map(letter).collect()
}

async fn a_500_after_a_provider_key_binds_the_key_to_its_request_for_the_ttl(shop: Shop) {
    let shop = shop.route("attempt_brief");
    shop.other_card().send(async |_: Attempt, _| answer(500)).await.is("500");
    charge(&shop, 500).await.is("500");
    charge(&shop.other_card(), 201).await.is("422 key_reused");
    charge(&shop, 429).await.is("429");
    sleep(Duration::from_millis(2100)).await;
    charge(&shop.other_card(), 201).await.is("201");
    assert_eq!(keys(&shop), "aab");
}

async fn no_effect_starts_the_next_round(shop: Shop) {
    let shop = shop.route("attempt");
    shop.send(no_effect).await.is("402");
    shop.send(async |_: Attempt, _| answer(500)).await.is("500");
    shop.send(no_effect).await.is("402");
    charge(&shop, 201).await.is("201");
    assert_eq!(keys(&shop), "abc");
}

async fn no_effect_leaves_a_binding_and_its_round(shop: Shop) {
    let shop = shop.route("attempt");
    charge(&shop, 500).await.is("500");
    shop.send(no_effect).await.is("402");
    charge(&shop.other_card(), 201).await.is("422 key_reused");
    charge(&shop, 201).await.is("201");
    assert_eq!(keys(&shop), "aaa");
}

async fn a_402_under_a_derived_key_starts_the_next_round(shop: Shop) {
    let shop = shop.route("attempt_order");
    charge(&shop, 500).await.is("500");
    let declined = shop.send(async |attempt: Attempt, bank| {
        attempt.effect_started();
        bank.charge(attempt.downstream_key("charge")).await.and(answer(402))
    });
    declined.await.is("402");
    charge(&shop.other_card(), 402).await.is("402");
    charge(&shop, 201).await.is("201");
    assert_eq!(keys(&shop), "aabc");
}

async fn another_4xx_under_a_derived_key_is_stored_once_the_effect_has_started(shop: Shop) {
    let shop = shop.route("attempt_order");
    shop.send(async |_: Attempt, _| answer(400)).await.is("400");
    let started = async |attempt: Attempt, _| {
        attempt.effect_started();
        answer(404)
    };
    shop.send(started).await.is("404");
    charge(&shop, 201).await.is("404 replayed");
}

async fn a_gateway_error_is_unknown(shop: Shop) {
    for (key, status) in [("a", 502), ("b", 504)] {
        let shop = shop.route("attempt").key(Some(key));
        shop.send(async move |_: Attempt, _| answer(status)).await.is(&status.to_string());
        charge(&shop, 201).await.is("409 outcome_unknown");
        assert!(shop.inspect().await.expires_in().unwrap() > Duration::from_secs(364 * 24 * 3600));
    }
}

async fn a_busy_lock_leaves_the_round_and_the_binding(shop: Shop) {
    let (shop, (release, released), (lock, locked)) =
        (shop.route("attempt_locked"), oneshot::channel(), oneshot::channel());
    shop.send(no_effect).await.is("402");
    charge(&shop, 500).await.is("500");
    let holder = spawn(shop.key(None).send(async |_: Attempt, _| {
        lock.send(()).unwrap();
        released.await.unwrap();
        answer(200)
    }));
    locked.await.unwrap();
    charge(&shop, 201).await.is("429 resource_busy");
    release.send(()).unwrap();
    holder.await.unwrap().is("200");
    charge(&shop.other_card(), 201).await.is("422 key_reused");
    charge(&shop, 201).await.is("201");
    assert_eq!(keys(&shop), "abb");
}

async fn an_operators_did_not_happen_keeps_the_round(shop: Shop) {
    let shop = shop.route("attempt");
    shop.send(no_effect).await.is("402");
    charge(&shop, 504).await.is("504");
    shop.idempotency.resolve(&shop.inspect().await, Resolution::DidNotHappen).await.unwrap();
    charge(&shop, 201).await.is("201");
    assert_eq!(keys(&shop), "abb");
    assert_eq!(shop.inspect().await.presumed_downstream_key("charge"), shop.bank.charges().pop());
}

async fn the_first_round_survives_the_loss_of_the_store(shop: Shop) {
    charge(&shop.route("attempt"), 201).await.is("201");
    // A step has the key that `downstream_key` gives for its name.
    shop.with_empty_store().await.send(async |steps: Steps, bank| pay(steps, bank).await).await.is("201");
    assert_eq!(keys(&shop), "aa");
}

async fn a_payment_keeps_its_keys_when_the_secret_changes(shop: Shop) {
    let shop = shop.route("attempt");
    for secrets in [&b""[..], b"a", b"ba", b"b"] {
        charge(&shop.with_secrets(secrets).await, 500).await.is("500");
    }
    // A new payment's keys cannot be worked out without the secret.
    for secrets in [&b"a"[..], b"ab", b"b"] {
        charge(&shop.with_empty_store().await.with_secrets(secrets).await, 201).await.is("201");
    }
    assert_eq!(keys(&shop), "aaaabbc");
}

async fn decline(mut steps: Steps, bank: Bank) -> Result<HttpResponse> {
    steps.run("charge", |key| bank.charge(key)).await?;
    steps.start_over();
    answer(402)
}

async fn an_answer_of_a_later_round_is_replayed_and_erased_as_any_other(shop: Shop) {
    let order = shop.route("order");
    order.send(decline).await.is("402");
    // Its round does not need the secret that it was written under.
    let order = order.with_secrets(b"n").await;
    let first = order.send(pay).await.is("201");
    order.send(pay).await.replays(&first);
    order.other_card().send(pay).await.is("422 key_reused");
    let answered = order.inspect().await;
    assert!(*answered.state() == KeyState::Answered { status: 201 } && answered.expires_in() <= Some(DAY));
    order.idempotency.erase(&answered).await.unwrap();
    order.send(pay).await.is("409 response_not_stored");
    assert_eq!(keys(&shop), "ab");
}

const DAY: Duration = Duration::from_secs(24 * 3600);

#[actix_web::test]
async fn the_keys_of_a_decline_do_not_come_back_days_later_nor_after_an_answer_has_expired() {
    let order = Shop::in_memory().await.route("order");
    order.send(decline).await.is("402");
    for _ in 0..2 {
        tokio::time::advance(3 * DAY).await;
        assert_eq!(*order.inspect().await.state(), KeyState::Free);
        let reply_is_lost = async |mut steps: Steps, bank: Bank| {
            steps
                .run("charge", |key| bank.charge_and_time_out(key))
                .recover(|key| bank.find(key))
                .await
                .and(answer(201))
        };
        order.send(reply_is_lost).await.is("500");
        assert_eq!(order.send(pay).await.is("201").text(), format!("charge {}", order.bank.charges().len()));
    }
    assert_eq!(keys(&order), "abc");
}

async fn key_of_payout(store: impl Store) -> Uuid {
    let once = Idempotency::builder(store).build().once("payouts", 1).global();
    once.run(async |key| Ok::<_, ()>(key)).await.unwrap()
}

#[actix_web::test]
async fn applications_with_different_prefixes_or_schemas_have_different_keys() {
    let (redis, postgres) = (Redis::start(), Postgres::start());
    postgres.run("CREATE SCHEMA shop; CREATE SCHEMA market");
    let prefixed = async |prefix| RedisStore::builder(redis.url()).prefix(prefix).connect().await.unwrap();
    let in_schema = |schema| {
        PostgresStore::builder(sqlx::PgPool::connect_lazy(&postgres.url()).unwrap())
            .schema(schema)
            .connect_lazy()
            .unwrap()
    };
    let default = key_of_payout(idempotent_runtime::MemoryStore::new()).await;
    assert_eq!([key_of_payout(prefixed("idem:").await).await, key_of_payout(in_schema("public")).await], [default; 2]);

    let shop = key_of_payout(prefixed("shop:").await).await;
    let market = key_of_payout(std::sync::Arc::new(prefixed("market:").await)).await;
    let keys =
        [default, shop, market, key_of_payout(in_schema("shop")).await, key_of_payout(in_schema("market")).await];
    assert_eq!(std::collections::HashSet::from(keys).len(), 5);
    redis.run::<()>("FLUSHALL");
    assert_eq!(key_of_payout(prefixed("shop:").await).await, shop);
}
