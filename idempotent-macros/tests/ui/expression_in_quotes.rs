use idempotent_runtime::idempotent;

#[idempotent(key = "order", scope = "user", namespace = "orders")]
async fn key(order: String) -> String {
    order
}

#[idempotent(lock = "order.len()")]
async fn lock(order: String) -> String {
    order
}

#[idempotent(fingerprint = "order")]
async fn fingerprint(order: String) -> String {
    order
}

fn main() {}
