//! Stands in for a bank. It pays for every call, so that a repeated one would show.

use std::collections::HashMap;

use idempotent_runtime::Uuid;
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, RedisResult};

use crate::queue::Payout;

pub struct Bank {
    redis: MultiplexedConnection,
    receipts: String,
    payouts: String,
    withholds_reply: String,
}

impl Bank {
    pub fn new(redis: MultiplexedConnection, prefix: &str) -> Self {
        let [receipts, payouts, withholds_reply] =
            ["receipts", "payouts", "withholds"].map(|name| [prefix, name].concat());
        Self { redis, receipts, payouts, withholds_reply }
    }

    pub async fn pay_out(&self, key: Uuid, payout: &Payout) -> RedisResult<String> {
        let receipt = format!("receipt {:08x}", Uuid::new_v4().as_fields().0);
        let mut transfer = redis::pipe();
        transfer.atomic().hset(&self.receipts, key.to_string(), &receipt).ignore();
        transfer.hincr(&self.payouts, &payout.id, 1).ignore().del(&self.withholds_reply);
        if transfer.query_async::<(bool,)>(&mut self.redis.clone()).await?.0 {
            std::future::pending::<()>().await;
        }
        Ok(receipt)
    }

    pub async fn find(&self, key: Uuid) -> RedisResult<Option<String>> {
        self.redis.clone().hget(&self.receipts, key.to_string()).await
    }

    /// The next payout is made, but never answered.
    pub async fn withhold_next_reply(&self) -> RedisResult<()> {
        self.redis.clone().set(&self.withholds_reply, 1).await
    }

    pub async fn times_paid(&self) -> RedisResult<HashMap<String, u32>> {
        self.redis.clone().hgetall(&self.payouts).await
    }
}
