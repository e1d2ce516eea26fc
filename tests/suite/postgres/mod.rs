//! The PostgreSQL store.

mod batches;
mod bound;
mod checks;
mod gate;
mod outages;
mod pgbouncer;
mod schemas;
mod setup;
mod support;
mod transactions;
