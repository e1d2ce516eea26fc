//! Describes the key header and the refusals to [`utoipa`]. The attributes may come in any order.
//!
//! ```
//! use actix_web::{Responder, post, web::Json};
//! use idempotent_runtime::idempotent;
//! use idempotent_runtime::openapi::{IdempotencyKey, Refusals};
//!
//! #[utoipa::path(path = "/payments", post, params(IdempotencyKey), responses(Refusals, (status = 200)))]
//! #[post("/payments")]
//! #[idempotent]
//! async fn pay(cents: Json<u64>) -> impl Responder {
//!     cents
//! }
//! ```

use std::collections::BTreeMap;

use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::{Content, HeaderBuilder, ObjectBuilder, RefOr, Required, Response, ResponseBuilder, Type};
use utoipa::{IntoParams, IntoResponses, PartialSchema};

use crate::http::client_key::MAX_LENGTH;
use crate::http::problem::{PROBLEM_JSON, Problem, status_and_title};
use crate::rejection::Rejection;

/// The optional `Idempotency-Key` header, for `params(..)`.
#[derive(Debug)]
pub struct IdempotencyKey;

/// The `Idempotency-Key` header of a `required` route, for `params(..)`.
#[derive(Debug)]
pub struct RequiredIdempotencyKey;

/// The refusals, for `responses(..)`. List it first: of two entries for one status, the later stays.
#[derive(Debug)]
pub struct Refusals;

impl IntoParams for IdempotencyKey {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        vec![header(Required::False)]
    }
}

impl IntoParams for RequiredIdempotencyKey {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        vec![header(Required::True)]
    }
}

fn header(required: Required) -> Parameter {
    let text = ObjectBuilder::new().schema_type(Type::String).min_length(Some(1)).max_length(Some(MAX_LENGTH));
    ParameterBuilder::new()
        .name("Idempotency-Key")
        .parameter_in(ParameterIn::Header)
        .required(required)
        .description(Some("A new UUID for each operation, sent again with every retry of it. A repeated answer has `Idempotent-Replayed: true`."))
        .schema(Some(text))
        .build()
}

impl IntoResponses for Refusals {
    fn responses() -> BTreeMap<String, RefOr<Response>> {
        let by_status: [&[Rejection]; 10] = [
            &[Rejection::KeyMissing { header: "" }, Rejection::KeyInvalid { cause: "" }],
            &[Rejection::CallerUnknown],
            &[Rejection::UploadStalled],
            &[
                Rejection::InProgress,
                Rejection::OutcomeUnknown,
                Rejection::ResponseNotStored { status: 0 },
                Rejection::AlreadyAnswered { status: 0 },
            ],
            &[Rejection::RequestTooLarge { limit: 0 }],
            &[Rejection::KeyReused],
            &[Rejection::ResourceBusy],
            &[Rejection::RecordUnreadable, Rejection::CommitFailed, Rejection::Misconfigured],
            &[Rejection::Unavailable],
            &[Rejection::TimedOut],
        ];
        by_status
            .into_iter()
            .map(|rejections| (status_and_title(&rejections[0]).0.to_string(), response(rejections).into()))
            .collect()
    }
}

fn response(rejections: &[Rejection]) -> Response {
    let codes: Vec<String> = rejections.iter().map(|rejection| format!("`{}`", rejection.code())).collect();
    let response = ResponseBuilder::new()
        .description(format!("Refused, with `code` {}.", codes.join(" or ")))
        .content(PROBLEM_JSON, Content::new(Some(Problem::schema())));
    if !rejections.iter().any(Rejection::is_temporary) {
        return response.build();
    }
    let retry_after = HeaderBuilder::new().description(Some("Seconds to wait before a retry with the same key."));
    response.header("Retry-After", retry_after.build()).build()
}
