//! Clients that leave, stall or break off.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{World, sleep};

on_stores!([memory, redis, postgres, axum]: a_handler_whose_future_is_dropped_finishes_once);
on_stores!([memory, axum]: chunking_and_pauses_do_not_change_a_request, a_truncated_upload_uses_up_no_key, a_chunked_body_has_the_same_limit);

async fn head(socket: &mut TcpStream) -> String {
    let mut buffer = [0; 4096];
    let length = socket.read(&mut buffer).await.unwrap();
    String::from_utf8_lossy(&buffer[..length]).into_owned()
}

async fn a_handler_whose_future_is_dropped_finishes_once(world: World) {
    let call = |key| world.post("/pay").key(key).doing("hold a");
    let http2 = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap();
    let socket = call("tcp reset").raw("content-length: 0").await;
    let stream = call("stream reset").through(&http2).spawn();
    call("time-out").with("x-timeout", 200).send().await.is("504");
    world.until_runs(3).await;
    drop(socket);
    stream.abort();
    sleep(100).await;

    let keys = ["tcp reset", "stream reset", "time-out"];
    for key in keys {
        call(key).send().await.is("409 in_progress");
    }
    world.release("a");
    for key in keys {
        call(key).through(&http2).settled().await.is("201 replayed");
    }
    assert_eq!(world.runs(), 3);
}

async fn chunking_and_pauses_do_not_change_a_request(world: World) {
    let mut socket = world.post("/pay").key("k").body("2\r\nab\r\n").raw("transfer-encoding: chunked").await;
    for piece in ["1\r\nc\r\n", "1\r\nd\r\n", "0\r\n\r\n"] {
        sleep(50).await;
        assert_eq!(world.runs(), 0);
        socket.write_all(piece.as_bytes()).await.unwrap();
    }
    assert!(head(&mut socket).await.starts_with("HTTP/1.1 201"));
    world.post("/pay").key("k").body("abcd").send().await.is("201 replayed");
    assert_eq!(world.runs(), 1);
}

async fn a_truncated_upload_uses_up_no_key(world: World) {
    // This handler reads no body, so only the library can notice.
    for (framing, start) in [("content-length: 4", "ab"), ("transfer-encoding: chunked", "2\r\nab\r\n")] {
        let mut socket = world.post("/refund").key("k").body(start).raw(framing).await;
        sleep(50).await;
        socket.shutdown().await.unwrap();
        assert!(!head(&mut socket).await.starts_with("HTTP/1.1 2"));
    }
    world.post("/refund").key("k").body("abcd").send().await.is("201");
    assert_eq!(world.runs(), 1);
}

async fn a_chunked_body_has_the_same_limit(world: World) {
    let chunks = format!("200\r\n{}\r\n", "x".repeat(512)).repeat(3);
    let mut socket = world.post("/small").key("k").body(chunks).raw("transfer-encoding: chunked").await;
    assert!(head(&mut socket).await.starts_with("HTTP/1.1 413"));
    assert_eq!(world.runs(), 0);
}
