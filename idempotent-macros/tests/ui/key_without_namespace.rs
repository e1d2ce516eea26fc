use idempotent_runtime::idempotent;

#[idempotent(key = order, scope = "user")]
async fn pay(order: String) -> String {
    order
}

fn main() {}
