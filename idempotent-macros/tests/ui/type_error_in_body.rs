use idempotent_runtime::idempotent;

#[idempotent(lock = order)]
async fn pay(order: String) -> String {
    let _cents: u64 = "many";
    order
}

fn main() {}
