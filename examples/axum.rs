//! A payment in axum.
//!
//! `cargo run --example axum`. `PORT` moves it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Extension, Json, Router};
use idempotent_runtime::axum::{Idempotency, idempotent};
use idempotent_runtime::{MemoryStore, Steps, Uuid};

#[idempotent(ttl = "24h", scope = "user", required)]
async fn pay(State(bank): State<Bank>, mut steps: Steps, Json(cents): Json<u64>) -> Result<String, StatusCode> {
    steps.run("charge", |key| bank.charge(key, cents)).recover(|key| bank.find(key)).await
}

/// Stands in for your provider's client.
#[derive(Clone, Default)]
struct Bank(Arc<Mutex<HashMap<Uuid, String>>>);

impl Bank {
    async fn charge(&self, key: Uuid, cents: u64) -> Result<String, StatusCode> {
        let mut receipts = self.0.lock().map_err(|_| StatusCode::BAD_GATEWAY)?;
        let receipt = format!("charge {}: {cents} cents\n", receipts.len() + 1);
        receipts.insert(key, receipt.clone());
        Ok(receipt)
    }

    async fn find(&self, key: Uuid) -> Result<Option<String>, StatusCode> {
        Ok(self.0.lock().map_err(|_| StatusCode::BAD_GATEWAY)?.get(&key).cloned())
    }
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    // With more than one process, or to survive a restart, use a RedisStore or a PostgresStore.
    let idempotency = Idempotency::builder(MemoryStore::new())
        // Return the id that your login has verified. A header is safe only if your gateway sets it.
        .user(|parts| parts.headers.get("x-user-id")?.to_str().ok().map(String::from))
        .build();
    let shutdown = idempotency.drain_on_signal();
    let app = Router::new().route("/payments", post(pay)).with_state(Bank::default()).layer(Extension(idempotency));

    let address = format!("127.0.0.1:{}", std::env::var("PORT").unwrap_or("8080".into()));
    let listener = tokio::net::TcpListener::bind(&address).await?;
    println!(
        "# Run this twice\ncurl -i http://{address}/payments -H 'X-User-Id: 1' -H 'Idempotency-Key: k1' --json 4200"
    );
    axum::serve(listener, app).with_graceful_shutdown(shutdown).await
}
