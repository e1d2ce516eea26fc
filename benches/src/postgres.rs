//! PostgreSQL with its default durability.

use std::time::Duration;

use test_servers::Postgres;

use crate::case::{Case, Traffic};
use crate::compare::compare;
use crate::peers::TABLE_BY_HAND;
use crate::server::{BOOKINGS, start};

/// Beside code written by hand, and beside a workflow engine.
pub async fn peers() {
    let postgres = Postgres::with(&["max_connections=200"]);
    postgres.run(&format!("{BOOKINGS}; {TABLE_BY_HAND}"));
    let [ours, by_hand, dbos] = ["postgres", "by-hand", "dbos"].map(|contender| start(contender, &[postgres.url()]));
    let case = |name, server, path| Case::on_postgres(name, server, &postgres, path);
    let plain = [case("by hand", &by_hand, "/pay"), case("#[idempotent]", &ours, "/pay")];
    compare("First request", plain).await;
    compare("First request, one connection", plain.map(|case| Case { connections: 1, ..case })).await;
    compare("Replay", plain.map(|case| Case { traffic: Traffic::Replay, ..case })).await;
    compare("One business write", [case("by hand", &by_hand, "/book"), case("`transaction()`", &ours, "/book")]).await;
    compare("Three steps", [case("dbos", &dbos, "/pay"), case("`Steps`", &ours, "/steps/3/30")]).await;
}

/// First requests whose keys live for 30 seconds, for ten minutes or for `MINUTES`.
pub async fn expiry() {
    const SIZES: &str = "SELECT count(*), count(*) FILTER (WHERE expires_at < now()),
        pg_table_size('idempotency_records') >> 20, pg_indexes_size('idempotency_records') >> 20
        FROM idempotency_records";
    let postgres = Postgres::with(&[]);
    let server = start("postgres", &[postgres.url()]);
    let case = Case::on_postgres("expiry", &server, &postgres, "/expiring");
    println!("\n| minute | requests/s | rows | of them expired | table MiB | indexes MiB |\n|---|---|---|---|---|---|");
    for minute in 1..=std::env::var("MINUTES").map_or(10, |minutes| minutes.parse().unwrap()) {
        let figures = case.round(&case.source().await, Duration::from_secs(60)).await;
        println!("| {minute} | {:.0} | {} |", figures.rate, postgres.run(SIZES).replace('|', " | "));
    }
}
