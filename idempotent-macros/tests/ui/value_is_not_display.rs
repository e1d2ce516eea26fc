use idempotent_runtime::idempotent;

#[idempotent(lock = ("order", order.as_bytes()))]
async fn pay(order: String) -> String {
    order
}

fn main() {}
