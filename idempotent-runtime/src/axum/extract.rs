//! `Attempt` and `Steps` as extractors.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::Response;

use super::web::Axum;
use crate::engine::Run;
use crate::handler::{self, Attempt, Steps};
use crate::http::problem;
use crate::rejection::Rejection;

fn extract<T>(parts: &Parts, make: fn(Arc<Run>) -> Result<T, Rejection>) -> Result<T, Rejection> {
    handler::run_of_route(parts.extensions.get()).and_then(make)
}

impl<S: Sync> FromRequestParts<S> for Attempt {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Response> {
        extract(parts, Self::new).map_err(|cause| problem::answer::<Axum>(&cause, parts))
    }
}

impl<S: Sync> FromRequestParts<S> for Steps {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Response> {
        extract(parts, Self::new).map_err(|cause| problem::answer::<Axum>(&cause, parts))
    }
}
