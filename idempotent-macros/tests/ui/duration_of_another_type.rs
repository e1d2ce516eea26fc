use idempotent_runtime::idempotent;

const SECONDS: u64 = 60;

#[idempotent(ttl = SECONDS)]
async fn pay() -> String {
    String::new()
}

fn main() {}
