//! One recipe for each client. Copy the one for yours.

pub mod with_diesel_async;
pub mod with_sqlx_0_8;
pub mod with_tokio_postgres;

#[cfg(test)]
mod tests;
