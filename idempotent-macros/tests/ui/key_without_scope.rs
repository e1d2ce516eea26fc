use idempotent_runtime::idempotent;

#[idempotent(key = order, namespace = "orders")]
async fn pay(order: String) -> String {
    order
}

fn main() {}
