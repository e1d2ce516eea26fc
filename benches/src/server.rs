//! The server process: one handler, bare or behind one contender.

use std::borrow::Cow;
use std::convert::Infallible;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use actix_web::web::{self, Bytes, Json, Path, PayloadConfig, ServiceConfig};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer};
use idempotent_runtime::{Attempt, Idempotency, MemoryStore, PostgresStore, RedisStore, Steps, idempotent};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgPoolOptions;
use sqlx::{PgConnection, PgPool};
use test_servers::{Process, free_port};

use crate::{on_axum, peers};

/// The size of each contender's pool on PostgreSQL.
pub const POOL_CONNECTIONS: u32 = 32;
pub const BOOKINGS: &str = "CREATE TABLE bookings (id bigserial PRIMARY KEY, reference text, amount int8)";

static RUNS: AtomicU64 = AtomicU64::new(0);

#[derive(Deserialize, Serialize)]
pub struct Order {
    order: String,
    amount: u64,
    currency: String,
    customer: String,
    capture: bool,
    description: String,
}

#[derive(Deserialize, Serialize)]
pub struct Receipt {
    id: u64,
    status: Cow<'static, str>,
    receipt_url: Cow<'static, str>,
    #[serde(flatten)]
    order: Order,
}

/// The handler that every contender runs: 200 bytes in, 300 out.
pub fn charge(order: Order) -> Receipt {
    let id = 1_000_000_000 + RUNS.fetch_add(1, Ordering::Relaxed);
    Receipt {
        id,
        status: "succeeded".into(),
        receipt_url: "https://pay.example/receipts/0123456789abcdefg".into(),
        order,
    }
}

/// The one business write of a handler that has a transaction.
pub async fn book(database: &mut PgConnection, order: &Order) {
    let insert = sqlx::query("INSERT INTO bookings (reference, amount) VALUES ($1, $2)");
    insert.bind(&order.order).bind(order.amount as i64).execute(database).await.unwrap();
}

/// Without the round trip that tests a connection before each use.
pub fn pool(url: &str) -> PgPool {
    PgPoolOptions::new().max_connections(POOL_CONNECTIONS).test_before_acquire(false).connect_lazy(url).unwrap()
}

pub fn user(request: &HttpRequest) -> Option<String> {
    request.headers().get("x-user")?.to_str().ok().map(String::from)
}

pub async fn bare(order: Json<Order>) -> HttpResponse {
    HttpResponse::Created().json(charge(order.0))
}

#[idempotent(ttl = "24h", scope = "user")]
async fn ours(order: Json<Order>) -> HttpResponse {
    bare(order).await
}

#[idempotent(ttl = "30s", scope = "user")]
async fn expiring(order: Json<Order>) -> HttpResponse {
    bare(order).await
}

#[idempotent(ttl = "24h", scope = "user", on_unknown = "rerun")]
async fn booked(order: Json<Order>, attempt: Attempt) -> HttpResponse {
    book(&mut attempt.transaction().await.unwrap(), &order).await;
    bare(order).await
}

#[idempotent(lock = ("order", order.order))]
async fn locked(order: Json<Order>) -> HttpResponse {
    bare(order).await
}

#[idempotent(key = order.order, scope = "user", namespace = "orders")]
async fn derived(order: Json<Order>) -> HttpResponse {
    bare(order).await
}

#[idempotent(lease = "1h")]
async fn endless(_order: Json<Order>) -> HttpResponse {
    std::future::pending().await
}

#[idempotent(wait = "5s")]
async fn slow(order: Json<Order>) -> HttpResponse {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(100..150))).await;
    bare(order).await
}

/// Each step's value has `size` bytes.
#[idempotent]
async fn stepped(shape: Path<(usize, usize)>, order: Json<Order>, mut steps: Steps) -> HttpResponse {
    let (count, size) = *shape;
    for step in 0..count {
        let Ok(_) = steps.run(&format!("step {step}"), async |_| Ok::<_, Infallible>("x".repeat(size))).await;
    }
    bare(order).await
}

/// The same payment as a plain function, behind a route with no attribute.
async fn once(request: HttpRequest, order: Json<Order>) -> HttpResponse {
    let idempotency = request.app_data::<Idempotency>().unwrap();
    let once = idempotency.once("payments", &order.order).scope(user(&request).unwrap()).input(&order.0);
    let order = order.0;
    HttpResponse::Created().json(once.run(async |_| Ok::<_, Infallible>(charge(order))).await.unwrap())
}

pub async fn runs() -> String {
    RUNS.load(Ordering::Relaxed).to_string()
}

#[idempotent(ttl = "1s")]
async fn echo(body: Bytes) -> HttpResponse {
    bare_echo(body).await
}

async fn bare_echo(body: Bytes) -> HttpResponse {
    RUNS.fetch_add(1, Ordering::Relaxed);
    HttpResponse::Created().body(body.to_vec())
}

/// For the benchmarks in which the disk is to play no part.
pub const IN_MEMORY: &str = "appendonly no";

fn routes(app: &mut ServiceConfig) {
    app.route("/pay", web::post().to(ours)).route("/locked", web::post().to(locked));
    app.route("/derived", web::post().to(derived)).route("/endless", web::post().to(endless));
    app.route("/expiring", web::post().to(expiring)).route("/book", web::post().to(booked));
    app.route("/steps/{count}/{size}", web::post().to(stepped)).route("/once", web::post().to(once));
    app.route("/slow", web::post().to(slow)).route("/echo", web::post().to(echo));
}

/// Arguments: port, contender, store. The contender may start with `axum ` or `sealed `.
pub async fn serve(arguments: &[String]) {
    let [port, contender, store @ ..] = arguments else { panic!("too few arguments") };
    if let Some(contender) = contender.strip_prefix("axum ") {
        return on_axum::serve(port, contender, store).await;
    }
    let sealed = contender.strip_prefix("sealed ");
    let builder = match (sealed.unwrap_or(contender), store) {
        ("redis", [url]) => Idempotency::builder(RedisStore::builder(url).allow_data_loss().connect().await.unwrap()),
        ("sentinel", urls) => {
            Idempotency::builder(RedisStore::sentinel(urls, "redis://payments").connect().await.unwrap())
        }
        ("cluster", urls) => Idempotency::builder(RedisStore::cluster(urls).connect().await.unwrap()),
        ("postgres", [url]) => Idempotency::builder(PostgresStore::from_pool(pool(url)).await.unwrap()),
        _ => Idempotency::builder(MemoryStore::with_capacity(8 << 30)),
    };
    let builder = if sealed.is_some() { builder.encrypt([[7; 32]]) } else { builder };
    let (idempotency, contender, url) =
        (builder.user(user).build(), contender.clone(), store.first().cloned().unwrap_or_default());
    let app = move || {
        let app = match contender.as_str() {
            "bare" => App::new().route("/pay", web::post().to(bare)).route("/echo", web::post().to(bare_echo)),
            "idempotent" | "actix-idempotent" | "textbook" | "by-hand" | "dbos" => {
                App::new().configure(|app| peers::configure(app, &contender, &url))
            }
            _ => App::new().app_data(idempotency.clone()).configure(routes),
        };
        app.app_data(PayloadConfig::new(2 << 20)).route("/runs", web::post().to(runs))
    };
    let server =
        HttpServer::new(app).workers(1).keep_alive(Duration::from_secs(60)).client_request_timeout(Duration::ZERO);
    server.bind(format!("127.0.0.1:{port}")).unwrap().run().await.unwrap();
}

pub fn start(contender: &str, store: &[String]) -> Process {
    let (mut command, port) = (Command::new(std::env::current_exe().unwrap()), free_port());
    command.args(["serve", &port.to_string(), contender]).args(store);
    Process::listening(command, port)
}
