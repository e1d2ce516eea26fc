use idempotent_runtime::idempotent;

#[idempotent(scope = ())]
async fn pay() -> String {
    String::new()
}

fn main() {}
