//! Resolving a key from a program.

use std::fmt;

use futures_util::future::BoxFuture;
use serde::de::IgnoredAny;

use crate::engine::Engine;
use crate::http::given_answer::GivenAnswer;
use crate::operator::{self, Change, Finding, Inspection, ResolveError, Signature};

/// What an operator found out about an unknown outcome.
///
/// An answer or a result ends the payment. Retries get it for the route's `ttl`, and for at least 24 hours.
#[non_exhaustive]
pub enum Resolution {
    /// There was no effect, and the next retry runs the handler under the same provider keys. Of a
    /// handler with steps, this speaks only of the step in doubt: those that have finished stay.
    DidNotHappen,
    /// The same, but only if this is the step in doubt.
    StepDidNotHappen {
        /// Its name in the handler.
        step: String,
    },
    /// The step has had its effect. The next retry gets this value from it, and goes on.
    StepFinished {
        /// Its name in the handler.
        step: String,
        /// What its closure would have returned in `Ok`, as JSON.
        json: String,
    },
    /// Nothing is known yet, but retries may go on with the steps for another `ttl`. A step in doubt
    /// stays so, and needs `recover`, or a `repeatable` without end.
    Resume,
    /// The true answer, from actix-web. It is not `Send`, so do not hold it across an `await`.
    #[cfg(feature = "actix")]
    Answer(actix_web::HttpResponse),
    /// The true answer, for any framework.
    Response {
        /// From 200 to 599.
        status: u16,
        /// Names and values.
        headers: Vec<(String, String)>,
        /// If the `Content-Type` is JSON or UTF-8 text, it must be that.
        body: Vec<u8>,
    },
    /// The true result of a call of [`once`](crate::Idempotency::once).
    Returned {
        /// What it would have returned in `Ok`, as JSON.
        json: String,
    },
}

/// A resolution that is not yet written, from [`Idempotency::resolve`](crate::Idempotency::resolve). It is `Send`.
///
/// Awaiting it gives a [`ResolveError`] if the key is neither unknown nor unfinished, the resolution is
/// malformed or does not fit the key, a retry or the late owner has changed the key, or the store fails.
#[must_use = "a resolution does nothing until it is awaited"]
pub struct Resolving<'a> {
    engine: &'a Engine,
    inspected: &'a Inspection,
    given: Result<Given, ResolveError>,
    signature: Signature,
}

/// A [`Resolution`] that is well formed, and `Send`.
enum Given {
    DidNotHappen { step: Option<String> },
    StepFinished { step: String, json: String },
    Resume,
    Answer(GivenAnswer),
    Returned { json: String },
}

impl<'a> Resolving<'a> {
    pub(super) fn new(engine: &'a Engine, inspected: &'a Inspection, resolution: Resolution) -> Self {
        Self { engine, inspected, given: Given::of(resolution), signature: Signature::default() }
    }

    /// Records who resolves the key, in up to 255 bytes.
    pub fn by(mut self, operator: impl Into<String>) -> Self {
        self.signature.by = operator.into();
        self
    }

    /// Records why, in up to 1,024 bytes.
    pub fn because(mut self, reason: impl Into<String>) -> Self {
        self.signature.reason = reason.into();
        self
    }

    /// Replaces the key's last resolution, which was a mistake. That is possible until a retry has
    /// run on it. A client that has been sent the wrong answer keeps it.
    pub fn amending(mut self) -> Self {
        self.signature.amends = true;
        self
    }

    pub(crate) fn change(&self) -> Result<Change, ResolveError> {
        let finding = match self.given.as_ref().map_err(Clone::clone)? {
            Given::DidNotHappen { step } => Finding::DidNotHappen { step: step.as_deref() },
            Given::StepFinished { step, json } => Finding::StepFinished { step, value: json.as_bytes() },
            Given::Resume => Finding::Resume,
            Given::Answer(answer) => Finding::Answered(answer.to_store()),
            Given::Returned { json } => Finding::Returned(json.as_bytes()),
        };
        Change::resolving(self.inspected, finding, &self.signature)
    }
}

impl<'a> IntoFuture for Resolving<'a> {
    type Output = Result<(), ResolveError>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { operator::apply(&self.engine.records, self.change()?).await })
    }
}

impl Given {
    fn of(resolution: Resolution) -> Result<Self, ResolveError> {
        let checked = |answer: GivenAnswer| answer.checked().map(Self::Answer).map_err(ResolveError::Invalid);
        match resolution {
            Resolution::DidNotHappen => Ok(Self::DidNotHappen { step: None }),
            Resolution::StepDidNotHappen { step } => Ok(Self::DidNotHappen { step: Some(step) }),
            Resolution::StepFinished { step, json } => Ok(Self::StepFinished { step, json: checked_json(json)? }),
            Resolution::Resume => Ok(Self::Resume),
            Resolution::Returned { json } => Ok(Self::Returned { json: checked_json(json)? }),
            Resolution::Response { status, headers, body } => {
                let headers = headers.into_iter().map(|(name, value)| (name, value.into_bytes())).collect();
                checked(GivenAnswer { status, headers, body: body.into(), error: None })
            }
            #[cfg(feature = "actix")]
            Resolution::Answer(response) => {
                use actix_web::body::MessageBody;

                let (status, error) = (response.status().as_u16(), response.error().map(ToString::to_string));
                let headers = response.headers().iter();
                let headers = headers.map(|(name, value)| (name.to_string(), value.as_bytes().into())).collect();
                let body = response.into_body().try_into_bytes().map_err(|_| ResolveError::StreamedAnswer)?;
                checked(GivenAnswer { status, headers, body, error })
            }
        }
    }
}

fn checked_json(json: String) -> Result<String, ResolveError> {
    match serde_json::from_str::<IgnoredAny>(&json) {
        Ok(_) => Ok(json),
        Err(cause) => Err(ResolveError::Invalid(format!("the value is not JSON ({cause}); a text needs quotes"))),
    }
}

impl fmt::Debug for Resolution {
    /// Leaves out bodies and values.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DidNotHappen => formatter.write_str("DidNotHappen"),
            Self::StepDidNotHappen { step } => write!(formatter, "StepDidNotHappen({step:?})"),
            Self::StepFinished { step, .. } => write!(formatter, "StepFinished({step:?})"),
            #[cfg(feature = "actix")]
            Self::Answer(response) => write!(formatter, "Answer({})", response.status().as_u16()),
            Self::Response { status, .. } => write!(formatter, "Response({status})"),
            Self::Resume => formatter.write_str("Resume"),
            Self::Returned { .. } => formatter.write_str("Returned"),
        }
    }
}

impl fmt::Debug for Resolving<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Resolving").field("key", &self.inspected.key()).finish_non_exhaustive()
    }
}
