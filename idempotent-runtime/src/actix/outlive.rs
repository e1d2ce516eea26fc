//! Letting a handler finish after actix-web has dropped its request, as it does on a TCP reset.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::middleware::Next;
use actix_web::{Error, HttpMessage};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tracing::Span;

use crate::engine::Run;
use crate::http::outlive::{Detach, Outliving, RunSlot, finish};

/// A middleware for applications whose handlers use a task-local that another middleware sets, as
/// actix-web-flash-messages does.
///
/// When a client resets its connection, an `#[idempotent]` handler finishes in a task of its own, where
/// such task-locals are gone. With this, the middleware inside it moves along. Register it last, so
/// that it is the outermost.
///
/// ```
/// use actix_web::{App, middleware::{Logger, from_fn}};
///
/// let app = App::new().wrap(Logger::default()).wrap(from_fn(idempotent_runtime::outlive_client));
/// ```
///
/// # Errors
///
/// Only those of the services inside it.
pub async fn outlive_client<B: 'static>(request: ServiceRequest, next: Next<B>) -> Result<ServiceResponse<B>, Error> {
    let slot = RunSlot::default();
    request.extensions_mut().insert(slot.clone());
    Outliving::new(async move { next.call(request).await }.boxed_local(), slot, Span::current()).await
}

impl<T: 'static> Detach for LocalBoxFuture<'static, T> {
    fn detach(self, run: Arc<Run>, span: Span) {
        // Tokio has no other way to tell that there is no `LocalSet`. The future is then dropped,
        // and the engine records a crash.
        let _ = catch_unwind(AssertUnwindSafe(|| actix_web::rt::spawn(finish(self, run, span))));
    }
}
