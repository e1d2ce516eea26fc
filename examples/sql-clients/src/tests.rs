//! Each recipe goes through the same stories, on real PostgreSQL and with encryption.

use std::time::Duration;

use actix_web::rt::System;
use actix_web::web::{Data, Path, post};
use actix_web::{App, HttpResponse, test};
use diesel_async::AsyncPgConnection;
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool};
use idempotent_runtime::OnceError::Rejected;
use idempotent_runtime::store::{Bytes, Entry, Inserted, Progress, Swap, async_trait};
use idempotent_runtime::{
    Attempt, Idempotency, OnceError, PostgresStore, Rejection, SqlTransaction, Steps, StorageKey, Store, StoreError,
    idempotent,
};
use test_servers::Postgres;

use super::*;

const LEASE: Duration = Duration::from_millis(500);
const POOL: usize = 3;

trait Client: Sized + 'static {
    type Transaction: SqlTransaction + 'static;

    fn at(url: &str) -> Self;
    async fn begin(&self) -> Self::Transaction;
    async fn book(&self, steps: &mut Steps, receipt: &str) -> Result<(), ()>;

    async fn having_run(&self, statements: &[&str]) -> Self::Transaction {
        let mut transaction = self.begin().await;
        for sql in statements {
            let _ = transaction.execute(sql, &[]).await;
        }
        transaction
    }
}

impl Client for sqlx::PgPool {
    type Transaction = with_sqlx_0_8::Transaction;

    fn at(url: &str) -> Self {
        sqlx::postgres::PgPoolOptions::new().max_connections(POOL as u32).connect_lazy(url).unwrap()
    }

    async fn begin(&self) -> Self::Transaction {
        with_sqlx_0_8::Transaction(sqlx::Pool::begin(self).await.unwrap())
    }

    async fn book(&self, steps: &mut Steps, receipt: &str) -> Result<(), ()> {
        is_send(with_sqlx_0_8::book(steps, self, receipt)).await.map_err(drop)
    }
}

impl Client for deadpool_postgres::Pool {
    type Transaction = with_tokio_postgres::Transaction;

    fn at(url: &str) -> Self {
        Self::builder(deadpool_postgres::Manager::new(url.parse().unwrap(), tokio_postgres::NoTls))
            .max_size(POOL)
            .build()
            .unwrap()
    }

    async fn begin(&self) -> Self::Transaction {
        Self::Transaction::begin(self).await.unwrap()
    }

    async fn book(&self, steps: &mut Steps, receipt: &str) -> Result<(), ()> {
        is_send(with_tokio_postgres::book(steps, self, receipt)).await.map_err(drop)
    }
}

impl Client for deadpool::Pool<AsyncPgConnection> {
    type Transaction = with_diesel_async::Transaction;

    fn at(url: &str) -> Self {
        Self::builder(AsyncDieselConnectionManager::new(url)).max_size(POOL).build().unwrap()
    }

    async fn begin(&self) -> Self::Transaction {
        Self::Transaction::begin(self).await.unwrap()
    }

    async fn book(&self, steps: &mut Steps, receipt: &str) -> Result<(), ()> {
        is_send(with_diesel_async::book(steps, self, receipt)).await.map_err(drop)
    }
}

fn is_send<T: Send>(future: T) -> T {
    future
}

/// A wrapper that keeps transactions.
struct Wrapper(PostgresStore);

#[async_trait]
impl Store for Wrapper {
    async fn insert(&self, key: StorageKey, value: Bytes, life: Duration) -> Result<Inserted, StoreError> {
        self.0.insert(key, value, life).await
    }

    async fn read(&self, key: StorageKey) -> Result<Option<Entry>, StoreError> {
        self.0.read(key).await
    }

    async fn swap(&self, key: StorageKey, swap: Swap) -> Result<bool, StoreError> {
        self.0.swap(key, swap).await
    }

    async fn scan(&self, prefix: &[u8], progress: Progress<'_>) -> Result<Vec<StorageKey>, StoreError> {
        self.0.scan(prefix, progress).await
    }

    fn postgres(&self) -> Option<&PostgresStore> {
        self.0.postgres()
    }
}

async fn server(url: &str) -> Idempotency {
    Idempotency::builder(Wrapper(PostgresStore::connect(url).await.unwrap())).encrypt([[7; 32]]).lease(LEASE).build()
}

struct Shop<C> {
    postgres: Postgres,
    client: Data<C>,
}

impl<C: Client> Shop<C> {
    fn open() -> Self {
        let postgres = Postgres::start();
        postgres.run("CREATE TABLE payments (receipt text UNIQUE DEFERRABLE INITIALLY DEFERRED)");
        Self { client: Data::new(C::at(&postgres.url())), postgres }
    }

    fn payments(&self) -> String {
        self.postgres.run("SELECT coalesce(string_agg(receipt, ' ' ORDER BY receipt), '') FROM payments")
    }
}

async fn a_step_commits_once_with_its_record<C: Client>() {
    let shop = Shop::<C>::open();
    let (idempotency, client) = (server(&shop.postgres.url()).await, &shop.client);
    for (receipt, end) in [("first", Err(())), ("second", Ok(())), ("third", Ok(()))] {
        let call = idempotency
            .once("orders", 1)
            .global()
            .steps(async |mut steps| client.book(&mut steps, receipt).await.and(end));
        assert_eq!(call.await.is_ok(), end.is_ok());
    }
    assert_eq!(shop.payments(), "first");
}

async fn a_stale_owner_commits_nothing<C: Client>() {
    let shop = Shop::<C>::open();
    let (url, client) = (shop.postgres.url(), &shop.client);
    let on_another_server = async || {
        let (client, retry) = (C::at(&url), server(&url).await.once("orders", 1).global().wait(60 * LEASE));
        retry.steps(async |mut steps| client.book(&mut steps, "next").await).await.unwrap();
    };
    let call = server(&url).await.once("orders", 1).global().steps(async |mut steps| {
        let work = || async {
            let transaction = client.having_run(&["INSERT INTO payments VALUES ('stale')"]).await;
            // This thread is frozen meanwhile, so only the fence can tell it that it has lost the key.
            std::thread::scope(|scope| _ = scope.spawn(|| System::new().block_on(on_another_server())));
            Ok::<_, ()>((transaction, ()))
        };
        steps.transaction_with("book", work).await
    });
    assert_eq!((call.await, shop.payments()), (Err(Rejected(Rejection::Unavailable)), "next".into()));
    let open = "SELECT count(*) FROM pg_stat_activity WHERE state LIKE 'idle in transaction%'";
    for _ in 0..500 {
        if shop.postgres.run(open) == "0" {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("the transaction is not rolled back");
}

async fn a_transaction_that_cannot_take_the_fence_commits_nothing<C: Client>() {
    const INSERT: &str = "INSERT INTO payments VALUES ('wrong')";
    let (shop, bare, with_table) = (Shop::<C>::open(), Shop::<C>::open(), Shop::<C>::open());
    with_table.postgres.run(PostgresStore::SCHEMA);
    let idempotency = server(&shop.postgres.url()).await;
    let cases: [(&Shop<C>, &[&str], Rejection); 6] = [
        (&bare, &[INSERT], Rejection::CommitFailed),
        (&with_table, &[INSERT], Rejection::CommitFailed),
        (&shop, &["ROLLBACK"], Rejection::CommitFailed),
        (&shop, &["ROLLBACK", "BEGIN ISOLATION LEVEL SERIALIZABLE", INSERT], Rejection::CommitFailed),
        (&shop, &[INSERT, "SELECT 1 / 0"], Rejection::Unavailable),
        (&shop, &[INSERT, INSERT], Rejection::Unavailable),
    ];
    for (key, (database, statements, rejection)) in cases.into_iter().enumerate() {
        let call = idempotency.once("orders", key).global().steps(async |mut steps| {
            steps.transaction_with("book", || async { Ok((database.client.having_run(statements).await, ())) }).await
        });
        assert_eq!(call.await, Err::<(), OnceError<()>>(Rejected(rejection)), "{statements:?}");
        assert!(!database.payments().contains("wrong"), "{statements:?}");

        let (client, receipt) = (&shop.client, key.to_string());
        let retry = idempotency.once("orders", key).global().wait(60 * LEASE);
        retry.steps(async |mut steps| client.book(&mut steps, &receipt).await).await.unwrap();
    }
    assert_eq!(shop.payments(), "0 1 2 3 4 5");
}

async fn cancelled_calls_stay_within_the_pool<C: Client>() {
    let shop = Shop::<C>::open();
    let (idempotency, client) = (server(&shop.postgres.url()).await, &shop.client);
    let pay = |key: usize| idempotency.once("orders", key).global().wait(60 * LEASE);
    let blocker = client.having_run(&["LOCK TABLE payments"]).await;
    for key in 0..3 * POOL {
        let call = pay(key).timeout(LEASE / 2).steps(async |mut steps| client.book(&mut steps, "cancelled").await);
        assert_eq!(call.await, Err(Rejected(Rejection::TimedOut)));
    }
    let waiting = shop.postgres.run("SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'");
    assert!((1..POOL).contains(&waiting.parse::<usize>().unwrap()), "{waiting}");

    drop(blocker);
    for key in 0..POOL {
        pay(key).steps(async |mut steps| client.book(&mut steps, &key.to_string()).await).await.unwrap();
    }
    assert_eq!(shop.payments(), "0 1 2");
}

async fn an_answer_commits_with_its_record<C: Client>() {
    #[idempotent(scope = "global", on_unknown = "rerun")]
    async fn pay<C: Client>(path: Path<(u16, usize)>, client: Data<C>, attempt: Attempt) -> HttpResponse {
        let (status, transactions) = path.into_inner();
        // The record changes while the handler runs.
        attempt.downstream_key("charge");
        for _ in 0..transactions {
            attempt.commit_with(client.having_run(&[&format!("INSERT INTO payments VALUES ({status})")]).await);
        }
        tokio::time::sleep(LEASE).await;
        HttpResponse::new(status.try_into().unwrap())
    }
    let shop = Shop::<C>::open();
    let app = App::new().app_data(server(&shop.postgres.url()).await).app_data(shop.client.clone());
    let app = test::init_service(app.route("/{status}/{transactions}", post().to(pay::<C>))).await;
    for (path, status) in [("/201/1", 201), ("/201/1", 201), ("/402/1", 402), ("/500/1", 500), ("/200/2", 500)] {
        let request = test::TestRequest::post().uri(path).insert_header(("idempotency-key", path));
        assert_eq!(test::call_service(&app, request.to_request()).await.status(), status, "{path}");
    }
    test::call_service(&app, test::TestRequest::post().uri("/202/1").to_request()).await;
    assert_eq!(shop.payments(), "201 202");
}

macro_rules! with_each_client {
    ($($story:ident),*) => {$(
        mod $story {
            use super::*;

            #[actix_web::test]
            async fn sqlx_0_8() {
                $story::<sqlx::PgPool>().await;
            }

            #[actix_web::test]
            async fn tokio_postgres() {
                $story::<deadpool_postgres::Pool>().await;
            }

            #[actix_web::test]
            async fn diesel_async() {
                $story::<deadpool::Pool<AsyncPgConnection>>().await;
            }
        }
    )*};
}

with_each_client!(
    a_step_commits_once_with_its_record,
    a_stale_owner_commits_nothing,
    a_transaction_that_cannot_take_the_fence_commits_nothing,
    cancelled_calls_stay_within_the_pool,
    an_answer_commits_with_its_record
);
