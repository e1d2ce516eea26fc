//! The attribute for axum. Its options, [`Steps`](crate::Steps), [`Attempt`](crate::Attempt), hooks and
//! answers are those of actix-web, and the two replay each other's keys.
//!
//! ```no_run
//! use axum::{Extension, Json, Router, http::request::Parts, response::IntoResponse, routing::post};
//! use idempotent_runtime::MemoryStore;
//! use idempotent_runtime::axum::{Idempotency, idempotent};
//!
//! #[derive(Clone)]
//! struct Login { user_id: u64 }
//!
//! #[idempotent(ttl = "24h", scope = "user")]
//! async fn pay(Json(cents): Json<u64>) -> impl IntoResponse {
//!     format!("charged {cents}")
//! }
//!
//! #[tokio::main]
//! async fn main() -> std::io::Result<()> {
//!     let idempotency = Idempotency::builder(MemoryStore::new())
//!         .user(|parts: &Parts| parts.extensions.get::<Login>().map(|login| login.user_id))
//!         .build();
//!     let shutdown = idempotency.drain_on_signal();
//!     let app = Router::new().route("/payments", post(pay)).layer(Extension(idempotency));
//!     let listener = tokio::net::TcpListener::bind("127.0.0.1:8080").await?;
//!     axum::serve(listener, app).with_graceful_shutdown(shutdown).await
//! }
//! ```

mod answer;
#[allow(missing_docs, missing_debug_implementations, reason = "public only for generated code")]
pub(crate) mod call;
mod extract;
mod idempotency;
mod outlive;
mod response_body;
mod web;

/// Its options are those of the attribute for actix-web, in the [crate's documentation](crate#options).
///
#[doc(inline)]
pub use idempotent_macros::idempotent_axum as idempotent;

pub use self::idempotency::{Builder, Idempotency};
pub use self::outlive::outlive_client;
