//! Transfers between accounts. Each commits together with its answer, so that even after a crash
//! a retry either gets that answer or safely runs again.
//!
//! `DATABASE_URL=postgres://.. cargo run --example ledger`. `PORT` moves it.

use std::error::Error;

use actix_web::error::{ErrorInternalServerError, ErrorNotFound, ErrorUnprocessableEntity};
use actix_web::web::Json;
use actix_web::{App, HttpServer, Responder, Result, post};
use idempotent_runtime::{Attempt, Idempotency, PostgresStore, Uuid, idempotent};
use serde::Deserialize;
use sqlx::{PgPool, query, query_scalar};

const SCHEMA: &str = "
    SELECT pg_advisory_xact_lock(1);
    CREATE TABLE IF NOT EXISTS accounts (id int8 PRIMARY KEY, cents int8 NOT NULL CHECK (cents >= 0));
    CREATE TABLE IF NOT EXISTS transfers (
        id bigserial PRIMARY KEY, source int8, target int8, cents int8 CHECK (cents > 0), memo text);
    INSERT INTO accounts SELECT id, 1000000 FROM generate_series(1, 100) AS id ON CONFLICT DO NOTHING;";

#[derive(Deserialize)]
struct Transfer {
    source: i64,
    target: i64,
    cents: i64,
    memo: String,
}

// A real service takes the scope from its login, and checks that the caller owns the source.
#[post("/transfers")]
#[idempotent(required, scope = transfer.source, on_unknown = "rerun", lease = "2s")]
async fn send(Json(transfer): Json<Transfer>, attempt: Attempt) -> Result<impl Responder> {
    let Transfer { source, target, cents, memo } = transfer;
    let mut transaction = attempt.transaction().await.map_err(to_answer)?;

    let insert =
        query_scalar("INSERT INTO transfers (source, target, cents, memo) VALUES ($1, $2, $3, $4) RETURNING id");
    let id: i64 = insert
        .bind(source)
        .bind(target)
        .bind(cents)
        .bind(memo)
        .fetch_one(&mut *transaction)
        .await
        .map_err(to_answer)?;

    // The lower account first, so that opposite transfers cannot deadlock.
    let mut changes = [(source, -cents), (target, cents)];
    changes.sort();
    for (account, change) in changes {
        let update = query("UPDATE accounts SET cents = cents + $2 WHERE id = $1").bind(account).bind(change);
        if update.execute(&mut *transaction).await.map_err(to_answer)?.rows_affected() == 0 {
            return Err(ErrorNotFound("no such account"));
        }
    }
    Ok(Json(serde_json::json!({ "transfer": id })))
}

/// Any error rolls the transaction back. A 4xx is then replayed, and after a 5xx a retry runs.
fn to_answer(error: sqlx::Error) -> actix_web::Error {
    match error.as_database_error() {
        Some(error) if error.is_check_violation() => {
            ErrorUnprocessableEntity("the amount is not positive, or not covered")
        }
        _ => ErrorInternalServerError("the database failed"),
    }
}

#[actix_web::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = std::env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL to a PostgreSQL database")?;
    let pool = PgPool::connect(&url).await?;
    sqlx::raw_sql(SCHEMA).execute(&pool).await?;
    let idempotency = Idempotency::builder(PostgresStore::from_pool(pool).await?).build();
    let shutdown = idempotency.drain_on_signal();

    let address = format!("127.0.0.1:{}", std::env::var("PORT").unwrap_or("8080".into()));
    let server = HttpServer::new(move || App::new().app_data(idempotency.clone()).service(send));
    let server = server.shutdown_signal(shutdown).bind(&address)?;
    println!("# Send this twice:\ncurl -i http://{address}/transfers -H 'Idempotency-Key: {}' \\", Uuid::new_v4());
    println!(
        r#"  -H 'Content-Type: application/json' -d '{{"source": 1, "target": 2, "cents": 500, "memo": "rent"}}'"#
    );
    Ok(server.run().await?)
}
