//! Refusals as HTTP answers.

use actix_web::http::StatusCode;
use actix_web::http::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use actix_web::{HttpRequest, HttpResponse};
use serde::{Serialize, Serializer};

use super::idempotency::Idempotency;
use crate::rejection::{Refusal, Rejection};

pub(super) const PROBLEM_JSON: &str = "application/problem+json";

/// A refusal, in the form of RFC 9457.
#[derive(Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
pub(super) struct Problem<'a> {
    /// Always `about:blank`: `code` tells the problems apart.
    r#type: &'static str,
    /// The status's reason phrase.
    title: &'static str,
    /// The HTTP status.
    status: u16,
    /// What happened, for a person.
    #[serde(serialize_with = "as_text")]
    #[cfg_attr(feature = "utoipa", schema(value_type = String))]
    detail: &'a Rejection,
    /// What happened, for a program.
    code: &'static str,
}

fn as_text<S: Serializer>(rejection: &Rejection, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(rejection)
}

impl Rejection {
    /// The status of the default answer.
    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.0.status_and_code().0).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

pub(super) fn answer(refusal: Refusal, request: &HttpRequest) -> HttpResponse {
    let rejection = Rejection(refusal);
    let custom = Idempotency::of(request).and_then(|idempotency| idempotency.custom_refusal(&rejection, request));
    let mut response = custom.unwrap_or_else(|| problem(&rejection));
    if refusal.is_temporary() && !response.headers().contains_key(RETRY_AFTER) {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}

fn problem(rejection: &Rejection) -> HttpResponse {
    let status = rejection.status();
    let problem = Problem {
        r#type: "about:blank",
        title: status.canonical_reason().unwrap_or_default(),
        status: status.as_u16(),
        detail: rejection,
        code: rejection.code(),
    };
    HttpResponse::build(status).insert_header((CONTENT_TYPE, HeaderValue::from_static(PROBLEM_JSON))).json(problem)
}
