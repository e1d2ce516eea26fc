//! A step in doubt, and the ways out of it.

use std::time::Duration;

use actix_web::{HttpResponse, Result};
use idempotent_runtime::{KeyState, Resolution, Steps};
use tokio::time::{Instant, sleep, timeout};

use super::bank::{Bank, find_nothing, refuse_connection, time_out, was_refused};
use super::shop::{LEASE, Shop, answer, charge_and_fail, paid, pay};

const DAY: Duration = Duration::from_secs(24 * 3600);

stories! {
    a_finished_step_gives_its_value_and_never_runs_again,
    a_charge_that_timed_out_is_found_by_the_retry,
    not_found_counts_only_after_a_lease_which_retries_do_not_restart,
    not_found_counts_by_when_it_was_asked,
    a_failed_look_up_goes_to_the_handler_and_the_step_stays_in_doubt,
    a_repeatable_step_runs_again_under_its_key_until_the_provider_may_forget,
    a_step_with_both_asks_first_and_need_not_wait,
    a_step_with_no_remedy_waits_for_an_operator,
    a_step_that_was_not_done_starts_afresh,
    a_try_that_was_not_done_does_not_clear_an_earlier_doubt,
    no_fallback_starts_beside_a_step_in_doubt,
    a_step_that_was_passed_over_never_runs_later,
    a_step_that_panics_or_is_cancelled_is_in_doubt,
}

async fn charge_and_time_out(mut steps: Steps, bank: Bank) -> Result<HttpResponse> {
    paid(steps.run("charge", |key| bank.charge_and_time_out(key)).recover(|key| bank.find(key)).await?)
}

async fn time_out_unsent(mut steps: Steps, bank: Bank) -> Result<HttpResponse> {
    paid(steps.run("charge", time_out).recover(|key| bank.find(key)).await?)
}

async fn a_finished_step_gives_its_value_and_never_runs_again(shop: Shop) {
    shop.send(charge_and_fail).await.is("500");
    let retry = shop.send(async |mut steps: Steps, bank| {
        let charge = steps.run("charge", |key| bank.charge(key)).await?;
        steps.run("fee", |key| bank.charge(key)).await?;
        paid(charge)
    });
    let first = retry.await.is("201");
    shop.send(pay).await.replays(&first);
    let charges = shop.bank.charges();
    assert!(first.text() == "charge 1" && charges.len() == 2 && charges[0] != charges[1]);
}

async fn a_charge_that_timed_out_is_found_by_the_retry(shop: Shop) {
    shop.send(charge_and_time_out).await.is("500");
    let KeyState::Unfinished(details) = shop.inspect().await.state().clone() else { panic!("it is not unfinished") };
    let [step] = details.steps.as_slice() else { panic!("{details:?}") };
    assert_eq!((&*step.name, step.is_finished, step.provider_key), ("charge", false, shop.bank.charges()[0]));

    assert_eq!(shop.other_server().await.send(pay).await.is("201").text(), "charge 1");
    assert_eq!(shop.bank.charges().len(), 1);
}

async fn not_found_counts_only_after_a_lease_which_retries_do_not_restart(shop: Shop) {
    let started = Instant::now();
    shop.send(time_out_unsent).await.is("500");
    let key = shop.inspect().await.downstream_key("charge").unwrap();
    let mut retries = 0;
    while let answer = shop.send(pay).await
        && answer.status != 201
    {
        assert!(answer.is("409 in_progress").invites_retry() && retries < 10);
        retries += 1;
        sleep(LEASE / 5).await;
    }
    assert!(started.elapsed() >= LEASE && retries > 0);
    assert_eq!(shop.bank.charges(), [key]);
}

async fn not_found_counts_by_when_it_was_asked(shop: Shop) {
    shop.send(time_out_unsent).await.is("500");
    let slow_look_up = shop.send(async |mut steps: Steps, bank| {
        let find = async |key| {
            let found = bank.find(key).await;
            sleep(LEASE + LEASE / 10).await;
            found
        };
        paid(steps.run("charge", |key| bank.charge(key)).recover(find).lag(LEASE).await?)
    });
    slow_look_up.await.is("409 in_progress");
    shop.send(pay).await.is("201");
}

async fn a_failed_look_up_goes_to_the_handler_and_the_step_stays_in_doubt(shop: Shop) {
    shop.send(charge_and_time_out).await.is("500");
    sleep(LEASE).await;
    let retry = shop.send(async |mut steps: Steps, bank| {
        paid(steps.run("charge", |key| bank.charge(key)).recover(time_out).await?)
    });
    assert_eq!(retry.await.is("500").text(), "timed out");
    shop.send(pay).await.is("201");
    assert_eq!(shop.bank.charges().len(), 1);
}

async fn a_repeatable_step_runs_again_under_its_key_until_the_provider_may_forget(shop: Shop) {
    let repeat = async |mut steps: Steps, bank: Bank| {
        paid(steps.run("charge", |key| bank.charge_and_time_out(key)).repeatable(2 * LEASE).await?)
    };
    shop.send(repeat).await.is("500");
    sleep(LEASE / 3).await;
    shop.send(repeat).await.is("500");
    // The last try is younger than one lease, but the first is not.
    sleep(LEASE * 2 / 3).await;
    shop.send(repeat).await.is("409 outcome_unknown");
    assert_eq!(shop.bank.charges(), [shop.bank.charges()[0]; 2]);
    assert!(matches!(shop.inspect().await.state(), KeyState::Unknown(_)));
}

async fn a_step_with_both_asks_first_and_need_not_wait(shop: Shop) {
    let both = async |mut steps: Steps, bank: Bank| {
        paid(
            steps
                .run("charge", |key| bank.charge_and_time_out(key))
                .recover(|key| bank.find(key))
                .repeatable(DAY)
                .await?,
        )
    };
    shop.send(time_out_unsent).await.is("500");
    shop.send(both).await.is("500");
    shop.send(both).await.is("201");
    assert_eq!(shop.bank.charges().len(), 1);
}

async fn a_step_with_no_remedy_waits_for_an_operator(shop: Shop) {
    let first = shop.send(async |mut steps: Steps, bank| {
        steps.run("hold", |key| bank.charge(key)).await?;
        paid(steps.run("charge", time_out).await?)
    });
    first.await.is("500");
    let retry = async |mut steps: Steps, bank: Bank| {
        steps.run("hold", |key| bank.charge(key)).await?;
        paid(steps.run("charge", |key| bank.charge(key)).await?)
    };
    assert!(!shop.send(retry).await.is("409 outcome_unknown").invites_retry());

    let unknown = shop.inspect().await;
    let listed = shop.idempotency.unknown_outcomes().await.unwrap();
    assert!(listed.iter().any(|listed| listed.key() == unknown.key()));
    shop.idempotency.resolve(&unknown, Resolution::DidNotHappen).await.unwrap();
    shop.send(retry).await.is("201");
    assert_eq!(shop.bank.charges(), ["hold", "charge"].map(|step| unknown.downstream_key(step).unwrap()));
}

async fn a_step_that_was_not_done_starts_afresh(shop: Shop) {
    let refused = shop.send(async |mut steps: Steps, bank| {
        steps.run("hold", |key| bank.charge(key)).await?;
        paid(steps.run("charge", refuse_connection).failed_if(was_refused).await?)
    });
    assert_eq!(refused.await.is("503").text(), "connection refused");
    let retry = shop.send(async |mut steps: Steps, bank| {
        steps.run("hold", |key| bank.charge(key)).await?;
        paid(steps.run("charge", |key| bank.charge(key)).await?)
    });
    assert_eq!(retry.await.is("201").text(), "charge 2");
}

async fn a_try_that_was_not_done_does_not_clear_an_earlier_doubt(shop: Shop) {
    let timed_out = async |mut steps: Steps, bank: Bank| {
        paid(steps.run("charge", |key| bank.charge_and_time_out(key)).failed_if(was_refused).await?)
    };
    shop.send(timed_out).await.is("500");
    let refused = async |mut steps: Steps, _| {
        paid(steps.run("charge", refuse_connection).failed_if(was_refused).repeatable(DAY).await?)
    };
    shop.send(refused).await.is("503");
    shop.send(timed_out).await.is("409 outcome_unknown");
    assert_eq!(shop.bank.charges().len(), 1);
}

async fn no_fallback_starts_beside_a_step_in_doubt(shop: Shop) {
    let with_fallback = async |mut steps: Steps, bank: Bank| match steps
        .run("first bank", |key| bank.charge_and_time_out(key))
        .recover(|key| bank.find(key))
        .await
    {
        Ok(charge) => paid(charge),
        Err(_) => paid(steps.run("second bank", |key| bank.charge(key)).await?),
    };
    assert!(shop.send(with_fallback).await.is("503 unavailable").invites_retry());
    shop.send(with_fallback).await.is("201");
    assert_eq!(shop.bank.charges().len(), 1);
}

async fn a_step_that_was_passed_over_never_runs_later(shop: Shop) {
    let fallen_back = shop.send(async |mut steps: Steps, bank| {
        assert!(steps.run("first bank", refuse_connection).failed_if(was_refused).await.is_err());
        steps.run("second bank", |key| bank.charge(key)).await?;
        answer(500)
    });
    fallen_back.await.is("500");
    let first_bank_is_back = async |mut steps: Steps, bank: Bank| {
        paid(steps.run("first bank", |key| bank.charge(key)).recover(find_nothing).await?)
    };
    shop.send(first_bank_is_back).await.is("409 outcome_unknown");
    assert_eq!(shop.bank.charges().len(), 1);
}

async fn a_step_that_panics_or_is_cancelled_is_in_doubt(shop: Shop) {
    let panics = shop.send(async |mut steps: Steps, bank| {
        let charge = async |key| bank.charge(key).await.map(|_| std::panic::resume_unwind(Box::new(())));
        paid(steps.run("charge", charge).await?)
    });
    panics.await.is("500");
    shop.send(pay).await.is("201");

    let shop = shop.key(Some("cancelled"));
    let gives_up = shop.send(async |mut steps: Steps, bank| {
        let charge = steps.run("charge", |key| bank.charge_and_hang(key)).recover(|key| bank.find(key));
        assert!(timeout(LEASE / 2, charge).await.is_err());
        answer(402)
    });
    gives_up.await.is("503 unavailable");
    shop.send(pay).await.is("201");
    assert_eq!(shop.bank.charges().len(), 2);
}
