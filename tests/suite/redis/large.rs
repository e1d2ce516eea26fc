//! Large answers.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::{join, join_all};
use idempotent_runtime::store::{Bytes, Entry, Inserted, Swap};
use idempotent_runtime::{RedisStore, StorageKey, Store, Uuid};
use test_servers::{Cluster, Proxy, Redis};

use crate::support::{Backend, Call, World, eventually, sleep};

const MEGABYTE: usize = 1_000_000;
const HOUR: Duration = Duration::from_secs(3600);

/// Small payments go on during `work`, and each must succeed at once. Gives their number.
async fn beside_small_payments(world: &World, work: impl Future<Output = ()>) -> usize {
    let (done, mut paid) = (Cell::new(false), 0);
    let payments = async {
        while !done.get() {
            world.post("/pay").key(Uuid::new_v4()).send().await.is("201");
            paid += 1;
            sleep(50).await;
        }
    };
    join(payments, async {
        work.await;
        done.set(true);
    })
    .await;
    paid
}

fn write(value: &Bytes) -> Swap {
    Swap {
        expected: "old".into(),
        or_absent: true,
        max_life: None,
        new: Some(Entry { value: value.clone(), life: HOUR }),
    }
}

#[actix_web::test]
async fn on_a_slow_link_each_is_sent_about_once_while_small_requests_go_on() {
    const ANSWERS: usize = 24;
    let mut world = World::redis();
    let proxy = world.behind_proxy();
    proxy.set_bandwidth(Some(2_500_000));
    let calls: Vec<Call> = (0..ANSWERS).map(|key| world.post("/pay").key(key).doing("size 1000000")).collect();
    let mut answers = Vec::new();
    let small = beside_small_payments(&world, async {
        answers = Call::send_all(calls.clone()).await;
        let Backend::Redis(redis) = &world.backend else { unreachable!() };
        let large_keys = || redis.run::<(u64, Vec<String>)>("SCAN 0 COUNT 100000 TYPE hash").1.len();
        eventually("all are recorded", async || large_keys() == ANSWERS).await;
    })
    .await;
    assert!(proxy.bytes_sent() < ANSWERS * MEGABYTE * 5 / 4, "{}", proxy.bytes_sent());

    proxy.set_bandwidth(None);
    for (call, first) in calls.iter().zip(answers) {
        call.send().await.replays(&first.is("201"));
    }
    assert_eq!(world.runs(), ANSWERS + small);
}

#[actix_web::test]
async fn a_crowd_of_replays_shares_its_reads() {
    let mut world = World::redis();
    let call = world.post("/pay").key("k").doing("size 1000000").through(&crate::support::client());
    let first = call.send().await.is("201");
    let crowd = async {
        join_all((0..1500).map(async |_| drop(call.send().await.replays(&first)))).await;
    };
    let small = beside_small_payments(&world, crowd).await;
    assert_eq!(world.runs(), 1 + small);
    let peak = world.redis_server().process.memory("VmHWM");
    assert!(peak < 64 * MEGABYTE, "{peak}");
}

#[actix_web::test]
async fn a_large_string_of_an_earlier_release_is_read_and_replaced() {
    let redis = Redis::start();
    let store = RedisStore::connect(redis.url()).await.unwrap();
    let (key, value) = (StorageKey::from([0; 32]), Bytes::from(vec![7; MEGABYTE]));
    redis.query::<()>(redis::cmd("SETEX").arg(format!("idem:{key}")).arg(60).arg(&*value)).unwrap();

    assert!(store.read(key).await.unwrap().unwrap().value == value);
    let inserted = store.insert(key, "claim".into(), HOUR).await.unwrap();
    assert!(matches!(inserted, Inserted::Found { value: found, .. } if found == value));
    assert_eq!(store.scan(&[7, 7], &|_| {}).await.unwrap(), [key]);
    assert!(store.swap(key, Swap { expected: value, ..write(&"small".into()) }).await.unwrap());
    assert_eq!(store.read(key).await.unwrap().unwrap().value, "small");
}

#[actix_web::test]
async fn a_scan_fetches_only_the_start_of_each() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port());
    let store = RedisStore::connect(format!("redis://127.0.0.1:{}", proxy.port)).await.unwrap();
    for byte in 0..4 {
        assert!(store.swap([byte; 32].into(), write(&vec![byte; MEGABYTE].into())).await.unwrap());
    }
    assert_eq!(store.scan(&[2, 2], &|_| {}).await.unwrap(), [StorageKey::from([2; 32])]);
    assert!(redis.info::<usize>("total_net_output_bytes").unwrap() < MEGABYTE);
    assert!(redis.run::<i64>(&format!("TTL idem:{}", StorageKey::from([2; 32]))) > 3000);
}

#[actix_web::test]
async fn one_is_recorded_while_its_slot_is_leaving_the_node() {
    let cluster = Cluster::start();
    let store = RedisStore::cluster(cluster.urls()).connect().await.unwrap();
    let slot = |key: &StorageKey| cluster.nodes[0].run::<u16>(&format!("CLUSTER KEYSLOT idem:{key}"));
    let key = (0..=255).map(|byte| StorageKey::from([byte; 32])).find(|key| slot(key) <= 5460).unwrap();
    store.insert(key, "old".into(), HOUR).await.unwrap();

    cluster.begin_moving(slot(&key), 0, 1);
    let value = Bytes::from(vec![7; MEGABYTE]);
    assert!(store.swap(key, write(&value)).await.unwrap());
    assert!(store.read(key).await.unwrap().unwrap().value == value);
}

#[actix_web::test]
async fn an_answer_or_a_value_that_the_server_will_always_refuse_ends_as_not_stored() {
    let redis = test_servers::Redis::with("proto-max-bulk-len 1mb");
    let idempotency = idempotent_runtime::Idempotency::builder(RedisStore::connect(redis.url()).await.unwrap()).build();
    let (once, large) = (|key| idempotency.once("reports", key).global().max_result(8 << 20), || "x".repeat(2 << 20));
    let answered = once(1).steps(async |_| Ok::<_, ()>(large()));
    let unfinished =
        once(2).steps(async |mut steps| steps.run("report", async |_| Ok(large())).await.and(Err::<(), _>(())));
    assert!(answered.await.is_ok() && unfinished.await.is_err());

    idempotency.drain().await;
    let code =
        |error| if let idempotent_runtime::OnceError::Rejected(rejection) = error { rejection.code() } else { "" };
    assert_eq!(once(1).steps(async |_| Ok::<_, ()>(large())).await.map_err(code), Err("response_not_stored"));
    let unknown = idempotency.unknown_outcomes().await.unwrap();
    assert!(format!("{unknown:?}").contains("the value of a step could not be stored"), "{unknown:?}");
}
