//! `scope`, `key`, `lock` and `fingerprint` as expressions.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

use actix_web::error::ErrorUnauthorized;
use actix_web::http::StatusCode;
use actix_web::web::{Data, Json};
use actix_web::{HttpRequest, Responder, ResponseError, Result, post};
use idempotent_runtime::{Attempt, idempotent};
use serde::Deserialize;

use crate::support::{self, in_memory, serve};

#[derive(Default)]
struct Runs(AtomicUsize);

impl Runs {
    fn next(&self) -> String {
        (self.0.fetch_add(1, Ordering::Relaxed) + 1).to_string()
    }
}

#[derive(Deserialize)]
struct Order {
    tenant: String,
    user: String,
    extras: HashMap<String, u8>,
}

/// No `ResponseError`: only the handler's own error type can take it.
struct Revoked;

#[derive(Debug)]
struct OwnError;

impl From<Revoked> for OwnError {
    fn from(_: Revoked) -> Self {
        Self
    }
}

impl fmt::Display for OwnError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("revoked")
    }
}

impl ResponseError for OwnError {
    fn status_code(&self) -> StatusCode {
        StatusCode::GONE
    }
}

async fn authenticate(request: &HttpRequest) -> Result<&str, Revoked> {
    tokio::task::yield_now().await;
    request.headers().get("x-user").and_then(|user| user.to_str().ok()).ok_or(Revoked)
}

#[post("/own-error")]
#[idempotent(scope = authenticate(&request).await?)]
async fn own_error(request: HttpRequest, runs: Data<Runs>) -> Result<String, OwnError> {
    Ok(runs.next())
}

#[post("/no-result")]
#[idempotent(scope = authenticate(&request).await.map_err(|_| ErrorUnauthorized("who?"))?)]
async fn no_result(request: HttpRequest, runs: Data<Runs>) -> impl Responder {
    runs.next()
}

#[post("/tenants")]
#[idempotent(scope = (tenant, user), fingerprint = extras)]
async fn tenants(Json(Order { tenant, user, extras }): Json<Order>, runs: Data<Runs>) -> String {
    // The expressions only borrowed these.
    drop((tenant, user, extras));
    runs.next()
}

#[post("/too-early")]
#[idempotent(lock = attempt.downstream_key("charge"))]
async fn too_early(attempt: Attempt, runs: Data<Runs>) -> String {
    runs.next()
}

#[post("/not-json")]
#[idempotent(fingerprint = HashMap::from([((1, 2), 3)]))]
async fn not_json(runs: Data<Runs>) -> String {
    runs.next()
}

fn start() -> (u16, Data<Runs>) {
    let (idempotency, runs) = (in_memory().build(), Data::new(Runs::default()));
    let shared = runs.clone();
    let services = || (own_error, no_result, tenants, too_early, not_json);
    (serve(move |app| _ = app.app_data(idempotency.clone()).app_data(shared.clone()).service(services())), runs)
}

#[actix_web::test]
async fn an_expressions_error_is_the_answer_with_or_without_a_key() {
    for (path, refusal) in [("/own-error", "410"), ("/no-result", "401")] {
        let call = support::post(start().0, path);
        let keyed = call.clone().key("k");
        call.without("x-user").send().await.is(refusal);
        keyed.clone().without("x-user").send().await.is(refusal);
        let first = keyed.send().await.is("200");
        keyed.clone().without("x-user").send().await.is(refusal);
        keyed.send().await.replays(&first);
        assert_eq!([first.text(), keyed.with("x-user", "two").send().await.text()], ["1", "2"]);
    }
}

#[actix_web::test]
async fn each_part_of_a_tuple_counts_and_a_maps_order_does_not() {
    let (port, runs) = start();
    let extras: HashMap<String, u8> = (0..20).map(|number| (number.to_string(), number)).collect();
    let order = |tenant, user| {
        support::post(port, "/tenants")
            .key("k")
            .json(serde_json::json!({ "tenant": tenant, "user": user, "extras": extras }))
    };
    let first = order("ab", "c").send().await.is("200");
    order("ab", "c").send().await.replays(&first);
    order("a", "bc").send().await.is("200");
    order("ab", "").send().await.is("401 caller_unknown");
    order("", "").json(r#"{"tenant": "ab", "user": "c", "extras": {}}"#).send().await.is("422 key_reused");
    assert_eq!(runs.0.load(Ordering::Relaxed), 2);
}

#[actix_web::test]
async fn a_value_that_would_be_wrong_stops_the_request() {
    let (port, runs) = start();
    for path in ["/too-early", "/not-json"] {
        support::post(port, path).key("k").send().await.is("500 misconfigured");
    }
    assert_eq!(runs.0.load(Ordering::Relaxed), 0);
}
