//! Letting a handler finish after hyper has dropped its request, as it does whenever the client leaves.

use std::sync::Arc;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tracing::Span;

use crate::engine::Run;
use crate::http::outlive::{Detach, Outliving, RunSlot, finish};

/// A middleware for applications whose handlers use a task-local that another middleware sets.
///
/// When a client leaves, an `#[idempotent]` handler finishes in a task of its own, where such task-locals
/// are gone. With this, the middleware inside it moves along. Add it last, so that it is the outermost.
///
/// ```
/// use axum::{Router, middleware::from_fn};
///
/// let app: Router = Router::new().layer(from_fn(idempotent_runtime::axum::outlive_client));
/// ```
pub async fn outlive_client(mut request: Request, next: Next) -> Response {
    let slot = RunSlot::default();
    request.extensions_mut().insert(slot.clone());
    Outliving::new(next.run(request).boxed(), slot, Span::current()).await
}

impl Detach for BoxFuture<'static, Response> {
    fn detach(self, run: Arc<Run>, span: Span) {
        tokio::spawn(finish(self, run, span));
    }
}
