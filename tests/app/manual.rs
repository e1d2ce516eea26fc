//! The manual's Rust examples, compiled as documentation tests.

#![cfg(doctest)]

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => { $(#[doc = include_str!($path)] mod $name {})* };
}

pages! {
    readme: "../../README.md",
    steps: "../../docs/steps.md",
    options: "../../docs/options.md",
    rollout: "../../docs/rollout.md",
    stores: "../../docs/stores.md",
    postgres: "../../docs/postgres.md",
    guarantees: "../../docs/guarantees.md",
    encryption: "../../docs/encryption.md",
    once: "../../docs/once.md",
    axum: "../../docs/axum.md",
    operations: "../../docs/operations.md",
}
