//! Handlers that never end.

use std::time::Duration;

use actix_web::App;
use actix_web::dev::Service;
use actix_web::rt::spawn;
use actix_web::test::{TestRequest, init_service};
use actix_web::web::post;
use idempotent_runtime::{Idempotency, Scope, StorageKey, idempotent};
use tokio::time::Instant;

use crate::support::{Log, World, in_memory, sleep};

on_stores!([memory, redis, postgres, axum]: a_handler_is_stopped_at_its_timeout);

async fn a_handler_is_stopped_at_its_timeout(world: World) {
    let call = world.post("/timed/1").doing("no_effect;hold a;note late");
    call.clone().key("k").send().await.is("504 timed_out");
    call.clone().key("k").send().await.is("409 outcome_unknown");
    call.send().await.is("504 timed_out");

    world.release("a");
    world.post("/timed/1").key("next").send().await.is("201");
    assert_eq!(world.runs(), 3);
    assert!(!world.lines("runs").contains(&"late".into()));
}

#[idempotent(scope = "global")]
async fn hang() -> &'static str {
    std::future::pending().await
}

/// Starts a handler that hangs, on a virtual clock, and gives its storage key.
async fn start_hanging(idempotency: &Idempotency) -> String {
    tokio::time::pause();
    let app = init_service(App::new().app_data(idempotency.clone()).route("/", post().to(hang))).await;
    spawn(app.call(TestRequest::post().insert_header(("idempotency-key", "k")).to_request()));
    sleep(1).await;
    StorageKey::for_client_key("", &Scope::Global, "k").to_string()
}

#[actix_web::test]
async fn a_handler_that_outlasts_many_leases_is_logged_ever_more_rarely() {
    let log = Log::capture();
    let key = start_hanging(&in_memory().build()).await;
    let warnings = || log.lines_with(&["WARN", &key, "still running", "`timeout`"]);
    sleep(119_000).await;
    assert_eq!(warnings(), 0);
    sleep(2000).await;
    assert_eq!(warnings(), 1);
    sleep(3_600_000).await;
    assert_eq!(warnings(), 5);
}

#[actix_web::test]
async fn the_drain_says_what_it_waits_for_and_ends_by_itself() {
    let log = Log::capture();
    let idempotency = in_memory().build();
    let key = start_hanging(&idempotency).await;
    let started = Instant::now();
    idempotency.drain().await;
    assert_eq!(started.elapsed().as_secs(), 30);
    assert_eq!(log.lines_with(&["WARN", "drain is waiting", "running=1", "unrecorded=0", &key]), 6, "{log}");
    assert_eq!(log.lines_with(&["ERROR", "drain gives up", &key]), 1, "{log}");
}

#[actix_web::test]
async fn the_drain_may_be_given_longer() {
    let idempotency = in_memory().drain_timeout(Duration::from_secs(600)).build();
    start_hanging(&idempotency).await;
    let started = Instant::now();
    idempotency.drain().await;
    assert_eq!(started.elapsed().as_secs(), 600);
}

#[actix_web::test]
async fn a_handler_that_uses_up_its_budget_on_every_poll_is_renewed_and_meets_its_timeout() {
    #[idempotent(scope = "global", lock = "order", lease = "1s", timeout = "5s")]
    async fn spin() -> &'static str {
        loop {
            tokio::task::consume_budget().await;
        }
    }
    tokio::time::pause();
    let store = idempotent_runtime::MemoryStore::new();
    let [here, there] = [(); 2].map(|()| Idempotency::builder(store.clone()).build());
    let app = init_service(App::new().app_data(here).route("/", post().to(spin))).await;
    let response = spawn(app.call(TestRequest::post().insert_header(("idempotency-key", "k")).to_request()));
    // A runtime that is never idle does not move its paused time by itself.
    let pass = async |tenths| {
        for _ in 0..tenths * 10 {
            tokio::time::advance(Duration::from_millis(10)).await;
        }
    };
    pass(45).await;
    assert_eq!(there.running_attempts().await.unwrap().len(), 1);
    let rival = there.once("orders", 1).global().lock("order").run(async |_| Ok::<_, ()>(()));
    assert_eq!(rival.await, Err(idempotent_runtime::OnceError::Rejected(idempotent_runtime::Rejection::ResourceBusy)));
    pass(10).await;
    assert!(response.is_finished());
    assert_eq!(response.await.unwrap().unwrap().status(), 504);
}
