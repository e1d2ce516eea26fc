//! What the generated function takes and returns.

use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
pub use axum::response::Response;
use axum::response::{ErrorResponse, IntoResponse};
use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::answer;
use super::web::{Axum, Extractors, Handling};
use crate::http::Policy;
use crate::http::outlive::Outliving;
use crate::http::serve::{Incoming, serve};
use crate::telemetry;

pub type Gate = crate::http::Gate<ErrorResponse>;

/// A request whose extractors have not run yet. `First` is a tuple of all but the last.
pub struct Call<First, Last> {
    request: Unserved,
    arguments: oneshot::Receiver<(First, Last)>,
}

struct Unserved {
    parts: Parts,
    payload: Body,
    extractors: Extractors,
}

/// These keep apart the two kinds of last extractor, as axum's own markers do.
pub enum LastTakesParts {}
pub enum LastTakesBody {}

impl<S, First, Last> FromRequest<S, LastTakesParts> for Call<First, Last>
where
    S: Clone + Send + Sync + 'static,
    First: FromRequestParts<S> + Send + 'static,
    Last: FromRequestParts<S> + Send + 'static,
{
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let (state, (extracted, arguments)) = (state.clone(), oneshot::channel());
        let extractors: Extractors = Box::new(move |parts, _| {
            Box::pin(async move {
                let _ = extracted.send(<(First, Last)>::from_request_parts(parts, &state).await?);
                Ok(())
            })
        });
        Ok(Self::new(request, extractors, arguments))
    }
}

impl<S, First, Last> FromRequest<S, LastTakesBody> for Call<First, Last>
where
    S: Clone + Send + Sync + 'static,
    First: FromRequestParts<S> + Send + 'static,
    Last: FromRequest<S> + Send + 'static,
{
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let (state, (extracted, arguments)) = (state.clone(), oneshot::channel());
        let extractors: Extractors = Box::new(move |parts, body| {
            Box::pin(async move {
                let first = First::from_request_parts(parts, &state).await.map_err(IntoResponse::into_response)?;
                let last = Last::from_request(Request::from_parts(parts.clone(), body), &state).await;
                let _ = extracted.send((first, last.map_err(IntoResponse::into_response)?));
                Ok(())
            })
        });
        Ok(Self::new(request, extractors, arguments))
    }
}

impl<First, Last> Call<First, Last> {
    fn new(request: Request, extractors: Extractors, arguments: oneshot::Receiver<(First, Last)>) -> Self {
        let (parts, payload) = request.into_parts();
        Self { request: Unserved { parts, payload, extractors }, arguments }
    }

    pub fn serve<Handler, Handling>(
        self,
        policy: &'static Policy,
        handler: Handler,
    ) -> Served<impl Future<Output = Response> + use<First, Last, Handler, Handling>>
    where
        Handler: FnOnce(Gate, First, Last) -> Handling,
        Handling: Future<Output = Response>,
    {
        let (Self { request, arguments }, gate) = (self, Gate::new(policy));
        let own_gate = gate.clone();
        let handling = Box::pin(async move {
            // It is polled only once the extractors have succeeded.
            let Ok((first, last)) = arguments.await else { return std::future::pending().await };
            handler(own_gate, first, last).await
        });
        Served { new: Some((request, handling, gate, policy)), started: None }
    }
}

/// The request's future. It keeps the handler's type until it is polled, so that a generic handler
/// need be `Send` only for the types that it is routed with.
#[must_use]
pub struct Served<F> {
    new: Option<(Unserved, Pin<Box<F>>, Gate, &'static Policy)>,
    started: Option<Outliving<Handling>>,
}

impl<F: Future<Output = Response> + Send + 'static> Future for Served<F> {
    type Output = Response;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Response> {
        if let Some((request, handling, gate, policy)) = self.new.take() {
            self.started = Some(start(request, handling, gate, policy));
        }
        self.started.as_mut().map_or(Poll::Pending, |started| started.poll_unpin(context))
    }
}

/// Not generic, so that the state machine is compiled once and not for each handler.
fn start(request: Unserved, handling: Handling, gate: Gate, policy: &'static Policy) -> Outliving<Handling> {
    let Unserved { parts, payload, extractors } = request;
    let (future, run) = serve::<Axum>(parts, Incoming { payload, handler: (extractors, handling), gate }, policy);
    Outliving::new(future.boxed(), run, telemetry::request_span())
}

pub fn respond(is_value: bool, output: impl IntoResponse) -> Response {
    answer::marked(output.into_response(), is_value)
}

/// With [`AnyOutput`], this lets a method call tell whether a handler has meant its output as no error.
pub trait ResultOutput {
    fn idempotent_is_value(&self) -> bool;
}

impl<T, E> ResultOutput for Result<T, E> {
    fn idempotent_is_value(&self) -> bool {
        self.is_ok() && answer::is_value::<T>()
    }
}

pub trait AnyOutput {
    fn idempotent_is_value(&self) -> bool;
}

impl<T> AnyOutput for &T {
    fn idempotent_is_value(&self) -> bool {
        answer::is_value::<T>()
    }
}
