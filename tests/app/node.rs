//! The server process of the end-to-end tests. Its arguments are a port, a folder, and a store:
//! `memory`, a URL, `sentinel URL..` or `cluster URL..`. `FRAMEWORK` may be `axum`, and each byte of
//! `SECRETS` stands for a secret that repeats it.

#[macro_use]
mod routes;

mod on_actix;
mod on_axum;
mod payment;
mod work;

use idempotent_runtime::{Builder, MemoryStore, PostgresStore, RedisStore, Store, StoreError};
use sqlx::postgres::PgPoolOptions;

use self::work::Journal;

async fn connect(store: &[&str]) -> Result<Box<dyn Store>, StoreError> {
    Ok(match store {
        ["memory"] => Box::new(MemoryStore::new()),
        ["sentinel", urls @ ..] => Box::new(RedisStore::sentinel(urls, "redis://payments").connect().await?),
        ["cluster", urls @ ..] => Box::new(RedisStore::cluster(urls).connect().await?),
        ["lazy", url] if url.starts_with("redis") => Box::new(RedisStore::builder(url).connect_lazy()?),
        [url] if url.starts_with("postgres") => {
            let pool = PgPoolOptions::new().max_connections(4).connect_lazy(url).unwrap();
            Box::new(PostgresStore::from_pool(pool).await?)
        }
        [url, replicas] => Box::new(RedisStore::builder(url).replicas(replicas.parse().unwrap()).connect().await?),
        _ => Box::new(RedisStore::connect(store[0]).await?),
    })
}

fn with_secrets<Hooks>(builder: Builder<Hooks>) -> Builder<Hooks> {
    match std::env::var("SECRETS").unwrap_or_default() {
        secrets if secrets.is_empty() => builder,
        secrets => builder.encrypt(secrets.bytes().map(|byte| [byte; 32])),
    }
}

fn main() -> std::io::Result<()> {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(std::io::stderr).init();
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let [port, folder, store @ ..] = arguments.as_slice() else { panic!("usage: node PORT FOLDER STORE..") };

    let (port, journal) = (port.parse().unwrap(), Journal::open(folder.into()));
    let store = async { connect(store).await.map_err(std::io::Error::other) };
    if std::env::var("FRAMEWORK").is_ok_and(|framework| framework == "axum") {
        tokio::runtime::Runtime::new()?.block_on(async { on_axum::serve(port, journal, store.await?).await })
    } else {
        actix_web::rt::System::new().block_on(async { on_actix::serve(port, journal, store.await?).await })
    }
}
