use idempotent_runtime::idempotent;

#[idempotent]
async fn pay(order: String, _cents: u64) -> String {
    order
}

fn main() {}
