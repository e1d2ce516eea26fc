//! Pays out from a queue that delivers every message twice, with two workers of which one is killed.
//!
//! Start `redis-server --appendonly yes`, and run `cargo run --example consumer`. `REDIS_URL` names another server.

mod bank;
mod queue;
mod worker;

use std::error::Error;
use std::process::{Child, Command};
use std::time::Duration;

use idempotent_runtime::Uuid;

use self::bank::Bank;
use self::queue::{Payout, Queue};

const PAYOUTS: usize = 20;
const PAUSE: Duration = Duration::from_millis(50);

/// A worker's process, which is killed when this is dropped.
struct Worker(Child);

impl Worker {
    fn start(prefix: &str, name: &str) -> std::io::Result<Self> {
        Command::new(std::env::current_exe()?).args([prefix, name]).spawn().map(Self)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = std::env::var("REDIS_URL").unwrap_or("redis://127.0.0.1".into());
    if let [prefix, name] = &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        return worker::work(&url, prefix, name).await;
    }
    // The workers would refuse a server that forgets on restart, so find that out here.
    idempotent_runtime::RedisStore::connect(&url).await?;

    // Each run has keys of its own.
    let (prefix, redis) = (format!("consumer:{}:", Uuid::new_v4()), queue::connect(&url).await?);
    let (queue, bank) = (Queue::new(redis.clone(), &prefix), Bank::new(redis, &prefix));
    queue.create().await?;
    for number in 1..=PAYOUTS {
        let payout = Payout { id: format!("payout-{number}"), cents: 100 * number as u64 };
        queue.send(&payout).await?;
        queue.send(&payout).await?;
    }

    // The first worker dies at the worst moment: the bank has paid, and its reply is on the way.
    bank.withhold_next_reply().await?;
    let first = Worker::start(&prefix, "first")?;
    while bank.times_paid().await?.is_empty() {
        tokio::time::sleep(PAUSE).await;
    }
    let _second = Worker::start(&prefix, "second")?;
    drop(first);
    println!("first is killed");

    while !queue.is_done().await? {
        tokio::time::sleep(PAUSE).await;
    }
    let times_paid = bank.times_paid().await?;
    let transfers: u32 = times_paid.values().sum();
    println!("{} messages for {} payouts led to {transfers} transfers", 2 * PAYOUTS, times_paid.len());
    Ok(())
}
