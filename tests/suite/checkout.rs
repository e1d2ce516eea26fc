//! The `payments` example: its three layers, counted at its bank.

mod browser;
#[allow(dead_code, reason = "the example uses the rest")]
#[path = "../../examples/payments/ledger.rs"]
mod ledger;
mod page;
mod shop;

use std::time::Duration;

use futures_util::future::join_all;
use idempotent_runtime::Uuid;
use serde_json::json;
use test_servers::Redis;

use self::ledger::{Ledger, PaymentPending};
use self::shop::{Shop, Statement};
use crate::support::Call;

const CHARGED_ONCE: Statement = Statement { requests: 1, charges: 1 };

#[actix_web::test]
async fn ten_clicks_with_one_key_get_one_answer() {
    let shop = Shop::open();
    let order = shop.new_order().await;
    let click = order.pay("good").key("k");
    let first = order.hold_at_the_bank(click.clone()).await;
    for refusal in Call::send_all(vec![click.clone(); 9]).await {
        assert!(refusal.is("409 in_progress").invites_retry());
    }

    shop.pause_bank(false).await;
    let first = first.await.unwrap().unwrap().is("201");
    for retry in Call::send_all(vec![click; 9]).await {
        retry.replays(&first);
    }
    assert_eq!(order.statement().await, CHARGED_ONCE);
}

#[actix_web::test]
async fn ten_clicks_with_ten_keys_meet_the_lock_and_then_the_unique_index() {
    let shop = Shop::open();
    let order = shop.new_order().await;
    let first = order.hold_at_the_bank(order.pay("good").key("first")).await;
    let others: Vec<Call> = (0..9).map(|key| order.pay("good").key(key)).collect();
    for refusal in Call::send_all(others.clone()).await {
        assert!(refusal.is("429 resource_busy").invites_retry());
    }

    shop.pause_bank(false).await;
    let first = first.await.unwrap().unwrap().is("201");
    for retry in join_all(others.iter().map(Call::settled)).await {
        assert_eq!(retry.is("200").body, first.body);
    }
    assert_eq!(order.statement().await, CHARGED_ONCE);
    assert_eq!(order.payments().await, ["paid"]);
}

#[actix_web::test]
async fn a_wrong_request_never_reaches_the_bank() {
    let shop = Shop::open();
    let order = shop.new_order().await;
    order.pay("good").send().await.is("400 key_missing");
    let checkout = |order: &str, cents: i64| json!({ "order": order, "cents": cents, "card": "good" });
    shop.post("/payments").key("cheap").json(checkout(&order.id, 1)).send().await.is("400");
    shop.post("/payments").key("lost").json(checkout("none", 4200)).send().await.is("404");
    assert_eq!(order.statement().await, Statement { requests: 0, charges: 0 });
}

#[actix_web::test]
async fn the_unique_index_holds_when_the_store_is_wiped() {
    let shop = Shop::open();
    let order = shop.new_order().await;
    let first = order.pay("good").key("k").send().await.is("201");
    shop.wipe_store().await;
    assert_eq!(order.pay("good").key("k").settled().await.is("200").body, first.body);
    assert_eq!(order.statement().await, CHARGED_ONCE);
}

#[actix_web::test]
async fn a_retry_heals_a_time_out_whether_or_not_the_bank_had_charged() {
    let shop = Shop::open();
    for when in ["after_charging", "before_charging"] {
        let order = shop.new_order().await;
        order.time_out_bank(when).await;
        order.pay("good").key(when).send().await.is("504 bank_timeout");
        assert_eq!(order.payments().await, ["pending"]);

        order.pay("good").key(when).settled().await.is("201");
        assert_eq!(order.statement().await, CHARGED_ONCE, "{when}");
        assert_eq!(order.payments().await, ["paid"]);
    }
}

#[actix_web::test]
async fn a_second_key_waits_for_a_charge_in_doubt_and_then_hears_that_it_is_paid() {
    let shop = Shop::open();
    let order = shop.new_order().await;
    let (first, second) = (order.pay("good").key("first"), order.pay("good").key("second"));
    order.time_out_bank("after_charging").await;
    first.send().await.is("504 bank_timeout");
    assert!(second.send().await.is("429 resource_busy").invites_retry());

    let paid = first.settled().await.is("201");
    assert_eq!(second.settled().await.is("200").body, paid.body);
    assert_eq!(order.statement().await, CHARGED_ONCE);
}

#[actix_web::test]
async fn a_second_key_pays_once_the_charge_in_doubt_proves_declined() {
    let shop = Shop::open();
    let order = shop.new_order().await;
    let (first, second) = (order.pay("declined").key("first"), order.pay("good").key("second"));
    order.time_out_bank("after_charging").await;
    first.send().await.is("504 bank_timeout");
    second.send().await.is("429 resource_busy");
    first.settled().await.is("402");

    // Its refusal has not changed its provider keys, so even this cannot strand it.
    order.time_out_bank("after_charging").await;
    second.settled().await.is("504 bank_timeout");
    shop.wipe_store().await;
    second.settled().await.is("201");
    assert_eq!(order.statement().await.charges, 1);
    assert_eq!(order.payments().await, ["declined", "paid"]);
}

#[actix_web::test]
async fn a_charge_in_doubt_finishes_after_redis_has_lost_it() {
    let redis = Redis::start();
    let shop = Shop::on(&redis);
    let order = shop.new_order().await;
    order.time_out_bank("after_charging").await;
    order.pay("good").key("first").send().await.is("504 bank_timeout");
    redis.run::<()>("FLUSHALL");

    order.pay("good").key("second").send().await.is("409 payment_pending");
    order.pay("another card").key("first").send().await.is("409 payment_pending");
    order.pay("good").key("first").settled().await.is("201");
    assert_eq!(order.statement().await, Statement { requests: 2, charges: 1 });
    assert_eq!(order.payments().await, ["paid"]);
}

#[actix_web::test]
async fn a_wipe_during_the_call_to_the_bank_charges_once() {
    let shop = Shop::open();
    let order = shop.new_order().await;
    let click = order.pay("good").key("first");
    let first = order.hold_at_the_bank(click.clone()).await;
    shop.wipe_store().await;
    order.pay("good").key("second").send().await.is("409 payment_pending");
    let retry = order.hold_at_the_bank(click.clone()).await;

    shop.pause_bank(false).await;
    join_all([first, retry]).await;
    assert_eq!(click.settled().await.json()["state"], "paid");
    assert_eq!(order.statement().await, Statement { requests: 2, charges: 1 });
}

#[actix_web::test]
async fn a_payment_that_the_bank_may_have_forgotten_is_not_resumed() {
    let ledger = Ledger::open(Duration::ZERO).await.unwrap();
    let (order, key) = (ledger.new_order(1).await.unwrap(), Uuid::new_v4());
    ledger.open_payment(key, &order).await.unwrap();
    let refusal = ledger.open_payment(key, &order).await.err().unwrap();
    assert!(refusal.as_error::<PaymentPending>().is_some());
}

#[actix_web::test]
async fn a_decline_stays_a_decline_and_leaves_room_for_another_payment() {
    let shop = Shop::open();
    let order = shop.new_order().await;
    let bad_card = order.pay("declined").key("first");
    let declined = bad_card.send().await.is("402");
    bad_card.send().await.replays(&declined);
    order.pay("good").key("second").settled().await.is("201");

    shop.wipe_store().await;
    assert_eq!(bad_card.settled().await.is("402").body, declined.body);
    assert_eq!(order.statement().await, Statement { requests: 2, charges: 1 });
    assert_eq!(order.payments().await, ["declined", "paid"]);
}

#[actix_web::test]
async fn a_revoked_login_gets_no_replay() {
    let shop = Shop::open();
    let click = shop.new_order().await.pay("good").key("k");
    click.send().await.is("201");
    shop.post("/logout").send().await.is("204");
    click.send().await.is("401");
}
