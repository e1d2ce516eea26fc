use idempotent_runtime::idempotent;

#[idempotent(max_request = "large")]
async fn words() -> String {
    String::new()
}

#[idempotent(max_response = "0KiB")]
async fn zero() -> String {
    String::new()
}

#[idempotent(max_response = "1GiB")]
async fn huge() -> String {
    String::new()
}

fn main() {}
