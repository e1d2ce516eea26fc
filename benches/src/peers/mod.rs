//! The other contenders, each at its best: with connections that its worker drives.

mod by_hand;
mod redis;
mod workflow;

use actix_web::HttpRequest;
use actix_web::web::ServiceConfig;

pub use self::by_hand::TABLE as TABLE_BY_HAND;
pub use self::redis::valkey_store;
use crate::server::user;

pub fn configure(app: &mut ServiceConfig, contender: &str, url: &str) {
    match contender {
        "by-hand" => by_hand::configure(app, url),
        "dbos" => workflow::configure(app, url),
        _ => redis::configure(app, contender, url),
    }
}

fn scoped_key(request: &HttpRequest) -> String {
    format!("{}-{}", user(request).unwrap(), request.headers().get("idempotency-key").unwrap().to_str().unwrap())
}
