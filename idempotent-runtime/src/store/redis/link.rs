//! A connection to a primary, with what is known of that primary.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, Value};
use tokio::time::Instant;

use super::batch::{Batch, Decoded, Keyed};
use super::connection::{Connection, Endpoint};
use super::context::Context;
use super::failure::is_from_script;
use super::fitness::{Fitness, check_usable};
use super::server::Server;
use super::topology::Location;
use super::trial::{self, Trial};
use crate::record;
use crate::store::queue::Reply;
use crate::store::{Inserted, StoreError};

/// A batch carries an `INFO` if the last one is older than this.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// `WAIT` blocks its connection, so it gives up early enough for the batch behind it to be on time.
const REPLICA_TIMEOUT_MS: u64 = 600;

pub(super) struct Link {
    context: Arc<Context>,
    endpoint: Endpoint,
    connection: Connection,
    /// As it was when the link was opened.
    pub(super) server: Arc<Server>,
    has_ifeq: bool,
    /// With the time at which it was asked for.
    fitness: Mutex<(Instant, Fitness)>,
    broken: AtomicBool,
    doubted: AtomicBool,
}

/// A batch's first pass uses the cheapest commands, and a second does what they have left undone.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    Cheapest,
    ScriptsOnly,
}

impl Link {
    /// Connects to a server that can at least replay, and that allows all of the store's commands.
    pub(super) async fn open(context: &Arc<Context>, location: &Location) -> Result<Self, StoreError> {
        let link = Self::unchecked(context, location).await?;
        let (server, settings) = (&link.server, &context.settings);
        check_usable(server, settings)?;
        let is_tried = settings.skip_trial || context.tried.lock().contains(&server.identity());
        if !is_tried && let Trial::Passed = trial::run(&link.connection, server, settings, location.trial_key).await? {
            context.tried.lock().insert(server.identity());
        }
        Ok(link)
    }

    pub(super) async fn unchecked(context: &Arc<Context>, location: &Location) -> Result<Self, StoreError> {
        let endpoint = location.endpoint.clone();
        let connection = endpoint.connect().await;
        let connection = connection
            .map_err(|error| StoreError::refused(format!("cannot connect to Redis at {endpoint}: {error}")))?;
        let asked = Instant::now();
        let info = connection.ask(&redis::cmd("INFO")).await.map_err(|error| {
            let remedy = if error.code() == Some("NOPERM") { "; allow it with `ACL SETUSER <user> +info`" } else { "" };
            StoreError::refused(format!("Redis at {endpoint} does not answer INFO ({error}){remedy}"))
        })?;
        let server = Arc::new(Server::new(endpoint.to_string(), info));
        if context.settings.replicas.is_none() && !server.is_replica() {
            context.roster.introduce(&server, &endpoint, &location.replicas).await;
        }
        let fitness = Fitness::of(&server, &endpoint, context);
        Ok(Self {
            context: Arc::clone(context),
            has_ifeq: server.has_ifeq(),
            broken: false.into(),
            doubted: fitness.problem().is_some().into(),
            fitness: Mutex::new((asked, fitness)),
            endpoint,
            connection,
            server,
        })
    }

    pub(super) fn connection(&self) -> &Connection {
        &self.connection
    }

    pub(super) fn fitness(&self) -> Fitness {
        self.fitness.lock().1.clone()
    }

    /// Asks the server about itself, which also brings the roster up to date.
    pub(super) async fn is_still_fit(&self) -> bool {
        let asked = Instant::now();
        let Ok(info) = self.connection.ask(&redis::cmd("INFO")).await else { return false };
        self.check(info, asked).is_ok_and(|fitness| fitness.problem().is_none())
    }

    /// Has the next batch open another link.
    pub(super) fn mark_broken(&self) {
        self.broken.store(true, Relaxed);
    }

    pub(super) fn is_broken(&self) -> bool {
        self.broken.load(Relaxed)
    }

    /// Whether the server has been unfit since the last call, and so may have been replaced.
    pub(super) fn take_doubt(&self) -> bool {
        self.doubted.swap(false, Relaxed)
    }

    /// One result for each operation, in order. An error of the whole means that this link is no good.
    pub(super) async fn send(
        &self,
        operations: &[Keyed],
        is_asking: bool,
    ) -> Result<Vec<Result<Reply, StoreError>>, StoreError> {
        let all: Vec<&Keyed> = operations.iter().collect();
        let mut decoded = self.pass(&all, Pass::Cheapest, is_asking).await?;
        let is_undone = |result: &Decoded| matches!(result, Decoded::NeedsScript | Decoded::CrossSlot);
        // A second pass can be the first to meet a sharding proxy, which takes a third.
        for _ in 0..2 {
            let undone = all.iter().zip(&mut decoded).filter(|(_, result)| is_undone(result));
            let (undone, places): (Vec<&Keyed>, Vec<&mut Decoded>) = undone.unzip();
            if undone.is_empty() {
                break;
            }
            let again = Box::pin(self.pass(&undone, Pass::ScriptsOnly, is_asking)).await?;
            places.into_iter().zip(again).for_each(|(place, result)| *place = result);
        }
        let results = decoded.into_iter().map(|result| match result {
            Decoded::Replied(reply) => Ok(reply),
            Decoded::Failed(error) => Err(error),
            Decoded::Absent => Err(StoreError::refused("Redis is full (OOM), and takes no new key; raise maxmemory")),
            Decoded::NeedsScript | Decoded::CrossSlot => Err(StoreError::refused("Redis refused: CROSSSLOT")),
        });
        Ok(results.collect())
    }

    async fn pass(&self, operations: &[&Keyed], pass: Pass, is_asking: bool) -> Result<Vec<Decoded>, StoreError> {
        let (checked, before) = self.fitness.lock().clone();
        let batch = Batch {
            operations,
            settings: &self.context.settings,
            may_insert: pass == Pass::Cheapest && before.problem().is_none(),
            use_ifeq: pass == Pass::Cheapest && self.has_ifeq,
            is_sharded: self.context.is_sharded.load(Relaxed),
            is_asking,
        };
        let (sent, may_write) = (Instant::now(), batch.may_write());
        // A wait that cannot succeed would only hold up the replays behind it.
        let waits = may_write && before.awaited > 0 && before.missing_replica.is_none();
        let checks = sent.duration_since(checked) >= CHECK_INTERVAL;
        let mut pipeline = batch.pipeline();
        if waits {
            pipeline.add_command(wait_for(before.awaited));
        }
        if checks {
            pipeline.cmd("INFO");
        }
        let mut replies = self.connection.send(&pipeline).await?;
        self.notice_errors(&replies)?;
        let after = match replies.pop_if(|_| checks) {
            Some(info) => self.check(info, sent)?,
            None => before.clone(),
        };
        let mut confirmed = replies.pop_if(|_| waits).and_then(|count| u32::from_redis_value(count).ok()).unwrap_or(0);
        let awaited = before.awaited.max(after.awaited);
        let has_new_replica = before.awaited <= confirmed && confirmed < awaited;
        if may_write && has_new_replica && after.missing_replica.is_none() {
            confirmed = Box::pin(self.connection.ask(&wait_for(awaited))).await.map_err(StoreError::uncertain)?;
        }

        let problem = after.problem().or(before.problem());
        let unconfirmed = (may_write && confirmed < awaited).then(|| match problem {
            Some(problem) => problem.clone().after_resend(),
            None => StoreError::uncertain(format!("a write did not reach {awaited} Redis replica(s) in time")),
        });
        if after.problem().is_some() || unconfirmed.is_some() {
            self.doubted.store(true, Relaxed);
        }
        Ok(batch.decoded(replies).map(|result| judge(result, problem, unconfirmed.as_ref())).collect())
    }

    /// Acts on the errors that say something about the server.
    fn notice_errors(&self, replies: &[Value]) -> Result<(), StoreError> {
        for reply in replies {
            let Value::ServerError(error) = reply else { continue };
            match error.code() {
                "READONLY" | "UNBLOCKED" => {
                    return Err(StoreError::uncertain("the Redis primary has become a replica"));
                }
                "CROSSSLOT" => self.context.is_sharded.store(true, Relaxed),
                // The user may have lost a permission. If so, no new link passes the trial.
                code if code == "NOPERM" || is_from_script(error) => {
                    self.context.tried.lock().remove(&self.server.identity());
                    self.mark_broken();
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn check(&self, info: Value, asked: Instant) -> Result<Fitness, StoreError> {
        let Some(info) = info.extract_error().ok().and_then(|info| FromRedisValue::from_redis_value(info).ok()) else {
            return Err(StoreError::uncertain("Redis has stopped answering INFO"));
        };
        let server = Arc::new(Server::new(self.server.address.clone(), info));
        let fitness = Fitness::of(&server, &self.endpoint, &self.context);
        *self.context.last_check.lock() = asked;
        let mut known = self.fitness.lock();
        if known.0 <= asked {
            *known = (asked, fitness.clone());
        }
        Ok(fitness)
    }
}

fn wait_for(replicas: u32) -> Cmd {
    redis::cmd("WAIT").arg(replicas).arg(REPLICA_TIMEOUT_MS).take()
}

/// Fails a write that too few replicas have, and whatever could start a handler on an unfit server.
fn judge(result: Decoded, problem: Option<&StoreError>, unconfirmed: Option<&StoreError>) -> Decoded {
    let failure = match &result {
        Decoded::Replied(Reply::Swapped(_)) => unconfirmed.cloned(),
        Decoded::Replied(Reply::Inserted(Inserted::Written)) => {
            unconfirmed.or(problem).cloned().map(StoreError::after_resend)
        }
        Decoded::Replied(Reply::Inserted(Inserted::Found { value, .. })) => {
            // A claim that finds any other record may go on to take the key with a swap, and swaps always go.
            problem.filter(|_| !record::is_finished(value)).cloned()
        }
        Decoded::Absent => problem.cloned(),
        _ => None,
    };
    failure.map_or(result, Decoded::Failed)
}
