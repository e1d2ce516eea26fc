//! Long payments, whose earlier steps lie in pages.

use actix_web::{Error, HttpResponse, Result};
use idempotent_runtime::{KeyState, MemoryStore, RedisStore, Resolution, Steps};
use test_servers::Redis;

use super::bank::{Bank, time_out};
use super::shop::{Shop, answer};

stories! {
    a_long_payment_goes_on_from_where_each_run_has_stopped,
    an_operator_sees_every_step_and_can_amend_an_answer,
    a_resolution_under_a_new_secret_takes_the_pages_along,
}

/// Steps of 1 KB, of which the one at `fails_at` times out unsent. It answers with the sum of their charges' numbers.
async fn batch(count: usize, fails_at: usize, mut steps: Steps, bank: Bank) -> Result<HttpResponse> {
    let mut sum = 0;
    for step in 0..count {
        let pay = async |key| {
            let number = if step == fails_at { time_out(key).await } else { bank.charge(key).await }?;
            Ok::<_, Error>((number, ".".repeat(1000)))
        };
        sum += steps.run(&format!("payout {step}"), pay).repeatable(std::time::Duration::MAX).await?.0;
    }
    Ok(HttpResponse::Created().body(sum.to_string()))
}

async fn send(shop: &Shop, count: usize, fails_at: usize) -> crate::support::Answer {
    shop.send(async move |steps, bank| batch(count, fails_at, steps, bank).await).await
}

async fn a_long_payment_goes_on_from_where_each_run_has_stopped(shop: Shop) {
    for fails_at in [2, 10, 10, 11, 35] {
        send(&shop.other_server().await, 40, fails_at).await.is("500");
        assert_eq!(shop.bank.charges().len(), fails_at);
    }
    assert_eq!(send(&shop, 40, 40).await.is("201").text(), (1..=40).sum::<usize>().to_string());
}

async fn an_operator_sees_every_step_and_can_amend_an_answer(shop: Shop) {
    send(&shop, 20, 15).await.is("500");
    let key = shop.inspect().await;
    let KeyState::Unfinished(attempt) = key.state() else { panic!("{key:?}") };
    assert!(attempt.steps.iter().take(15).map(|step| step.provider_key).eq(shop.bank.charges()));
    assert_eq!((attempt.steps.len(), attempt.steps[15].is_finished), (16, false));

    shop.idempotency.resolve(&key, Resolution::Answer(answer(204).unwrap())).await.unwrap();
    shop.idempotency.resolve(&shop.inspect().await, Resolution::DidNotHappen).amending().await.unwrap();
    assert_eq!(send(&shop, 20, 20).await.is("201").text(), (1..=20).sum::<usize>().to_string());
}

async fn a_resolution_under_a_new_secret_takes_the_pages_along(shop: Shop) {
    send(&shop.with_secrets(&[1]).await, 20, 15).await.is("500");
    send(&shop.with_secrets(&[2, 1]).await, 20, 15).await.is("500");
    let hasty = shop.with_secrets(&[2]).await;
    let refusal = hasty.idempotency.resolve(&hasty.inspect().await, Resolution::DidNotHappen).await.unwrap_err();
    assert!(refusal.to_string().contains("give their secret"), "{refusal}");

    let rotating = shop.with_secrets(&[2, 1]).await;
    rotating.idempotency.resolve(&rotating.inspect().await, Resolution::DidNotHappen).await.unwrap();
    let answer = send(&shop.with_secrets(&[2]).await, 20, 20).await.is("201");
    assert_eq!(answer.text(), (1..=20).sum::<usize>().to_string());
}

#[actix_web::test]
async fn the_bytes_sent_grow_with_the_steps_and_no_page_outlives_its_payment() {
    let redis = Redis::start();
    let shop = Shop::on(RedisStore::connect(redis.url()).await.unwrap()).await;
    let received = || redis.info::<usize>("total_net_input_bytes").unwrap();
    let before = received();
    send(&shop, 300, 300).await.is("201");
    let sent = received() - before;
    println!("300 steps of 1 KB sent {sent} bytes");
    assert!(sent < 1200 << 10, "{sent} bytes");
    assert_eq!(redis.run::<usize>("DBSIZE"), 1);

    let resolved = shop.key(Some("resolved"));
    send(&resolved, 20, 15).await.is("500");
    assert!(redis.run::<usize>("DBSIZE") > 10);
    shop.idempotency.resolve(&resolved.inspect().await, Resolution::Answer(answer(204).unwrap())).await.unwrap();
    assert_eq!(redis.run::<usize>("DBSIZE"), 2);
}

#[actix_web::test]
async fn a_payment_that_has_lost_a_page_repeats_no_step() {
    let redis = Redis::start();
    let shop = Shop::on(RedisStore::connect(redis.url()).await.unwrap()).await;
    send(&shop, 20, 15).await.is("500");
    let own = format!("idem:{}", shop.inspect().await.key());
    let page = redis.run::<Vec<String>>("KEYS *").into_iter().find(|name| *name != own).unwrap();
    redis.run::<()>(&format!("DEL {page}"));
    let key = shop.inspect().await;
    assert!(matches!(key.state(), KeyState::Unknown(it) if it.cause.unwrap().contains("lost")), "{key:?}");
    send(&shop, 20, 20).await.is("409 outcome_unknown");
    assert!(matches!(shop.inspect().await.state(), KeyState::Unknown(_)) && shop.bank.charges().len() == 15);
}

#[actix_web::test]
async fn a_full_store_keeps_the_steps_in_the_record() {
    let shop = Shop::on(MemoryStore::with_capacity(1000)).await;
    send(&shop, 20, 15).await.is("500");
    assert_eq!(send(&shop, 20, 20).await.is("201").text(), (1..=20).sum::<usize>().to_string());
}
