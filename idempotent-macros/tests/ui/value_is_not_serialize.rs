use idempotent_runtime::idempotent;

struct Opaque;

#[idempotent(fingerprint = Opaque)]
async fn pay() -> String {
    String::new()
}

fn main() {}
