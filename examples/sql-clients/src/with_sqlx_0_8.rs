//! sqlx 0.8. Its transaction rolls back when it is dropped.

use idempotent_runtime::{SqlTransaction, Steps};
use sqlx::{PgPool, Postgres};

pub struct Transaction(pub sqlx::Transaction<'static, Postgres>);

impl SqlTransaction for Transaction {
    type Error = sqlx::Error;

    async fn execute(&mut self, sql: &str, parameters: &[&[u8]]) -> sqlx::Result<u64> {
        let query = parameters.iter().fold(sqlx::query(sql), |query, parameter| query.bind(*parameter));
        Ok(query.execute(&mut *self.0).await?.rows_affected())
    }

    async fn commit(self) -> sqlx::Result<()> {
        self.0.commit().await
    }
}

pub async fn book(steps: &mut Steps, pool: &PgPool, receipt: &str) -> sqlx::Result<()> {
    let work = || async {
        let mut db = pool.begin().await?;
        sqlx::query("INSERT INTO payments (receipt) VALUES ($1)").bind(receipt).execute(&mut *db).await?;
        Ok((Transaction(db), ()))
    };
    steps.transaction_with("book", work).await
}
