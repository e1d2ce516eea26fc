//! The application's handle, with hooks over axum's types.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use axum::http::request::Parts;
use axum::response::Response;

use super::web::Axum;
use crate::http::{Hooks, stored_answer};
use crate::key::{Scope, StorageKey};
use crate::rejection::Rejection;
use crate::setup;
use crate::store::Store;

/// What axum's `#[idempotent]` routes share. Add it to the router with `.layer(Extension(idempotency))`,
/// after the routes. That of a nested router overrides the outer one.
#[derive(Clone)]
pub struct Idempotency(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) plain: setup::Idempotency,
    pub(super) hooks: Arc<Hooks<Parts, Response>>,
}

/// Sets up an [`Idempotency`], with the methods of the crate's [`Builder`](crate::Builder).
pub type Builder = setup::Builder<Hooks<Parts, Response>>;

impl Builder {
    /// Finishes the set-up for axum.
    pub fn build(self) -> Idempotency {
        let (engine, hooks) = self.into_parts();
        let plain = setup::Idempotency { engine, hooks: Arc::default() };
        Idempotency(Arc::new(Shared { plain, hooks: Arc::new(hooks) }))
    }
}

impl Idempotency {
    /// Starts the set-up, on the store that all your servers share.
    pub fn builder(store: impl Store) -> Builder {
        Builder::new(store)
    }

    /// The scope that this request has on routes with `scope = "user"`.
    ///
    /// # Errors
    ///
    /// `CallerUnknown` if the builder's `user` hook gives nothing, and `Misconfigured` if there is no such hook.
    pub fn caller(&self, request: &Parts) -> Result<Scope, Rejection> {
        self.0.hooks.caller(request)
    }

    /// The stored answer of a key, as a retry would get it, and with `Cache-Control: no-store`. It runs nothing.
    ///
    /// Make the key from the [`caller`](Self::caller), and never take a storage key from a client. `None` means
    /// that the key holds nothing: its request has not arrived, has had no effect, or has passed its `ttl`.
    ///
    /// # Errors
    ///
    /// `InProgress` while it runs, `OutcomeUnknown` if it is unknown or unfinished, `ResponseNotStored`,
    /// `RecordUnreadable`, or `Unavailable`.
    pub async fn stored_answer(&self, key: StorageKey) -> Result<Option<Response>, Rejection> {
        stored_answer::look_up::<Axum>(&self.engine, key).await
    }
}

/// For `once`, the drain and the operator's calls.
impl Deref for Idempotency {
    type Target = setup::Idempotency;

    fn deref(&self) -> &setup::Idempotency {
        &self.0.plain
    }
}

impl fmt::Debug for Idempotency {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.plain.fmt(formatter)
    }
}
