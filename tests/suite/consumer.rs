//! The `consumer` example, which starts two workers and kills one.

use std::collections::HashMap;

use test_servers::Redis;

use crate::support::program;

#[test]
fn each_payout_happens_once_and_all_finish() {
    let redis = Redis::start();
    let output = program("examples/consumer").env("REDIS_URL", redis.url()).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{printed}");
    assert!(printed.contains("is killed") && printed.contains("asks the bank"), "{printed}");

    let payouts = redis.run::<Vec<String>>("KEYS consumer:*:payouts").remove(0);
    let times_paid: HashMap<String, u32> = redis.run(&format!("HGETALL {payouts}"));
    assert!(times_paid.len() == 20 && times_paid.values().all(|times| *times == 1), "{times_paid:?}");
    let queue = payouts.replace("payouts", "queue");
    let (pending, ..): (u32, redis::Value, redis::Value, redis::Value) =
        redis.run(&format!("XPENDING {queue} workers"));
    assert_eq!((redis.run::<u32>(&format!("XLEN {queue}")), pending), (40, 0));
}
