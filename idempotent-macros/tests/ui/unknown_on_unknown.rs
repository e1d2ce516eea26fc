use idempotent_runtime::idempotent;

#[idempotent(on_unknown = "retry")]
async fn pay() -> String {
    String::new()
}

fn main() {}
