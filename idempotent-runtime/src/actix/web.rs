//! actix-web's requests and responses, in the shared terms.

use std::sync::Arc;
use std::task::{Context, Poll};

use actix_web::body::MessageBody;
use actix_web::dev::Payload;
use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use actix_web::web::Data;
use actix_web::{Error, HttpMessage, HttpRequest, HttpResponse};
use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, TryStreamExt};

use super::{answer, request_body, response_body};
use crate::engine::{Engine, Permit, Run};
use crate::http::outlive::RunSlot;
use crate::http::response_body::Bounds;
use crate::http::upload::Breakage;
use crate::http::{Hooks, Target, Web};
use crate::record::Answer;
use crate::rejection::Rejection;
use crate::setup::Idempotency;

pub(super) struct Actix;

pub(super) type Handling = LocalBoxFuture<'static, HttpResponse>;
pub(super) type Handler =
    Box<dyn FnOnce(HttpRequest, Payload) -> LocalBoxFuture<'static, Result<Handling, HttpResponse>>>;

impl Web for Actix {
    type Request = HttpRequest;
    type Payload = Payload;
    type Response = HttpResponse;
    type Error = Error;
    type Handler = Handler;
    type Handling = Handling;

    fn set_up(request: &HttpRequest) -> Result<(&Arc<Engine>, &Arc<Hooks<HttpRequest, HttpResponse>>), &'static str> {
        let found = match (request.app_data::<Idempotency>(), request.app_data().map(Data::<Idempotency>::get_ref)) {
            // actix-web does not tell which is the nearer, and the wrong one could mix up callers.
            (Some(plain), Some(wrapped)) if !Arc::ptr_eq(&plain.engine, &wrapped.engine) => {
                return Err("one Idempotency is in `web::Data` and another is not; register both in the same way");
            }
            (plain, wrapped) => plain.or(wrapped).ok_or("add `.app_data(idempotency.clone())` to the App")?,
        };
        Ok((&found.engine, &found.hooks))
    }

    fn attach(request: &mut HttpRequest, run: &Arc<Run>) {
        let mut extensions = request.extensions_mut();
        extensions.get::<RunSlot>().inspect(|slot| slot.fill(run));
        extensions.insert(Arc::clone(run));
    }

    fn target(request: &HttpRequest) -> Target<'_> {
        Target { method: request.method().as_str(), path: request.path(), query: request.query_string() }
    }

    fn route(request: &HttpRequest) -> String {
        request.match_pattern().unwrap_or_default()
    }

    fn request_headers(request: &HttpRequest) -> impl Iterator<Item = (&str, &[u8])> {
        lines(request.headers())
    }

    fn poll_chunk(payload: &mut Payload, context: &mut Context<'_>) -> Poll<Option<Result<Bytes, HttpResponse>>> {
        payload.poll_next_unpin(context).map_err(HttpResponse::from_error)
    }

    fn payload(body: Bytes) -> Payload {
        Payload::from(body)
    }

    fn watched(payload: Payload, breakage: Breakage) -> Payload {
        Payload::Stream { payload: Box::pin(payload.inspect_err(move |_| breakage.note())) }
    }

    fn decode(
        request: &HttpRequest,
        body: &Bytes,
        limit: usize,
        permit: &mut Permit,
    ) -> impl Future<Output = Result<Option<Bytes>, Rejection>> {
        request_body::decode(request, body, limit, permit)
    }

    fn extract(
        handler: Handler,
        request: &mut HttpRequest,
        payload: Payload,
    ) -> impl Future<Output = Result<Handling, HttpResponse>> + Unpin {
        handler(request.clone(), payload)
    }

    fn error_response(error: Error) -> HttpResponse {
        HttpResponse::from_error(error)
    }

    fn status(response: &HttpResponse) -> u16 {
        response.status().as_u16()
    }

    fn response_headers(response: &HttpResponse) -> impl Iterator<Item = (&str, &[u8])> {
        lines(response.headers())
    }

    fn set_header(response: &mut HttpResponse, (name, value): (&'static str, &'static str)) {
        response.headers_mut().insert(HeaderName::from_static(name), HeaderValue::from_static(value));
    }

    fn error_text(response: &HttpResponse) -> Option<String> {
        response.error().map(ToString::to_string)
    }

    fn is_unchosen(response: &HttpResponse) -> bool {
        response.error().is_some_and(answer::is_unchosen)
    }

    fn read_body(response: HttpResponse, bounds: Bounds) -> impl Future<Output = (HttpResponse, Option<Bytes>)> {
        response_body::read(response, bounds)
    }

    fn response(status: u16, body: Vec<u8>) -> HttpResponse {
        HttpResponse::with_body(StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), body.boxed())
    }

    fn rebuild(answer: Answer<'_>, record: &Bytes) -> Option<HttpResponse> {
        answer::rebuild(answer, record)
    }
}

fn lines(headers: &HeaderMap) -> impl Iterator<Item = (&str, &[u8])> {
    headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()))
}
