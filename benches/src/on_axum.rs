//! The server process in axum, on one thread: the handler bare, with the attribute, or behind the peer's layer.

use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::post;
use axum::serve::ListenerExt;
use axum::{Extension, Json, Router};
use idempotent::middleware::IdempotencyLayer;
use idempotent_runtime::RedisStore;
use idempotent_runtime::axum::{Idempotency, idempotent};

use crate::peers;
use crate::server::{Order, Receipt, charge, runs};

fn user(request: &Parts) -> Option<String> {
    request.headers.get("x-user")?.to_str().ok().map(String::from)
}

async fn bare(Json(order): Json<Order>) -> (StatusCode, Json<Receipt>) {
    (StatusCode::CREATED, Json(charge(order)))
}

#[idempotent(ttl = "24h", scope = "user")]
async fn ours(order: Json<Order>) -> (StatusCode, Json<Receipt>) {
    bare(order).await
}

pub async fn serve(port: &str, contender: &str, store: &[String]) {
    let app = match (contender, store) {
        ("redis", [url]) => {
            let idempotency = Idempotency::builder(RedisStore::connect(url).await.unwrap()).user(user).build();
            Router::new().route("/pay", post(ours)).layer(Extension(idempotency))
        }
        ("idempotent", [url]) => {
            let layer = IdempotencyLayer::new(peers::valkey_store(url).await).scope(user);
            Router::new().route("/pay", post(bare)).layer(layer)
        }
        _ => Router::new().route("/pay", post(bare)),
    };
    let listener = tokio::net::TcpListener::bind(format!("127.0.0.1:{port}")).await.unwrap();
    let listener = listener.tap_io(|socket| socket.set_nodelay(true).unwrap());
    // As a make-service, the router is set up once and not for each connection.
    axum::serve(listener, app.route("/runs", post(runs)).with_state(()).into_make_service()).await.unwrap();
}
