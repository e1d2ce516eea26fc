//! A request on an `#[idempotent]` route, from its arrival until its answer is reported.

use actix_web::{HttpRequest, HttpResponse};

use super::attempt::Attempt;
use super::idempotency::Idempotency;
use super::refusal;
use crate::policy::Policy;
use crate::rejection::Refusal;
use crate::telemetry::Timer;

/// An answer, and how it came about: the `outcome` of events and metrics.
pub(super) type Labelled = (HttpResponse, &'static str);

pub(super) struct Exchange {
    pub(super) request: HttpRequest,
    pub(super) policy: &'static Policy,
    pub(super) attempt: Attempt,
    timer: Timer,
}

impl Exchange {
    pub(super) fn new(request: HttpRequest, policy: &'static Policy, attempt: Attempt) -> Self {
        Self { request, policy, attempt, timer: Timer::start() }
    }

    pub(super) fn is_keyed(&self) -> bool {
        self.attempt.client_key().is_some() || self.policy.derives_key
    }

    pub(super) fn idempotency(&self) -> Result<&Idempotency, Refusal> {
        Idempotency::for_route(&self.request, self.policy)
    }

    /// Counts the outcome, and gives the answer to send.
    pub(super) fn report(&self, result: Result<Labelled, Refusal>) -> HttpResponse {
        let (response, outcome) =
            result.unwrap_or_else(|refusal| (refusal::answer(refusal, &self.request), refusal.status_and_code().1));
        self.timer.request(outcome, || self.request.match_pattern().unwrap_or_default());
        response
    }
}
