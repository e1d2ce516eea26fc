//! A payment through each front end.

use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use actix_web::web::{Json, post};
use actix_web::{App, HttpServer};
use idempotent_runtime::store::suite;
use idempotent_runtime::{Idempotency, RedisStore, Steps, Store, axum as on_axum, idempotent};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

static CHARGES: AtomicUsize = AtomicUsize::new(0);

async fn charge(mut steps: Steps) -> String {
    let charged = steps.run("charge", async |_| Ok::<_, ()>(CHARGES.fetch_add(1, Relaxed))).await;
    format!("charge {charged:?}")
}

#[idempotent(scope = "global")]
async fn pay(_: Json<u64>, steps: Steps) -> String {
    charge(steps).await
}

#[on_axum::idempotent(scope = "global")]
async fn pay_on_axum(steps: Steps, _: String) -> String {
    charge(steps).await
}

async fn send(port: u16, key: u16) -> String {
    let (mut socket, mut answer) = (TcpStream::connect(("127.0.0.1", port)).await.unwrap(), String::new());
    let head =
        "POST / HTTP/1.1\r\nhost: shop\r\nconnection: close\r\ncontent-type: application/json\r\ncontent-length: 2";
    socket.write_all(format!("{head}\r\nidempotency-key: \"{key}\"\r\n\r\n42").as_bytes()).await.unwrap();
    socket.read_to_string(&mut answer).await.unwrap();
    answer
}

async fn each_framework_replays_the_other(store: impl Store + Clone) {
    suite::run(&store).await;
    let idempotency = Idempotency::builder(store.clone()).encrypt([[1; 32]]).build();
    let shutdown = idempotency.drain_on_signal();
    let server = HttpServer::new(move || App::new().app_data(idempotency.clone()).route("/", post().to(pay)));
    let server = server.shutdown_signal(shutdown).workers(1).bind("127.0.0.1:0").unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let ports = [server.addrs()[0].port(), listener.local_addr().unwrap().port()];
    actix_web::rt::spawn(server.run());

    let idempotency = on_axum::Idempotency::builder(store).encrypt([[1; 32]]).build();
    let app = axum::Router::new().route("/", axum::routing::post(pay_on_axum)).layer(axum::Extension(idempotency));
    tokio::spawn(axum::serve(listener, app).into_future());

    for [first, second] in [ports, [ports[1], ports[0]]] {
        let charge = format!("charge Ok({})", CHARGES.load(Relaxed));
        let (answer, replay) = (send(first, first).await, send(second, first).await);
        assert!(answer.ends_with(&charge) && replay.ends_with(&charge), "{answer}\n{replay}");
        assert!(replay.contains("idempotent-replayed: true"));
    }
}

/// The other tests' servers would need newer dependencies.
struct Redis(Child);

impl Drop for Redis {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[actix_web::test]
async fn a_payment_is_charged_once() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let arguments = ["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""];
    let _redis = Redis(Command::new("redis-server").args(arguments).stdout(Stdio::null()).spawn().unwrap());
    for _ in 0..600 {
        if let Ok(store) = RedisStore::builder(format!("redis://127.0.0.1:{port}")).allow_data_loss().connect().await {
            each_framework_replays_the_other(store).await;
            return assert_eq!(CHARGES.load(Relaxed), 2);
        }
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    panic!("Redis has not started");
}
