//! diesel-async, with deadpool.

use std::error::Error;

use diesel::sql_types::{Binary, Text};
use diesel::{QueryResult, sql_query};
use diesel_async::pooled_connection::deadpool::{Object, Pool};
use diesel_async::{AnsiTransactionManager, AsyncPgConnection, RunQueryDsl, TransactionManager};
use idempotent_runtime::{SqlTransaction, Steps};

pub struct Transaction(Option<Object<AsyncPgConnection>>);

impl Transaction {
    pub async fn begin(pool: &Pool<AsyncPgConnection>) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let mut transaction = Self(Some(pool.get().await?));
        AnsiTransactionManager::begin_transaction(transaction.connection()).await?;
        Ok(transaction)
    }

    pub fn connection(&mut self) -> &mut AsyncPgConnection {
        self.0.as_mut().expect("it is there until the end")
    }
}

impl SqlTransaction for Transaction {
    type Error = diesel::result::Error;

    async fn execute(&mut self, sql: &str, parameters: &[&[u8]]) -> QueryResult<u64> {
        let query = parameters.iter().fold(sql_query(sql).into_boxed(), |query, bytes| query.bind::<Binary, _>(*bytes));
        Ok(query.execute(self.connection()).await? as u64)
    }

    async fn commit(mut self) -> QueryResult<()> {
        AnsiTransactionManager::commit_transaction(self.connection()).await.map(|()| self.0 = None)
    }
}

/// The connection keeps its place in the pool until it has rolled back. A statement that waits for a
/// lock goes on after its connection is closed, so closing it at once would let them pile up.
impl Drop for Transaction {
    fn drop(&mut self) {
        match (self.0.take(), tokio::runtime::Handle::try_current()) {
            // If this fails, the pool finds the connection broken, and closes it.
            (Some(mut db), Ok(runtime)) => drop(runtime.spawn(async move {
                let _ = AnsiTransactionManager::rollback_transaction(&mut *db).await;
            })),
            (db, _) => drop(db.map(Object::take)),
        }
    }
}

pub async fn book(
    steps: &mut Steps,
    pool: &Pool<AsyncPgConnection>,
    receipt: &str,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let work = || async {
        let mut db = Transaction::begin(pool).await?;
        sql_query("INSERT INTO payments (receipt) VALUES ($1)")
            .bind::<Text, _>(receipt)
            .execute(db.connection())
            .await?;
        Ok((db, ()))
    };
    steps.transaction_with("book", work).await
}
