//! The store's own connections, which no handler can use up.

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use sqlx::pool::PoolConnection;
use sqlx::{PgConnection, PgPool, Postgres};
use tokio::sync::Semaphore;

use crate::store::{DEADLINE, StoreError};

/// Each is held for one short statement, so a few serve thousands of requests a second.
const MAX_CONNECTIONS: u32 = 8;

type Statement<A, T> = for<'a> fn(&'a mut PgConnection, &'a A) -> BoxFuture<'a, sqlx::Result<T>>;

pub(super) struct Connections {
    pool: PgPool,
    /// Kept back from the pool, which would spend a round trip on a ping at every return.
    idle: Mutex<Vec<PoolConnection<Postgres>>>,
    turns: Semaphore,
}

/// A connection whose statement is under way. Dropped, it is closed: back in the pool it would
/// take up its place until a frozen server answered.
struct Busy(Option<PoolConnection<Postgres>>);

impl Drop for Busy {
    fn drop(&mut self) {
        drop(self.0.take().map(PoolConnection::detach));
    }
}

impl Connections {
    /// A second pool with the settings and hooks of the application's.
    pub(super) fn beside(pool: &PgPool) -> Self {
        let options = pool.options().clone();
        let size = options.get_max_connections().min(MAX_CONNECTIONS);
        // Just under the deadline, so that an operation which was never sent is known as such.
        let options = options.max_connections(size).min_connections(0).acquire_timeout(DEADLINE * 19 / 20);
        let pool = options.test_before_acquire(false).connect_lazy_with((*pool.connect_options()).clone());
        Self { pool, idle: Mutex::default(), turns: Semaphore::new(size as usize) }
    }

    /// Lets the pool retire old connections, and follows an application that rotates its password.
    pub(super) fn refresh(&self, application: &PgPool) {
        self.idle.lock().clear();
        self.pool.set_connect_options((*application.connect_options()).clone());
    }

    async fn acquire(&self) -> sqlx::Result<PoolConnection<Postgres>> {
        let idle = self.idle.lock().pop();
        match idle {
            Some(connection) => Ok(connection),
            None => Box::pin(self.pool.acquire()).await,
        }
    }

    /// Runs a statement, and again on another connection if this one had been closed.
    pub(super) async fn run<A: Sync + ?Sized, T>(
        &self,
        arguments: &A,
        statement: Statement<A, T>,
    ) -> Result<T, StoreError> {
        let _turn = self.turns.acquire().await;
        let mut failures = 0;
        loop {
            let connection = self.acquire().await.map_err(|error| match failures {
                0 => StoreError::refused(error),
                _ => StoreError::uncertain(error),
            })?;
            let mut busy = Busy(None);
            match statement(busy.0.insert(connection), arguments).await {
                Ok(output) => {
                    self.idle.lock().extend(busy.0.take());
                    return Ok(output);
                }
                // After a restart, every idle connection fails once.
                Err(error) if is_passing(&error) && failures <= MAX_CONNECTIONS => failures += 1,
                Err(error) if failures == 0 && error.as_database_error().is_some() => {
                    return Err(StoreError::refused(error));
                }
                Err(error) => return Err(StoreError::uncertain(error)),
            }
        }
    }
}

/// A lost connection, a session that was ended (57P), or a conflict under a stricter isolation (40).
fn is_passing(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Database(error) => {
            error.code().is_some_and(|code| ["08", "40", "57P"].iter().any(|class| code.starts_with(class)))
        }
        other => matches!(other, sqlx::Error::Io(_) | sqlx::Error::Protocol(_)),
    }
}

impl Drop for Connections {
    /// Returning a connection to its pool panics where there is no runtime.
    fn drop(&mut self) {
        self.idle.get_mut().drain(..).for_each(|connection| drop(connection.detach()));
    }
}
