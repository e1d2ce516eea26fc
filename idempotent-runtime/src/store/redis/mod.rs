//! The Redis store: one string for each key.

mod batch;
mod builder;
mod courier;
mod lane;
mod link;
pub(crate) mod server;
#[cfg(feature = "redis-cluster")]
mod shards;
mod topology;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use redis::Value;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use self::batch::Operation;
pub use self::builder::RedisBuilder;
use self::builder::Settings;
use self::lane::{Lanes, Pace};
use self::link::Link;
use super::{Bytes, DEADLINE, Entry, Inserted, Progress, StorageKey, Store, StoreError, Swap, async_trait, until};

/// A value that is worth keeping out of the queue, where it would be copied twice more.
const LARGE_VALUE: usize = 32 << 10;
const LARGE_WRITES_AT_ONCE: usize = 8;

/// Keeps records in Redis 7 or later, or in Valkey.
///
/// Each worker gets a connection of its own, which it replaces when it fails. A first request
/// takes two round trips and a replay takes one. Simultaneous requests share them.
#[derive(Clone)]
pub struct RedisStore(Arc<Shared>);

struct Shared {
    settings: Arc<Settings>,
    lanes: Lanes,
    large_writes: Semaphore,
}

impl RedisStore {
    /// Connects to `redis://[user:password@]host[:port][/database]`, `unix:///path`, or, with the
    /// feature `redis-tls`, `rediss://..`.
    ///
    /// # Errors
    ///
    /// As [`RedisBuilder::connect`].
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, StoreError> {
        Self::builder(url).connect().await
    }

    fn new(settings: Settings) -> Self {
        let large_writes = Semaphore::new(LARGE_WRITES_AT_ONCE);
        Self(Arc::new(Shared { settings: Arc::new(settings), lanes: Lanes::default(), large_writes }))
    }

    fn send(&self, key: StorageKey, operation: Operation) -> impl Future<Output = Result<Value, StoreError>> {
        self.0.lanes.send(&self.0.settings, key, operation)
    }

    async fn send_in_turn(&self, key: StorageKey, swap: &Swap, by_script: bool) -> Result<Value, StoreError> {
        let _turn = if is_large(swap) { self.0.large_writes.acquire().await.ok() } else { None };
        self.send(key, Operation::Swap { swap: swap.clone(), by_script }).await
    }

    /// A full server refuses even a `SET` that would write nothing, but it can still replay.
    async fn find_after(&self, key: StorageKey, refusal: Value) -> Result<Inserted, StoreError> {
        let Entry { value, life } = self.read(key).await?.ok_or_else(|| unexpected(refusal))?;
        Ok(Inserted::Found { value, life: Some(life) })
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("RedisStore").field("prefix", &self.0.settings.prefix).finish_non_exhaustive()
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn insert(&self, key: StorageKey, value: Bytes, life: Duration) -> Result<Inserted, StoreError> {
        let deadline = Instant::now() + DEADLINE;
        match self.send(key, Operation::Insert(Entry { value, life })).await? {
            Value::Nil => Ok(Inserted::Written),
            Value::BulkString(value) => Ok(Inserted::Found { value: value.into(), life: None }),
            refusal => Box::pin(until(deadline, self.find_after(key, refusal))).await,
        }
    }

    async fn read(&self, key: StorageKey) -> Result<Option<Entry>, StoreError> {
        match self.send(key, Operation::Read).await? {
            Value::Nil => Ok(None),
            Value::Array(pair) => match <[Value; 2]>::try_from(pair) {
                Ok([Value::BulkString(value), Value::Int(millis)]) => {
                    // A key that someone has made permanent has -1.
                    let life = u64::try_from(millis).map_or(Duration::MAX, Duration::from_millis);
                    Ok(Some(Entry { value: value.into(), life }))
                }
                _ => Err(unexpected(Value::Nil)),
            },
            other => Err(unexpected(other)),
        }
    }

    async fn swap(&self, key: StorageKey, swap: Swap) -> Result<bool, StoreError> {
        let deadline = Instant::now() + DEADLINE;
        let in_turn = |by_script| Box::pin(until(deadline, self.send_in_turn(key, &swap, by_script)));
        let reply = match is_large(&swap) {
            true => in_turn(false).await?,
            false => self.send(key, Operation::Swap { swap: swap.clone(), by_script: false }).await?,
        };
        let reply = match reply {
            Value::Nil if !swap.or_absent => return Ok(false),
            // `SET IFEQ` writes neither to an absent key nor to a full server.
            Value::Nil | Value::ServerError(_) => in_turn(true).await?,
            reply => reply,
        };
        match reply {
            Value::Okay | Value::Int(1) => Ok(true),
            Value::Int(0) => Ok(false),
            other => Err(unexpected(other)),
        }
    }

    async fn scan(&self, prefix: &[u8], progress: Progress<'_>) -> Result<Vec<StorageKey>, StoreError> {
        let settings = &self.0.settings;
        let link = Link::open(settings, None).await?;
        let pattern: String = settings.prefix.chars().flat_map(|character| ['\\', character]).chain(['*']).collect();
        let mut keys = Vec::new();
        for server in link.servers().await? {
            let mut cursor = 0;
            loop {
                let mut step = redis::cmd("EVAL");
                step.arg(include_str!("scan.lua")).arg(0).arg(cursor).arg(&pattern).arg(prefix);
                let (next, seen, names): (u64, u64, Vec<Vec<u8>>) = link.ask(&server, step).await?;
                keys.extend(names.iter().filter_map(|name| settings.key_named(name)));
                progress(seen);
                cursor = next;
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(keys)
    }

    fn keeps_deadline(&self) -> bool {
        Pace::of(&self.0.settings).max_batches.is_none()
    }
}

fn is_large(swap: &Swap) -> bool {
    swap.new.as_ref().is_some_and(|new| new.value.len() > LARGE_VALUE)
}

/// Shows no value, which could be an answer's body, and no error text that may quote a command.
fn unexpected(reply: Value) -> StoreError {
    match reply {
        Value::ServerError(error) => {
            let details = error.details().unwrap_or_default().split(", with args").next().unwrap_or_default();
            StoreError::refused(format!("Redis refused: {} {details}", error.code()))
        }
        _ => StoreError::uncertain("Redis gave a reply of an unexpected type"),
    }
}
