//! PostgreSQL by hand: insert the key, run, and store the answer, in one transaction.

use actix_web::web::{self, Bytes, Data, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse};
use sha2::{Digest, Sha256};
use sqlx::PgPool;

use super::scoped_key;
use crate::server::{Order, book, charge, pool};

/// The answer changes no indexed column, so its update can be HOT.
pub const TABLE: &str = "
    CREATE TABLE IF NOT EXISTS request_keys (
        key text COLLATE \"C\" PRIMARY KEY, fingerprint bytea NOT NULL, answer bytea,
        created_at timestamptz NOT NULL DEFAULT now());
    CREATE INDEX IF NOT EXISTS request_keys_created_at ON request_keys (created_at)";
const CLAIM: &str = "INSERT INTO request_keys (key, fingerprint) VALUES ($1, $2) ON CONFLICT DO NOTHING";
const STORE: &str = "UPDATE request_keys SET answer = $2 WHERE key = $1";
const FIND: &str = "SELECT answer FROM request_keys WHERE key = $1 AND fingerprint = $2";

pub fn configure(app: &mut ServiceConfig, url: &str) {
    app.app_data(Data::new(pool(url)));
    app.route("/pay", web::post().to(|request, body, pool| pay(request, body, pool, false)));
    app.route("/book", web::post().to(|request, body, pool| pay(request, body, pool, true)));
}

async fn pay(request: HttpRequest, body: Bytes, pool: Data<PgPool>, books: bool) -> HttpResponse {
    let (key, fingerprint) = (scoped_key(&request), Sha256::digest(&body));
    let mut transaction = pool.begin().await.unwrap();
    let claim = sqlx::query(CLAIM).bind(&key).bind(&fingerprint[..]).execute(&mut *transaction).await.unwrap();
    let answer = if claim.rows_affected() == 1 {
        let order: Order = serde_json::from_slice(&body).unwrap();
        if books {
            book(&mut transaction, &order).await;
        }
        let answer = serde_json::to_vec(&charge(order)).unwrap();
        sqlx::query(STORE).bind(&key).bind(&answer).execute(&mut *transaction).await.unwrap();
        Some(answer)
    } else {
        sqlx::query_scalar(FIND).bind(&key).bind(&fingerprint[..]).fetch_optional(&mut *transaction).await.unwrap()
    };
    transaction.commit().await.unwrap();
    match answer {
        Some(answer) => HttpResponse::Created().content_type("application/json").body(answer),
        None => HttpResponse::UnprocessableEntity().finish(),
    }
}
