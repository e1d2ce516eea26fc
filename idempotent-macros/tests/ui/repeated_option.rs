use idempotent_runtime::idempotent;

#[idempotent(ttl = "1h", ttl = "2h")]
async fn pay() -> String {
    String::new()
}

fn main() {}
