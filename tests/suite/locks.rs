//! `lock` and `wait`.

use std::time::{Duration, Instant};

use crate::support::{Call, World, client, sleep};

on_stores!([memory, redis, postgres, axum, sealed]:
    a_lock_refuses_others_and_leaves_their_keys_usable,
    waiters_take_turns_on_a_lock,
    waiters_get_the_first_answer,
    a_waiter_runs_if_the_first_attempt_frees_the_key,
    a_wait_ends_in_the_refusal,
);
on_stores!([redis, postgres, axum, sealed]: a_dead_servers_lock_lapses_and_a_stale_owner_cannot_drop_the_next);
on_stores!([redis, axum]: a_thousand_waiters_are_one_poller);

fn with_second_node(mut world: World) -> World {
    if world.url() != "memory" {
        world.add_node();
    }
    world
}

async fn a_lock_refuses_others_and_leaves_their_keys_usable(world: World) {
    let world = with_second_node(world);
    let holder = world.post("/lock/1").doing("hold a;panic").spawn();
    world.until_runs(1).await;
    // Longer than the lease, so the lock is there only if it was renewed.
    sleep(1300).await;
    let loser = world.post_to(1, "/lock/1").key("k").with("x-user", "two");
    assert!(loser.send().await.is("429 resource_busy").invites_retry());
    world.post_to(1, "/lock/1").send().await.is("429 resource_busy");
    world.post_to(1, "/lock/2").key("other").send().await.is("201");

    world.release("a");
    holder.await.unwrap().unwrap().is("500");
    loser.send().await.is("201");
    world.post("/lock/1").send().await.is("201");
    assert_eq!(world.runs(), 4);
}

async fn waiters_take_turns_on_a_lock(world: World) {
    let world = with_second_node(world);
    let calls = (0..20).map(|index| world.post_to(index, "/queue/1").key(index).doing("note in;sleep 5;note out"));
    for answer in Call::send_all(calls).await {
        answer.is("201");
    }
    let notes: Vec<String> = world.lines("runs").into_iter().filter(|line| !line.contains(' ')).collect();
    assert_eq!(notes, ["in", "out"].repeat(20));
}

async fn waiters_get_the_first_answer(world: World) {
    let world = with_second_node(world);
    for path in ["/wait", "/queue/1"] {
        let answers = Call::send_all((0..20).map(|node| world.post_to(node, path).key(path).doing("sleep 200"))).await;
        assert!(answers.iter().all(|answer| answer.status == 201 && answer.body == answers[0].body));
    }
    assert_eq!(world.runs(), 2);
}

async fn a_waiter_runs_if_the_first_attempt_frees_the_key(world: World) {
    let world = with_second_node(world);
    let first = world.post("/wait").key("k").with("x-status", 500).doing("sleep 300").spawn();
    world.until_runs(1).await;
    let answers = Call::send_all((0..10).map(|node| world.post_to(node, "/wait").key("k"))).await;
    first.await.unwrap().unwrap().is("500");
    assert!(answers.iter().all(|answer| answer.status == 201 && answer.body == answers[0].body));
    assert_eq!(world.runs(), 2);
}

async fn a_wait_ends_in_the_refusal(world: World) {
    let call = world.post("/impatient").key("k").doing("hold a");
    call.clone().spawn();
    world.until_runs(1).await;
    // On one open connection, a refusal that does not wait takes a millisecond.
    let call = call.through(&client());
    for _ in 0..5 {
        let started = Instant::now();
        call.send().await.is("409 in_progress");
        assert!(started.elapsed() >= Duration::from_millis(200), "it has not waited");
    }
    assert_eq!(world.runs(), 1);
}

async fn a_dead_servers_lock_lapses_and_a_stale_owner_cannot_drop_the_next(mut world: World) {
    world.add_node();
    let stale = world.post("/lock/1").doing("hold a").spawn();
    world.until_runs(1).await;
    world.nodes[0].freeze();
    world.post_to(1, "/queue/1").doing("hold b").spawn();
    world.until_runs(2).await;
    world.release("a");
    world.nodes[0].thaw();
    stale.await.unwrap().unwrap().is("201");
    world.post("/lock/1").send().await.is("429 resource_busy");
    assert_eq!(world.runs(), 2);
}

async fn a_thousand_waiters_are_one_poller(mut world: World) {
    world.add_node();
    let first = world.post("/wait").key("k").doing("hold a").spawn();
    world.until_runs(1).await;
    let waiters: Vec<_> = (0..1000).map(|_| world.post_to(1, "/wait").key("k").spawn()).collect();
    let redis = world.redis_server();
    crate::support::eventually("all are waiting", async || redis.calls("set") > 1000).await;
    sleep(200).await;
    let before = redis.calls("get") + redis.calls("set");
    sleep(500).await;
    let polls = redis.calls("get") + redis.calls("set") - before;
    assert!(polls < 200, "{polls} operations");

    world.release("a");
    let first = first.await.unwrap().unwrap();
    for waiter in waiters {
        waiter.await.unwrap().unwrap().replays(&first);
    }
    assert_eq!(world.runs(), 1);
}
