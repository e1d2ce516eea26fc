use idempotent_runtime::idempotent;

#[idempotent(scope = user.id)]
async fn pay(order: String) -> String {
    order
}

fn main() {}
