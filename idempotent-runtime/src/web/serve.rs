//! One request, from its key to its answer.

use std::panic::AssertUnwindSafe;
use std::pin::pin;

use actix_web::dev::Payload;
use actix_web::{HttpRequest, HttpResponse};
use bytes::Bytes;
use futures_util::FutureExt;

use super::attempt::Attempt;
use super::capture::capture;
use super::gate::{self, Handler, Run};
use super::idempotency::Idempotency;
use super::{answer, body, identify, refusal};
use crate::engine::{self, Ending, Hold, Needs, Outcome, Start};
use crate::key::StorageKey;
use crate::policy::Policy;
use crate::rejection::Refusal;
use crate::telemetry::Timer;

/// An answer, and how it came about: the `outcome` of events and metrics.
type Labelled = (HttpResponse, &'static str);

pub(super) async fn serve(
    request: HttpRequest,
    payload: Payload,
    policy: &'static Policy,
    handler: Box<dyn Handler>,
    attempt: Attempt,
) -> HttpResponse {
    let timer = Timer::start();
    let (response, outcome) = match respond(&request, payload, policy, handler, &attempt).await {
        Ok(labelled) => labelled,
        Err(refusal) => (refusal::answer(refusal, &request), refusal.status_and_code().1),
    };
    timer.request(outcome, || request.match_pattern().unwrap_or_default());
    response
}

async fn respond(
    request: &HttpRequest,
    mut payload: Payload,
    policy: &'static Policy,
    handler: Box<dyn Handler>,
    attempt: &Attempt,
) -> Result<Labelled, Refusal> {
    let idempotency = Idempotency::for_route(request, policy)?;
    let mut permit = idempotency.engine().load.permit();

    // 1. Read the key.
    attempt.set_client_key(identify::client_key(request, policy)?);
    let is_keyed = attempt.client_key().is_some() || policy.derives_key;

    // 2. Buffer the body, and run the handler's extractors and the attribute's expressions.
    let mut body = Bytes::new();
    if is_keyed && policy.fingerprints_body {
        match body::buffer(request, &mut payload, policy.max_request, &mut permit).await? {
            Ok(whole) => body = whole,
            Err(broken) => return Ok((HttpResponse::from_error(broken), "not_admitted")),
        }
    }
    let mut run = handler.start(request.clone(), payload, policy);
    let values = match gate::reach(&mut run).await {
        Ok(values) => values,
        Err(response) => return Ok((response, "not_admitted")),
    };

    // 3. Work out the scope and the fingerprint.
    let key = is_keyed.then(|| identify::keyed(request, policy, idempotency, attempt, &values, body)).transpose()?;
    let needs = Needs { policy, key, lock: policy.locks.then(|| StorageKey::for_lock(&values.lock)) };

    // 4. Claim the key and take the lock. From here on, the request ends even if its client leaves.
    attempt.set_must_finish(!needs.is_empty());
    let hold = match idempotency.engine().start(&needs, &mut permit).await? {
        Start::Run(hold) => hold,
        Start::Replay(record) => return Ok((answer::replay(&record)?, "replayed")),
    };

    // 5. Run the handler.
    attempt.set_recovery(hold.is_recovery());
    let (response, ending) = {
        let work = AssertUnwindSafe(conclude(run, idempotency, policy, attempt, &hold)).catch_unwind();
        hold.renew_during(pin!(work)).await.unwrap_or_else(|_| panicked())
    };

    // 6. Record the answer, drop the lock, send the answer.
    let outcome = match &ending {
        _ if !is_keyed => "no_key",
        Ending::Answered(record) => {
            permit.count(record.len());
            "stored"
        }
        Ending::NotStored { .. } => "not_stored",
        Ending::Freed => "freed",
        Ending::Unknown => "unknown",
    };
    #[cfg(feature = "postgres")]
    if let Some(transaction) = attempt.take_transaction() {
        Box::pin(transaction.end(&hold, ending, response.status(), attempt.effect())).await?;
        return Ok((response, outcome));
    }
    hold.end(ending).await;
    Ok((response, outcome))
}

/// Runs the handler's body, and works out what its answer does to the key.
async fn conclude(
    run: Run,
    idempotency: &Idempotency,
    policy: &Policy,
    attempt: &Attempt,
    hold: &Hold<'_>,
) -> (HttpResponse, Ending) {
    let response = run.await;
    if !hold.has_key() {
        return (response, Ending::Freed);
    }
    let status = response.status().as_u16();
    match engine::outcome(status, attempt.effect(), policy.derives_key, idempotency.classify(&response)) {
        Outcome::Freed => (response, Ending::Freed),
        Outcome::Unknown => (response, Ending::Unknown),
        Outcome::Stored => {
            let (response, body) = capture(response, policy).await;
            let ending = match body {
                Some(body) => hold.answered(answer::to_store(response.head(), &body)),
                None => Ending::NotStored { status },
            };
            (response, ending)
        }
    }
}

fn panicked() -> (HttpResponse, Ending) {
    (HttpResponse::InternalServerError().finish(), Ending::Unknown)
}
