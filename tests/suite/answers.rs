//! What a handler's end does to its key, and what a replay keeps.

use crate::support::World;

on_stores!([memory, redis, postgres, axum, sealed]:
    the_end_decides_what_a_retry_gets,
    a_replay_keeps_the_answers_own_headers,
    a_rerun_follows_an_unknown_outcome_and_freeing_restores_it,
    large_answers_are_replayed_up_to_the_limit,
);
on_stores!([memory, axum]: a_stream_that_cannot_be_stored_reaches_its_client_whole, a_failed_stream_fails_for_its_client_too);

async fn the_end_decides_what_a_retry_gets(world: World) {
    let (runs_again, unknown) = ("201", "409 outcome_unknown");
    let cases = [
        (200, "", "200 replayed"),
        (204, "", "204 replayed"),
        (400, "", "400 replayed"),
        (402, "effect_started", "402 replayed"),
        (404, "fail gone", "404 replayed"),
        (200, "stream ends", "200 replayed"),
        (500, "", runs_again),
        (401, "", runs_again),
        (429, "", runs_again),
        (200, "no_effect", runs_again),
        (500, "effect_started;no_effect", runs_again),
        (500, "no_effect;effect_started", unknown),
        (409, "effect_started", unknown),
        (500, "no_effect;panic", unknown),
        (400, "fail free", runs_again),
        (400, "effect_started;fail free", unknown),
        (400, "fail doubt", unknown),
        (500, "fail store", "500 replayed"),
        (500, "no_effect;fail store", runs_again),
    ];
    for (key, (status, steps, retry)) in cases.into_iter().enumerate() {
        let before = world.runs();
        let first =
            world.post("/pay").key(key).with("x-status", status).doing(steps).send().await.is(&status.to_string());
        let second = world.post("/pay").key(key).send().await;
        assert_eq!(second.summary(), retry, "after {status} {steps}");
        assert_eq!(second.body == first.body, retry.ends_with("replayed"));
        assert_eq!(world.runs() - before, if retry == runs_again { 2 } else { 1 });
    }
    world.post("/pay").doing("panic").send().await.is("500");
    world.post("/pay").key("body").doing("stream panics").send().await.is("500");
    world.post("/pay").key("body").send().await.is(unknown);
}

async fn a_replay_keeps_the_answers_own_headers(world: World) {
    let headers = [
        "link:b",
        "set-cookie:s=1",
        "link:a",
        "link:c",
        "connection:x-hop",
        "x-hop:1",
        "keep-alive:max=5",
        "date:then",
    ];
    let call = world.post("/pay").key("k").doing(&headers.map(|header| format!("header {header}")).join(";"));
    let first = call.send().await.is("201");
    let replay = call.send().await.replays(&first);
    assert!(replay.headers.get_all("link").iter().eq(["b", "a", "c"]));
    for name in ["set-cookie", "x-hop", "keep-alive"] {
        assert!(first.header(name).is_some() && replay.header(name).is_none(), "{name}");
    }
    assert_ne!(replay.header("date"), Some("then"));
}

async fn a_rerun_follows_an_unknown_outcome_and_freeing_restores_it(world: World) {
    let call = world.post("/rerun").key("k");
    call.clone().doing("panic").send().await.is("500");
    call.clone().doing("no_effect").send().await.is("201");
    let rerun = call.clone().doing("hold a").spawn();
    world.until_runs(3).await;
    call.send().await.is("409 in_progress");
    world.release("a");
    let rerun = rerun.await.unwrap().unwrap().is("201");
    call.send().await.replays(&rerun);
    assert!(world.journal().iter().map(|run| run.is_recovery).eq([false, true, true]));
}

async fn large_answers_are_replayed_up_to_the_limit(world: World) {
    let largest = world.post("/pay").key("largest").doing("size 1048576");
    let first = largest.send().await.is("201");
    largest.send().await.replays(&first);

    let larger = world.post("/pay").key("larger").doing("size 1048577");
    assert_eq!(larger.send().await.is("201").body.len(), 1_048_577);
    assert!(larger.send().await.is("409 response_not_stored").text().contains("status 201"));
    assert_eq!(world.runs(), 2);
}

async fn a_stream_that_cannot_be_stored_reaches_its_client_whole(world: World) {
    let cases = [
        ("/small", "size 5000", 5001),
        ("/small", "size 50", 51),
        ("/pay", "size 50;header content-type:text/event-stream", 51),
    ];
    for (key, (path, steps, length)) in cases.into_iter().enumerate() {
        // The head arrives while the stream is still held open.
        let call = world.post(path).key(key).doing(&format!("{steps};stream gate{key}"));
        let response = call.head().await.unwrap();
        call.send().await.is("409 response_not_stored");
        world.release(&format!("gate{key}"));
        let body = response.text().await.unwrap();
        assert!(body.len() == length && body.starts_with("run ") && body.ends_with(".!"), "{body}");
    }
    assert_eq!(world.runs(), 3);
}

async fn a_failed_stream_fails_for_its_client_too(world: World) {
    let call = world.post("/pay").key("k").doing("stream fails");
    let mut response = call.head().await.unwrap();
    assert!(response.chunk().await.unwrap().unwrap().starts_with(b"run "));
    assert!(response.bytes().await.is_err());
    call.send().await.is("409 response_not_stored");
    assert_eq!(world.runs(), 1);
}
