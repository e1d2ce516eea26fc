use idempotent_runtime::idempotent;

#[idempotent(tll = "1h")]
async fn near() -> String {
    String::new()
}

#[idempotent(cache = true)]
async fn far() -> String {
    String::new()
}

fn main() {}
