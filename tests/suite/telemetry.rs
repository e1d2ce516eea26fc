//! Spans, events and metrics.

use std::time::Duration;

use actix_web::test::{TestRequest, call_service, init_service};
use actix_web::web::{Bytes, Path, post};
use actix_web::{App, HttpResponse};
use idempotent_runtime::{Attempt, idempotent};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use tracing::Instrument;

use crate::support::{Log, in_memory, sleep};

tokio::task_local!(static TENANT: u8);

#[idempotent]
async fn order(id: Path<u16>, body: Bytes, attempt: Attempt) -> HttpResponse {
    attempt.effect_started();
    sleep(20).await;
    tracing::info!(tenant = TENANT.try_get().ok(), "charged");
    HttpResponse::build(id.into_inner().try_into().unwrap()).body(body)
}

fn request(status: u16, key: Option<&str>) -> TestRequest {
    let request = TestRequest::post()
        .uri(&format!("/orders/{status}"))
        .insert_header(("x-user", "secret user"))
        .set_payload("secret body");
    key.into_iter().fold(request, |request, key| request.insert_header(("idempotency-key", key)))
}

#[actix_web::test]
async fn requests_are_counted_by_route_pattern_and_outcome() {
    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let app = init_service(App::new().app_data(in_memory().build()).route("/orders/{id}", post().to(order))).await;
    for (status, key) in [
        (200, None),
        (201, None),
        (200, Some("a")),
        (200, Some("a")),
        (201, Some("a")),
        (500, Some("b")),
        (500, Some("b")),
    ] {
        call_service(&app, request(status, key).to_request()).await;
    }
    let (mut counts, mut timings, mut store_timings) = (Vec::new(), 0, Vec::new());
    for (key, .., value) in recorder.snapshotter().snapshot().into_vec() {
        let labels: Vec<&str> = key.key().labels().map(|label| label.value()).collect();
        match (key.key().name(), value) {
            ("idempotent_requests_total", DebugValue::Counter(count)) => {
                counts.push(format!("{} {count}", labels.join(" ")))
            }
            ("idempotent_request_duration_seconds", DebugValue::Histogram(samples)) => timings += samples.len(),
            ("idempotent_store_duration_seconds", DebugValue::Histogram(samples)) => {
                store_timings.push(format!("{} {}", labels.join(" "), samples.len()))
            }
            (name, _) => panic!("{name} is not documented"),
        }
    }
    counts.sort();
    store_timings.sort();
    assert_eq!(store_timings, ["insert ok 5", "swap ok 2"]);
    let expected = ["key_reused 1", "no_key 2", "outcome_unknown 1", "replayed 1", "stored 1", "unknown 1"];
    assert_eq!((counts, timings), (expected.map(|count| format!("/orders/{{id}} {count}")).into(), 7));
}

#[actix_web::test]
async fn the_span_follows_a_dropped_request_and_no_secret_is_logged() {
    let log = Log::capture();
    let idempotency = in_memory().build();
    let app = init_service(App::new().app_data(idempotency.clone()).route("/orders/{id}", post().to(order))).await;

    TENANT.scope(7, call_service(&app, request(200, Some("secret key")).to_request())).await;
    let dropped =
        call_service(&app, request(500, Some("secret key 2")).to_request()).instrument(tracing::info_span!("outer"));
    assert!(tokio::time::timeout(Duration::ZERO, dropped).await.is_err());
    idempotency.drain().await;

    assert_eq!(log.lines_with(&["charged tenant=7"]), 1, "{log}");
    assert_eq!(log.lines_with(&["outer:idempotent{storage_key=", "charged"]), 1, "{log}");
    assert_eq!(log.lines_with(&["ERROR", "unknown outcome", "/orders/{id}", "after `effect_started()`"]), 1, "{log}");
    assert_eq!(log.lines_with(&["/orders/{id}", "stored"]), 1, "{log}");
    assert_eq!(log.lines_with(&["secret"]), 0, "{log}");
}

#[actix_web::test]
async fn steps_are_counted_when_left_in_doubt_repeated_and_recovered() {
    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let idempotency = in_memory().build();
    for found in [None, None, None, Some(1), Some(1)] {
        let step = idempotency.once("payouts", 1).global().run(async |_| Err::<u8, _>("timed out"));
        let _ = step.repeatable(Duration::MAX).recover(async |_| Ok(found)).await;
    }
    let snapshot = recorder.snapshotter().snapshot().into_vec();
    let steps = snapshot.iter().filter(|(key, ..)| key.key().name() == "idempotent_steps_total");
    let mut counts: Vec<String> = steps
        .map(|(key, .., count)| {
            format!("{:?} {count:?}", key.key().labels().map(|label| label.value()).collect::<Vec<_>>())
        })
        .collect();
    counts.sort();
    let expected = [("in_doubt", 3), ("recovered", 1), ("repeated", 2)];
    assert_eq!(counts, expected.map(|(event, count)| format!(r#"["payouts", "{event}"] Counter({count})"#)));
}
