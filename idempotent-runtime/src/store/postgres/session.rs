//! One of the store's own connections, whose statements can be found on the server by their tag.

use std::io;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, FromRow, PgConnection, PgPool};
use uuid::Uuid;

use super::schema::Table;
use super::statements::Statements;
use crate::store::{DEADLINE, StoreError};

/// Short enough that an attempt which began in an outage does not delay the recovery for long.
const CONNECT_TIME: Duration = Duration::from_secs(3);
/// More than the store has statements.
const CACHED_STATEMENTS: usize = 32;

pub(super) struct Session {
    pub(super) connection: PgConnection,
    pub(super) tag: Tag,
}

/// An SQL comment that no other connection uses. A process id would not do: behind a pooler, a
/// connection's statements run in any process.
#[derive(Clone)]
pub(super) struct Tag(pub(super) String);

impl Tag {
    pub(super) fn random() -> Self {
        Self(format!("/* idempotent {} */ ", Uuid::new_v4().simple()))
    }
}

impl Session {
    /// With the settings of the application's pool. Unlike a pool, it fails at once and with the cause.
    pub(super) async fn open_plain(application: &PgPool, tag: Tag) -> Result<Self, StoreError> {
        let connection = within(CONNECT_TIME, connect_options(application).connect()).await.map_err(cannot_connect)?;
        Ok(Self { connection, tag })
    }

    /// Also with the pool's `after_connect` hook, which only a pool can call.
    pub(super) async fn open_with_hook(application: &PgPool, tag: Tag) -> Result<Self, StoreError> {
        let options = application.options().clone().min_connections(0).max_lifetime(None).idle_timeout(None);
        let pool = options.acquire_timeout(CONNECT_TIME).connect_lazy_with(connect_options(application));
        let mut session = Self { connection: pool.acquire().await.map_err(cannot_connect)?.detach(), tag };
        // A pooler accepts more clients than it has servers for.
        session.run("SELECT").await.map_err(cannot_connect)?;
        Ok(session)
    }

    /// Runs SQL without preparing it, which is safe behind any pooler.
    pub(super) async fn run(&mut self, sql: &str) -> sqlx::Result<Vec<PgRow>> {
        let sql = self.tagged(sql);
        within(DEADLINE, self.connection.fetch_all(sql)).await
    }

    /// As [`run`](Self::run), for SQL that gives one row.
    pub(super) async fn row<T: for<'r> FromRow<'r, PgRow>>(&mut self, sql: &str) -> sqlx::Result<T> {
        T::from_row(self.run(sql).await?.first().ok_or(sqlx::Error::RowNotFound)?)
    }

    pub(super) fn tagged(&self, sql: &str) -> AssertSqlSafe<String> {
        AssertSqlSafe([&self.tag.0, sql].concat())
    }

    pub(super) fn statements<'a>(&'a mut self, table: &'a Table) -> Statements<'a> {
        Statements { connection: &mut self.connection, tag: &self.tag.0, table }
    }
}

/// Read for each connection, to follow an application that rotates its password.
fn connect_options(application: &PgPool) -> PgConnectOptions {
    // With no cache, sqlx parses and binds an unnamed statement in two transactions, which a pooler
    // may give to two servers.
    (*application.connect_options()).clone().statement_cache_capacity(CACHED_STATEMENTS)
}

fn cannot_connect(error: sqlx::Error) -> StoreError {
    let fix = match &error {
        sqlx::Error::PoolTimedOut => "; the server may have no connection left, or `after_connect` may be failing",
        sqlx::Error::Database(error) if error.message().contains("unsupported startup parameter") => {
            "; add it to PgBouncer's ignore_startup_parameters"
        }
        _ => "",
    };
    StoreError::refused(format!("cannot connect to PostgreSQL: {error}{fix}"))
}

pub(super) async fn within<T>(time: Duration, work: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    let timed_out = |_| io::Error::new(io::ErrorKind::TimedOut, "the server did not answer in time");
    tokio::time::timeout(time, work).await.map_err(timed_out)?
}
