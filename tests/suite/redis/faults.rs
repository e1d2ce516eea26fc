//! Every way in which Redis, or the network to it, can fail.

use futures_util::future::join_all;
use idempotent_runtime::{Scope, StorageKey};
use test_servers::{Fault, Redis};

use crate::support::{World, eventually, sleep};

const FAULTS: [Fault; 5] =
    [Fault::LoseRequest, Fault::CloseBeforeReply, Fault::LoseReply, Fault::Delay, Fault::DelayAndClose];

fn name(key: &str) -> String {
    format!("idem:{}", StorageKey::for_client_key("", &Scope::User("one".into()), key))
}

/// Applies each fault to the operation that comes after `skip` others in a request. The retries
/// must then end in an answer of the one run that was allowed to succeed.
async fn with_each_fault(path: &str, steps: &str, skip: usize) {
    with_each_fault_on(Redis::start, path, steps, skip).await;
}

pub(super) async fn with_each_fault_on(server: fn() -> Redis, path: &str, steps: &str, skip: usize) {
    let cases = FAULTS.map(async |fault| {
        let mut world = World::on_redis(server());
        let proxy = world.behind_proxy();
        let call = world.post(path).key("k");
        if path == "/rerun" && steps.is_empty() {
            call.clone().doing("panic").send().await.is("500");
        }
        let before = world.runs();
        proxy.trap("idem:", skip, fault);
        let first = call.clone().doing(steps).send().await;
        assert!(proxy.has_sprung());
        let is_free = first.status != 201 || steps == "no_effect";
        assert_eq!(world.runs() - before, usize::from(first.status != 503), "{fault:?}");
        if matches!(fault, Fault::Delay | Fault::DelayAndClose) {
            // After the background has dealt with the failure.
            sleep(500).await;
            proxy.deliver_late();
        }

        let last = call.settled().await;
        if is_free {
            last.is("201")
        } else {
            last.replays(&first)
        };
        assert_eq!(world.runs() - before, usize::from(first.status != 503) + usize::from(is_free), "{fault:?}");
        assert_eq!(world.journal().last().unwrap().is_recovery, before == 1, "{fault:?}");
        world.post("/lock/1").settled().await.is("201");
    });
    join_all(cases).await;
}

#[actix_web::test]
async fn a_claim_survives_each_fault() {
    with_each_fault("/pay", "", 0).await;
}

#[actix_web::test]
async fn an_answers_write_survives_each_fault() {
    with_each_fault("/pay", "", 1).await;
}

#[actix_web::test]
async fn a_free_survives_each_fault() {
    with_each_fault("/pay", "no_effect", 1).await;
}

#[actix_web::test]
async fn a_renewal_survives_each_fault() {
    with_each_fault("/leased", "sleep 800", 1).await;
}

#[actix_web::test]
async fn a_takeover_survives_each_fault() {
    with_each_fault("/rerun", "", 1).await;
}

#[actix_web::test]
async fn taking_a_lock_survives_each_fault() {
    with_each_fault("/lock/1", "", 1).await;
}

#[actix_web::test]
async fn dropping_a_lock_survives_each_fault() {
    with_each_fault("/lock/1", "", 3).await;
}

#[actix_web::test]
async fn reading_a_lease_survives_each_fault() {
    let cases = FAULTS.map(async |fault| {
        let mut world = World::redis();
        let proxy = world.behind_proxy();
        world.add_node();
        let first = world.post("/pay").key("k").doing("hold a").spawn();
        world.until_label_is_recorded().await;
        proxy.trap("idem:", 1, fault);
        assert!(world.post_to(1, "/pay").key("k").send().await.invites_retry() && proxy.has_sprung());
        world.release("a");
        let first = first.await.unwrap().unwrap();
        world.post_to(1, "/pay").key("k").settled().await.replays(&first);
        assert_eq!(world.runs(), 1);
    });
    join_all(cases).await;
}

#[actix_web::test]
async fn a_stopped_or_frozen_server_runs_nothing() {
    let mut world = World::redis();
    world.post("/pay").key("warm").send().await.is("201");
    world.redis_server().process.freeze();
    world.post("/pay").key("frozen").send().await.is("503 unavailable");
    world.redis_server().process.thaw();
    assert_eq!(world.runs(), 1);
    world.post("/pay").key("frozen").settled().await.is("201");

    world.redis_server().process.kill();
    world.post("/pay").key("stopped").send().await.is("503 unavailable");
    assert_eq!(world.runs(), 2);
    world.redis_server().restart();
    world.post("/pay").key("stopped").send().await.is("201");
}

/// Finishes a handler after `meanwhile` has done something to the server. Its answer must be replayed.
pub(super) async fn finishing_after(world: &mut World, meanwhile: impl AsyncFnOnce(&mut World)) {
    let (call, runs) = (world.post("/pay").key("held"), world.runs());
    let first = call.clone().doing("hold a;size 5000").spawn();
    world.until_runs(runs + 1).await;
    meanwhile(world).await;
    world.release("a");
    let first = first.await.unwrap().unwrap().is("201");
    call.send().await.replays(&first);
    assert_eq!(world.runs(), runs + 1);
}

#[actix_web::test]
async fn a_full_server_refuses_new_keys_but_records_and_replays() {
    let mut world = World::redis();
    finishing_after(&mut world, async |world| {
        world.redis_server().run::<()>("CONFIG SET maxmemory 1");
        world.post("/pay").key("new").send().await.is("503 unavailable");
    })
    .await;
    assert_eq!(world.redis_server().run::<usize>("DBSIZE"), 1);
}

#[actix_web::test]
async fn an_owner_records_its_answer_after_a_restart_without_data() {
    finishing_after(&mut World::redis(), async |world| world.redis_server().restart()).await;
}

#[actix_web::test]
async fn records_survive_a_restart_with_data() {
    let mut world = World::on_redis(Redis::with("appendonly yes\nappendfsync always"));
    let first = world.post("/pay").key("done").send().await.is("201");
    finishing_after(&mut world, async |world| {
        world.redis_server().restart();
        world.post("/pay").key("done").send().await.replays(&first);
        world.post("/pay").key("held").send().await.is("409 in_progress");
    })
    .await;
}

#[actix_web::test]
async fn a_read_only_server_runs_nothing_until_it_is_a_primary_again() {
    let (mut world, frozen_primary) = (World::redis(), Redis::start());
    frozen_primary.process.freeze();
    finishing_after(&mut world, async |world| {
        world.redis_server().run::<()>(&format!("REPLICAOF 127.0.0.1 {}", frozen_primary.port()));
        world.post("/pay").key("new").send().await.is("503 unavailable");
        world.redis_server().run::<()>("REPLICAOF NO ONE");
    })
    .await;
    world.post("/pay").key("new").settled().await.is("201");
}

#[actix_web::test]
async fn a_server_that_comes_back_evicting_is_refused() {
    let mut world = World::redis();
    world.post("/pay").key("warm").send().await.is("201");
    world.redis_server().run::<()>("CONFIG SET maxmemory 100mb maxmemory-policy volatile-lru");
    world.redis_server().run::<()>("CLIENT KILL TYPE normal");
    world.post("/pay").key("k").send().await.is("503 unavailable");
    assert_eq!(world.runs(), 1);
    assert!(world.lines("log").iter().any(|line| line.contains("noeviction")));
}

#[actix_web::test]
async fn an_unreadable_record_is_neither_run_nor_replaced() {
    let mut world = World::redis();
    world.post("/rerun").key("k").send().await.is("201");
    let whole: Vec<u8> = world.redis_server().run(&format!("GET {}", name("k")));
    let newer = [&[4], &whole[1..]].concat();
    for value in [&whole[..whole.len() - 1], &[&whole[..], b"x"].concat(), &newer, b""] {
        world.redis_server().query::<()>(redis::cmd("SET").arg(name("k")).arg(value)).unwrap();
        world.post("/rerun").key("k").send().await.is("500 record_unreadable");
        assert_eq!(world.redis_server().run::<Vec<u8>>(&format!("GET {}", name("k"))), value);
    }
    world.redis_server().run::<()>(&format!("LPUSH {} x", name("list")));
    world.post("/rerun").key("list").send().await.is("500 record_unreadable");
    assert_eq!(world.runs(), 1);
    eventually("the log names the version", async || {
        world.lines("log").iter().any(|line| line.contains("format version 4"))
    })
    .await;
}
