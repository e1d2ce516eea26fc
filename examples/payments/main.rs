//! A checkout with all three layers of defence: the key, the order's lock, and a unique index.
//!
//! `cargo run --example payments`. With `REDIS_URL` it keeps its keys in Redis; `PORT` moves it.

mod bank;
mod ledger;
mod login;

use std::error::Error;

use actix_web::error::{ErrorBadRequest, ErrorNotFound};
use actix_web::http::StatusCode;
use actix_web::middleware::from_fn;
use actix_web::web::{self, Data, Html, Json, Path, ReqData};
use actix_web::{App, HttpMessage, HttpServer, Responder, Result, get, post};
use idempotent_runtime::{Attempt, Idempotency, MemoryStore, RedisStore, Uuid, idempotent};
use serde::Deserialize;

use self::bank::Bank;
use self::ledger::{Ledger, Opened};
use self::login::Login;

#[derive(Deserialize)]
struct Checkout {
    order: i64,
    cents: i64,
    card: String,
}

// Layer 1, the key: a retry gets the first answer.
// Layer 2, the lock: clicks with different keys, or with none, take turns on the order.
#[post("/payments")]
#[idempotent(ttl = "24h", scope = "user", lock = ("order", checkout.order), wait = "5s")]
async fn pay(
    checkout: Json<Checkout>,
    login: ReqData<Login>,
    ledger: Data<Ledger>,
    bank: Data<Bank>,
    attempt: Attempt,
) -> Result<impl Responder> {
    let order = ledger.order(checkout.order, login.user_id).await?.ok_or_else(|| ErrorNotFound("no such order"))?;
    if checkout.cents != order.cents {
        return Err(ErrorBadRequest("the amount is not the order's"));
    }
    // Layer 3, the unique index: it holds even if the store has lost everything.
    let payment = match ledger.open_payment(order.id).await? {
        Opened::New(payment) => payment,
        Opened::Existing(payment) => return Ok((Json(payment), StatusCode::OK)),
    };

    // From here on, an error must not free the key: the money may have moved.
    attempt.effect_started();
    Ok(match bank.charge(&order, &checkout.card, attempt.downstream_key("charge")).await {
        Some(receipt) => (Json(ledger.mark_paid(payment.id, &receipt).await?), StatusCode::CREATED),
        None => (Json(ledger.mark_failed(payment.id).await?), StatusCode::PAYMENT_REQUIRED),
    })
}

#[post("/orders")]
async fn new_order(login: ReqData<Login>, ledger: Data<Ledger>) -> Result<impl Responder> {
    Ok(Json(ledger.new_order(login.user_id).await?))
}

#[get("/orders/{id}")]
async fn show_order(
    id: Path<i64>,
    login: ReqData<Login>,
    ledger: Data<Ledger>,
    bank: Data<Bank>,
) -> Result<impl Responder> {
    let order = ledger.order(*id, login.user_id).await?.ok_or_else(|| ErrorNotFound("no such order"))?;
    Ok(Json(serde_json::json!({ "payments": ledger.payments(order.id).await?, "charges": bank.charges(&order) })))
}

#[actix_web::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let builder = match std::env::var("REDIS_URL") {
        Ok(url) => Idempotency::builder(RedisStore::connect(url).await?),
        Err(_) => Idempotency::builder(MemoryStore::new()),
    };
    let idempotency = builder.user(|req| req.extensions().get::<Login>().map(|login| login.user_id)).build();
    let shutdown = idempotency.drain_on_signal();
    let (ledger, bank) = (Data::new(Ledger::open().await?), Data::new(Bank::default()));

    let address = format!("127.0.0.1:{}", std::env::var("PORT").unwrap_or("8080".into()));
    let server = HttpServer::new(move || {
        let api = web::scope("").wrap(from_fn(login::require));
        App::new()
            .app_data(idempotency.clone())
            .app_data(ledger.clone())
            .app_data(bank.clone())
            .route("/", web::get().to(async || Html::new(include_str!("page.html"))))
            .service(api.service((pay, new_order, show_order, login::log_out)))
    });
    let server = server.shutdown_signal(shutdown).bind(&address)?;
    print_tour(&address);
    Ok(server.run().await?)
}

fn print_tour(address: &str) {
    let key = Uuid::new_v4();
    println!("Open http://{address}, or try these:");
    for (what, cents) in [("A charge", 4200), ("Its replay", 4200), ("The same key with another amount: 422", 1)] {
        println!("\n# {what}");
        println!("curl -i http://{address}/payments -H 'Authorization: Bearer demo' -H 'Idempotency-Key: {key}' \\");
        println!(r#"  -H 'Content-Type: application/json' -d '{{"order": 1, "cents": {cents}, "card": "good"}}'"#);
    }
}
