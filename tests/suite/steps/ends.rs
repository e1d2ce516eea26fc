//! What the end of a handler with steps does to its key.

use actix_web::{HttpResponse, Result};
use idempotent_runtime::{KeyState, Resolution, ResolveError, Steps};
use tokio::time::{Duration, sleep};

use super::bank::{Bank, refuse_connection, time_out, was_refused};
use super::shop::{LEASE, Shop, answer, charge_and_fail, paid, pay};

stories! {
    no_answer_but_a_5xx_leaves_with_a_step_in_doubt,
    a_run_that_does_not_meet_every_step_stores_nothing,
    a_declined_order_is_paid_with_the_same_card_or_another,
    starting_over_needs_a_4xx_and_covers_no_later_step,
    starting_over_means_the_same_on_a_retry,
    an_operator_ends_a_payment_whose_client_has_left,
    with_no_step_recorded_nothing_is_unknown,
    an_answer_that_invites_a_retry_keeps_the_steps,
    any_other_answer_is_stored_and_a_402_also_under_a_derived_key,
    a_timeout_keeps_the_steps,
    a_webhook_that_came_too_early_is_handled_when_it_comes_again,
    a_check_that_asks_for_a_retry_leaves_the_payment_unfinished,
    a_resolution_cannot_be_amended_once_a_retry_has_tried_its_step,
    kept_steps_are_bound_to_their_request_and_resume_only_within_the_ttl,
    a_key_that_is_reused_after_its_ttl_is_charged_under_another_provider_key,
    values_beyond_the_limit_do_not_stop_a_run_but_cannot_be_resumed,
}

async fn no_answer_but_a_5xx_leaves_with_a_step_in_doubt(shop: Shop) {
    for (key, status, expected) in [("a", 200, "503 unavailable"), ("b", 402, "503 unavailable"), ("c", 507, "507")] {
        let shop = shop.key(Some(key));
        let swallows = shop.send(async move |mut steps: Steps, bank| {
            let _ = steps.run("charge", |key| bank.charge_and_time_out(key)).recover(|key| bank.find(key)).await;
            steps.start_over();
            answer(status)
        });
        swallows.await.is(expected);
        shop.send(pay).await.is("201");
    }
    let without_remedy = shop.send(async |mut steps: Steps, bank| {
        let _ = steps.run("charge", |key| bank.charge_and_time_out(key)).await;
        answer(402)
    });
    without_remedy.await.is("409 outcome_unknown");
    assert_eq!(shop.bank.charges().len(), 4);
}

async fn a_run_that_does_not_meet_every_step_stores_nothing(shop: Shop) {
    shop.send(charge_and_fail).await.is("500");
    shop.send(async |_: Steps, _| answer(503)).await.is("503");
    let out_of_stock = async |mut steps: Steps, _| {
        steps.start_over();
        answer(404)
    };
    shop.send(out_of_stock).await.is("409 outcome_unknown");
    assert!(matches!(shop.inspect().await.state(), KeyState::Unknown(_)));
    assert_eq!(shop.send(pay).await.is("201").text(), "charge 1");
}

async fn decline(mut steps: Steps, bank: Bank) -> Result<HttpResponse> {
    steps.run("charge", |key| bank.charge(key)).await?;
    steps.start_over();
    answer(402)
}

async fn a_declined_order_is_paid_with_the_same_card_or_another(shop: Shop) {
    let order = shop.route("order");
    order.send(decline).await.is("402");
    order.other_card().send(decline).await.is("402");
    let first = order.send(pay).await.is("201");
    order.send(pay).await.replays(&first);
    order.other_card().send(pay).await.is("422 key_reused");

    // A provider would repeat its decline under a key that it has seen.
    let keys = shop.bank.charges();
    assert!(keys.len() == 3 && keys[0] != keys[1] && keys[0] != keys[2] && keys[1] != keys[2]);
}

async fn starting_over_needs_a_4xx_and_covers_no_later_step(shop: Shop) {
    let fails = shop.send(async |steps: Steps, bank| decline(steps, bank).await.and(answer(500)));
    fails.await.is("500");
    let falls_back = async |mut steps: Steps, bank: Bank| {
        steps.run("charge", |key| bank.charge(key)).await?;
        steps.start_over();
        steps.run("second bank", |key| bank.charge(key)).await?;
        answer(400)
    };
    shop.send(falls_back).await.is("400");
    shop.send(falls_back).await.is("400 replayed");
    assert_eq!(shop.bank.charges().len(), 2);
}

async fn starting_over_means_the_same_on_a_retry(shop: Shop) {
    let order = shop.route("order");
    order.send(async |steps: Steps, bank| decline(steps, bank).await.and(answer(500))).await.is("500");
    order.send(decline).await.is("402");
    order.other_card().send(pay).await.is("201");

    // The second bank's charge stands, though the retry only finds it.
    let falls_back = async |mut steps: Steps, bank: Bank| {
        steps.run("charge", |key| bank.charge(key)).await?;
        steps.start_over();
        steps.run("second bank", |key| bank.charge_and_time_out(key)).recover(|key| bank.find(key)).await?;
        answer(400)
    };
    for expected in ["500", "400", "400 replayed"] {
        shop.send(falls_back).await.is(expected);
    }
    assert_eq!(shop.bank.charges().len(), 4);
}

async fn an_operator_ends_a_payment_whose_client_has_left(shop: Shop) {
    shop.send(charge_and_fail).await.is("500");
    let (operator, key) = (&shop.idempotency, shop.inspect().await);
    assert!(operator.unfinished_payments().await.unwrap().iter().any(|listed| listed.key() == key.key()));
    assert!(matches!(operator.resolve(&key, Resolution::DidNotHappen).await, Err(ResolveError::NoStepInDoubt)));
    operator.resolve(&key, Resolution::Answer(paid(1).unwrap())).await.unwrap();
    assert_eq!(shop.send(pay).await.is("201 replayed").text(), "charge 1");
}

async fn with_no_step_recorded_nothing_is_unknown(shop: Shop) {
    shop.send(async |_: Steps, _| answer(504)).await.is("504");
    shop.send(async |_: Steps, _| std::panic::resume_unwind(Box::new(()))).await.is("500");
    let refused =
        async |mut steps: Steps, _| paid(steps.run("charge", refuse_connection).failed_if(was_refused).await?);
    shop.send(refused).await.is("503");
    assert_eq!(*shop.inspect().await.state(), KeyState::Free);

    shop.other_card().send(async |_: Steps, _| answer(404)).await.is("404");
    shop.other_card().send(pay).await.is("404 replayed");
}

async fn an_answer_that_invites_a_retry_keeps_the_steps(shop: Shop) {
    let then = async |response: Result<HttpResponse>| {
        let status = response.as_ref().unwrap().status();
        let first = shop.send(async |steps: Steps, bank| pay(steps, bank).await.and(response));
        first.await.is(status.as_str());
    };
    // The `classify` hook frees a 418.
    for status in [500, 502, 504, 401, 409, 429, 418] {
        then(answer(status)).await;
    }
    then(Ok(HttpResponse::UnprocessableEntity().insert_header(("retry-after", 1)).finish())).await;
    assert_eq!(shop.send(pay).await.is("201").text(), "charge 1");
}

async fn any_other_answer_is_stored_and_a_402_also_under_a_derived_key(shop: Shop) {
    // The `classify` hook stores a 507.
    for (shop, status) in [(shop.route("order"), 402), (shop.key(Some("a")), 404), (shop.key(Some("b")), 507)] {
        let first = shop.send(async move |steps: Steps, bank| pay(steps, bank).await.and(answer(status))).await;
        shop.send(pay).await.replays(&first.is(&status.to_string()));
    }
    assert_eq!(shop.bank.charges().len(), 3);
}

async fn a_timeout_keeps_the_steps(shop: Shop) {
    let hangs = async |mut steps: Steps, bank: Bank| paid(steps.run("charge", |key| bank.charge_and_hang(key)).await?);
    shop.route("timed").send(hangs).await.is("504 timed_out");
    shop.send(pay).await.is("201");
    assert_eq!(shop.bank.charges().len(), 1);
}

async fn kept_steps_are_bound_to_their_request_and_resume_only_within_the_ttl(shop: Shop) {
    let shop = shop.route("brief");
    shop.send(charge_and_fail).await.is("500");
    shop.other_card().send(pay).await.is("422 key_reused");
    sleep(Duration::from_millis(500)).await;
    // A retry does not move the end of the ttl.
    shop.send(charge_and_fail).await.is("500");
    sleep(Duration::from_millis(1700)).await;
    shop.send(pay).await.is("409 outcome_unknown");
    shop.other_card().send(pay).await.is("422 key_reused");
    assert!(matches!(shop.inspect().await.state(), KeyState::Unknown(_)));
    assert_eq!(shop.bank.charges().len(), 1);
}

async fn a_key_that_is_reused_after_its_ttl_is_charged_under_another_provider_key(shop: Shop) {
    let shop = shop.route("brief");
    shop.send(pay).await.is("201");
    sleep(Duration::from_millis(2100)).await;
    shop.other_card().send(pay).await.is("201");
    assert_ne!(shop.bank.charges()[0], shop.bank.charges()[1]);
}

async fn values_beyond_the_limit_do_not_stop_a_run_but_cannot_be_resumed(shop: Shop) {
    let two_receipts = async |status, mut steps: Steps, bank: Bank| {
        for step in ["first", "second"] {
            steps.run(step, async |key| bank.charge(key).await.map(|_| "ten bytes.".to_owned())).await?;
        }
        answer(status)
    };
    let shop = shop.route("small");
    shop.key(Some("fine")).send(async move |steps, bank| two_receipts(201, steps, bank).await).await.is("201");
    shop.send(async move |steps, bank| two_receipts(500, steps, bank).await).await.is("500");
    shop.send(async move |steps, bank| two_receipts(201, steps, bank).await).await.is("409 outcome_unknown");
    assert_eq!(shop.bank.charges().len(), 4);
}

async fn a_webhook_that_came_too_early_is_handled_when_it_comes_again(shop: Shop) {
    let event = shop.route("order");
    event.send(async |steps: Steps, bank| pay(steps, bank).await.and(answer(404))).await.is("404");
    assert!(matches!(event.inspect().await.state(), KeyState::Unfinished(_)));
    assert_eq!(event.send(pay).await.is("201").text(), "charge 1");
    assert_eq!(shop.bank.charges().len(), 1);
}

async fn a_check_that_asks_for_a_retry_leaves_the_payment_unfinished(shop: Shop) {
    let (finished, in_doubt) = (shop.key(Some("finished")), shop.key(Some("in doubt")));
    finished.send(charge_and_fail).await.is("500");
    let times_out = async |mut steps: Steps, bank: Bank| {
        paid(steps.run("charge", |key| bank.charge_and_time_out(key)).recover(|key| bank.find(key)).await?)
    };
    in_doubt.send(times_out).await.is("500");
    for shop in [finished, in_doubt] {
        shop.send(async |_: Steps, _| answer(429)).await.is("429");
        shop.send(async |_: Steps, _| answer(401)).await.is("401");
        let later = async |_: Steps, _| Ok(HttpResponse::Locked().insert_header(("retry-after", 9)).finish());
        assert_eq!(shop.send(later).await.is("423").header("retry-after"), Some("9"));
        assert!(matches!(shop.inspect().await.state(), KeyState::Unfinished(_)));
        // Its client could take this for "nothing happened".
        assert_ne!(shop.send(async |_: Steps, _| answer(403)).await.status, 403);
        shop.send(pay).await.is("201");
    }
    assert_eq!(shop.bank.charges().len(), 2);
}

async fn a_resolution_cannot_be_amended_once_a_retry_has_tried_its_step(shop: Shop) {
    let unsent =
        async |mut steps: Steps, bank: Bank| paid(steps.run("charge", time_out).recover(|key| bank.find(key)).await?);
    let (charged, times_out) = (shop.key(Some("charged")), shop.key(Some("times out")));
    for shop in [&charged, &times_out] {
        shop.send(unsent).await.is("500");
        shop.idempotency.resolve(&shop.inspect().await, Resolution::Resume).await.unwrap();
    }
    sleep(LEASE + LEASE / 10).await;
    charged.send(charge_and_fail).await.is("500");
    let charges_and_times_out = async |mut steps: Steps, bank: Bank| {
        paid(steps.run("charge", |key| bank.charge_and_time_out(key)).recover(|key| bank.find(key)).lag(LEASE).await?)
    };
    times_out.send(charges_and_times_out).await.is("500");
    for shop in [&charged, &times_out] {
        let amended = shop.idempotency.resolve(&shop.inspect().await, Resolution::DidNotHappen).amending().await;
        assert!(matches!(amended, Err(ResolveError::NotAmendable)), "{amended:?}");
        shop.send(pay).await.is("201");
    }
    assert_eq!(shop.bank.charges().len(), 2);
}
