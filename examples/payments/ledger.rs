//! The shop's own records, in SQLite.

use actix_web::Result;
use actix_web::error::ErrorInternalServerError as internal;
use qrcode::QrCode;
use qrcode::render::svg;
use serde::Serialize;
use sqlx::sqlite::SqlitePoolOptions;
use sqlx::{FromRow, SqlitePool, query, query_as, query_scalar};

const SCHEMA: &str = "
    CREATE TABLE sessions (token TEXT PRIMARY KEY, user_id INTEGER NOT NULL);
    CREATE TABLE orders (id INTEGER PRIMARY KEY, user_id INTEGER NOT NULL, cents INTEGER NOT NULL DEFAULT 4200);
    CREATE TABLE payments (id INTEGER PRIMARY KEY, order_id INTEGER NOT NULL, state TEXT NOT NULL, qr_code TEXT);

    -- One live payment for an order. A failed one does not count, so the customer can try again.
    CREATE UNIQUE INDEX one_live_payment ON payments (order_id) WHERE state <> 'failed';

    INSERT INTO sessions VALUES ('demo', 1);
    INSERT INTO orders (user_id) VALUES (1);";

#[derive(FromRow, Serialize)]
pub struct Order {
    pub id: i64,
    pub cents: i64,
}

#[derive(FromRow, Serialize)]
pub struct Payment {
    pub id: i64,
    state: String,
    qr_code: Option<String>,
}

pub enum Opened {
    New(Payment),
    Existing(Payment),
}

pub struct Ledger(SqlitePool);

impl Ledger {
    pub async fn open() -> sqlx::Result<Self> {
        // The database is in memory, and lives as long as its one connection.
        let options = SqlitePoolOptions::new()
            .max_connections(1)
            .idle_timeout(None)
            .max_lifetime(None)
            .test_before_acquire(false);
        let pool = options.connect("sqlite::memory:").await?;
        sqlx::raw_sql(SCHEMA).execute(&pool).await?;
        Ok(Self(pool))
    }

    pub async fn open_payment(&self, order: i64) -> Result<Opened> {
        let insert = query_as("INSERT INTO payments (order_id, state) VALUES (?, 'pending') RETURNING *").bind(order);
        match insert.fetch_one(&self.0).await {
            Err(sqlx::Error::Database(error)) if error.is_unique_violation() => {
                let live = query_as("SELECT * FROM payments WHERE order_id = ? AND state <> 'failed'").bind(order);
                live.fetch_one(&self.0).await.map(Opened::Existing).map_err(internal)
            }
            inserted => inserted.map(Opened::New).map_err(internal),
        }
    }

    pub async fn mark_paid(&self, payment: i64, receipt: &str) -> Result<Payment> {
        let qr_code = QrCode::new(receipt).map_err(internal)?.render::<svg::Color<'_>>().build();
        let update = query_as("UPDATE payments SET state = 'paid', qr_code = ? WHERE id = ? RETURNING *");
        update.bind(qr_code).bind(payment).fetch_one(&self.0).await.map_err(internal)
    }

    pub async fn mark_failed(&self, payment: i64) -> Result<Payment> {
        let update = query_as("UPDATE payments SET state = 'failed' WHERE id = ? RETURNING *");
        update.bind(payment).fetch_one(&self.0).await.map_err(internal)
    }

    pub async fn payments(&self, order: i64) -> Result<Vec<Payment>> {
        query_as("SELECT * FROM payments WHERE order_id = ?").bind(order).fetch_all(&self.0).await.map_err(internal)
    }

    pub async fn new_order(&self, user: i64) -> Result<Order> {
        query_as("INSERT INTO orders (user_id) VALUES (?) RETURNING *")
            .bind(user)
            .fetch_one(&self.0)
            .await
            .map_err(internal)
    }

    pub async fn order(&self, id: i64, user: i64) -> Result<Option<Order>> {
        let select = query_as("SELECT * FROM orders WHERE id = ? AND user_id = ?");
        select.bind(id).bind(user).fetch_optional(&self.0).await.map_err(internal)
    }

    pub async fn user_of(&self, token: &str) -> Result<Option<i64>> {
        query_scalar("SELECT user_id FROM sessions WHERE token = ?")
            .bind(token)
            .fetch_optional(&self.0)
            .await
            .map_err(internal)
    }

    pub async fn end_sessions(&self, user: i64) -> Result<()> {
        query("DELETE FROM sessions WHERE user_id = ?").bind(user).execute(&self.0).await.map(drop).map_err(internal)
    }
}
