//! What is particular to actix-web's answers: they can carry an error.

use std::fmt;

use actix_web::body::MessageBody;
use actix_web::error::{BlockingError, HttpError, InternalError, JsonPayloadError, UrlencodedError};
use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderMap, HeaderValue};
use actix_web::{Error, HttpResponse, ResponseError};
use bytes::Bytes;
use tokio::task::JoinError;

use super::web::Actix;
use crate::http::stored_answer;
use crate::record::{Answer, Blob};

pub(super) fn is_unchosen(error: &Error) -> bool {
    error.as_error::<BlockingError>().is_some()
        || error.as_error::<InternalError<BlockingError>>().is_some()
        || error.as_error::<InternalError<JoinError>>().is_some()
        || error.as_error::<HttpError>().is_some()
        // An error of parsing has a line.
        || error.as_error::<serde_json::Error>().is_some_and(|error| error.line() == 0)
        || matches!(error.as_error(), Some(JsonPayloadError::Serialize(_)))
        || matches!(error.as_error(), Some(UrlencodedError::Serialize(_)))
}

pub(super) fn rebuild(answer: Answer<'_>, record: &Bytes) -> Option<HttpResponse> {
    let (status, body) = (StatusCode::from_u16(answer.status).ok()?, record.slice_ref(answer.body.0));
    let mut response = HttpResponse::with_body(status, body.clone().boxed());
    let headers = response.headers_mut();
    for (name, Blob(value)) in answer.headers {
        headers.append(name.parse().ok()?, HeaderValue::from_maybe_shared(record.slice_ref(value)).ok()?);
    }
    let Some(text) = answer.error else { return Some(response) };
    Some(HttpResponse::from_error(ReplayedError { text: text.into(), status, headers: std::mem::take(headers), body }))
}

/// Stands in for the first answer's error, so that middleware renders a replay as it did that answer.
struct ReplayedError {
    text: String,
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

impl ResponseError for ReplayedError {
    fn status_code(&self) -> StatusCode {
        self.status
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::with_body(self.status, self.body.clone().boxed());
        *response.headers_mut() = self.headers.clone();
        stored_answer::mark_as_replay::<Actix>(&mut response);
        response
    }
}

impl fmt::Display for ReplayedError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl fmt::Debug for ReplayedError {
    /// Leaves out the answer's body.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, formatter)
    }
}
