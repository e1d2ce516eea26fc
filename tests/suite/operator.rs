//! Listing, inspecting and resolving unknown outcomes from a program.

use actix_web::web::{Data, Path, post as route};
use actix_web::{HttpRequest, HttpResponse, Result};
use idempotent_runtime::{Attempt, Idempotency, KeyState, Resolution, ResolveError, Scope, StorageKey, idempotent};

use crate::support::{World, eventually, in_memory, post, serve};

on_stores!([redis, postgres, sealed]: unknown_outcomes_are_listed_and_resolved, a_key_that_came_back_to_life_is_not_resolved);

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
    // `tokio::spawn` takes only what is `Send`.
    let reconciler = tokio::spawn(async move {
        assert!(operator.unfinished_payments().await?.is_empty() && operator.running_attempts().await?.is_empty());
        for key in operator.unknown_outcomes().await? {
            let resolution = Resolution::Answer(HttpResponse::Ok().finish());
            operator.resolve(&key, resolution).by("reconciler").because("the bank has it").await?;
        }
        let resolved = operator.inspect(storage_key("k")).await?;
        assert!(operator.stored_answer(resolved.key()).await.is_ok_and(|answer| answer.is_some()));
        operator.erase(&resolved).await.map(|()| resolved)
    });
    assert_eq!(reconciler.await.unwrap().unwrap().resolutions()[0].by, "reconciler");
    call.send().await.is("409 response_not_stored");
}

#[actix_web::test]
async fn a_caller_learns_what_became_of_its_own_key_only() {
    #[idempotent]
    async fn pay(status: Path<u16>, attempt: Attempt) -> HttpResponse {
        attempt.downstream_key("charge");
        HttpResponse::build(status.into_inner().try_into().unwrap()).body("the answer")
    }
    async fn look(request: HttpRequest, key: Path<String>, idempotency: Data<Idempotency>) -> Result<HttpResponse> {
        let key = StorageKey::for_client_key("", &idempotency.caller(&request)?, &key);
        Ok(idempotency.stored_answer(key).await?.unwrap_or_else(|| HttpResponse::NotFound().finish()))
    }
    let idempotency = Data::new(in_memory().build());
    let port = serve(move |app| {
        app.app_data(idempotency.clone())
            .route("/pay/{status}", route().to(pay))
            .route("/keys/{key}", route().to(look));
    });
    let first = post(port, "/pay/201").key("paid").send().await;
    post(port, "/pay/502").key("unknown").send().await;
    post(port, "/pay/500").key("bound").send().await;

    assert_eq!(post(port, "/keys/paid").send().await.replays(&first).header("cache-control"), Some("no-store"));
    post(port, "/keys/paid").with("x-user", "two").send().await.is("404");
    post(port, "/keys/paid").without("x-user").send().await.is("401 caller_unknown");
    post(port, "/keys/unknown").send().await.is("409 outcome_unknown");
    post(port, "/keys/bound").send().await.is("409 outcome_unknown");
}

#[actix_web::test]
async fn a_key_that_is_bound_looks_the_same_to_a_retry_a_look_up_and_the_operator() {
    #[idempotent(note = request.headers().get("x-cart").ok_or(actix_web::error::ErrorBadRequest("no cart"))?.len())]
    async fn pay(request: HttpRequest, attempt: Attempt) -> HttpResponse {
        attempt.downstream_key("charge");
        HttpResponse::InternalServerError().finish()
    }
    let idempotency = in_memory().build();
    let operator = idempotency.clone();
    let call = post(serve(move |app| _ = app.app_data(idempotency.clone()).route("/", route().to(pay))), "/").key("k");
    call.send().await.is("400");
    call.clone().with("x-cart", 1).send().await.is("500");

    call.send().await.is("409 outcome_unknown");
    assert_eq!(operator.stored_answer(storage_key("k")).await.unwrap_err().code(), "outcome_unknown");
    assert_eq!(*operator.inspect(storage_key("k")).await.unwrap().state(), KeyState::Bound);
}
