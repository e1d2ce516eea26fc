//! What is particular to axum's answers: one that could not be built is a plain 500, like any other.

use std::any::type_name;

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use super::response_body;
use super::web::Axum;
use crate::http::problem;
use crate::rejection::Rejection;

/// How the errors of serde_json, serde_urlencoded, serde and http start, which axum sends as the body.
const BUILD_FAILURES: [&str; 11] = [
    "key must be a string",
    "float key must be finite",
    "can only flatten structs and maps",
    "cannot serialize tagged newtype variant",
    "path contains invalid UTF-8 characters",
    "SystemTime must be later than UNIX_EPOCH",
    "top-level serializer supports only maps and structs",
    "unsupported value",
    "unsupported pair",
    "failed to parse header value",
    "invalid HTTP header name",
];

/// Marks a 500 that the handler has not chosen.
#[derive(Clone)]
pub(super) struct Unchosen;

/// Whether a 500 in prose from this type can only mean that it has failed to convert. It goes by name,
/// which sees through `impl IntoResponse`.
pub(super) fn is_value<T>() -> bool {
    let generic = |name: &'static str| name.split('<').next();
    let may_be_errors =
        [type_name::<Response>(), type_name::<(StatusCode, &str)>(), type_name::<(StatusCode, String)>()];
    !may_be_errors.contains(&type_name::<T>()) && generic(type_name::<T>()) != generic(type_name::<Result<(), ()>>())
}

/// The `Content-Type` says nothing, because the handler's own headers replace that of the failure.
pub(super) fn marked(response: Response, is_value: bool) -> Response {
    if response.status() != StatusCode::INTERNAL_SERVER_ERROR {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let (body, text) = match response_body::at_hand(body) {
        Ok(text) => (Body::from(text.clone()), text),
        Err(body) => (body, Default::default()),
    };
    let is_prose = text.trim_ascii_start().first().is_some_and(|first| !b"{[\"<".contains(first));
    if is_value && is_prose || BUILD_FAILURES.iter().any(|failure| text.starts_with(failure.as_bytes())) {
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
