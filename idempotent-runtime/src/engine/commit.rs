//! Committing a record inside the application's own transaction.

use std::any::Any;
use std::sync::Arc;

use tokio::time::Instant;

use super::Engine;
use super::run::{Run, Stage};
use crate::key::StorageKey;
use crate::rejection::Rejection;
use crate::store::commit::{Commit, Committed};
use crate::store::{DEADLINE, Swap, until};

pub(crate) const ONE_TRANSACTION: &str = "only one transaction can commit with the answer";

pub(super) enum CommitError {
    /// It has surely not committed.
    RolledBack(Rejection),
    Unconfirmed,
}

/// A transaction that ends together with its handler.
pub(crate) trait Attached: Commit + Any {}

impl<T: Commit + Any> Attached for T {}

impl Run {
    /// The run's one transaction, which `make` gives if it has none yet. The error names the user's mistake.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub(crate) fn attach<T: Attached>(&self, make: impl FnOnce() -> T) -> Result<Arc<T>, &'static str> {
        let mut state = self.state.lock();
        if state.stage == Stage::Ended {
            return Err("a transaction was asked for or handed in after the handler had ended");
        }
        let attached: Arc<dyn Any + Send + Sync> = state.transaction.get_or_insert_with(|| Arc::new(make())).clone();
        attached.downcast().map_err(|_| ONE_TRANSACTION)
    }
}

impl Engine {
    pub(super) async fn commit(
        &self,
        transaction: &dyn Commit,
        fence: Option<(StorageKey, Swap)>,
    ) -> Result<(), CommitError> {
        // A vanished record fails the fence: it may have been taken over and have expired since.
        let fence = fence.map(|(key, swap)| (key, Swap { or_absent: false, ..swap }));
        let committed = self.store.timed("commit", until(Instant::now() + DEADLINE, transaction.commit(fence))).await;
        Err(CommitError::RolledBack(match committed.map_err(|_| CommitError::Unconfirmed)? {
            Committed::Yes => return Ok(()),
            Committed::NotNow => Rejection::Unavailable,
            Committed::Never(cause) => {
                tracing::error!("a handler's transaction cannot commit: {cause}");
                Rejection::CommitFailed
            }
        }))
    }
}

impl CommitError {
    pub(super) fn rejection(self) -> Rejection {
        match self {
            Self::RolledBack(rejection) => rejection,
            Self::Unconfirmed => Rejection::Unavailable,
        }
    }
}
