use idempotent_runtime::idempotent;

#[idempotent(ttl = "soon")]
async fn words() -> String {
    String::new()
}

#[idempotent(ttl = "24")]
async fn no_unit() -> String {
    String::new()
}

#[idempotent(wait = "5M")]
async fn months() -> String {
    String::new()
}

#[idempotent(ttl = "100years")]
async fn huge() -> String {
    String::new()
}

fn main() {}
