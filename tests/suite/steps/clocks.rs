//! Providers that lag, and clocks that step.

use actix_web::rt::spawn;
use actix_web::{HttpResponse, Result};
use idempotent_runtime::{Idempotency, MemoryStore, OnceError, RedisStore, Rejection, Steps};
use test_servers::Redis;
use tokio::sync::oneshot;
use tokio::time::{Duration, Instant, sleep};

use super::bank::{Bank, find_nothing, time_out};
use super::shop::{LEASE, Shop, paid, pay};
use crate::support::{Log, eventually};

const TEN_MINUTES: Duration = Duration::from_secs(600);

stories! {
    a_step_forward_during_a_charge_does_not_end_the_lag,
    a_step_forward_after_a_time_out_does_not_end_the_lag,
}

/// Its bank does not show a charge yet.
async fn pay_unseen(mut steps: Steps, bank: Bank) -> Result<HttpResponse> {
    paid(steps.run("charge", |key| bank.charge(key)).recover(find_nothing).await?)
}

async fn a_step_forward_during_a_charge_does_not_end_the_lag(shop: Shop) {
    let (release, released) = oneshot::channel();
    let first = spawn(shop.send(async |mut steps: Steps, bank| {
        let slowly = async |key| (bank.charge(key).await, released.await).0;
        paid(steps.run("charge", slowly).await?)
    }));
    eventually("the bank has the charge", async || shop.bank.charges().len() == 1).await;
    let other = shop.other_server().await;
    for _ in 0..3 {
        shop.change_life(|life| life - TEN_MINUTES).await;
        other.send(pay_unseen).await.is("409 in_progress");
    }
    release.send(()).unwrap();
    let first = first.await.unwrap().is("201");
    other.send(pay).await.replays(&first);
    assert_eq!(shop.bank.charges().len(), 1);
}

async fn a_step_forward_after_a_time_out_does_not_end_the_lag(shop: Shop) {
    let times_out = async |mut steps: Steps, bank: Bank| {
        paid(steps.run("charge", |key| bank.charge_and_time_out(key)).recover(find_nothing).await?)
    };
    shop.send(times_out).await.is("500");
    shop.change_life(|life| life - TEN_MINUTES).await;
    shop.other_server().await.send(pay_unseen).await.is("409 in_progress");
    assert_eq!(shop.send(pay).await.is("201").text(), "charge 1");
}

#[actix_web::test]
async fn a_step_forward_past_the_ttl_does_not_free_a_lock() {
    let redis = Redis::start();
    let shop = Shop::on(RedisStore::connect(redis.url()).await.unwrap()).await.route("locked");
    shop.send(async |mut steps: Steps, bank: Bank| {
        paid(steps.run("charge", |key| bank.charge_and_time_out(key)).await?)
    })
    .await
    .is("500");
    for name in redis.run::<Vec<String>>("KEYS *") {
        let life = redis.run::<i64>(&format!("TTL {name}")) - 3 * 86_400;
        redis.run::<()>(&format!("EXPIRE {name} {life}"));
    }
    shop.key(Some("second")).send(pay).await.is("429 resource_busy");
    assert_eq!(shop.bank.charges().len(), 1);
}

#[actix_web::test]
async fn a_step_back_is_logged_and_does_not_lengthen_a_providers_memory() {
    let (log, shop) = (Log::capture(), Shop::in_memory().await);
    let repeat = async |mut steps: Steps, _| paid(steps.run("charge", time_out).repeatable(3 * LEASE).await?);
    shop.send(repeat).await.is("500");
    sleep(LEASE).await;
    shop.send(repeat).await.is("500");
    assert_eq!(log.lines_with(&["clock"]), 0, "{log}");

    shop.change_life(|life| life + TEN_MINUTES).await;
    sleep(LEASE).await;
    shop.send(repeat).await.is("409 outcome_unknown");
    assert_eq!(log.lines_with(&["WARN", "clock", "has stepped"]), 1, "{log}");
}

#[tokio::test(start_paused = true)]
async fn by_default_not_found_counts_two_minutes_after_a_try() {
    let idempotency = Idempotency::builder(MemoryStore::new()).build();
    for (key, shown_at, lag, ends_at, tries) in
        [(1, 40, None, 40, 1), (2, 9999, None, 125, 2), (3, 200, Some(300), 200, 1)]
    {
        let (started, sent) = (Instant::now(), std::sync::Mutex::new(0));
        let charge = async |_| {
            *sent.lock().unwrap() += 1;
            if !started.elapsed().is_zero() {
                return Ok(());
            }
            sleep(Duration::from_secs(5)).await;
            Err("timed out")
        };
        let find = async |_| Ok((started.elapsed().as_secs() >= shown_at).then_some(()));
        let pay = async || {
            let step = idempotency.once("payments", key).global().run(charge).recover(find);
            if let Some(lag) = lag { step.lag(Duration::from_secs(lag)) } else { step }.await
        };
        assert_eq!(pay().await, Err(OnceError::Failed("timed out")));
        while let Err(error) = pay().await {
            assert_eq!(error, OnceError::Rejected(Rejection::InProgress));
            sleep(Duration::from_secs(1)).await;
        }
        assert_eq!((started.elapsed().as_secs(), *sent.lock().unwrap()), (ends_at, tries));
    }
}
