use idempotent_runtime::idempotent;

#[idempotent]
struct Pay;

fn main() {}
