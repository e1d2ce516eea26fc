use idempotent_runtime::idempotent;

#[idempotent(ttl = 24)]
async fn number() -> String {
    String::new()
}

#[idempotent(ttl)]
async fn bare() -> String {
    String::new()
}

#[idempotent(required = true)]
async fn flag() -> String {
    String::new()
}

#[idempotent(ttl("1h"))]
async fn call() -> String {
    String::new()
}

#[idempotent("24h")]
async fn unnamed() -> String {
    String::new()
}

#[idempotent(crate = "not a path")]
async fn path() -> String {
    String::new()
}

fn main() {}
