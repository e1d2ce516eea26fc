//! The lock of a handler with steps.

use actix_web::rt::spawn;
use actix_web::{HttpResponse, Result};
use idempotent_runtime::{KeyState, Resolution, ResolveError, Steps};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::bank::{Bank, time_out};
use super::shop::{LEASE, Shop, answer, paid, pay};
use crate::support::eventually;

stories! {
    it_stays_taken_while_a_charge_is_in_doubt,
    it_stays_taken_after_a_crash,
    it_stays_taken_for_at_most_the_ttl,
    a_late_try_keeps_it_past_the_ttl,
    a_resolution_frees_it,
    a_resolution_that_lets_the_steps_go_on_keeps_it_past_the_ttl,
    steps_do_not_go_on_once_another_request_has_had_it,
    an_amendment_does_not_bring_such_steps_back,
    an_owner_that_wakes_on_a_free_key_does_not_bring_them_back,
    an_owner_that_lapsed_before_its_first_step_loses_it_and_starts_none,
}

async fn charge_and_time_out(mut steps: Steps, bank: Bank) -> Result<HttpResponse> {
    paid(steps.run("charge", |key| bank.charge_and_time_out(key)).recover(|key| bank.find(key)).await?)
}

/// A second key for the order, and a request with none.
async fn assert_is_taken(shop: &Shop) {
    for key in [Some("second"), None] {
        shop.key(key).send(pay).await.is("429 resource_busy");
    }
}

async fn assert_is_free(shop: &Shop) {
    shop.key(Some("second")).send(async |_: Steps, _| answer(200)).await.is("200");
}

async fn pay_once_it_is_free(shop: &Shop) {
    eventually("a second key has paid", async || shop.key(Some("second")).send(pay).await.status == 201).await;
}

async fn it_stays_taken_while_a_charge_is_in_doubt(shop: Shop) {
    let shop = shop.route("locked");
    shop.send(charge_and_time_out).await.is("500");
    assert_is_taken(&shop).await;
    shop.send(async |_: Steps, _| answer(503)).await.is("503");
    sleep(2 * LEASE).await;
    assert_is_taken(&shop).await;

    shop.other_server().await.send(pay).await.is("201");
    assert_is_free(&shop).await;
    assert_eq!(shop.bank.charges().len(), 1);
}

async fn it_stays_taken_after_a_crash(shop: Shop) {
    let shop = shop.route("locked");
    let hangs = async |mut steps: Steps, bank: Bank| paid(steps.run("charge", |key| bank.charge_and_hang(key)).await?);
    shop.send_and_die(hangs, async || shop.bank.charges().len() == 1).await;
    sleep(2 * LEASE).await;
    assert_is_taken(&shop).await;

    shop.send(pay).await.is("201");
    assert_is_free(&shop).await;
    assert_eq!(shop.bank.charges().len(), 1);
}

async fn it_stays_taken_for_at_most_the_ttl(shop: Shop) {
    let shop = shop.route("brief_locked");
    shop.send(charge_and_time_out).await.is("500");
    assert_is_taken(&shop).await;
    pay_once_it_is_free(&shop).await;
    assert!(matches!(shop.inspect().await.state(), KeyState::Unknown(_)));
}

async fn a_late_try_keeps_it_past_the_ttl(shop: Shop) {
    let shop = shop.route("brief_locked");
    let times_out_late = async |mut steps: Steps, bank: Bank| {
        let late = async |key| (sleep(LEASE).await, bank.charge_and_time_out(key).await).1;
        paid(steps.run("charge", late).await?)
    };
    shop.send(times_out_late).await.is("500");
    shop.key(Some("second")).send(pay).await.is("429 resource_busy");
    pay_once_it_is_free(&shop).await;
}

async fn a_resolution_frees_it(shop: Shop) {
    let shop = shop.route("locked");
    shop.send(async |mut steps: Steps, _| paid(steps.run("charge", time_out).await?)).await.is("500");
    assert_is_taken(&shop).await;
    shop.idempotency.resolve(&shop.inspect().await, Resolution::DidNotHappen).await.unwrap();
    assert_is_free(&shop).await;
}

async fn a_resolution_that_lets_the_steps_go_on_keeps_it_past_the_ttl(shop: Shop) {
    let shop = shop.route("brief_locked");
    shop.send(charge_and_time_out).await.is("500");
    sleep(2 * LEASE).await;
    shop.idempotency.resolve(&shop.inspect().await, Resolution::Resume).await.unwrap();
    assert_is_taken(&shop).await;
    shop.send(pay).await.is("201");
    assert_eq!(shop.bank.charges().len(), 1);
}

async fn time_out_unsent(mut steps: Steps, bank: Bank) -> Result<HttpResponse> {
    paid(steps.run("charge", time_out).recover(|key| bank.find(key)).await?)
}

async fn steps_do_not_go_on_once_another_request_has_had_it(shop: Shop) {
    let shop = shop.route("brief_locked");
    shop.send(time_out_unsent).await.is("500");
    pay_once_it_is_free(&shop).await;

    let key = shop.inspect().await;
    let KeyState::Unknown(attempt) = key.state() else { panic!("{key:?}") };
    assert!(attempt.cause.unwrap().contains("lost its lock"), "{attempt:?}");
    for finding in [Resolution::Resume, Resolution::StepFinished { step: "charge".into(), json: "1".into() }] {
        let refusal = shop.idempotency.resolve(&key, finding).await.unwrap_err();
        assert!(matches!(&refusal, ResolveError::Invalid(why) if why.contains("give its answer")), "{refusal}");
    }
    shop.send(pay).await.is("409 outcome_unknown");
    assert_eq!(shop.bank.charges().len(), 1);

    // No step stands then, so the retry starts afresh and sees that the order is paid.
    shop.idempotency.resolve(&key, Resolution::DidNotHappen).await.unwrap();
    shop.send(async |_: Steps, _| answer(410)).await.is("410");
}

async fn an_amendment_does_not_bring_such_steps_back(shop: Shop) {
    let shop = shop.route("locked");
    shop.send(time_out_unsent).await.is("500");
    shop.idempotency.resolve(&shop.inspect().await, Resolution::Answer(answer(402).unwrap())).await.unwrap();
    shop.key(Some("second")).send(pay).await.is("201");

    shop.idempotency.resolve(&shop.inspect().await, Resolution::Resume).amending().await.unwrap();
    shop.send(pay).await.is("409 outcome_unknown");
    let key = shop.inspect().await;
    let refusal = shop.idempotency.resolve(&key, Resolution::Resume).await.unwrap_err();
    assert!(matches!(refusal, ResolveError::Invalid(_)), "{refusal}");
    shop.idempotency.resolve(&key, Resolution::Answer(answer(410).unwrap())).await.unwrap();
    shop.send(pay).await.is("410 replayed");
    assert_eq!(shop.bank.charges().len(), 1);
}

async fn an_owner_that_wakes_on_a_free_key_does_not_bring_them_back(shop: Shop) {
    let shop = shop.route("locked");
    let (stale, (wake, woken), (send, sent)) = (shop.other_server().await, oneshot::channel(), oneshot::channel());
    let first = spawn(stale.send(async |mut steps: Steps, _| {
        let hangs = async |key| (send.send(()), woken.await, time_out(key).await).2;
        paid(steps.run("charge", hangs).repeatable(std::time::Duration::MAX).await?)
    }));
    sent.await.unwrap();
    stale.cut_off_store(true);
    let resolve = async || shop.idempotency.resolve(&shop.inspect().await, Resolution::DidNotHappen).await.is_ok();
    eventually("its lease has lapsed", resolve).await;
    pay_once_it_is_free(&shop).await;

    stale.cut_off_store(false);
    wake.send(()).unwrap();
    first.await.unwrap().is("500");
    let repeat = async |mut steps: Steps, bank: Bank| {
        paid(steps.run("charge", |key| bank.charge(key)).repeatable(std::time::Duration::MAX).await?)
    };
    shop.send(repeat).await.is("409 outcome_unknown");
    assert_eq!(shop.bank.charges().len(), 1);
}

async fn an_owner_that_lapsed_before_its_first_step_loses_it_and_starts_none(shop: Shop) {
    let shop = shop.route("locked");
    let (stale, (wake, woken), (lock, locked)) = (shop.other_server().await, oneshot::channel(), oneshot::channel());
    let first = spawn(stale.send(async |steps: Steps, bank| {
        lock.send(()).unwrap();
        woken.await.unwrap();
        pay(steps, bank).await
    }));
    locked.await.unwrap();
    stale.cut_off_store(true);
    pay_once_it_is_free(&shop).await;

    stale.cut_off_store(false);
    wake.send(()).unwrap();
    first.await.unwrap().is("409 in_progress");
    assert_eq!(shop.bank.charges().len(), 1);
}
