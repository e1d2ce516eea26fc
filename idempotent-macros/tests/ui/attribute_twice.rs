use idempotent_runtime::idempotent;

#[idempotent]
#[idempotent(ttl = "1h")]
async fn pay() -> String {
    String::new()
}

fn main() {}
