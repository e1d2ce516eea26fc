//! The low-level view of a run.

use std::fmt;
use std::sync::Arc;

use uuid::Uuid;

use crate::engine::Run;
use crate::machine::{Effect, Takes};
use crate::rejection::Rejection;

/// An optional argument of an `#[idempotent]` handler: what it may know and say about this run.
///
/// To call a payment provider, take [`Steps`](crate::Steps) instead, which also finishes the payment
/// after a time-out or a crash.
///
/// ```
/// # use actix_web::{Responder, Result, web::Data};
/// # use idempotent_runtime::{Attempt, idempotent};
/// # struct Printer;
/// # impl Printer { async fn print_label(&self) -> Result<String> { Ok(String::new()) } }
/// #[idempotent]
/// async fn label(printer: Data<Printer>, attempt: Attempt) -> Result<impl Responder> {
///     // From here on, an error leaves the outcome unknown, and a retry prints no second label.
///     attempt.effect_started();
///     printer.print_label().await
/// }
/// ```
///
/// Clones share one run. On a route without the attribute, extracting it answers `misconfigured`.
#[derive(Clone)]
pub struct Attempt {
    pub(super) run: Arc<Run>,
}

impl Attempt {
    pub(crate) fn new(run: Arc<Run>) -> Result<Self, Rejection> {
        run.tell(|attempt, _| attempt.hand_out(Takes::Attempt))?;
        Ok(Self { run })
    }

    /// The key that the client sent, without quotes. `None` where a derived `key` counts.
    pub fn client_key(&self) -> Option<&str> {
        self.run.client_key.get().map(String::as_str)
    }

    /// An idempotency key for a call to another system, such as a payment provider.
    ///
    /// Every retry of this request gets the same one, and no other request ever does. It changes only
    /// after a definite end has freed the key: [`no_effect`](Self::no_effect), or a 402 under a derived
    /// `key`. For a request with no key it is random. Call it in the handler's body: before the claim
    /// it is not known, and a keyed request is then `misconfigured`.
    ///
    /// The label is recorded for the operator, which costs one more write if the handler then runs for over 50 ms.
    pub fn downstream_key(&self, label: &str) -> Uuid {
        self.run.tell(|attempt, now| attempt.labelled_key(label, now))
    }

    /// From here on, an answer that would free the key leaves its outcome unknown.
    ///
    /// Call it just before the first thing that must not happen twice. It costs no round trip.
    pub fn effect_started(&self) {
        self.run.tell(|attempt, _| attempt.set_effect(Effect::Started));
    }

    /// Nothing happened in this run: free the key, whatever the status.
    ///
    /// Of this and [`effect_started`](Self::effect_started), the later call wins.
    pub fn no_effect(&self) {
        self.run.tell(|attempt, _| attempt.set_effect(Effect::None));
    }

    /// Whether this run follows an unknown outcome, under `on_unknown = "rerun"`.
    pub fn is_recovery(&self) -> bool {
        self.run.ask(|attempt| attempt.is_recovery())
    }
}

impl fmt::Debug for Attempt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Attempt").field("is_recovery", &self.is_recovery()).finish_non_exhaustive()
    }
}
