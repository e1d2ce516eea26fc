//! The store's working connections, which no handler can use up. They open on demand.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use sqlx::{Connection, PgPool};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{Instant, sleep, timeout_at};

use super::failure::Failure;
use super::orphans::{Orphan, Orphans};
use super::schema::Table;
use super::session::{Session, Tag, within};
use super::statements::Statements;
use crate::store::{DEADLINE, StoreError};

/// Each is held for one short statement, so a few serve thousands of requests a second. The
/// supervisor has one more.
pub(super) const WORKING_CONNECTIONS: usize = 7;
/// How long a connection may take to answer after its operation's deadline, before it counts as lost.
pub(super) const GRACE: Duration = Duration::from_secs(1);
/// After a failure to connect, so that an outage does not become a storm of attempts.
pub(super) const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
/// An operation with less time left is not sent, and so is known not to be written.
const LEAST_TIME: Duration = Duration::from_millis(250);

type Statement<A, T> = for<'a> fn(Statements<'a>, &'a A) -> BoxFuture<'a, sqlx::Result<T>>;

pub(super) struct Ran<T> {
    pub(super) output: T,
    /// Whether an earlier copy of the statement was lost with its connection, and so may have run too.
    pub(super) was_resent: bool,
}

/// What the supervisor has found.
#[derive(Clone)]
pub(super) enum Status {
    /// Operations wait for the checks.
    Unchecked,
    Ready,
    /// Operations are refused at once, with this cause.
    Failing(StoreError),
}

pub(super) struct Connections {
    pub(super) application: PgPool,
    pub(super) status: watch::Sender<Status>,
    /// Set before the status is first `Ready`.
    pub(super) table: OnceLock<Table>,
    pub(super) orphans: Arc<Orphans>,
    /// The oldest first, so that none is idle for long enough to be dropped by a firewall.
    idle: Mutex<VecDeque<Working>>,
    /// A permit for each of `idle`, which serves those who wait in their order.
    available: Semaphore,
    /// A permit for each backend that the server may still be asked for.
    vacancies: Arc<Semaphore>,
    last_open_failure: Mutex<Option<StoreError>>,
}

/// A working connection. Once it is dropped, its place is vacant only when its backend has gone.
pub(super) struct Working {
    pub(super) session: Session,
    opened: Instant,
    vacancy: Option<OwnedSemaphorePermit>,
    orphans: Arc<Orphans>,
}

impl Drop for Working {
    fn drop(&mut self) {
        self.orphans.add(Orphan::Session(self.session.tag.clone()), self.vacancy.take());
    }
}

impl Connections {
    pub(super) fn beside(application: PgPool) -> Self {
        Self {
            application,
            status: watch::Sender::new(Status::Unchecked),
            table: OnceLock::new(),
            orphans: Arc::default(),
            idle: Mutex::default(),
            available: Semaphore::new(0),
            vacancies: Arc::new(Semaphore::new(WORKING_CONNECTIONS)),
            last_open_failure: Mutex::default(),
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        matches!(*self.status.borrow(), Status::Ready)
    }

    /// Waits for the checks, and gives their result.
    pub(super) async fn checked(&self) -> Result<&Table, StoreError> {
        let mut status = self.status.subscribe();
        match status.wait_for(|status| !matches!(status, Status::Unchecked)).await.as_deref() {
            Ok(Status::Failing(cause)) => Err(cause.clone()),
            _ => self.table.get().ok_or_else(not_connected),
        }
    }

    /// Runs a statement, and again on another connection if this one had been closed.
    pub(super) async fn run<A: Sync + ?Sized, T>(
        self: &Arc<Self>,
        deadline: Instant,
        arguments: &A,
        statement: Statement<A, T>,
    ) -> Result<Ran<T>, StoreError> {
        let mut losses = 0;
        let failure = loop {
            let (mut working, table) = match self.take_by(deadline.min(Instant::now() + DEADLINE) - LEAST_TIME).await {
                Ok(taken) => taken,
                Err(failure) => break failure,
            };
            let error = match timeout_at(deadline, statement(working.session.statements(table), arguments)).await {
                Ok(Ok(output)) => {
                    self.put_back(working);
                    return Ok(Ran { output, was_resent: losses > 0 });
                }
                Ok(Err(error)) => error,
                Err(_) => {
                    tokio::spawn(Arc::clone(self).put_back_if_it_answers(working));
                    break StoreError::timed_out();
                }
            };
            match Failure::of(&error) {
                // After a restart, every idle connection fails once.
                Failure::ConnectionLost if losses < WORKING_CONNECTIONS => losses += 1,
                Failure::ConnectionLost => break StoreError::uncertain(error),
                Failure::Conflict => self.put_back(working),
                Failure::ServerChanged => {
                    self.check_again();
                    break StoreError::refused(error);
                }
                Failure::Refused => {
                    self.put_back(working);
                    break StoreError::refused(error);
                }
            }
        };
        Err(if losses > 0 { failure.after_resend() } else { failure })
    }

    async fn take_by(self: &Arc<Self>, deadline: Instant) -> Result<(Working, &Table), StoreError> {
        // `timeout_at` alone would still take a connection that is at hand.
        if Instant::now() < deadline
            && let Ok(taken) = timeout_at(deadline, self.take()).await
        {
            return taken;
        }
        Err(self.last_open_failure.lock().clone().unwrap_or_else(not_connected))
    }

    /// Takes the first connection that is free, and meanwhile opens one more if there is room.
    async fn take(self: &Arc<Self>) -> Result<(Working, &Table), StoreError> {
        let max_lifetime = self.application.options().get_max_lifetime().unwrap_or(Duration::MAX);
        loop {
            let table = self.checked().await?;
            tokio::select! {
                biased;
                Ok(permit) = self.available.acquire() => {
                    permit.forget();
                    let working = self.idle.lock().pop_front();
                    if let Some(working) = working.filter(|working| working.opened.elapsed() < max_lifetime) {
                        return Ok((working, table));
                    }
                }
                () = self.grow() => {}
            }
        }
    }

    /// Opens a connection in a task of its own, so that a slow one still serves a later operation.
    async fn grow(self: &Arc<Self>) {
        let Some(vacancy) = self.vacancy().await else { return };
        if !self.is_ready() {
            return;
        }
        let connections = Arc::clone(self);
        let opening = async move {
            let opened = Session::open_with_hook(&connections.application, Tag::random()).await;
            *connections.last_open_failure.lock() = opened.as_ref().err().cloned();
            match opened {
                Ok(session) => connections.put_back(connections.employ(session, vacancy)),
                Err(_) => sleep(RECONNECT_PAUSE).await,
            }
        };
        let _ = tokio::spawn(opening).await;
    }

    pub(super) async fn vacancy(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.vacancies).acquire_owned().await.ok()
    }

    pub(super) async fn open(&self, vacancy: OwnedSemaphorePermit) -> Result<Working, StoreError> {
        Ok(self.employ(Session::open_with_hook(&self.application, Tag::random()).await?, vacancy))
    }

    fn employ(&self, session: Session, vacancy: OwnedSemaphorePermit) -> Working {
        Working { session, opened: Instant::now(), vacancy: Some(vacancy), orphans: Arc::clone(&self.orphans) }
    }

    pub(super) fn put_back(&self, working: Working) {
        self.idle.lock().push_back(working);
        self.available.add_permits(1);
    }

    async fn put_back_if_it_answers(self: Arc<Self>, mut working: Working) {
        if within(GRACE, working.session.connection.ping()).await.is_ok() {
            self.put_back(working);
        }
    }

    /// Holds operations back until the supervisor has repeated its checks.
    pub(super) fn check_again(&self) {
        if self.is_ready() {
            self.status.send_replace(Status::Unchecked);
        }
        self.close_idle();
    }

    pub(super) fn close_idle(&self) {
        while let Ok(permit) = self.available.try_acquire() {
            permit.forget();
            self.idle.lock().pop_front();
        }
    }
}

fn not_connected() -> StoreError {
    StoreError::refused("no connection to PostgreSQL was ready in time")
}
