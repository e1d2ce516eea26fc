//! Servers that are slow, frozen, killed or shut down, and stores that are out of reach.

use test_servers::wait_until;

use crate::support::{Call, World, eventually, sleep};

on_stores!([memory, redis, postgres, axum, sealed]: a_handler_may_outlast_three_leases);
on_stores!([redis, postgres, axum, sealed]:
    a_killed_server_leaves_the_outcome_unknown,
    one_retry_takes_over_from_a_killed_server,
    a_frozen_owner_still_records_its_answer,
    a_frozen_owner_that_was_replaced_changes_nothing,
    a_black_holed_store_refuses_keys_and_heals,
    a_connection_closed_while_idle_costs_no_request,
    an_answer_is_recorded_once_the_store_is_back,
    sigterm_waits_for_handlers_and_writes_whose_clients_have_left,
);

async fn a_handler_may_outlast_three_leases(mut world: World) {
    let first = world.post("/rerun").key("k").doing("hold a").spawn();
    world.until_runs(1).await;
    if world.url() != "memory" {
        world.add_node();
    }
    for _ in 0..7 {
        sleep(500).await;
        world.post_to(1, "/rerun").key("k").send().await.is("409 in_progress");
    }
    world.release("a");
    first.await.unwrap().unwrap().is("201");
    assert_eq!(world.runs(), 1);
}

/// Starts a handler on the first of two nodes.
async fn running(
    world: &mut World,
    path: &str,
) -> actix_web::rt::task::JoinHandle<reqwest::Result<crate::support::Answer>> {
    world.add_node();
    let first = world.post(path).key("k").doing("hold a").spawn();
    world.until_runs(1).await;
    first
}

async fn a_killed_server_leaves_the_outcome_unknown(mut world: World) {
    let first = running(&mut world, "/leased").await;
    world.nodes[0].restart();
    assert!(first.await.unwrap().is_err());
    for node in 0..2 {
        world.post_to(node, "/leased").key("k").settled().await.is("409 outcome_unknown");
    }
    assert_eq!(world.runs(), 1);
}

async fn one_retry_takes_over_from_a_killed_server(mut world: World) {
    running(&mut world, "/rerun").await;
    world.nodes[0].restart();
    sleep(1100).await;
    let answers = Call::send_all((0..40).map(|node| world.post_to(node, "/rerun").key("k").doing("sleep 50"))).await;
    assert_eq!(answers.iter().filter(|answer| answer.summary() == "201").count(), 1);
    let journal = world.journal();
    assert!(journal.iter().map(|run| run.is_recovery).eq([false, true]));
    assert_eq!(journal[0].downstream_key, journal[1].downstream_key);
}

async fn a_frozen_owner_still_records_its_answer(mut world: World) {
    let first = running(&mut world, "/leased").await;
    world.nodes[0].freeze();
    let retry = world.post_to(1, "/leased").key("k");
    retry.settled().await.is("409 outcome_unknown");
    world.release("a");
    world.nodes[0].thaw();
    let first = first.await.unwrap().unwrap().is("201");
    retry.send().await.replays(&first);
    assert_eq!(world.runs(), 1);
}

async fn a_frozen_owner_that_was_replaced_changes_nothing(mut world: World) {
    let first = running(&mut world, "/rerun").await;
    world.nodes[0].freeze();
    let rerun = world.post_to(1, "/rerun").key("k").settled().await.is("201");
    world.release("a");
    world.nodes[0].thaw();
    assert_ne!(first.await.unwrap().unwrap().is("201").body, rerun.body);
    world.post("/rerun").key("k").send().await.replays(&rerun);
    assert_eq!(world.runs(), 2);
}

async fn a_black_holed_store_refuses_keys_and_heals(mut world: World) {
    let proxy = world.behind_proxy();
    world.post("/pay").key("warm").send().await.is("201");
    proxy.black_hole(true);
    assert!(world.post("/pay").key("k").send().await.is("503 unavailable").invites_retry());
    world.post("/pay").send().await.is("201");
    assert_eq!(world.runs(), 2);
    proxy.black_hole(false);
    world.post("/pay").key("k").settled().await.is("201");
    assert_eq!(world.runs(), 3);
}

async fn a_connection_closed_while_idle_costs_no_request(mut world: World) {
    let proxy = world.behind_proxy();
    for round in 0..3 {
        for answer in Call::send_all((0..10).map(|index| world.post("/pay").key(format!("{round} {index}")))).await {
            answer.is("201");
        }
        proxy.cut_connections();
        sleep(50).await;
    }
    assert_eq!(world.runs(), 30);
}

async fn an_answer_is_recorded_once_the_store_is_back(mut world: World) {
    let proxy = world.behind_proxy();
    let first = running(&mut world, "/pay").await;
    proxy.black_hole(true);
    world.release("a");
    let first = first.await.unwrap().unwrap().is("201");
    proxy.black_hole(false);
    world.post_to(1, "/pay").key("k").settled().await.replays(&first);
    assert_eq!(world.runs(), 1);
}

async fn sigterm_waits_for_handlers_and_writes_whose_clients_have_left(mut world: World) {
    let proxy = world.behind_proxy();
    let done = world.post("/pay").key("done").send().await.is("201");
    let stays = world.post("/pay").key("stays").doing("hold a").spawn();
    let leaves = world.post("/pay").key("leaves").doing("hold b").raw("content-length: 0").await;
    world.until_runs(3).await;
    drop(leaves);

    world.nodes[0].terminate();
    let new = world.post("/pay").key("new").doing("no_effect");
    eventually("new keys are refused", async || new.send().await.status == 503).await;
    world.post("/pay").key("done").send().await.replays(&done);
    let runs = world.runs();

    proxy.black_hole(true);
    world.release("a");
    stays.await.unwrap().unwrap().is("201");
    world.release("b");
    sleep(1500).await;
    assert_eq!(world.nodes[0].exit_status(), None);
    proxy.black_hole(false);
    wait_until("the server has stopped", || world.nodes[0].exit_status().is_some_and(|status| status.success()));

    world.nodes[0].restart();
    for key in ["stays", "leaves"] {
        world.post("/pay").key(key).send().await.is("201 replayed");
    }
    assert_eq!(world.runs(), runs);
}
