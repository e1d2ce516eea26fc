use idempotent_runtime::idempotent;

#[idempotent(header = "Idempotency Key")]
async fn pay() -> String {
    String::new()
}

fn main() {}
