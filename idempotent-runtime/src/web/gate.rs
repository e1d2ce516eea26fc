//! The handler runs in two halves. The first, its extractors and the attribute's expressions, stops
//! at the gate with their values. The second, its body, runs only if the claim is won.

use std::cell::Cell;
use std::fmt::Display;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::task::Poll;

use actix_web::dev::Payload;
use actix_web::{FromRequest, HttpRequest, HttpResponse, Responder};
use futures_util::future::LocalBoxFuture;
use serde::Serialize;

use crate::policy::Policy;

thread_local! {
    /// Set by a handler that reaches its gate, and taken as soon as that same poll returns.
    static ARRIVAL: Cell<Option<Result<Gate, actix_web::Error>>> = const { Cell::new(None) };
}

/// Collects the values of the attribute's expressions. Most routes have none, and move only a pointer.
#[derive(Default)]
pub struct Gate(Option<Box<Values>>);

#[derive(Default)]
pub(super) struct Values {
    pub(super) scope: Vec<String>,
    pub(super) key: Vec<String>,
    pub(super) lock: Vec<String>,
    pub(super) fingerprint: Option<serde_json::Result<Vec<u8>>>,
}

impl Gate {
    pub fn scope<T: Display + ?Sized>(&mut self, value: &T) {
        self.0.get_or_insert_default().scope.push(value.to_string());
    }

    pub fn key<T: Display + ?Sized>(&mut self, value: &T) {
        self.0.get_or_insert_default().key.push(value.to_string());
    }

    pub fn lock<T: Display + ?Sized>(&mut self, value: &T) {
        self.0.get_or_insert_default().lock.push(value.to_string());
    }

    pub fn fingerprint<T: Serialize + ?Sized>(&mut self, value: &T) {
        self.0.get_or_insert_default().fingerprint = Some(serde_json::to_vec(value));
    }

    pub(super) fn values(&self) -> &Values {
        static NONE: Values = Values { scope: Vec::new(), key: Vec::new(), lock: Vec::new(), fingerprint: None };
        self.0.as_deref().unwrap_or(&NONE)
    }

    /// Suspends once, with no waker: the runtime polls again only if the body is to run.
    pub fn pass(evaluated: Result<Self, actix_web::Error>) -> impl Future<Output = ()> {
        let mut arrival = Some(evaluated);
        poll_fn(move |_| match arrival.take() {
            Some(arrival) => {
                ARRIVAL.set(Some(arrival));
                Poll::Pending
            }
            None => Poll::Ready(()),
        })
    }
}

pub(super) type Run = LocalBoxFuture<'static, HttpResponse>;

/// The user's function, without its types.
pub(super) trait Handler {
    fn start(self: Box<Self>, request: HttpRequest, payload: Payload, policy: &'static Policy) -> Run;
}

pub(super) struct Typed<F, Arguments>(pub(super) F, pub(super) PhantomData<Arguments>);

impl<F, Arguments> Handler for Typed<F, Arguments>
where
    F: actix_web::Handler<Arguments>,
    F::Output: Responder,
    Arguments: FromRequest + 'static,
{
    fn start(self: Box<Self>, request: HttpRequest, mut payload: Payload, policy: &'static Policy) -> Run {
        Box::pin(async move {
            let arguments = match Arguments::from_request(&request, &mut payload).await {
                Ok(arguments) => arguments,
                Err(error) => return HttpResponse::from_error(error),
            };
            if !policy.has_expressions {
                Gate::pass(Ok(Gate::default())).await;
            }
            self.0.call(arguments).await.respond_to(&request).map_into_boxed_body()
        })
    }
}

/// Runs the first half. The error is the answer of an extractor or an expression that failed.
pub(super) fn reach(run: &mut Run) -> impl Future<Output = Result<Gate, HttpResponse>> {
    poll_fn(|context| match run.as_mut().poll(context) {
        Poll::Ready(response) => Poll::Ready(Err(response)),
        Poll::Pending => match ARRIVAL.take() {
            Some(arrival) => Poll::Ready(arrival.map_err(HttpResponse::from_error)),
            None => Poll::Pending,
        },
    })
}
