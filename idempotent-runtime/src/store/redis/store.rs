//! [`RedisStore`], which hands each operation to its worker's queue.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

#[cfg(feature = "redis-cluster")]
use super::cluster::Cluster;
use super::context::Context;
use super::link::Link;
use super::lookout::Lookout;
use super::primary::{self, too_slow};
use super::scan::scan;
use super::settings::Settings;
use super::topology::{Location, Topology};
use crate::store::per_worker::PerWorker;
use crate::store::queue::Queue;
use crate::store::{Bytes, DEADLINE, Entry, Inserted, Progress, StorageKey, Store, StoreError, Swap, async_trait};

/// Keeps records in Redis 7 or later, or in Valkey.
///
/// Each worker gets a connection of its own, and a second for large answers. A first request takes
/// two round trips and a replay takes one. Simultaneous requests share them.
#[derive(Clone)]
pub struct RedisStore(Arc<Shared>);

struct Shared {
    context: Arc<Context>,
    topology: Topology,
    routers: PerWorker<Router>,
    lookouts: PerWorker<Lookout>,
}

enum Router {
    One(Queue),
    #[cfg(feature = "redis-cluster")]
    Cluster(Arc<Cluster>),
}

impl RedisStore {
    pub(super) fn new(topology: Topology, settings: Settings) -> Self {
        Self(Arc::new(Shared {
            context: Arc::new(Context::new(settings)),
            topology,
            routers: PerWorker::default(),
            lookouts: PerWorker::default(),
        }))
    }

    pub(super) fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    pub(super) async fn primaries(&self) -> Result<Vec<Location>, StoreError> {
        self.0.topology.primaries(&self.0.context.settings).await
    }

    pub(super) fn keep_watch(&self) {
        self.0.lookouts.get(|runtime| Lookout::spawn(runtime, &self.0.context, &self.0.topology));
    }

    fn router(&self) -> Arc<Router> {
        let Shared { context, topology, routers, .. } = &*self.0;
        routers.get(|runtime| {
            self.keep_watch();
            match topology {
                Topology::One(target) => Router::One(primary::queue(runtime, context, target, false)),
                #[cfg(feature = "redis-cluster")]
                Topology::Cluster(seeds) => {
                    Router::Cluster(Cluster::new(Arc::clone(context), Arc::clone(seeds)).into())
                }
            }
        })
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("RedisStore").field("prefix", &self.0.context.settings.prefix).finish_non_exhaustive()
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn insert(&self, key: StorageKey, value: Bytes, life: Duration) -> Result<Inserted, StoreError> {
        let entry = Entry { value, life };
        match &*self.router() {
            Router::One(queue) => queue.insert(key, entry).await,
            #[cfg(feature = "redis-cluster")]
            Router::Cluster(cluster) => {
                let entry = &entry;
                Box::pin(cluster.route(key, |queue| async move { queue.insert(key, entry.clone()).await })).await
            }
        }
    }

    async fn read(&self, key: StorageKey) -> Result<Option<Entry>, StoreError> {
        match &*self.router() {
            Router::One(queue) => queue.read(key).await,
            #[cfg(feature = "redis-cluster")]
            Router::Cluster(cluster) => {
                Box::pin(cluster.route(key, |queue| async move { queue.read(key).await })).await
            }
        }
    }

    async fn swap(&self, key: StorageKey, swap: Swap) -> Result<bool, StoreError> {
        match &*self.router() {
            Router::One(queue) => queue.swap(key, swap).await,
            #[cfg(feature = "redis-cluster")]
            Router::Cluster(cluster) => {
                let swap = &swap;
                Box::pin(cluster.route(key, |queue| async move { queue.swap(key, swap.clone()).await })).await
            }
        }
    }

    async fn scan(&self, prefix: &[u8], progress: Progress<'_>) -> Result<Vec<StorageKey>, StoreError> {
        let mut keys = Vec::new();
        for primary in self.primaries().await? {
            let link = timeout(DEADLINE, Link::open(self.context(), &primary)).await.map_err(|_| too_slow())??;
            keys.extend(scan(link.connection(), &self.context().settings, prefix, progress).await?);
        }
        Ok(keys)
    }

    async fn realm(&self) -> Result<String, StoreError> {
        let prefix = &self.context().settings.prefix;
        Ok(if *prefix == Settings::default().prefix { String::new() } else { format!("prefix {prefix}") })
    }

    fn keeps_deadline(&self) -> bool {
        true
    }
}
