//! The limits on requests in flight and on bytes buffered.

use actix_web::App;
use actix_web::test::{TestRequest, call_service, init_service};
use actix_web::web::{self, Bytes, Data};
use futures_util::future::join_all;
use idempotent_runtime::{Builder, idempotent};
use tokio::sync::Semaphore;

use crate::support::{Call, World, eventually, in_memory, post, serve, sleep};

#[idempotent]
async fn held(started: Data<Semaphore>, release: Data<(Semaphore,)>) -> &'static str {
    started.add_permits(1);
    let _ = release.0.acquire().await;
    "done"
}

/// Two requests of 400 bytes fill the limit. A third is refused until they end.
async fn the_third_is_refused(builder: Builder) {
    let (idempotency, started, release) =
        (builder.build(), Data::new(Semaphore::new(0)), Data::new((Semaphore::new(0),)));
    let shared = (started.clone(), release.clone());
    let port = serve(move |app| {
        app.app_data(idempotency.clone())
            .app_data(shared.0.clone())
            .app_data(shared.1.clone())
            .route("/", web::post().to(held));
    });
    let call = post(port, "/").body(vec![0; 400]);
    let _promise = post(port, "/").key("never sent").raw("content-length: 900").await;
    sleep(50).await;
    let admitted = [call.clone().key(1).spawn(), call.clone().key(2).spawn(), call.clone().spawn()];
    eventually("they run", async || started.available_permits() == 3).await;
    assert!(call.clone().key(3).send().await.is("503 unavailable").invites_retry());

    release.0.close();
    for answer in admitted {
        answer.await.unwrap().unwrap().is("200");
    }
    for key in 3..10 {
        call.clone().key(key).send().await.is("200");
    }
    assert_eq!(started.available_permits(), 10);
}

#[actix_web::test]
async fn requests_in_flight_are_limited() {
    the_third_is_refused(in_memory().max_in_flight(2)).await;
}

#[actix_web::test]
async fn buffered_bytes_are_limited_and_an_unsent_length_reserves_none() {
    the_third_is_refused(in_memory().max_buffered(1000)).await;
}

#[actix_web::test]
async fn the_default_limit_keeps_a_gigabyte_of_uploads_out_of_memory() {
    let world = World::memory();
    let call = world.post("/refund").body(Bytes::from(vec![b'x'; 2 << 20])).doing("hold a");
    let uploads: Vec<_> = (0..500).map(|key| Call::key(call.clone(), key).spawn()).collect();
    let refused = || uploads.iter().filter(|upload| upload.is_finished()).count();
    eventually("each runs or is refused", async || world.runs() + refused() == 500).await;
    assert!((128..=256).contains(&world.runs()), "{} ran", world.runs());
    let peak = world.nodes[0].memory("VmHWM");
    assert!(peak < 768 << 20, "{} MiB", peak >> 20);

    world.release("a");
    call.key("afterwards").settled().await.is("201");
}

#[actix_web::test]
async fn ten_thousand_requests_may_be_in_flight_by_default() {
    #[idempotent(scope = "global")]
    async fn slow() -> &'static str {
        sleep(1000).await;
        "ran"
    }

    tokio::time::pause();
    let app = App::new().app_data(in_memory().build()).route("/", web::post().to(slow));
    let app = init_service(app).await;
    let request = |key: u64| TestRequest::post().insert_header(("idempotency-key", key)).to_request();
    let answers = join_all((0..10_001).map(|key| call_service(&app, request(key)))).await;
    let count = |status: u16| answers.iter().filter(|answer| answer.status() == status).count();
    assert_eq!((count(200), count(503)), (10_000, 1));
}
