//! Transactions on the `PostgresStore`, which commit together with an answer or a step.

use std::ops::ControlFlow;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::PgConnection;

use super::attempt::Attempt;
use super::meet::{self, unless_stopped};
use super::probe::{self, Point};
use super::steps::Steps;
use crate::engine::{ONE_TRANSACTION, Run};
use crate::machine::Stopped;
use crate::record::Remedies;
use crate::rejection::Rejection;
use crate::store::StoreError;
use crate::store::commit::Commit;
use crate::store::postgres::{HandedIn, PostgresStore, SharedTransaction, SqlTransaction, Transaction};

const OTHER_STORE: &str =
    "a transaction needs an Idempotency built on a PostgresStore, or on a wrapper that passes `postgres()` on";

fn store_of(run: &Run) -> Result<PostgresStore, &'static str> {
    run.engine.records.store.postgres().cloned().ok_or(OTHER_STORE)
}

fn stop(run: &Run, mistake: &str) -> Stopped {
    run.tell(|attempt, now| attempt.stop(Rejection::misconfigured(mistake), now))
}

impl Attempt {
    /// A transaction that commits together with the stored answer, or not at all.
    ///
    /// The first call opens it, at READ COMMITTED, and later calls return the same one. It commits
    /// if the handler answers below 400, before a byte is sent, also for a request with no key.
    /// Any other end rolls it back. A success that cannot be confirmed as committed becomes 503,
    /// and one that can never commit becomes 500 `commit_failed`, with the cause in the log.
    ///
    /// It covers this database only. A handler that also calls another system takes [`Steps`], and
    /// uses [`Steps::transaction`].
    ///
    /// ```
    /// # use actix_web::{Responder, Result, error::ErrorInternalServerError};
    /// # use idempotent_runtime::{Attempt, idempotent};
    /// #[idempotent(on_unknown = "rerun")]
    /// async fn order(attempt: Attempt) -> Result<impl Responder> {
    ///     let mut transaction = attempt.transaction().await.map_err(ErrorInternalServerError)?;
    ///     let insert = sqlx::query("INSERT INTO orders DEFAULT VALUES");
    ///     insert.execute(&mut *transaction).await.map_err(ErrorInternalServerError)?;
    ///     Ok("ordered")
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// The database's own, or [`sqlx::Error::Configuration`] if the store is not a
    /// [`PostgresStore`](crate::PostgresStore), an earlier [`Transaction`] is still held, or the handler has ended.
    pub async fn transaction(&self) -> Result<Transaction, sqlx::Error> {
        let misuse = |mistake: &str| {
            tracing::error!("{mistake}");
            sqlx::Error::Configuration(mistake.into())
        };
        let store = store_of(&self.run).map_err(misuse)?;
        self.run.attach(|| SharedTransaction::new(store)).map_err(misuse)?.lend().await
    }

    /// Hands in a transaction of your own client, to commit together with the stored answer, or not at all.
    ///
    /// Call it once your statements have run. It then ends as [`transaction`](Self::transaction) does.
    /// On another store, or beside another transaction, it is rolled back, and the client gets `misconfigured`.
    pub fn commit_with(&self, transaction: impl SqlTransaction + 'static) {
        let mut unused = Some(transaction);
        let attached = store_of(&self.run).and_then(|store| self.run.attach(|| HandedIn::new(store, unused.take())));
        if let Some(mistake) = attached.err().or(unused.map(|_| ONE_TRANSACTION)) {
            stop(&self.run, mistake);
        }
    }
}

impl Steps {
    /// A step whose writes commit together with its value, on a [`PostgresStore`](crate::PostgresStore).
    ///
    /// It is never in doubt. An error rolls it back, and the next run starts it afresh. Once it has
    /// finished it stays, whatever the handler answers later, so a decline can be booked.
    ///
    /// ```
    /// # use actix_web::{Responder, Result, error::ErrorInternalServerError};
    /// # use idempotent_runtime::{Steps, idempotent};
    /// #[idempotent]
    /// async fn order(mut steps: Steps) -> Result<impl Responder> {
    ///     let insert = sqlx::query_scalar("INSERT INTO orders DEFAULT VALUES RETURNING id");
    ///     let id: i64 =
    ///         steps.transaction("order", async |db| insert.fetch_one(db).await).await.map_err(ErrorInternalServerError)?;
    ///     Ok(format!("order {id}"))
    /// }
    /// ```
    ///
    /// The transaction comes from the application's pool, at READ COMMITTED. If it cannot begin or
    /// commit, the handler is stopped, and the client gets 503 or `commit_failed`. On another store it gets `misconfigured`.
    ///
    /// # Errors
    ///
    /// Only those of `work`.
    pub async fn transaction<T: Serialize + DeserializeOwned, E>(
        &mut self,
        name: &str,
        work: impl AsyncFnOnce(&mut PgConnection) -> Result<T, E>,
    ) -> Result<T, E> {
        let run = &self.run;
        let step = async {
            let store = match meet(run, name)? {
                ControlFlow::Break(value) => return Ok(Ok(value)),
                ControlFlow::Continue(store) => store,
            };
            let transaction = SharedTransaction::new(store);
            let begin =
                run.engine.records.timed("begin", async { transaction.lend().await.map_err(StoreError::refused) });
            let mut connection =
                begin.await.map_err(|_| run.tell(|attempt, now| attempt.stop(Rejection::Unavailable, now)))?;
            let result = work(&mut connection).await;
            drop(connection);
            end(run, name, result, &transaction).await
        };
        unless_stopped(step.await).await
    }

    /// The same step, in a transaction of your own client.
    ///
    /// `work` begins the transaction, runs your statements, and returns it uncommitted, with the step's value.
    ///
    /// ```
    /// use idempotent_runtime::Steps;
    ///
    /// async fn book(steps: &mut Steps, pool: &sqlx::PgPool) -> sqlx::Result<i64> {
    ///     steps.transaction_with("book", || async {
    ///         let mut db = pool.begin().await?;
    ///         let id = sqlx::query_scalar("INSERT INTO orders DEFAULT VALUES RETURNING id").fetch_one(&mut *db).await?;
    ///         Ok((db, id))
    ///     }).await
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// Only those of `work`.
    pub async fn transaction_with<Db, T, E, Working>(
        &mut self,
        name: &str,
        work: impl FnOnce() -> Working,
    ) -> Result<T, E>
    where
        Db: SqlTransaction,
        T: Serialize + DeserializeOwned,
        Working: Future<Output = Result<(Db, T), E>>,
    {
        let run = &self.run;
        let step = async {
            let store = match meet(run, name)? {
                ControlFlow::Break(value) => return Ok(Ok(value)),
                ControlFlow::Continue(store) => store,
            };
            match work().await {
                Ok((transaction, value)) => end(run, name, Ok(value), &HandedIn::new(store, Some(transaction))).await,
                Err(error) => Ok(Err(error)),
            }
        };
        unless_stopped(step.await).await
    }
}

/// Gives the step's recorded value, or the store to commit it to.
fn meet<T: DeserializeOwned>(run: &Run, name: &str) -> Result<ControlFlow<T, PostgresStore>, Stopped> {
    // With no remedy, a step in doubt under this name stops the run.
    match meet::meet(run, name, Some(Remedies::default()))? {
        Ok(value) => Ok(ControlFlow::Break(value)),
        Err(_) => store_of(run).map(ControlFlow::Continue).map_err(|mistake| stop(run, mistake)),
    }
}

async fn end<T: Serialize + DeserializeOwned, E>(
    run: &Run,
    name: &str,
    result: Result<T, E>,
    transaction: &dyn Commit,
) -> Result<Result<T, E>, Stopped> {
    let (value, step) = match result {
        Ok(value) => meet::finished(run, name, true, value),
        Err(error) => {
            transaction.roll_back().await;
            return Ok(Err(error));
        }
    };
    probe::pass(run, name, Point::Inside, Duration::ZERO)?;
    run.commit(transaction, Some(step)).await?;
    probe::pass(run, name, Point::After, Duration::ZERO).map(|()| Ok(value))
}
