//! What the generated function takes and returns.

use std::future::{Ready, ready};
use std::pin::Pin;
use std::task::{Context, Poll};

pub use actix_web::HttpResponse;
use actix_web::dev::Payload;
use actix_web::{FromRequest, HttpRequest, Responder};
use futures_util::future::LocalBoxFuture;

use super::web::{Actix, Handler, Handling};
use crate::http::Policy;
use crate::http::outlive::Outliving;
use crate::http::serve::{Incoming, serve};
use crate::telemetry;

pub type Gate = crate::http::Gate<actix_web::Error>;

pub fn is_extractor<T: FromRequest>() {}

pub struct Call {
    request: HttpRequest,
    payload: Payload,
}

impl FromRequest for Call {
    type Error = actix_web::Error;
    type Future = Ready<Result<Self, Self::Error>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        ready(Ok(Self { request: request.clone(), payload: payload.take() }))
    }
}

impl Call {
    pub fn serve<Arguments>(self, policy: &'static Policy, handler: impl MakeHandler<Arguments>) -> Served {
        let gate = Gate::new(policy);
        self.serve_erased(policy, handler.erased(gate.clone()), gate)
    }

    /// Not generic, so that the state machine is compiled once and not for each handler.
    fn serve_erased(self, policy: &'static Policy, handler: Handler, gate: Gate) -> Served {
        let (future, run) = serve::<Actix>(self.request, Incoming { payload: self.payload, handler, gate }, policy);
        Served(Outliving::new(Box::pin(future), run, telemetry::request_span()))
    }
}

/// A closure that makes the actix-web handler for one request's gate.
pub trait MakeHandler<Arguments>: 'static {
    fn erased(self, gate: Gate) -> Handler;
}

impl<Make, F, Arguments> MakeHandler<Arguments> for Make
where
    Make: FnOnce(Gate) -> F + 'static,
    F: actix_web::Handler<Arguments>,
    F::Output: Responder,
    Arguments: FromRequest + 'static,
{
    fn erased(self, gate: Gate) -> Handler {
        Box::new(|request, mut payload| {
            Box::pin(async move {
                let arguments =
                    Arguments::from_request(&request, &mut payload).await.map_err(HttpResponse::from_error)?;
                let handling =
                    async move { self(gate).call(arguments).await.respond_to(&request).map_into_boxed_body() };
                Ok(Box::pin(handling) as Handling)
            })
        })
    }
}

/// The request's future. Dropped after the handler has begun, it moves to a task of its own.
#[must_use]
pub struct Served(Outliving<LocalBoxFuture<'static, HttpResponse>>);

impl Future for Served {
    type Output = HttpResponse;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<HttpResponse> {
        Pin::new(&mut self.0).poll(context)
    }
}
