use idempotent_runtime::idempotent;

#[idempotent(namespace = "")]
async fn pay() -> String {
    String::new()
}

fn main() {}
