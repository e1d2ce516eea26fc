//! The consumer. This is the part to copy.

use std::error::Error;
use std::time::Duration;

use idempotent_runtime::{Idempotency, RedisStore};

use crate::bank::Bank;
use crate::queue::{self, Queue};

pub async fn work(url: &str, prefix: &str, name: &str) -> Result<(), Box<dyn Error>> {
    let store = RedisStore::builder(url).prefix(prefix).connect().await?;
    // The lease is short only for the show. A provider's lag is taken to be four of them, unless you name it.
    let idempotency =
        Idempotency::builder(store).ttl(Duration::from_secs(7 * 24 * 3600)).lease(Duration::from_secs(2)).build();
    let redis = queue::connect(url).await?;
    let (queue, bank) = (Queue::new(redis.clone(), prefix), Bank::new(redis, prefix));

    loop {
        let (delivery, payout) = queue.receive(name).await?;
        // The key is the payout's own id. Each delivery has another.
        let once =
            idempotency.once("payouts", &payout.id).global().input(&payout).note(format!("{} cents", payout.cents));
        let receipt = once.run(|key| bank.pay_out(key, &payout)).recover(|key| {
            println!("{name} asks the bank about {}", payout.id);
            bank.find(key)
        });
        match receipt.await {
            Ok(receipt) => {
                println!("{name} has {receipt} for {}", payout.id);
                queue.acknowledge(&delivery).await?;
            }
            // Without an acknowledgement, the queue delivers it again.
            Err(error) if error.should_redeliver() => println!("{name} leaves {} for later: {error}", payout.id),
            Err(error) => {
                println!("{name} sets {} aside for an operator: {error}", payout.id);
                queue.set_aside(&delivery, &payout).await?;
            }
        }
    }
}
