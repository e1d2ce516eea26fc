//! The program of `docs/guide.md`.
//!
//! Start `redis-server --appendonly yes`, and run `cargo run --example guide`.

mod shop;
#[cfg(test)]
mod tests;

use std::time::Duration;

use actix_web::web::{Data, Json};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, Result, post};
use idempotent_runtime::{Idempotency, RedisStore, Steps, Uuid, idempotent};
use serde::{Deserialize, Serialize};

use self::shop::Shop;

#[actix_web::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::var("REDIS_URL").unwrap_or("redis://127.0.0.1".into());
    let idempotency = Idempotency::builder(RedisStore::connect(url).await?).user(user_id).build();
    let (shutdown, shop) = (idempotency.drain_on_signal(), Data::new(Shop::default()));
    let app = move || App::new().app_data(idempotency.clone()).app_data(shop.clone()).service(order).service(pay);
    Ok(HttpServer::new(app).shutdown_signal(shutdown).bind("127.0.0.1:8080")?.run().await?)
}

/// Return the id that your login has verified. A header is safe only if your gateway sets it.
fn user_id(request: &HttpRequest) -> Option<u64> {
    request.headers().get("x-user-id")?.to_str().ok()?.parse().ok()
}

#[post("/orders")]
#[idempotent(ttl = "24h", scope = "user")]
async fn order(request: HttpRequest, cents: Json<u64>, shop: Data<Shop>) -> Result<HttpResponse> {
    let id = shop.place_order(user_id(&request), *cents).await?;
    Ok(HttpResponse::Created().json(id))
}

#[derive(Deserialize)]
struct Checkout {
    order: Uuid,
    card: String,
}

/// What the bank has decided. A decline is a value, and not an error.
#[derive(Clone, Serialize, Deserialize)]
enum Verdict {
    Charged { receipt: String },
    Declined,
}

#[post("/payments")]
#[idempotent(key = checkout.order, scope = "user", namespace = "orders", ttl = "30days", note = checkout.order)]
async fn pay(
    request: HttpRequest,
    checkout: Json<Checkout>,
    shop: Data<Shop>,
    mut steps: Steps,
) -> Result<HttpResponse> {
    // This fails unless the order is this user's. A retry gets the same price, even if the order's has changed.
    let cents = steps.read("price", || shop.price(checkout.order, user_id(&request))).await?;

    let charge = steps.run("charge", |key| shop.bank.charge(key, &checkout.card, cents));
    match charge.recover(|key| shop.bank.find(key)).await? {
        Verdict::Charged { receipt } => {
            steps.run("book", |_| shop.mark_paid(checkout.order, &receipt)).repeatable(Duration::MAX).await?;
            Ok(HttpResponse::Created().json(receipt))
        }
        Verdict::Declined => {
            steps.start_over();
            Ok(HttpResponse::PaymentRequired().finish())
        }
    }
}
