use idempotent_runtime::idempotent;

struct Shop;

impl Shop {
    #[idempotent]
    async fn pay(&self) -> String {
        String::new()
    }
}

fn main() {}
