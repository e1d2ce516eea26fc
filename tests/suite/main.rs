//! The end-to-end tests, in one program so that they link once.

#[macro_use]
mod support;

mod answers;
mod axum;
mod chaos;
mod checkout;
mod cli;
mod consumer;
mod crashes;
mod defaults;
mod encryption;
mod expressions;
mod fingerprints;
mod handlers;
mod hangs;
mod keys;
mod ledger;
mod locks;
mod manual;
mod neighbours;
mod once;
mod operator;
mod options;
mod outages;
mod overload;
mod postgres;
mod redis;
mod setup;
mod simulation;
mod steps;
mod store_calls;
mod telemetry;
mod transport;
mod upgrade;
mod uploads;
mod webhooks;
