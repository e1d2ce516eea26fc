//! Every run sees the same values.

use actix_web::{Error, HttpResponse, Result};
use idempotent_runtime::{Idempotency, KeyState, MemoryStore, OnceError, Resolution, Steps, testing};
use serde::{Deserialize, Serialize};

use super::bank::{Bank, time_out};
use super::shop::{Shop, answer, charge_and_fail, paid, pay};
use crate::support::Log;

stories! {
    a_retry_gets_the_price_that_was_charged,
    reads_alone_keep_no_key_and_an_error_is_not_recorded,
    a_read_that_a_deploy_adds_in_front_of_a_recorded_step_stops_the_retry,
    a_refusal_never_comes_back_as_a_payment,
}

async fn pay_price(price: u64, status: u16, mut steps: Steps, bank: Bank) -> Result<HttpResponse> {
    let cents = steps.read("price", async || Ok::<_, Error>(price)).await?;
    steps.run("charge", |key| bank.charge(key)).await?;
    answer(status).map(|response| response.set_body(cents.to_string()).map_into_boxed_body())
}

async fn a_retry_gets_the_price_that_was_charged(shop: Shop) {
    let before = shop.store_operations();
    shop.send(async |steps, bank| pay_price(4200, 500, steps, bank).await).await.is("500");
    assert_eq!(shop.store_operations() - before, 3, "a read has no write of its own");
    assert_eq!(shop.send(async |steps, bank| pay_price(9900, 201, steps, bank).await).await.is("201").text(), "4200");
}

async fn reads_alone_keep_no_key_and_an_error_is_not_recorded(shop: Shop) {
    let only_reads = async |mut steps: Steps, _| {
        steps.read("price", async || Ok::<_, Error>(4200)).await?;
        paid(steps.read("stock", || time_out(Default::default())).await?)
    };
    shop.send(only_reads).await.is("500");
    assert_eq!(*shop.inspect().await.state(), KeyState::Free);
    let other_request = shop.other_card().send(async |steps, bank| pay_price(9900, 201, steps, bank).await);
    assert_eq!(other_request.await.is("201").text(), "9900");
}

async fn a_read_that_a_deploy_adds_in_front_of_a_recorded_step_stops_the_retry(shop: Shop) {
    shop.send(charge_and_fail).await.is("500");
    shop.send(async |steps, bank| pay_price(9900, 201, steps, bank).await).await.is("409 outcome_unknown");
    assert_eq!(shop.send(pay).await.is("201").text(), "charge 1");
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Verdict {
    Paid { id: usize },
    Refused { id: usize, reason: String },
}

async fn refused(status: u16, mut steps: Steps, bank: Bank) -> Result<HttpResponse> {
    let refuse = async |key| bank.charge(key).await.map(|id| Verdict::Refused { id, reason: "secret".into() });
    match steps.run("charge", refuse).await? {
        Verdict::Paid { .. } => answer(201),
        Verdict::Refused { .. } => answer(status),
    }
}

async fn a_refusal_never_comes_back_as_a_payment(shop: Shop) {
    shop.key(Some("at once")).send(async |steps, bank| refused(402, steps, bank).await).await.is("402");
    shop.send(async |steps, bank| refused(500, steps, bank).await).await.is("500");
    shop.send(async |steps, bank| refused(402, steps, bank).await).await.is("409 outcome_unknown");
    shop.idempotency.resolve(&shop.inspect().await, Resolution::Answer(answer(402).unwrap())).await.unwrap();
    shop.send(pay).await.is("402 replayed");
    assert_eq!(shop.bank.charges().len(), 2);
}

#[actix_web::test]
async fn the_log_names_the_step_and_the_type_at_once_and_not_the_value() {
    let (log, shop) = (Log::capture(), Shop::in_memory().await);
    shop.send(async |steps, bank| refused(402, steps, bank).await).await.is("402");
    assert_eq!((log.lines_with(&["ERROR", r#""charge""#, "values::Verdict"]), log.lines_with(&["secret"])), (1, 0));

    let rate = || shop.idempotency.once("rates", 1).global().steps(async |_| Ok::<_, ()>(f64::NAN));
    assert!(rate().await.unwrap().is_nan());
    assert_eq!(log.lines_with(&["ERROR", r#""rates""#, "`f64`"]), 1, "{log}");
    assert!(matches!(rate().await, Err(OnceError::Rejected(rejection)) if rejection.code() == "response_not_stored"));
}

#[tokio::test]
#[should_panic = r#"the value of the step "rate", of type `f64`"#]
async fn the_crash_test_fails_for_such_a_value() {
    testing::crash_at_each_step(async |crash| {
        let idempotency = Idempotency::builder(MemoryStore::new()).build();
        let read = |mut steps: Steps| async move { steps.read("rate", async || Ok::<_, ()>(f64::NAN)).await.map(drop) };
        let _ = crash.and_retry(async || idempotency.once("rates", 1).global().steps(read).await).await;
    })
    .await;
}

#[actix_web::test]
#[should_panic = "does not come back from JSON"]
async fn and_so_do_steps_with_no_server() {
    let _ = refused(402, testing::steps(), Bank::default()).await;
}
