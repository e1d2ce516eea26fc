use idempotent_runtime::idempotent;

#[idempotent(scope = "tenant")]
async fn pay() -> String {
    String::new()
}

fn main() {}
