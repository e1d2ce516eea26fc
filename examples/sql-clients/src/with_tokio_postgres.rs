//! tokio-postgres, with deadpool. Its own transaction borrows the connection, so this one owns it.

use deadpool_postgres::{Object, Pool, PoolError};
use idempotent_runtime::{SqlTransaction, Steps};
use tokio_postgres::types::ToSql;

pub struct Transaction(Option<Object>);

impl Transaction {
    pub async fn begin(pool: &Pool) -> Result<Self, PoolError> {
        let transaction = Self(Some(pool.get().await?));
        transaction.client().batch_execute("BEGIN").await?;
        Ok(transaction)
    }

    pub fn client(&self) -> &tokio_postgres::Client {
        self.0.as_ref().expect("it is there until the end")
    }
}

impl SqlTransaction for Transaction {
    type Error = tokio_postgres::Error;

    async fn execute(&mut self, sql: &str, parameters: &[&[u8]]) -> Result<u64, Self::Error> {
        self.client().execute_raw(sql, parameters.iter().map(|parameter| parameter as &dyn ToSql)).await
    }

    async fn commit(mut self) -> Result<(), Self::Error> {
        self.client().batch_execute("COMMIT").await.map(|()| self.0 = None)
    }
}

/// The connection keeps its place in the pool until it has rolled back. A statement that waits for a
/// lock goes on after its connection is closed, so closing it at once would let them pile up.
impl Drop for Transaction {
    fn drop(&mut self) {
        match (self.0.take(), tokio::runtime::Handle::try_current()) {
            (Some(client), Ok(runtime)) => drop(runtime.spawn(async move {
                let _ = client.batch_execute("ROLLBACK").await.map_err(|_| Object::take(client));
            })),
            (client, _) => drop(client.map(Object::take)),
        }
    }
}

pub async fn book(steps: &mut Steps, pool: &Pool, receipt: &str) -> Result<(), PoolError> {
    let work = || async {
        let db = Transaction::begin(pool).await?;
        db.client().execute("INSERT INTO payments (receipt) VALUES ($1)", &[&receipt]).await?;
        Ok((db, ()))
    };
    steps.transaction_with("book", work).await
}
