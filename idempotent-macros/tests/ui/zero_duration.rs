use idempotent_runtime::idempotent;

#[idempotent(ttl = "0")]
async fn ttl() -> String {
    String::new()
}

#[idempotent(lease = "0s")]
async fn lease() -> String {
    String::new()
}

fn main() {}
