//! What is particular to axum's answers: one that could not be built is a plain 500, like any other.

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};

use super::response_body;
use super::web::Axum;
use crate::http::problem;
use crate::rejection::Rejection;

/// How the errors of serde_json, serde_urlencoded, serde and http start, which axum sends as the body.
const BUILD_FAILURES: [&str; 10] = [
    "key must be a string",
    "float key must be finite",
    "can only flatten structs and maps",
    "cannot serialize tagged newtype variant",
    "path contains invalid UTF-8 characters",
    "top-level serializer supports only maps and structs",
    "unsupported value",
    "unsupported pair",
    "failed to parse header value",
    "invalid HTTP header name",
];

/// Marks a 500 that the handler has not chosen.
#[derive(Clone)]
pub(super) struct Unchosen;

/// `is_value` says that the handler has returned `Ok` or `Json`, and so has meant no error.
pub(super) fn marked(response: Response, is_value: bool) -> Response {
    let is_text = response.headers().get(CONTENT_TYPE).is_some_and(|value| value == mime::TEXT_PLAIN_UTF_8.as_ref());
    if response.status() != StatusCode::INTERNAL_SERVER_ERROR
        || !is_text
        || response.body().size_hint().exact().is_none()
    {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let (body, text) = match response_body::at_hand(body) {
        Ok(text) => (Body::from(text.clone()), text),
        Err(body) => (body, Default::default()),
    };
    if is_value || BUILD_FAILURES.iter().any(|failure| text.starts_with(failure.as_bytes())) {
        head.extensions.insert(Unchosen);
    }
    Response::from_parts(head, body)
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        problem::default_answer::<Axum>(&self)
    }
}

/// The status of the default answer.
impl From<&Rejection> for StatusCode {
    fn from(rejection: &Rejection) -> Self {
        Self::from_u16(problem::status_and_title(rejection).0).unwrap_or(Self::INTERNAL_SERVER_ERROR)
    }
}
