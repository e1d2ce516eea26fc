//! Servers that have `SET IFEQ`, with which a swap needs no script.

use idempotent_runtime::RedisStore;
use idempotent_runtime::store::suite;
use test_servers::Redis;

use super::faults::{finishing_after, with_each_fault_on};
use crate::support::World;

/// Its slow log has every command.
fn server() -> Redis {
    Redis::recent("slowlog-log-slower-than 0\nslowlog-max-len 100000")
}

fn ifeq_calls(redis: &Redis) -> usize {
    type Logged = (u64, u64, u64, Vec<Vec<u8>>, String, String);
    let log: Vec<Logged> = redis.run("SLOWLOG GET -1");
    log.iter().filter(|(_, _, _, words, ..)| words.iter().any(|word| word == b"IFEQ")).count()
}

#[actix_web::test]
async fn an_answer_is_written_by_ifeq_and_no_script() {
    let mut world = World::on_redis(server());
    let scripts = world.redis_server().calls("eval");
    let first = world.post("/pay").key("k").send().await.is("201");
    world.post("/pay").key("k").send().await.replays(&first);
    assert_eq!((ifeq_calls(world.redis_server()), world.redis_server().calls("eval")), (1, scripts));
}

#[actix_web::test]
async fn it_passes_the_store_suite() {
    let redis = server();
    suite::run(&RedisStore::connect(redis.url()).await.unwrap()).await;
    assert!(ifeq_calls(&redis) > 0);
}

#[actix_web::test]
async fn an_answers_write_survives_each_fault() {
    with_each_fault_on(server, "/pay", "", 1).await;
}

#[actix_web::test]
async fn a_renewal_survives_each_fault() {
    with_each_fault_on(server, "/leased", "sleep 800", 1).await;
}

#[actix_web::test]
async fn a_script_records_the_answer_where_ifeq_cannot() {
    for trouble in ["FLUSHALL", "CONFIG SET maxmemory 1"] {
        let mut world = World::on_redis(server());
        let scripts = world.redis_server().calls("eval");
        finishing_after(&mut world, async |world| world.redis_server().run(trouble)).await;
        assert!(world.redis_server().calls("eval") > scripts, "{trouble}");
    }
}
