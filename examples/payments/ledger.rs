//! The shop's own records, in SQLite.

use std::fmt;
use std::time::Duration;

use actix_web::error::ErrorInternalServerError as internal;
use actix_web::http::StatusCode;
use actix_web::http::header::RETRY_AFTER;
use actix_web::{HttpResponse, ResponseError, Result};
use idempotent_runtime::Uuid;
use qrcode::QrCode;
use qrcode::render::svg;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::sqlite::SqlitePoolOptions;
use sqlx::{FromRow, SqlitePool, query, query_as, query_scalar};

const SCHEMA: &str = "
    CREATE TABLE sessions (token TEXT PRIMARY KEY, user_id INTEGER NOT NULL);
    CREATE TABLE orders (id TEXT PRIMARY KEY, user_id INTEGER NOT NULL, cents INTEGER NOT NULL DEFAULT 4200);
    CREATE TABLE payments (
        id TEXT PRIMARY KEY,
        order_id TEXT NOT NULL,
        state TEXT NOT NULL DEFAULT 'pending',
        opened_at INTEGER NOT NULL DEFAULT (unixepoch()),
        qr_code TEXT
    );

    -- One live payment for an order. A declined one does not count, so the customer can try again.
    CREATE UNIQUE INDEX one_live_payment ON payments (order_id) WHERE state <> 'declined';

    INSERT INTO sessions VALUES ('demo', 1);";

#[derive(FromRow, Serialize, Deserialize)]
pub struct Order {
    pub id: String,
    pub cents: i64,
}

#[derive(FromRow, Serialize, Deserialize)]
pub struct Payment {
    id: String,
    pub state: State,
    qr_code: Option<String>,
}

#[derive(sqlx::Type, Serialize, Deserialize)]
#[sqlx(rename_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// The bank may have charged.
    Pending,
    Paid,
    Declined,
}

pub struct Ledger {
    pool: SqlitePool,
    resume_within: Duration,
}

impl Ledger {
    /// A pending payment older than `resume_within` is not handed out again, and waits for a person.
    pub async fn open(resume_within: Duration) -> sqlx::Result<Self> {
        // The database is in memory, and lives as long as its one connection.
        let options = SqlitePoolOptions::new()
            .max_connections(1)
            .idle_timeout(None)
            .max_lifetime(None)
            .test_before_acquire(false);
        let pool = options.connect("sqlite::memory:").await?;
        sqlx::raw_sql(SCHEMA).execute(&pool).await?;
        Ok(Self { pool, resume_within })
    }

    /// Gives the payment `id`, opening it if the order has room, or else the one that paid the order.
    /// It never gives another pending payment: that is [`PaymentPending`].
    pub async fn open_payment(&self, id: Uuid, order: &Order) -> Result<Payment> {
        let insert = query_as("INSERT INTO payments (id, order_id) VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING *");
        match insert.bind(id.to_string()).bind(&order.id).fetch_optional(&self.pool).await.map_err(internal)? {
            Some(opened) => Ok(opened),
            None => self.earlier_payment(id, order).await?.ok_or_else(|| PaymentPending.into()),
        }
    }

    async fn earlier_payment(&self, id: Uuid, order: &Order) -> Result<Option<Payment>> {
        let select = query_as(
            "SELECT * FROM payments
             WHERE (id = ?1 AND state = 'pending' AND unixepoch() - opened_at < ?3)
                OR (id = ?1 AND state = 'declined')
                OR (order_id = ?2 AND state = 'paid')
             ORDER BY id = ?1 DESC",
        );
        let select = select.bind(id.to_string()).bind(&order.id).bind(self.resume_within.as_secs_f64());
        select.fetch_optional(&self.pool).await.map_err(internal)
    }

    pub async fn mark_paid(&self, payment: &Payment, receipt: &str) -> Result<Payment> {
        let qr_code = QrCode::new(receipt).map_err(internal)?.render::<svg::Color<'_>>().build();
        let update = query_as("UPDATE payments SET state = 'paid', qr_code = ? WHERE id = ? RETURNING *");
        update.bind(qr_code).bind(&payment.id).fetch_one(&self.pool).await.map_err(internal)
    }

    pub async fn mark_declined(&self, payment: &Payment) -> Result<Payment> {
        let update = query_as("UPDATE payments SET state = 'declined' WHERE id = ? RETURNING *");
        update.bind(&payment.id).fetch_one(&self.pool).await.map_err(internal)
    }

    pub async fn payments(&self, order: &Order) -> Result<Vec<Payment>> {
        let select = query_as("SELECT * FROM payments WHERE order_id = ? ORDER BY rowid");
        select.bind(&order.id).fetch_all(&self.pool).await.map_err(internal)
    }

    /// The id is random: a counter would restart with the server, while pages and Redis remember.
    pub async fn new_order(&self, user: i64) -> Result<Order> {
        let insert = query_as("INSERT INTO orders (id, user_id) VALUES (?, ?) RETURNING *");
        insert.bind(Uuid::new_v4().to_string()).bind(user).fetch_one(&self.pool).await.map_err(internal)
    }

    pub async fn order(&self, id: &str, user: i64) -> Result<Option<Order>> {
        let select = query_as("SELECT * FROM orders WHERE id = ? AND user_id = ?");
        select.bind(id).bind(user).fetch_optional(&self.pool).await.map_err(internal)
    }

    pub async fn user_of(&self, token: &str) -> Result<Option<i64>> {
        query_scalar("SELECT user_id FROM sessions WHERE token = ?")
            .bind(token)
            .fetch_optional(&self.pool)
            .await
            .map_err(internal)
    }

    pub async fn end_sessions(&self, user: i64) -> Result<()> {
        query("DELETE FROM sessions WHERE user_id = ?").bind(user).execute(&self.pool).await.map(drop).map_err(internal)
    }
}

/// The order has a payment whose outcome is not known yet, and nothing was written.
///
/// It is an error and not a step's value, which would be recorded: a retry must look again.
#[derive(Debug)]
pub struct PaymentPending;

impl fmt::Display for PaymentPending {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("An earlier payment of this order has no outcome yet. Retry with the same key.")
    }
}

impl ResponseError for PaymentPending {
    fn status_code(&self) -> StatusCode {
        StatusCode::CONFLICT
    }

    fn error_response(&self) -> HttpResponse {
        let problem = json!({ "code": "payment_pending", "detail": self.to_string() });
        HttpResponse::build(self.status_code()).insert_header((RETRY_AFTER, 1)).json(problem)
    }
}
