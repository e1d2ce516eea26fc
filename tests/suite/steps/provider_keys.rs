//! Rounds and bindings, for handlers without steps.

use actix_web::rt::spawn;
use actix_web::{HttpResponse, Result};
use idempotent_runtime::{Attempt, Resolution, Steps};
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
