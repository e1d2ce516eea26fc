//! `Attempt` and `Steps` as extractors.

use std::future::{Ready, ready};
use std::sync::Arc;

use actix_web::dev::Payload;
use actix_web::error::InternalError;
use actix_web::{Error, FromRequest, HttpMessage, HttpRequest};

use super::web::Actix;
use crate::engine::Run;
use crate::handler::{self, Attempt, Steps};
use crate::http::problem;
use crate::rejection::Rejection;

fn extract<T>(request: &HttpRequest, make: fn(Arc<Run>) -> Result<T, Rejection>) -> Ready<Result<T, Error>> {
    let run = handler::run_of_route(request.extensions().get());
    ready(run.and_then(make).map_err(|cause| {
        let response = problem::answer::<Actix>(&cause, request);
        InternalError::from_response(cause, response).into()
    }))
}

impl FromRequest for Attempt {
    type Error = Error;
    type Future = Ready<Result<Self, Error>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        extract(request, Self::new)
    }
}

impl FromRequest for Steps {
    type Error = Error;
    type Future = Ready<Result<Self, Error>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        extract(request, Self::new)
    }
}
