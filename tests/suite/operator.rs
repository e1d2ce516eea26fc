//! Listing, inspecting and resolving unknown outcomes from a program.

use actix_web::HttpResponse;
use actix_web::web::post as route;
use idempotent_runtime::{Attempt, KeyState, Resolution, ResolveError, Scope, StorageKey, idempotent};

use crate::support::{World, eventually, in_memory, post, serve};

on_stores!([redis, postgres]: unknown_outcomes_are_listed_and_resolved, a_key_that_came_back_to_life_is_not_resolved);

fn storage_key(key: &str) -> StorageKey {
    StorageKey::for_client_key("", &Scope::User("one".into()), key)
}

async fn unknown_outcomes_are_listed_and_resolved(mut world: World) {
    world.post("/leased").key("killed").doing("hold a").spawn();
    world.until_runs(1).await;
    world.nodes[0].restart();
    world.post("/leased").key("killed").settled().await.is("409 outcome_unknown");
    world.post("/pay?secret").key("panicked").doing("panic").send().await.is("500");
    world.post("/pay").key("done").send().await.is("201");
    world.post("/pay").key("live").doing("hold a").spawn();
    world.until_runs(4).await;

    let operator = world.operator().await;
    let unknown = operator.unknown_outcomes().await.unwrap();
    assert!(unknown.iter().map(|key| key.key()).eq(["killed", "panicked"].map(storage_key)));
    let KeyState::Unknown(details) = unknown[1].state() else { panic!("{unknown:?}") };
    assert_eq!([&details.client_key, &details.method, &details.path], ["panicked", "POST", "/pay"]);
    for key in ["live", "done", "never used"] {
        let inspected = operator.inspect(storage_key(key)).await.unwrap();
        assert!(matches!(operator.resolve(&inspected, Resolution::DidNotHappen).await, Err(ResolveError::NotUnknown)));
    }

    operator.resolve(&unknown[0], Resolution::DidNotHappen).await.unwrap();
    world.post("/leased").key("killed").send().await.is("201");
    assert!(matches!(operator.resolve(&unknown[0], Resolution::DidNotHappen).await, Err(ResolveError::Changed)));

    let truth = HttpResponse::PaymentRequired().insert_header(("x-bank", "no")).body("declined");
    operator.resolve(&unknown[1], Resolution::Answer(truth)).await.unwrap();
    let replay = world.post("/pay?secret").key("panicked").send().await.is("402 replayed");
    assert_eq!((replay.text(), replay.header("x-bank")), ("declined", Some("no")));
    world.post("/pay").key("panicked").send().await.is("422 key_reused");
    assert!(operator.unknown_outcomes().await.unwrap().is_empty());
    assert_eq!(world.runs(), 5);
}

async fn a_key_that_came_back_to_life_is_not_resolved(world: World) {
    world.post("/leased").key("k").doing("hold a").spawn();
    world.until_runs(1).await;
    let operator = world.operator().await;
    let inspect = async || operator.inspect(storage_key("k")).await.unwrap();
    world.nodes[0].freeze();
    eventually("it has lapsed", async || matches!(inspect().await.state(), KeyState::Unknown(_))).await;
    let lapsed = inspect().await;
    world.nodes[0].thaw();
    eventually("it is renewed", async || matches!(inspect().await.state(), KeyState::InProgress(_))).await;
    assert!(matches!(operator.resolve(&lapsed, Resolution::DidNotHappen).await, Err(ResolveError::Changed)));
}

#[actix_web::test]
async fn the_same_calls_work_in_memory() {
    #[idempotent]
    async fn doubtful(attempt: Attempt) -> HttpResponse {
        attempt.effect_started();
        HttpResponse::BadGateway().finish()
    }
    let idempotency = in_memory().build();
    let operator = idempotency.clone();
    let call =
        post(serve(move |app| _ = app.app_data(idempotency.clone()).route("/", route().to(doubtful))), "/").key("k");
    call.send().await.is("502");
    let unknown = operator.unknown_outcomes().await.unwrap();
    operator.resolve(&unknown[0], Resolution::Answer(HttpResponse::Ok().finish())).await.unwrap();
    call.send().await.is("200 replayed");
}
