//! A payment of three steps, for the chaos run. Its providers are a Redis of their own, which counts
//! each effect in the hash `effects`.

use std::time::Duration;

use actix_web::error::{ErrorGatewayTimeout, ErrorInternalServerError as internal};
use actix_web::web::Path;
use actix_web::{HttpRequest, HttpResponse, Result};
use idempotent_runtime::{Steps, Uuid, idempotent};
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, AsyncConnectionConfig};
use tokio::sync::OnceCell;

use crate::on_actix::header;

const LAG: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
/// It can be asked about a key, and acts on every call.
const ASKABLE: &str =
    "redis.call('HSET', 'receipts', ARGV[1], ARGV[3]) redis.call('HINCRBY', 'effects', ARGV[2], 1) return ARGV[3]";
/// It acts once for each key, and cannot be asked.
const DEDUPLICATING: &str = "
    if redis.call('HSETNX', 'receipts', ARGV[1], ARGV[3]) == 1 then redis.call('HINCRBY', 'effects', ARGV[2], 1) end
    return redis.call('HGET', 'receipts', ARGV[1])";

struct Providers(MultiplexedConnection);

impl Providers {
    async fn at(url: String) -> Result<Self> {
        static CONNECTION: OnceCell<MultiplexedConnection> = OnceCell::const_new();
        let connect = async || {
            let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
            redis::Client::open(url)?.get_multiplexed_async_connection_with_config(&config).await
        };
        CONNECTION.get_or_try_init(connect).await.cloned().map(Self).map_err(internal)
    }

    /// Gives a receipt. Now and then the request is lost, and more often the reply.
    async fn act(&self, provider: &str, key: Uuid, purpose: String) -> Result<u32> {
        let (luck, receipt) = (Uuid::new_v4().as_u128() % 4000, Uuid::new_v4().as_fields().0);
        if luck == 0 {
            return Err(ErrorGatewayTimeout("the request was lost"));
        }
        let mut call = redis::cmd("EVAL");
        call.arg(provider).arg(0).arg(key.as_bytes()).arg(purpose).arg(receipt);
        let receipt = call.query_async(&mut self.0.clone()).await.map_err(internal)?;
        if luck < 20 { Err(ErrorGatewayTimeout("the reply was lost")) } else { Ok(receipt) }
    }

    async fn find(&self, key: Uuid) -> Result<Option<u32>> {
        self.0.clone().hget("receipts", key.as_bytes()).await.map_err(internal)
    }
}

#[idempotent(lease = "1s")]
pub async fn pay(request: HttpRequest, order: Path<String>, mut steps: Steps) -> Result<HttpResponse> {
    let providers = Providers::at(header(&request, "x-providers").unwrap()).await?;
    let (act, find) =
        (|provider, key, step| providers.act(provider, key, format!("{order} {step}")), |key| providers.find(key));

    let hold = steps.run("hold", |key| act(ASKABLE, key, "hold")).recover(find).lag(LAG).await?;
    let charge = steps.run("charge", |key| act(DEDUPLICATING, key, "charge")).repeatable(HOUR).await?;
    let booking = if request.headers().contains_key("x-books-in-sql") {
        let insert = sqlx::query_scalar::<_, i32>("INSERT INTO bookings (purpose) VALUES ($1) RETURNING id");
        let book = async |db: &mut sqlx::PgConnection| insert.bind(format!("{order} book")).fetch_one(db).await;
        steps.transaction("book", book).await.map_err(internal)?.unsigned_abs()
    } else {
        steps.run("book", |key| act(ASKABLE, key, "book")).recover(find).lag(LAG).await?
    };
    Ok(HttpResponse::Created().json([hold, charge, booking]))
}
