//! Servers that die or stall, stores that fail, and deploys.

use std::cell::Cell;
use std::rc::Rc;

use actix_web::rt::spawn;
use actix_web::{HttpResponse, Result};
use idempotent_runtime::{Attempt, KeyState, Steps};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::bank::Bank;
use super::shop::{LEASE, Shop, answer, charge_and_fail, paid, pay};
use crate::support::{Answer, eventually};

stories! {
    another_server_finishes_the_payment_of_a_dead_one,
    a_dead_owners_try_ends_when_its_lease_lapses,
    a_server_that_dies_before_its_first_step_leaves_the_key_free,
    a_step_does_not_start_while_the_store_is_down,
    an_owner_that_was_replaced_starts_no_step,
    an_owner_whose_lease_has_lapsed_sends_nothing_more,
    a_slow_owner_goes_on_if_the_retry_has_added_nothing,
    a_busy_lock_leaves_the_steps_as_they_were,
    a_deploy_that_changes_a_step_stops_and_rolling_back_finishes,
    only_a_handler_with_steps_resumes_and_only_a_record_with_steps,
    a_name_that_is_used_twice_stops_the_second_step,
}

async fn settled(shop: &Shop, body: impl AsyncFn(Steps, Bank) -> Result<HttpResponse> + Copy + 'static) -> Answer {
    let mut answer = None;
    eventually("the answer is final", async || !answer.insert(shop.send(body).await).invites_retry()).await;
    answer.unwrap()
}

async fn has_step(shop: &Shop) -> bool {
    matches!(shop.inspect().await.state(), KeyState::InProgress(details) if !details.steps.is_empty())
}

async fn another_server_finishes_the_payment_of_a_dead_one(shop: Shop) {
    let hangs = async |mut steps: Steps, bank: Bank| paid(steps.run("charge", |key| bank.charge_and_hang(key)).await?);
    shop.send_and_die(hangs, async || shop.bank.charges().len() == 1).await;
    shop.send(pay).await.is("409 in_progress");
    assert_eq!(settled(&shop, pay).await.is("201").text(), "charge 1");
    assert_eq!(shop.bank.charges().len(), 1);
}

async fn a_dead_owners_try_ends_when_its_lease_lapses(shop: Shop) {
    let started = Instant::now();
    let hangs =
        async |mut steps: Steps, _| paid(steps.run("charge", |_| std::future::pending::<Result<usize>>()).await?);
    shop.send_and_die(hangs, async || has_step(&shop).await).await;
    settled(&shop, pay).await.is("201");
    assert!(started.elapsed() >= 2 * LEASE);
    assert_eq!(shop.bank.charges().len(), 1);
}

async fn a_server_that_dies_before_its_first_step_leaves_the_key_free(shop: Shop) {
    let is_claimed = async || *shop.inspect().await.state() != KeyState::Free;
    shop.send_and_die(async |_: Steps, _| std::future::pending().await, is_claimed).await;
    shop.other_card().send(pay).await.is("422 key_reused");
    sleep(LEASE + LEASE / 3).await;
    shop.other_card().send(pay).await.is("201");
}

async fn a_step_does_not_start_while_the_store_is_down(shop: Shop) {
    let (server, went_on) = (shop.clone(), Rc::new(Cell::new(false)));
    let witness = Rc::clone(&went_on);
    let first = shop.send(async move |mut steps: Steps, bank| {
        steps.run("hold", |key| bank.charge(key)).await?;
        server.cut_off_store(true);
        let _ = steps.run("charge", |key| bank.charge(key)).await;
        witness.set(true);
        answer(200)
    });
    first.await.is("503 unavailable");
    assert_eq!((shop.bank.charges().len(), went_on.get()), (1, false));

    // Neither step needs a remedy: the first is recorded as finished, and the second as never begun.
    shop.cut_off_store(false);
    let both = async |mut steps: Steps, bank: Bank| {
        steps.run("hold", |key| bank.charge(key)).await?;
        paid(steps.run("charge", |key| bank.charge(key)).await?)
    };
    assert_eq!(settled(&shop, both).await.is("201").text(), "charge 2");
}

async fn an_owner_that_was_replaced_starts_no_step(shop: Shop) {
    let (stale, (wake, woken)) = (shop.other_server().await, oneshot::channel());
    let first = spawn(stale.send(async |steps: Steps, bank| {
        woken.await.unwrap();
        pay(steps, bank).await
    }));
    eventually("it has claimed", async || *shop.inspect().await.state() != KeyState::Free).await;
    stale.cut_off_store(true);
    settled(&shop, charge_and_fail).await.is("500");

    stale.cut_off_store(false);
    wake.send(()).unwrap();
    first.await.unwrap().is("409 in_progress");
    assert_eq!(shop.send(pay).await.is("201").text(), "charge 1");
    assert_eq!(shop.bank.charges().len(), 1);
}

async fn an_owner_whose_lease_has_lapsed_sends_nothing_more(shop: Shop) {
    let (stale, (wake, woken)) = (shop.other_server().await, oneshot::channel());
    let first = spawn(stale.send(async |mut steps: Steps, bank| {
        let waits_for_a_connection = async |key| {
            woken.await.unwrap();
            bank.charge(key).await
        };
        paid(steps.run("charge", waits_for_a_connection).recover(|key| bank.find(key)).await?)
    }));
    eventually("its step has begun", async || has_step(&shop).await).await;
    stale.cut_off_store(true);
    settled(&shop, pay).await.is("201");

    let _ = wake.send(());
    first.await.unwrap().is("503 unavailable");
    assert_eq!(shop.bank.charges().len(), 1);
}

async fn a_slow_owner_goes_on_if_the_retry_has_added_nothing(shop: Shop) {
    let (slow, (wake, woken)) = (shop.other_server().await, oneshot::channel());
    let first = spawn(slow.send(async |mut steps: Steps, bank| {
        let charge = async |key| {
            woken.await.unwrap();
            bank.charge(key).await
        };
        paid(steps.run("charge", charge).await?)
    }));
    eventually("its step has begun", async || has_step(&shop).await).await;
    slow.cut_off_store(true);
    let no_remedy = async |mut steps: Steps, bank: Bank| paid(steps.run("charge", |key| bank.charge(key)).await?);
    settled(&shop, no_remedy).await.is("409 outcome_unknown");

    slow.cut_off_store(false);
    wake.send(()).unwrap();
    let first = first.await.unwrap().is("201");
    shop.send(no_remedy).await.replays(&first);
}

async fn a_busy_lock_leaves_the_steps_as_they_were(shop: Shop) {
    let (shop, (release, released), (lock, locked)) = (shop.route("locked"), oneshot::channel(), oneshot::channel());
    shop.route("steps").send(charge_and_fail).await.is("500");
    let holder = spawn(shop.key(None).send(async |_: Steps, _| {
        lock.send(()).unwrap();
        released.await.unwrap();
        answer(200)
    }));
    locked.await.unwrap();
    shop.send(pay).await.is("429 resource_busy");
    release.send(()).unwrap();
    holder.await.unwrap().is("200");
    shop.other_card().send(pay).await.is("422 key_reused");
    assert_eq!(shop.send(pay).await.is("201").text(), "charge 1");
}

async fn a_deploy_that_changes_a_step_stops_and_rolling_back_finishes(shop: Shop) {
    shop.send(charge_and_fail).await.is("500");
    let renamed = async |mut steps: Steps, bank: Bank| paid(steps.run("capture", |key| bank.charge(key)).await?);
    shop.send(renamed).await.is("409 outcome_unknown");
    let retyped = async |mut steps: Steps, bank: Bank| {
        steps.run("charge", async |key| bank.charge(key).await.map(|number| number.to_string())).await?;
        answer(201)
    };
    shop.send(retyped).await.is("409 outcome_unknown");
    assert_eq!(shop.send(pay).await.is("201").text(), "charge 1");
    assert_eq!(shop.bank.charges().len(), 1);
}

async fn only_a_handler_with_steps_resumes_and_only_a_record_with_steps(shop: Shop) {
    let charge =
        async |attempt: Attempt, bank: Bank| bank.charge(attempt.downstream_key("charge")).await.and(answer(504));
    shop.send(charge_and_fail).await.is("500");
    shop.route("rerun").send(charge).await.is("409 outcome_unknown");

    let shop = shop.key(Some("from before steps"));
    shop.route("attempt").send(charge).await.is("504");
    shop.send(pay).await.is("409 outcome_unknown");
    assert_eq!(shop.bank.charges().len(), 2);
}

async fn a_name_that_is_used_twice_stops_the_second_step(shop: Shop) {
    let twice = async |mut steps: Steps, bank: Bank| {
        steps.run("charge", |key| bank.charge(key)).await?;
        paid(steps.run("charge", |key| bank.charge(key)).await?)
    };
    for shop in [&shop, &shop, &shop.key(None)] {
        shop.send(twice).await.is("500 misconfigured");
    }
    assert_eq!(shop.bank.charges().len(), 2);
}
