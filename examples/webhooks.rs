//! Verifies each webhook's signature, and handles each event id once.
//!
//! `cargo run --example webhooks`. `PORT` moves it.

use std::sync::atomic::{AtomicU64, Ordering};

use actix_web::error::{ErrorBadRequest, ErrorUnauthorized};
use actix_web::web::{Bytes, Data};
use actix_web::{App, HttpRequest, HttpServer, Responder, Result, post};
use hmac::{Hmac, KeyInit, Mac};
use idempotent_runtime::{Idempotency, MemoryStore, idempotent};
use serde::Deserialize;
use sha2::Sha256;

const SECRET: &[u8] = b"shared with the sender";

#[derive(Deserialize)]
struct Event {
    id: String,
}

fn signer(body: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(SECRET).expect("HMAC takes a key of any length").chain_update(body)
}

fn verify(req: &HttpRequest, body: &[u8]) -> Result<Event> {
    let signature = req.headers().get("x-signature").and_then(|value| hex::decode(value).ok());
    signer(body).verify_slice(&signature.unwrap_or_default()).map_err(|_| ErrorUnauthorized("wrong signature"))?;
    serde_json::from_slice(body).map_err(ErrorBadRequest)
}

// The key comes out of `verify`, so a forgery is refused before it can use up an id.
// Senders retry for days, and may change a redelivery's body: hence `ttl` and `fingerprint`.
#[post("/webhooks")]
#[idempotent(key = verify(&req, &body)?.id, scope = "global", namespace = "webhooks", fingerprint = (), ttl = "7days")]
async fn receive(req: HttpRequest, body: Bytes, handled: Data<AtomicU64>) -> Result<impl Responder> {
    Ok(format!("handled as event number {}\n", handled.fetch_add(1, Ordering::Relaxed) + 1))
}

#[actix_web::main]
async fn main() -> std::io::Result<()> {
    let idempotency = Idempotency::builder(MemoryStore::new()).build();
    let (shutdown, handled) = (idempotency.drain_on_signal(), Data::new(AtomicU64::new(0)));
    let address = format!("127.0.0.1:{}", std::env::var("PORT").unwrap_or("8080".into()));
    let server =
        HttpServer::new(move || App::new().app_data(idempotency.clone()).app_data(handled.clone()).service(receive));
    let server = server.shutdown_signal(shutdown).bind(&address)?;

    let event = r#"{"id": "evt_1"}"#;
    let signature = hex::encode(signer(event.as_bytes()).finalize().into_bytes());
    for (what, signature) in [("A forgery", "00"), ("The event", &signature), ("Its redelivery", &signature)] {
        println!("# {what}\ncurl -i http://{address}/webhooks -H 'X-Signature: {signature}' -d '{event}'\n");
    }
    server.run().await
}
