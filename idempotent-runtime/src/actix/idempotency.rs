//! The calls of `Idempotency` that take or give actix-web's types.

use actix_web::{HttpRequest, HttpResponse};

use super::web::Actix;
use crate::http::stored_answer;
use crate::key::{Scope, StorageKey};
use crate::rejection::Rejection;
use crate::setup::Idempotency;

impl Idempotency {
    /// The scope that this request has on routes with `scope = "user"`.
    ///
    /// # Errors
    ///
    /// `CallerUnknown` if the builder's `user` hook gives nothing, and `Misconfigured` if there is no such hook.
    pub fn caller(&self, request: &HttpRequest) -> Result<Scope, Rejection> {
        self.hooks.caller(request)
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
    pub async fn stored_answer(&self, key: StorageKey) -> Result<Option<HttpResponse>, Rejection> {
        stored_answer::look_up::<Actix>(&self.engine, key).await
    }
}
