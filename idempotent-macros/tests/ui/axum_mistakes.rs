use idempotent_runtime::axum::idempotent;
use idempotent_runtime::{Attempt, Steps};

#[idempotent(tll = "24h")]
async fn unknown_option() {}

#[idempotent(key = order, scope = "user")]
async fn key_without_namespace(order: String) -> String {
    order
}

#[idempotent]
async fn steps_and_attempt(_: Steps, _: Attempt) {}

#[idempotent]
fn not_async() {}

#[idempotent(lock = order)]
async fn value_is_not_display(order: axum::Json<u8>) {}

#[idempotent]
async fn return_type_is_no_response() -> u8 {
    0
}

fn main() {}
