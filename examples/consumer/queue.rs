//! A Redis stream, which delivers a message again until it is acknowledged.

use std::error::Error;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::streams::{StreamAutoClaimOptions, StreamAutoClaimReply, StreamId, StreamReadOptions, StreamReadReply};
use redis::{AsyncCommands, AsyncConnectionConfig, RedisResult};
use serde::{Deserialize, Serialize};

const GROUP: &str = "workers";
const REDELIVERY_MS: usize = 500;

#[derive(Serialize, Deserialize)]
pub struct Payout {
    pub id: String,
    pub cents: u64,
}

pub struct Queue {
    redis: MultiplexedConnection,
    stream: String,
    dead_letters: String,
}

pub async fn connect(url: &str) -> RedisResult<MultiplexedConnection> {
    let patience = Some(Duration::from_secs(30));
    let config = AsyncConnectionConfig::new().set_connection_timeout(patience).set_response_timeout(patience);
    redis::Client::open(url)?.get_multiplexed_async_connection_with_config(&config).await
}

impl Queue {
    pub fn new(redis: MultiplexedConnection, prefix: &str) -> Self {
        Self { redis, stream: format!("{prefix}queue"), dead_letters: format!("{prefix}dead-letters") }
    }

    pub async fn create(&self) -> RedisResult<()> {
        self.redis.clone().xgroup_create_mkstream(&self.stream, GROUP, 0).await
    }

    pub async fn send(&self, payout: &Payout) -> Result<(), Box<dyn Error>> {
        Ok(self.redis.clone().xadd(&self.stream, "*", &[("payout", serde_json::to_string(payout)?)]).await?)
    }

    /// Gives the id of a delivery, and its payout.
    pub async fn receive(&self, worker: &str) -> Result<(String, Payout), Box<dyn Error>> {
        loop {
            if let Some(message) = self.overdue_or_new(worker).await? {
                let payout = serde_json::from_str(&message.get::<String>("payout").unwrap_or_default())?;
                return Ok((message.id, payout));
            }
        }
    }

    async fn overdue_or_new(&self, worker: &str) -> RedisResult<Option<StreamId>> {
        let (mut redis, one) = (self.redis.clone(), StreamAutoClaimOptions::default().count(1));
        let mut overdue: StreamAutoClaimReply =
            redis.xautoclaim_options(&self.stream, GROUP, worker, REDELIVERY_MS, 0, one).await?;
        if let Some(message) = overdue.claimed.pop() {
            return Ok(Some(message));
        }
        let one = StreamReadOptions::default().group(GROUP, worker).count(1).block(100);
        let new: StreamReadReply = redis.xread_options(&[&self.stream], &[">"], &one).await?;
        Ok(new.keys.into_iter().flat_map(|stream| stream.ids).next())
    }

    pub async fn acknowledge(&self, delivery: &str) -> RedisResult<()> {
        self.redis.clone().xack(&self.stream, GROUP, &[delivery]).await
    }

    pub async fn set_aside(&self, delivery: &str, payout: &Payout) -> Result<(), Box<dyn Error>> {
        let () = self.redis.clone().rpush(&self.dead_letters, serde_json::to_string(payout)?).await?;
        Ok(self.acknowledge(delivery).await?)
    }

    /// Whether every message has been delivered and acknowledged.
    pub async fn is_done(&self) -> RedisResult<bool> {
        let info: redis::streams::StreamInfoGroupsReply = self.redis.clone().xinfo_groups(&self.stream).await?;
        Ok(info.groups.iter().all(|group| group.pending == 0 && group.lag == Some(0)))
    }
}
