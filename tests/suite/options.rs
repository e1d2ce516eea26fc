//! The builder's defaults, and the options that take a value from the request.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use actix_web::http::header::HeaderValue;
use actix_web::web::{Data, Form, Json, Path, ServiceConfig, post as route};
use actix_web::{HttpRequest, HttpResponse, ResponseError};
use idempotent_runtime::{
    Attempt, Builder, Idempotency, KeyState, MemoryStore, Rejection, Scope, StorageKey, idempotent,
};
use serde::Deserialize;

use crate::support::{Call, eventually, in_memory, post, serve, sleep};

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Runs(AtomicUsize);

impl Runs {
    fn next(&self) -> String {
        (self.0.fetch_add(1, Relaxed) + 1).to_string()
    }
}

#[derive(Deserialize)]
struct Payout {
    request_id: Option<String>,
    #[serde(default)]
    is_declined: bool,
}

#[idempotent]
async fn by_default(runs: Data<Runs>) -> String {
    sleep(300).await;
    runs.next()
}

#[idempotent(ttl = 3 * HOUR, wait = "0s")]
async fn by_constant(runs: Data<Runs>) -> String {
    sleep(300).await;
    runs.next()
}

#[idempotent(ttl = HOUR * *hours, timeout = Duration::from_millis(100 * u64::from(*hours)), note = "é".repeat(600))]
async fn by_request(hours: Path<u32>) -> String {
    std::future::pending().await
}

#[idempotent(fingerprint_also = request.headers().get("api-version").map(HeaderValue::as_bytes))]
async fn versioned(request: HttpRequest, runs: Data<Runs>) -> String {
    runs.next()
}

#[idempotent(key = payout.request_id, scope = "user", namespace = "payouts")]
async fn optional(payout: Json<Payout>, runs: Data<Runs>, attempt: Attempt) -> HttpResponse {
    let mut response = if payout.is_declined { HttpResponse::PaymentRequired() } else { HttpResponse::Ok() };
    response.body(format!("{} {:?}", runs.next(), attempt.client_key()))
}

#[idempotent(key = &payout.request_id, scope = "user", namespace = "payouts", required, header = "Request-Id")]
async fn required(payout: Form<Payout>, runs: Data<Runs>) -> String {
    runs.next()
}

fn start(builder: Builder) -> (u16, Idempotency) {
    let (idempotency, runs) = (builder.build(), Data::new(Runs::default()));
    let operator = idempotency.clone();
    let routes = move |app: &mut ServiceConfig| {
        app.app_data(idempotency.clone()).app_data(runs.clone());
        app.route("/default", route().to(by_default)).route("/constant", route().to(by_constant));
        app.route("/hours/{hours}", route().to(by_request)).route("/versioned", route().to(versioned));
        app.route("/optional", route().to(optional)).route("/required", route().to(required));
    };
    (serve(routes), operator)
}

fn storage_key(key: &str) -> StorageKey {
    StorageKey::for_client_key("", &Scope::User("one".into()), key)
}

#[actix_web::test]
async fn the_builders_durations_apply_where_a_route_names_none() {
    let (port, operator) = start(in_memory().ttl(2 * HOUR).lease(HOUR).wait(HOUR));
    let hours_left = async |key| {
        operator.inspect(storage_key(key)).await.unwrap().expires_in().map(|life| life.as_secs().div_ceil(3600))
    };
    let clicks = async |path, key| {
        let answers = Call::send_all(vec![post(port, path).key(key); 2]).await;
        let mut summaries: Vec<String> = answers.iter().map(|answer| answer.summary()).collect();
        summaries.sort();
        summaries
    };
    assert_eq!(clicks("/default", "a").await, ["200", "200 replayed"]);
    assert_eq!(clicks("/constant", "b").await, ["200", "409 in_progress"]);
    assert_eq!((hours_left("a").await, hours_left("b").await), (Some(2), Some(3)));

    post(port, "/hours/500").key("running").spawn();
    eventually("it has a year and a lease to live", async || hours_left("running").await == Some(365 * 24 + 1)).await;
}

#[actix_web::test]
async fn a_duration_and_a_note_may_come_from_the_request() {
    let (port, operator) = start(in_memory());
    post(port, "/hours/0").key("k").send().await.is("500 misconfigured");
    post(port, "/hours/1000000").key("k").send().await.is("500 misconfigured");
    post(port, "/hours/1").key("k").send().await.is("504 timed_out");
    let inspected = operator.inspect(storage_key("k")).await.unwrap();
    assert!(matches!(inspected.state(), KeyState::Unknown(attempt) if attempt.note == "é".repeat(512)));
}

#[test]
#[should_panic = "`lease` is 0ns"]
fn the_builder_refuses_a_duration_out_of_range() {
    let _ = in_memory().lease(Duration::ZERO);
}

#[actix_web::test]
async fn fingerprint_also_counts_beside_the_body() {
    let call = post(start(in_memory()).0, "/versioned").key("k").with("api-version", 1).body("a");
    let first = call.send().await.is("200");
    call.send().await.replays(&first);
    for other in [call.clone().with("api-version", 2), call.clone().without("api-version"), call.body("b")] {
        other.send().await.is("422 key_reused");
    }
}

#[actix_web::test]
async fn a_missing_key_falls_back_to_the_header_and_then_to_none() {
    let port = start(in_memory()).0;
    let (with_id, without) =
        (post(port, "/optional").json(r#"{"request_id": "r"}"#), post(port, "/optional").json("{}"));
    let first = with_id.clone().key("\"malformed, and ignored").send().await;
    assert_eq!(with_id.send().await.replays(&first).text(), "1 None");

    let first = without.clone().key("r").send().await;
    assert_eq!(without.clone().key("r").send().await.replays(&first).text(), r#"2 Some("r")"#);
    without.clone().key("\"malformed").send().await.is("400 key_invalid");
    assert_eq!([without.send().await.text(), without.send().await.text()], ["3 None", "4 None"]);

    let form = |body| post(port, "/required").with("content-type", "application/x-www-form-urlencoded").body(body);
    form("a=1").key("under another name").send().await.is("400 key_missing");
    form("a=1").with("request-id", "k").send().await.is("200");
    form("request_id=r2").send().await.is("200");
}

#[actix_web::test]
async fn a_decline_frees_a_derived_key_but_not_the_header_that_stands_in_for_it() {
    let call = post(start(in_memory()).0, "/optional").key("k");
    let (derived, sent) =
        (call.clone().json(r#"{"request_id": "r", "is_declined": true}"#), call.json(r#"{"is_declined": true}"#));
    for (call, retry) in [(derived, "402"), (sent, "402 replayed")] {
        call.send().await.is("402");
        call.send().await.is(retry);
    }
}

#[actix_web::test]
async fn hooks_dress_a_replay_and_show_a_page_for_an_edited_form() {
    let builder = in_memory()
        .on_replay(|request, response| {
            _ = response.headers_mut().insert("x-again".parse().unwrap(), request.path().parse().unwrap())
        })
        .on_rejection(|rejection, _| match rejection {
            Rejection::KeyReused => HttpResponse::SeeOther().insert_header(("x-page", "/form")).finish(),
            other => other.error_response(),
        });
    let form = post(start(builder).0, "/required").with("content-type", "application/x-www-form-urlencoded");
    let first = form.clone().body("request_id=r&title=a").send().await;
    let replay = form.clone().body("title=a&request_id=r").send().await.replays(&first);
    assert_eq!((first.header("x-again"), replay.header("x-again")), (None, Some("/required")));
    assert_eq!(form.clone().body("request_id=r&title=b").send().await.is("303").header("x-page"), Some("/form"));
    form.body("title=a").send().await.is("400 key_missing");
}

#[actix_web::test]
async fn a_store_behind_a_pointer_is_a_store_and_errors_have_their_source() {
    idempotent_runtime::store::suite::run(&Arc::new(MemoryStore::new())).await;
    let error = idempotent_runtime::ResolveError::from(idempotent_runtime::StoreError::refused(std::fmt::Error));
    let mut chain = std::iter::successors(Some(&error as &(dyn std::error::Error + 'static)), |error| error.source());
    assert!(chain.any(|cause| cause.is::<std::fmt::Error>()));
}
