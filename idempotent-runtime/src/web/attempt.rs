//! The handler's view of its own run.

use std::fmt;
use std::future::{Ready, ready};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use actix_web::dev::Payload;
use actix_web::error::InternalError;
use actix_web::{FromRequest, HttpMessage, HttpRequest};
use parking_lot::Mutex;
use uuid::Uuid;

use super::refusal;
use crate::engine::Effect;
use crate::key::StorageKey;
use crate::rejection::{Refusal, Rejection};

/// An optional argument of an `#[idempotent]` handler: what it may know and say about this run.
///
/// ```
/// # use actix_web::{Responder, Result, web::{Data, Json}};
/// # use idempotent_runtime::{Attempt, Uuid, idempotent};
/// # struct Bank;
/// # impl Bank { async fn charge(&self, _: u64, _: Uuid) -> Result<String> { Ok(String::new()) } }
/// #[idempotent]
/// async fn pay(cents: Json<u64>, bank: Data<Bank>, attempt: Attempt) -> Result<impl Responder> {
///     attempt.effect_started();
///     bank.charge(*cents, attempt.downstream_key("charge")).await
/// }
/// ```
///
/// Clones share one run. On a route without the attribute, extracting it answers `misconfigured`.
#[derive(Clone)]
pub struct Attempt(pub(super) Arc<State>);

#[derive(Default)]
pub(super) struct State {
    client_key: Option<String>,
    storage_key: OnceLock<StorageKey>,
    effect: Mutex<Effect>,
    recovery: AtomicBool,
    must_finish: AtomicBool,
    #[cfg(feature = "postgres")]
    pub(super) transaction: super::transaction::Slot,
}

impl Attempt {
    /// The key that the client sent, without quotes. `None` on a route with a derived `key`.
    pub fn client_key(&self) -> Option<&str> {
        self.0.client_key.as_deref()
    }

    /// An idempotency key for a call to another system, such as a payment provider.
    ///
    /// It comes from the storage key and `label` alone, so every attempt under one key gets the
    /// same one. For a request with no key it is random. Call it in the handler's body: before
    /// the claim the storage key is not known, and a keyed request is then `misconfigured`.
    pub fn downstream_key(&self, label: &str) -> Uuid {
        self.0.storage_key.get_or_init(StorageKey::random).downstream_key(label)
    }

    /// From here on, an answer that would free the key leaves its outcome unknown.
    ///
    /// Call it just before the first thing that must not happen twice. It costs no round trip.
    pub fn effect_started(&self) {
        *self.0.effect.lock() = Effect::Started;
    }

    /// Nothing happened: free the key, whatever the status.
    ///
    /// Of this and [`effect_started`](Self::effect_started), the later call wins.
    pub fn no_effect(&self) {
        *self.0.effect.lock() = Effect::None;
    }

    /// Whether this run follows an unknown outcome, under `on_unknown = "rerun"`.
    pub fn is_recovery(&self) -> bool {
        self.0.recovery.load(Relaxed)
    }

    pub(super) fn attach(request: &HttpRequest, client_key: Option<String>) -> Self {
        let attempt = Self(Arc::new(State { client_key, ..State::default() }));
        request.extensions_mut().insert(attempt.clone());
        attempt
    }

    pub(super) fn set_storage_key(&self, key: StorageKey) -> Result<(), Refusal> {
        let too_early = |_| {
            Refusal::misconfigured("call `downstream_key` in the handler's body, not in an extractor or the attribute")
        };
        self.0.storage_key.set(key).map_err(too_early)
    }

    pub(super) fn set_recovery(&self, recovery: bool) {
        self.0.recovery.store(recovery, Relaxed);
    }

    pub(super) fn set_must_finish(&self) {
        self.0.must_finish.store(true, Relaxed);
    }

    pub(super) fn must_finish(&self) -> bool {
        self.0.must_finish.load(Relaxed)
    }

    pub(super) fn effect(&self) -> Effect {
        *self.0.effect.lock()
    }
}

impl fmt::Debug for Attempt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Attempt").field("is_recovery", &self.is_recovery()).finish_non_exhaustive()
    }
}

impl FromRequest for Attempt {
    type Error = actix_web::Error;
    type Future = Ready<Result<Self, Self::Error>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let attempt = request.extensions().get::<Self>().cloned();
        #[cfg(feature = "postgres")]
        attempt.as_ref().inspect(|attempt| attempt.0.transaction.bind(request));
        ready(attempt.ok_or_else(|| {
            let refusal = Refusal::misconfigured("a handler that takes `Attempt` needs `#[idempotent]`");
            InternalError::from_response(Rejection(refusal), refusal::answer(refusal, request)).into()
        }))
    }
}
