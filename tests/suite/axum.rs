//! What is particular to axum. The other tests of HTTP run on it too, as `axum`.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::extract::{DefaultBodyLimit, FromRef, FromRequestParts, Path, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::post as route;
use axum::{Extension, Form, Json, Router};
use idempotent_runtime::axum::{Builder, Idempotency, idempotent, outlive_client};
use idempotent_runtime::{Attempt, MemoryStore, Rejection, Steps, StorageKey};
use tokio::io::AsyncWriteExt;

use crate::support::{World, eventually, example, post, sleep};

on_stores!([redis, sealed]: each_framework_replays_and_finishes_the_others_keys);

#[derive(Clone, Default)]
struct Runs(Arc<AtomicUsize>);

impl Runs {
    fn next(&self) -> String {
        (self.0.fetch_add(1, Relaxed) + 1).to_string()
    }

    fn count(&self) -> usize {
        self.0.load(Relaxed)
    }
}

fn in_memory() -> Builder {
    Idempotency::builder(MemoryStore::new()).user(|parts| parts.headers.get("x-user")?.to_str().ok().map(String::from))
}

async fn listen(app: Router) -> u16 {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(axum::serve(listener, app).into_future());
    port
}

async fn serve(routes: Router<Runs>) -> (u16, Runs) {
    let runs = Runs::default();
    (listen(routes.with_state(runs.clone()).layer(Extension(in_memory().build()))).await, runs)
}

async fn each_framework_replays_and_finishes_the_others_keys(mut world: World) {
    world.framework = "axum";
    world.add_node();
    for (first, second) in [(0, 1), (1, 0)] {
        let call = |node, path| world.post_to(node, path).key(format!("{first} {path}")).json(r#"{"a": 1.50}"#);
        for (path, steps) in [("/json?b=%2F", "header link:a;header link:b"), ("/lock/a%40b", "fail no")] {
            let answer = call(first, path).with("x-status", 404).doing(steps).send().await;
            let replay = call(second, path).json(r#"{"a":15e-1}"#).send().await.replays(&answer);
            assert!(replay.headers.get_all("link").iter().eq(answer.headers.get_all("link")));
            assert_eq!(replay.header("content-type"), answer.header("content-type"));
            let refusals = [call(0, path).json("2").send().await, call(1, path).json("2").send().await];
            assert_eq!(refusals[0].clone().is("422 key_reused").body, refusals[1].body);
        }
        call(first, "/rerun").doing("panic").send().await.is("500");
        call(second, "/rerun").send().await.is("201");
    }
    let journal = world.journal();
    assert!(journal.len() == 8 && journal[2].downstream_key == journal[3].downstream_key && journal[3].is_recovery);
}

#[derive(Clone)]
struct Shop {
    runs: Runs,
}

impl FromRef<Shop> for Runs {
    fn from_ref(shop: &Shop) -> Self {
        shop.runs.clone()
    }
}

/// Nothing here says `Send`, which only the routed type has to be.
trait Counter {
    async fn count_up(&self) -> String;
}

impl Counter for Runs {
    async fn count_up(&self) -> String {
        self.next()
    }
}

#[tokio::test]
async fn it_takes_the_handlers_that_axum_takes() {
    #[idempotent]
    async fn bare() {}
    #[idempotent]
    async fn generic<C: Counter>(State(counter): State<C>, body: String) -> String {
        counter.count_up().await + &body
    }
    #[idempotent(lock = id)]
    #[axum::debug_handler(state = Shop)]
    #[tracing::instrument(skip_all)]
    async fn whole(
        Path(id): Path<u8>,
        State(runs): State<Runs>,
        #[cfg(not(test))] _: u8,
        request: Request,
    ) -> impl IntoResponse {
        format!("{} {id} {}", runs.next(), request.uri())
    }
    #[idempotent]
    #[expect(clippy::too_many_arguments)]
    #[rustfmt::skip]
    async fn sixteen(
        _: Method, _: Method, _: Method, _: Method, _: Method, _: Method, _: Method, _: Method,
        _: Method, _: Method, _: Method, _: Method, _: Method, _: Attempt, #[cfg(test)] runs: State<Runs>, _: Option<Json<u8>>,
    ) -> Result<String, StatusCode> {
        Ok(runs.next())
    }
    let (runs, routes) =
        (Runs::default(), Router::new().route("/bare", route(bare)).route("/whole/{id}", route(whole)));
    let routes = routes.route("/generic", route(generic::<Runs>)).route("/sixteen", route(sixteen));
    let port = listen(routes.with_state(Shop { runs: runs.clone() }).layer(Extension(in_memory().build()))).await;
    for path in ["/bare", "/generic", "/whole/7", "/sixteen"] {
        let call = post(port, path).key(path).json(1);
        let first = call.send().await.is("200");
        call.send().await.replays(&first);
    }
    assert_eq!(runs.count(), 3);
}

#[idempotent]
async fn count(State(runs): State<Runs>, _: String) -> String {
    runs.next()
}

#[tokio::test]
async fn a_nested_router_counts_with_its_prefix_and_may_have_its_own_set_up() {
    let payments = || Router::new().route("/pay", route(count));
    let apart = payments().layer(Extension(in_memory().build())).layer(DefaultBodyLimit::max(3));
    let (port, runs) = serve(Router::new().nest("/a", payments()).nest("/b", payments()).nest("/apart", apart)).await;
    post(port, "/a/pay").key("k").send().await.is("200");
    post(port, "/b/pay").key("k").send().await.is("422 key_reused");
    post(port, "/apart/pay").key("k").body("four").send().await.is("413");
    post(port, "/apart/pay").key("k").send().await.is("200");

    let without = listen(payments().with_state(runs.clone())).await;
    post(without, "/pay").key("k").send().await.is("500 misconfigured");
    assert_eq!(runs.count(), 2);
}

/// Replaces what the client says of itself by what its token says.
struct Login;

impl<S: Sync> FromRequestParts<S> for Login {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        let user = parts.headers.get("x-token").ok_or(StatusCode::UNAUTHORIZED)?.clone();
        parts.headers.insert("x-user", user);
        Ok(Self)
    }
}

#[tokio::test]
async fn extractors_and_expressions_guard_a_replay_and_come_before_the_user_hook() {
    fn version(headers: &HeaderMap) -> Result<&[u8], StatusCode> {
        headers.get("version").map(AsRef::as_ref).ok_or(StatusCode::IM_A_TEAPOT)
    }
    #[idempotent(fingerprint_also = version(&headers)?)]
    async fn pay(headers: HeaderMap, State(runs): State<Runs>, _: Login) -> String {
        runs.next()
    }
    let (port, runs) = serve(Router::new().route("/", route(pay))).await;
    let call = post(port, "/").key("k").with("x-token", "one").with("version", 1);
    let first = call.send().await.is("200");
    call.clone().without("x-token").send().await.is("401");
    call.clone().without("version").send().await.is("418");
    assert_ne!(call.clone().with("x-token", "two").send().await.is("200").body, first.body);
    call.send().await.replays(&first);
    assert_eq!(runs.count(), 2);
}

#[tokio::test]
async fn the_hooks_and_the_look_up_take_axums_types() {
    async fn look(Extension(idempotency): Extension<Idempotency>, parts: Parts) -> Result<Response, Rejection> {
        let key = StorageKey::for_client_key("", &idempotency.caller(&parts)?, "k");
        Ok(idempotency.stored_answer(key).await?.unwrap_or(StatusCode::NOT_FOUND.into_response()))
    }
    let idempotency = in_memory()
        .on_replay(|_, response| *response.status_mut() = StatusCode::ACCEPTED)
        .on_rejection(|rejection, parts| (StatusCode::from(rejection), parts.uri.to_string()).into_response());
    let routes = Router::new().route("/", route(count)).route("/look", route(look)).with_state(Runs::default());
    let port = listen(routes.layer(Extension(idempotency.build()))).await;
    post(port, "/look").send().await.is("404");
    let first = post(port, "/").key("k").send().await;
    post(port, "/").key("k").send().await.is("202 replayed");
    assert_eq!(post(port, "/?other").key("k").send().await.is("422").text(), "/?other");
    post(port, "/look").send().await.replays(&first);
    post(port, "/look").without("x-user").send().await.is("401 caller_unknown");
}

#[tokio::test]
async fn an_answer_that_cannot_be_built_leaves_the_outcome_unknown() {
    struct Unwritable;
    impl serde::Serialize for Unwritable {
        fn serialize<S: serde::Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            Err(serde::ser::Error::custom("a text of the application's"))
        }
    }
    #[idempotent]
    async fn hidden(Path(kind): Path<String>) -> Response {
        match kind.as_str() {
            "map" => Json(HashMap::from([((1, 2), 3)])).into_response(),
            "time" => Json(std::time::UNIX_EPOCH - std::time::Duration::from_secs(5)).into_response(),
            "form" => Form(1).into_response(),
            "field" => Form([("a", [1, 2])]).into_response(),
            "header" => [("a", "\n")].into_response(),
            "name" => [("\n", "a")].into_response(),
            "redirect" => Redirect::to("\n").into_response(),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "the database is down").into_response(),
        }
    }
    #[idempotent]
    async fn typed(Path(kind): Path<String>) -> Result<impl IntoResponse, (StatusCode, &'static str)> {
        if kind == "ok" {
            Ok(Json(Unwritable))
        } else {
            Err((StatusCode::INTERNAL_SERVER_ERROR, "the database is down"))
        }
    }
    #[idempotent]
    async fn json() -> impl IntoResponse {
        ([("content-type", "application/vnd.api+json")], Json(Unwritable))
    }
    #[idempotent]
    async fn wrapped() -> Result<Response, StatusCode> {
        Ok((StatusCode::INTERNAL_SERVER_ERROR, "the database is down").into_response())
    }
    #[idempotent]
    async fn opaque() -> impl IntoResponse {
        Err::<Json<u8>, _>((StatusCode::INTERNAL_SERVER_ERROR, "the database is down"))
    }
    #[idempotent]
    async fn problem() -> impl IntoResponse {
        (StatusCode::INTERNAL_SERVER_ERROR, Json(["the database is down"]))
    }
    let routes = Router::new().route("/{kind}", route(hidden)).route("/typed/{kind}", route(typed));
    let routes =
        routes.route("/wrapped", route(wrapped)).route("/opaque", route(opaque)).route("/problem", route(problem));
    let port = serve(routes.route("/json", route(json))).await.0;
    let unchosen = ["/map", "/form", "/field", "/header", "/name", "/redirect", "/time", "/typed/ok", "/json"];
    for path in unchosen.into_iter().chain(["/chosen", "/typed/error", "/wrapped", "/opaque", "/problem"]) {
        let first = post(port, path).key(path).send().await.is("500");
        let expected = if unchosen.contains(&path) { "409 outcome_unknown" } else { "500" };
        assert_eq!(post(port, path).key(path).send().await.summary(), expected, "{path}: {}", first.text());
    }
}

tokio::task_local!(static TENANT: &'static str);

#[tokio::test]
async fn a_payment_finishes_after_its_client_has_closed_the_connection() {
    #[idempotent]
    async fn pay(State(runs): State<Runs>, mut steps: Steps) -> Result<String, StatusCode> {
        for name in ["hold", "charge"] {
            let slowly = async |_| Ok::<_, StatusCode>((runs.next(), sleep(200).await));
            steps.run(name, slowly).await?;
        }
        Ok(TENANT.try_get().unwrap_or("no tenant").into())
    }
    let routes = Router::new().route("/", route(pay));
    let routes = routes.layer(from_fn(|request, next: Next| TENANT.scope("a tenant", next.run(request))));
    for (routes, answer) in [(routes.clone(), "no tenant"), (routes.layer(from_fn(outlive_client)), "a tenant")] {
        let (port, runs) = serve(routes).await;
        let mut socket = post(port, "/").key("k").raw("content-length: 0").await;
        eventually("the first step runs", async || runs.count() == 1).await;
        socket.shutdown().await.unwrap();
        assert_eq!((post(port, "/").key("k").settled().await.is("200 replayed").text(), runs.count()), (answer, 2));
    }
}

#[tokio::test]
async fn the_example_charges_once() {
    let server = example("axum", &[]);
    let call = post(server.port, "/payments").with("x-user-id", 1).key("k").json(4200);
    let first = call.send().await.is("200");
    call.send().await.replays(&first);
    assert!(call.key("another").send().await.text().contains("charge 2"));
}
