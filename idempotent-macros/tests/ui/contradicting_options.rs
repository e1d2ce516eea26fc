use idempotent_runtime::idempotent;

#[idempotent(key = order, scope = "user", namespace = "orders", header = "Key")]
async fn header(order: String) -> String {
    order
}

#[idempotent(key = order, scope = "user", namespace = "orders", required)]
async fn required(order: String) -> String {
    order
}

#[idempotent(fingerprint = (), max_request = "1MiB")]
async fn limit(order: String) -> String {
    order
}

fn main() {}
