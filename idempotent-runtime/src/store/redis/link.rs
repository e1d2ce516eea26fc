//! One open connection, to a primary or to a cluster.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use redis::aio::{ConnectionLike, MultiplexedConnection};
#[cfg(feature = "redis-cluster")]
use redis::cluster_routing::{MultipleNodeRoutingInfo, Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr};
use redis::{Cmd, FromRedisValue, Value};
use tokio::time::Instant;

use super::batch::Batch;
use super::builder::Settings;
use super::server::Server;
use super::topology::Node;
use crate::store::{DEADLINE, StoreError, until};

pub(super) enum Connection {
    Primary {
        connection: MultiplexedConnection,
        address: String,
    },
    #[cfg(feature = "redis-cluster")]
    Cluster(redis::cluster_async::ClusterConnection),
}

pub(super) struct Link {
    connection: Connection,
    pub(super) has_ifeq: bool,
    discarded: AtomicBool,
}

impl Link {
    /// Connects, and checks the primary: after a failover it is another server, with its own settings.
    pub(super) async fn open(settings: &Settings, node: Option<&Node>) -> Result<Self, StoreError> {
        let mut link = Self::unchecked(settings, node).await?;
        // A whole cluster is checked at start-up only, or one failed shard would keep us from the others.
        if matches!(link.connection, Connection::Primary { .. }) {
            link.has_ifeq = link.check(settings).await?.iter().all(Server::has_ifeq);
        }
        Ok(link)
    }

    pub(super) async fn unchecked(settings: &Settings, node: Option<&Node>) -> Result<Self, StoreError> {
        let connection = settings.topology.connect(node).await;
        let connection =
            connection.map_err(|error| StoreError::refused(format!("cannot connect to Redis: {error}")))?;
        Ok(Self { connection, has_ifeq: false, discarded: AtomicBool::new(false) })
    }

    /// Has the next batch open another link.
    pub(super) fn discard(&self) {
        self.discarded.store(true, Relaxed);
    }

    pub(super) fn is_discarded(&self) -> bool {
        self.discarded.load(Relaxed)
    }

    pub(super) async fn check(&self, settings: &Settings) -> Result<Vec<Server>, StoreError> {
        let servers = self.servers().await?;
        servers.iter().try_for_each(|server| server.check(settings)).map_err(StoreError::refused)?;
        Ok(servers)
    }

    /// Every primary.
    pub(super) async fn servers(&self) -> Result<Vec<Server>, StoreError> {
        let info = redis::cmd("INFO");
        match &self.connection {
            Connection::Primary { connection, address } => {
                Ok(vec![Server::new(address.clone(), parse(connection.clone().send_packed_command(&info).await)?)])
            }
            #[cfg(feature = "redis-cluster")]
            Connection::Cluster(cluster) => {
                let everywhere = RoutingInfo::MultiNode((MultipleNodeRoutingInfo::AllMasters, None));
                let replies: std::collections::BTreeMap<_, _> =
                    parse(cluster.clone().route_command(info, everywhere).await)?;
                Ok(replies.into_iter().map(|(address, info)| Server::new(address, info)).collect())
            }
        }
    }

    /// Sends a command to one of [`Self::servers`].
    #[cfg_attr(not(feature = "redis-cluster"), expect(unused_variables))]
    pub(super) async fn ask<T: FromRedisValue>(&self, server: &Server, command: Cmd) -> Result<T, StoreError> {
        let reply = async {
            match &self.connection {
                Connection::Primary { connection, .. } => parse(connection.clone().send_packed_command(&command).await),
                #[cfg(feature = "redis-cluster")]
                Connection::Cluster(cluster) => {
                    let (host, port) = server.address.rsplit_once(':').unwrap_or_default();
                    let node = SingleNodeRoutingInfo::ByAddress {
                        host: host.into(),
                        port: port.parse().map_err(StoreError::refused)?,
                    };
                    parse(cluster.clone().route_command(command, RoutingInfo::SingleNode(node)).await)
                }
            }
        };
        until(Instant::now() + DEADLINE, reply).await
    }

    /// The reply to `CLUSTER SLOTS`.
    #[cfg(feature = "redis-cluster")]
    pub(super) async fn slot_ranges(&self) -> Result<Vec<Vec<Value>>, StoreError> {
        let Connection::Cluster(cluster) = &self.connection else { return Ok(Vec::new()) };
        parse(cluster.clone().req_packed_command(redis::cmd("CLUSTER").arg("SLOTS")).await)
    }

    /// A whole cluster takes a batch for one key only. An error means that this link is no good.
    pub(super) async fn send(&self, batch: &Batch<'_>) -> Result<Vec<Value>, StoreError> {
        let pipeline = batch.pipeline();
        let count = pipeline.len();
        let replies = match &self.connection {
            Connection::Primary { connection, .. } => connection.clone().req_packed_commands(&pipeline, 0, count).await,
            #[cfg(feature = "redis-cluster")]
            Connection::Cluster(cluster) => {
                let [(key, _)] = batch.operations else { return Err(StoreError::refused("a batch spans a cluster")) };
                let route = Route::with_key(batch.settings.name_of(key, &mut Vec::new()), SlotAddr::Master);
                cluster.clone().route_pipeline(pipeline, 0, count, SingleNodeRoutingInfo::SpecificNode(route)).await
            }
        };
        let replies = replies.map_err(StoreError::uncertain)?;
        let is_demoted = |reply: &Value| matches!(reply, Value::ServerError(error) if matches!(error.code(), "READONLY" | "UNBLOCKED"));
        if replies.iter().any(is_demoted) {
            return Err(StoreError::uncertain("the Redis primary has become a replica"));
        }
        Ok(replies)
    }
}

fn parse<T: FromRedisValue>(reply: redis::RedisResult<Value>) -> Result<T, StoreError> {
    let value = reply.and_then(Value::extract_error).map_err(StoreError::refused)?;
    T::from_redis_value(value).map_err(StoreError::refused)
}
