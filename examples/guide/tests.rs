use actix_web::web::Data;
use actix_web::{App, test};
use idempotent_runtime::{Idempotency, MemoryStore, testing};
use serde_json::json;

use crate::{Shop, pay, user_id};

/// A shop with one order, and a function that pays it with a card and gives the status.
async fn open_shop() -> (Data<Shop>, impl AsyncFn(&str) -> u16) {
    let shop = Data::new(Shop::default());
    let order = shop.place_order(Some(1), 4200).await.unwrap();
    let idempotency = Idempotency::builder(MemoryStore::new()).user(user_id).build();
    let app = test::init_service(App::new().app_data(idempotency).app_data(shop.clone()).service(pay)).await;
    let pay_with = async move |card: &str| {
        let request = test::TestRequest::post().uri("/payments").insert_header(("x-user-id", "1"));
        let request = request.set_json(json!({ "order": order, "card": card }));
        test::call_service(&app, request.to_request()).await.status().as_u16()
    };
    (shop, pay_with)
}

#[actix_web::test]
async fn a_time_out_after_the_charge_is_finished_by_the_retry() {
    let (shop, pay_with) = open_shop().await;
    assert_eq!([pay_with("slow").await, pay_with("slow").await], [504, 201]);
    assert_eq!((shop.bank.charges(), shop.paid_orders()), (1, 1));
}

#[actix_web::test]
async fn a_declined_order_is_paid_with_another_card_but_only_once() {
    let (shop, pay_with) = open_shop().await;
    assert_eq!([pay_with("empty").await, pay_with("good").await, pay_with("third").await], [402, 201, 422]);
    assert_eq!((shop.bank.charges(), shop.paid_orders()), (1, 1));
}

#[actix_web::test]
async fn a_crash_at_any_point_charges_once() {
    testing::crash_at_each_step(async |crash| {
        let (shop, pay_with) = open_shop().await;
        assert_eq!(crash.and_retry(async || pay_with("good").await).await, 201, "{crash}");
        assert_eq!((shop.bank.charges(), shop.paid_orders()), (1, 1), "{crash}");
    })
    .await;
}
