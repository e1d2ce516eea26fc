//! The application's handle.

use std::fmt;
use std::sync::Arc;

use super::{Builder, DefaultHooks, Resolution, Resolving, signal};
use crate::engine::Engine;
use crate::key::StorageKey;
use crate::operator::{self, Change, Inspection, KeyState, ResolveError};
use crate::store::{Store, StoreError};

/// A store with its settings, which routes, [`once`](Self::once) and an operator's program share. Clones are cheap.
///
/// In actix-web, give each worker a clone with `app_data`. `web::Data<Idempotency>` works too, and a
/// scope's `app_data` overrides the app's. Register both in the same way: either both in `web::Data`, or neither.
#[derive(Clone)]
pub struct Idempotency {
    pub(crate) engine: Arc<Engine>,
    #[cfg_attr(not(feature = "actix"), allow(dead_code))]
    pub(crate) hooks: Arc<DefaultHooks>,
}

impl Idempotency {
    /// Starts the set-up, on the store that all your servers share.
    pub fn builder(store: impl Store) -> Builder {
        Builder::new(store)
    }

    /// Prepares a shutdown: waits until every handler with a key or a lock has ended and is
    /// recorded, also one whose client has left.
    ///
    /// From the call on, no such handler starts: retries are still replayed, and new keys get 503.
    /// In actix-web, await it in `HttpServer::shutdown_signal`, because after `run().await` the workers
    /// are gone. It logs what it waits for, and gives up after [`drain_timeout`](Builder::drain_timeout).
    pub async fn drain(&self) {
        self.engine.drain().await;
    }

    /// Waits for SIGTERM or Ctrl-C, and then [drains](Self::drain). A second signal ends the wait.
    ///
    /// Give it to actix-web's `HttpServer::shutdown_signal`, or to axum's `with_graceful_shutdown`.
    pub fn drain_on_signal(&self) -> impl Future<Output = ()> + Send + use<> {
        let engine = Arc::clone(&self.engine);
        async move {
            signal::stop_requested().await;
            tokio::select! {
                () = engine.drain() => {}
                () = signal::stop_requested() => {}
            }
        }
    }

    /// Every key whose outcome is unknown, oldest first. It scans the whole store, in small steps.
    ///
    /// An attempt whose record cannot be read, as when its secret is missing, is listed too, as [`KeyState::Unreadable`].
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn unknown_outcomes(&self) -> Result<Vec<Inspection>, StoreError> {
        self.list(KeyState::may_be_unknown).await
    }

    /// Every payment with steps that waits for its client's retry, oldest first. It scans in the same way.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn unfinished_payments(&self) -> Result<Vec<Inspection>, StoreError> {
        self.list(KeyState::is_unfinished).await
    }

    /// Every attempt whose lease is alive, on any server, oldest first. It scans in the same way.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn running_attempts(&self) -> Result<Vec<Inspection>, StoreError> {
        self.list(KeyState::is_running).await
    }

    async fn list(&self, is_wanted: fn(&KeyState) -> bool) -> Result<Vec<Inspection>, StoreError> {
        let mut attempts = operator::list(&self.engine.records, &|_| {}).await?.attempts;
        attempts.retain(|key| is_wanted(key.state()));
        Ok(attempts)
    }

    /// What a key holds now.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn inspect(&self, key: StorageKey) -> Result<Inspection, StoreError> {
        operator::inspect(&self.engine.records, key).await
    }

    /// Ends an unknown outcome or an unfinished payment, if the key is still exactly as it was inspected.
    /// Say [who](Resolving::by) resolves it and [why](Resolving::because), and await it.
    pub fn resolve<'a>(&'a self, inspected: &'a Inspection, resolution: Resolution) -> Resolving<'a> {
        Resolving::new(&self.engine, inspected, resolution)
    }

    /// Removes a key's answer, and its resolutions. The key stays used until it expires: retries get
    /// `response_not_stored`, and the handler does not run again.
    ///
    /// # Errors
    ///
    /// If the key holds no answer, it has changed since it was inspected, or the store fails.
    pub async fn erase(&self, inspected: &Inspection) -> Result<(), ResolveError> {
        operator::apply(&self.engine.records, Change::erasing(inspected)?).await
    }
}

impl fmt::Debug for Idempotency {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Idempotency").finish_non_exhaustive()
    }
}
