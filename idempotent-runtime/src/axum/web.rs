//! axum's requests and responses, in the shared terms.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::{Body, HttpBody};
use axum::extract::{MatchedPath, OriginalUri};
use axum::response::{ErrorResponse, IntoResponse, Response};
use bytes::Bytes;
use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::{BodyExt, LengthLimitError};

use super::answer::Unchosen;
use super::{Idempotency, response_body};
use crate::engine::{Engine, Permit, Run};
use crate::http::outlive::RunSlot;
use crate::http::response_body::Bounds;
use crate::http::upload::Breakage;
use crate::http::{Hooks, Target, Web};
use crate::record::{Answer, Blob};
use crate::rejection::Rejection;

pub(super) struct Axum;

pub(super) type Handling = BoxFuture<'static, Response>;
/// Runs the extractors, and hands their values to the handling.
pub(super) type Extractors = Box<dyn for<'p> FnOnce(&'p mut Parts, Body) -> BoxFuture<'p, Result<(), Response>> + Send>;

impl Web for Axum {
    type Request = Parts;
    type Payload = Body;
    type Response = Response;
    type Error = ErrorResponse;
    type Handler = (Extractors, Handling);
    type Handling = Handling;

    fn set_up(request: &Parts) -> Result<(&Arc<Engine>, &Arc<Hooks<Parts, Response>>), &'static str> {
        let remedy =
            "add `.layer(Extension(idempotency))` after the routes, with an `idempotent_runtime::axum::Idempotency`";
        let Idempotency(shared) = request.extensions.get().ok_or(remedy)?;
        Ok((&shared.plain.engine, &shared.hooks))
    }

    fn attach(request: &mut Parts, run: &Arc<Run>) {
        request.extensions.get::<RunSlot>().inspect(|slot| slot.fill(run));
        request.extensions.insert(Arc::clone(run));
    }

    fn target(request: &Parts) -> Target<'_> {
        // A nested router takes its prefix off the path, and may be mounted under several.
        let path = request.extensions.get().map_or(request.uri.path(), |OriginalUri(uri)| uri.path());
        Target { method: request.method.as_str(), path, query: request.uri.query().unwrap_or_default() }
    }

    fn route(request: &Parts) -> String {
        request.extensions.get().map(MatchedPath::as_str).unwrap_or_default().into()
    }

    fn request_headers(request: &Parts) -> impl Iterator<Item = (&str, &[u8])> {
        lines(&request.headers)
    }

    fn poll_chunk(payload: &mut Body, context: &mut Context<'_>) -> Poll<Option<Result<Bytes, Response>>> {
        Poll::Ready(ready!(Pin::new(payload).poll_frame(context)).map(|frame| match frame {
            Ok(frame) => Ok(frame.into_data().unwrap_or_default()),
            Err(error) => Err(refusal_of_body(error)),
        }))
    }

    fn payload(body: Bytes) -> Body {
        body.into()
    }

    fn watched(payload: Body, breakage: Breakage) -> Body {
        Body::new(payload.map_err(move |error| {
            breakage.note();
            error
        }))
    }

    /// axum's extractors decode nothing. A layer that does so has run before.
    async fn decode(_: &Parts, _: &Bytes, _: usize, _: &mut Permit) -> Result<Option<Bytes>, Rejection> {
        Ok(None)
    }

    fn extract(
        (extractors, handling): (Extractors, Handling),
        request: &mut Parts,
        payload: Body,
    ) -> impl Future<Output = Result<Handling, Response>> + Unpin {
        extractors(request, payload).map_ok(|()| handling)
    }

    fn error_response(error: ErrorResponse) -> Response {
        Err::<(), _>(error).into_response()
    }

    fn status(response: &Response) -> u16 {
        response.status().as_u16()
    }

    fn response_headers(response: &Response) -> impl Iterator<Item = (&str, &[u8])> {
        lines(response.headers())
    }

    fn set_header(response: &mut Response, (name, value): (&'static str, &'static str)) {
        response.headers_mut().insert(HeaderName::from_static(name), HeaderValue::from_static(value));
    }

    fn error_text(_: &Response) -> Option<String> {
        None
    }

    fn is_unchosen(response: &Response) -> bool {
        response.extensions().get::<Unchosen>().is_some()
    }

    fn read_body(response: Response, bounds: Bounds) -> impl Future<Output = (Response, Option<Bytes>)> {
        response_body::read(response, bounds)
    }

    fn response(status: u16, body: Vec<u8>) -> Response {
        (StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), Body::from(body)).into_response()
    }

    fn rebuild(answer: Answer<'_>, record: &Bytes) -> Option<Response> {
        let mut response = Response::new(record.slice_ref(answer.body.0).into());
        *response.status_mut() = StatusCode::from_u16(answer.status).ok()?;
        for (name, Blob(value)) in answer.headers {
            let value = HeaderValue::from_maybe_shared(record.slice_ref(value)).ok()?;
            response.headers_mut().try_append(name.parse::<HeaderName>().ok()?, value).ok()?;
        }
        Some(response)
    }
}

fn lines(headers: &HeaderMap) -> impl Iterator<Item = (&str, &[u8])> {
    headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()))
}

/// What axum's `Bytes` answers: 413 for a layer's limit, and else 400.
fn refusal_of_body(error: axum::Error) -> Response {
    let mut causes = std::iter::successors(Some(&error as &(dyn std::error::Error + 'static)), |error| error.source());
    match causes.any(|cause| cause.is::<LengthLimitError>()) {
        true => StatusCode::PAYLOAD_TOO_LARGE.into_response(),
        false => StatusCode::BAD_REQUEST.into_response(),
    }
}
