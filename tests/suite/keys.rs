//! Which requests count as the same.

use crate::support::{Call, World, sleep};

on_stores!([memory, redis, postgres, axum]:
    a_retry_gets_the_first_answer,
    another_request_under_the_same_key_is_refused,
    callers_and_namespaces_never_share_a_key,
    a_duplicate_of_a_running_request_is_told_to_retry,
    a_key_is_new_after_its_ttl,
    a_derived_key_handles_each_event_once,
);
on_stores!([redis, postgres, axum]: a_hundred_duplicates_across_two_processes_run_once);
on_stores!([memory, axum]:
    bad_keys_and_callers_are_refused,
    a_request_without_a_key_runs_unrecorded,
    a_respelled_request_is_replayed,
    a_failed_extractor_uses_up_no_key_and_guards_the_replay,
    the_request_limit_is_exact,
    downstream_keys_follow_the_storage_key,
);

async fn a_retry_gets_the_first_answer(world: World) {
    let call = world.post("/pay").key("k").body("42");
    let first = call.send().await.is("201");
    let replay = call.clone().key("\"k\";try=2").send().await.replays(&first);
    assert_eq!((first.header("x-cache-lookup"), replay.header("x-cache-lookup")), (None, Some("HIT-IDEMPOTENT")));
    assert_eq!(world.runs(), 1);
    call.key("K").send().await.is("201");
}

async fn another_request_under_the_same_key_is_refused(world: World) {
    let others = async |key| {
        for (path, body) in [("/pay", "43"), ("/pay?fast", "42"), ("/refund", "42")] {
            world.post(path).key(key).body(body).send().await.is("422 key_reused");
        }
    };
    let first = world.post("/pay").key("k").body("42").doing("hold a").spawn();
    world.until_runs(1).await;
    others("k").await;
    world.release("a");
    first.await.unwrap().unwrap().is("201");
    others("k").await;
    world.post("/pay").key("unknown").body("42").doing("panic").send().await.is("500");
    others("unknown").await;
    assert_eq!(world.runs(), 2);
}

async fn callers_and_namespaces_never_share_a_key(world: World) {
    let calls =
        [world.post("/pay"), world.post("/pay").with("x-user", "two"), world.post("/apart"), world.post("/global")];
    let calls = calls.map(|call| call.key("k"));
    let firsts = Call::send_all(calls.clone()).await;
    for (call, first) in calls.iter().zip(&firsts) {
        call.send().await.replays(&first.clone().is("201"));
    }
    world.post("/global").key("k").without("x-user").send().await.replays(&firsts[3]);
    assert_eq!(world.runs(), 4);
}

async fn a_duplicate_of_a_running_request_is_told_to_retry(world: World) {
    let call = world.post("/pay").key("k").doing("hold a");
    let first = call.clone().spawn();
    world.until_runs(1).await;
    let refusal = call.send().await.is("409 in_progress");
    assert_eq!(
        (refusal.header("retry-after"), refusal.header("content-type")),
        (Some("1"), Some("application/problem+json"))
    );
    assert_eq!((&refusal.json()["status"], &refusal.json()["title"]), (&409.into(), &"Conflict".into()));
    world.release("a");
    let first = first.await.unwrap().unwrap();
    call.send().await.replays(&first);
    assert_eq!(world.runs(), 1);
}

async fn a_key_is_new_after_its_ttl(world: World) {
    world.post("/brief").key("k").send().await.is("201");
    world.post("/brief").key("unknown").doing("panic").send().await.is("500");
    sleep(1100).await;
    world.post("/brief").key("k").body("other").send().await.is("201");
    world.post("/brief").key("unknown").send().await.is("409 outcome_unknown");
    assert_eq!(world.runs(), 3);
}

async fn a_derived_key_handles_each_event_once(world: World) {
    let event = |body: &str| world.post("/event").json(body);
    event(r#"{"id": "e", "amount": 1}"#).with("x-status", 400).send().await.is("400");
    let first = event(r#"{"id": "e", "amount": 2}"#).send().await.is("201");
    event(r#"{"id": "e", "amount": 2, "try": 2}"#).key("\"ignored").send().await.replays(&first);
    event(r#"{"id": "e", "amount": 3}"#).send().await.is("422 key_reused");
    event(r#"{"id": ""}"#).send().await.is("400 key_invalid");
    assert_eq!(world.runs(), 2);
}

async fn a_hundred_duplicates_across_two_processes_run_once(mut world: World) {
    world.add_node();
    let answers = Call::send_all((0..100).map(|node| world.post_to(node, "/pay").key("k").doing("sleep 50"))).await;
    let first = answers.iter().find(|answer| answer.summary() == "201").unwrap();
    assert!(answers.iter().all(|answer| answer.summary() == "409 in_progress" || answer.body == first.body));
    assert_eq!(world.runs(), 1);
}

async fn bad_keys_and_callers_are_refused(world: World) {
    for key in ["", "\"\"", "\"open", "é", &"k".repeat(256)] {
        world.post("/pay").key(key).send().await.is("400 key_invalid");
    }
    world.post("/pay").key("a").and("idempotency-key", "b").send().await.is("400 key_invalid");
    world.post("/required").key("wrong header").send().await.is("400 key_missing");
    world.post("/pay").key("k").without("x-user").send().await.is("401 caller_unknown");
    world.post("/pay").key("k").with("x-user", "").send().await.is("401 caller_unknown");
    assert_eq!(world.runs(), 0);
    world.post("/pay").key("a").and("idempotency-key", "\"a\"").send().await.is("201");
    world.post("/required").with("idem-key", "b").send().await.is("201");
}

async fn a_request_without_a_key_runs_unrecorded(world: World) {
    let call = world.post("/small").without("x-user").body(vec![0; 2000]);
    assert_ne!(call.send().await.is("201").body, call.send().await.is("201").body);
    assert_eq!(world.runs(), 2);
}

async fn a_respelled_request_is_replayed(world: World) {
    let first = world.post("/json?a=1&b=%2F").key("k").json(r#"{"to":"é","cents":1}"#).send().await.is("201");
    let retry = world.post("/json?b=/&a=1").key("k").body("{ \"cents\": 1,\r\n \"to\": \"\\u00e9\" }");
    retry.with("content-type", "Application/JSON; charset=UTF-8").send().await.replays(&first);

    let upload = world.post("/upload").key("u").body("one").send().await.is("201");
    world.post("/upload?other").key("u").body("two").send().await.replays(&upload);
    assert_eq!(world.runs(), 2);
}

async fn a_failed_extractor_uses_up_no_key_and_guards_the_replay(world: World) {
    world.post("/json").key("k").json("{").send().await.is("400");
    let call = world.post("/json").key("k").json("{}");
    call.send().await.is("201");
    assert!(call.with("content-type", "text/json-like").send().await.header("idempotent-replayed").is_none());
    assert_eq!(world.runs(), 1);
}

async fn the_request_limit_is_exact(world: World) {
    world.post("/small").key("k").body(vec![0; 1025]).send().await.is("413 request_too_large");
    world.post("/small").key("k").body(vec![0; 1024]).send().await.is("201");
    assert_eq!(world.runs(), 1);
}

async fn downstream_keys_follow_the_storage_key(world: World) {
    let failing = world.post("/pay").with("x-status", 500);
    let keyed = failing.clone().key("k");
    for call in [&keyed, &keyed, &keyed.clone().with("x-user", "two"), &failing, &failing] {
        call.send().await.is("500");
    }
    let mut keys: Vec<String> = world.journal().into_iter().map(|run| run.downstream_key).collect();
    assert_eq!(keys[0], keys[1]);
    keys.sort();
    keys.dedup();
    assert_eq!(keys.len(), 4);
}
