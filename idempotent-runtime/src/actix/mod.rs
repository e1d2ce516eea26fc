//! All that knows actix-web.

mod answer;
#[allow(missing_docs, missing_debug_implementations, reason = "public only for generated code")]
pub(crate) mod call;
mod extract;
mod idempotency;
mod outlive;
mod rejection;
mod request_body;
mod response_body;
mod web;

pub use self::outlive::outlive_client;
