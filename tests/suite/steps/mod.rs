//! `Steps` and the provider keys. Each rule is a story that runs on every store.

/// Runs each `async fn(Shop)` in memory on a virtual clock, and all of them at once on each real store.
macro_rules! stories {
    ($($story:ident),* $(,)?) => {
        mod memory {
            $(#[actix_web::test]
            async fn $story() {
                super::$story($crate::steps::shop::Shop::in_memory().await).await;
            })*
        }

        async fn all_stories(store: impl idempotent_runtime::Store + Clone) {
            let shop = async || $crate::steps::shop::Shop::on(store.clone()).await;
            let stories = [$(actix_web::rt::spawn($story(shop().await))),*];
            assert!(futures_util::future::join_all(stories).await.iter().all(Result::is_ok));
        }

        #[actix_web::test]
        async fn on_redis() {
            let redis = test_servers::Redis::start();
            all_stories(idempotent_runtime::RedisStore::connect(redis.url()).await.unwrap()).await;
        }

        #[actix_web::test]
        async fn on_postgres() {
            let postgres = test_servers::Postgres::start();
            all_stories(idempotent_runtime::PostgresStore::connect(postgres.url()).await.unwrap()).await;
        }
    };
}

mod bank;
mod clocks;
mod doubt;
mod ends;
mod handles;
mod interruptions;
mod locks;
mod pages;
mod provider_keys;
mod shop;
mod transactions;
mod values;
