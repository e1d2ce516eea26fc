//! Setting up a [`RedisStore`].

use std::fmt;

use tokio::time::Instant;

use super::RedisStore;
use super::link::Link;
use super::topology::{Topology, Urls};
use crate::store::{DEADLINE, StorageKey, StoreError, until};

/// Sets up a [`RedisStore`].
#[must_use]
pub struct RedisBuilder(Settings);

pub(super) struct Settings {
    pub(super) topology: Topology,
    pub(super) prefix: String,
    pub(super) replicas: u32,
    pub(super) allow_eviction: bool,
}

impl RedisStore {
    /// Like [`connect`](Self::connect), with settings.
    pub fn builder(url: impl AsRef<str>) -> RedisBuilder {
        RedisBuilder::new(Urls::Single(url.as_ref().into()), 0)
    }

    /// A primary that Sentinel names. In `primary`, the service's name stands for the host, as in
    /// `redis://:password@mymaster/0`. A write counts once one replica has it.
    #[cfg(feature = "redis-sentinel")]
    pub fn sentinel(sentinels: impl IntoIterator<Item: AsRef<str>>, primary: impl AsRef<str>) -> RedisBuilder {
        let sentinels = sentinels.into_iter().map(|url| url.as_ref().into()).collect();
        RedisBuilder::new(Urls::Sentinel { sentinels, primary: primary.as_ref().into() }, 1)
    }

    /// A cluster, from the URLs of some of its nodes. A write counts once one replica has it.
    #[cfg(feature = "redis-cluster")]
    pub fn cluster(nodes: impl IntoIterator<Item: AsRef<str>>) -> RedisBuilder {
        RedisBuilder::new(Urls::Cluster(nodes.into_iter().map(|url| url.as_ref().into()).collect()), 1)
    }
}

impl RedisBuilder {
    fn new(urls: Urls, replicas: u32) -> Self {
        let topology = Topology {
            urls,
            #[cfg(feature = "redis-tls")]
            certificates: None,
        };
        Self(Settings { topology, prefix: "idem:".into(), replicas, allow_eviction: false })
    }

    /// What every key's name starts with; `idem:` by default. Applications that share a server
    /// need different ones. Changing it forgets all keys.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.0.prefix = prefix.into();
        self
    }

    /// How many replicas must have a write before it counts: 0 by default on a plain URL, and 1 on
    /// Sentinel and Cluster. A failover loses a claim that the promoted replica does not have.
    /// With fewer replicas alive, new keys get 503.
    pub fn replicas(mut self, replicas: u32) -> Self {
        self.0.replicas = replicas;
        self
    }

    /// Accepts a server that may evict keys. A retry of an evicted payment runs again.
    pub fn allow_eviction(mut self) -> Self {
        self.0.allow_eviction = true;
        self
    }

    /// Trusts this certificate authority, in PEM, in place of the system's.
    #[cfg(feature = "redis-tls")]
    pub fn root_certificate(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates().root_cert = Some(pem.into());
        self
    }

    /// Shows this certificate to a server that asks for one. Both are in PEM.
    #[cfg(feature = "redis-tls")]
    pub fn client_certificate(mut self, certificate: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.certificates().client_tls =
            Some(redis::ClientTlsConfig { client_cert: certificate.into(), client_key: key.into() });
        self
    }

    #[cfg(feature = "redis-tls")]
    fn certificates(&mut self) -> &mut redis::TlsCertificates {
        self.0.topology.certificates.get_or_insert(redis::TlsCertificates { client_tls: None, root_cert: None })
    }

    /// Connects, and checks that the server can keep the promise.
    ///
    /// # Errors
    ///
    /// If the server cannot be reached, is older than Redis 7.0, is a replica, or may evict keys.
    pub async fn connect(self) -> Result<RedisStore, StoreError> {
        let check = async { Link::unchecked(&self.0, None).await?.check(&self.0).await };
        until(Instant::now() + 2 * DEADLINE, check).await?;
        Ok(RedisStore::new(self.0))
    }

    /// The servers, fit or not; how many replicas a write waits for; and the store.
    #[cfg(feature = "cli")]
    pub(crate) async fn survey(self) -> Result<(Vec<super::server::Server>, u32, RedisStore), StoreError> {
        let servers = Link::unchecked(&self.0, None).await?.servers().await?;
        Ok((servers, self.0.replicas, RedisStore::new(self.allow_eviction().0)))
    }
}

impl fmt::Debug for RedisBuilder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { prefix, replicas, .. } = &self.0;
        formatter
            .debug_struct("RedisBuilder")
            .field("prefix", prefix)
            .field("replicas", replicas)
            .finish_non_exhaustive()
    }
}

impl Settings {
    pub(super) fn name_of<'b>(&self, key: &StorageKey, buffer: &'b mut Vec<u8>) -> &'b [u8] {
        buffer.clear();
        buffer.extend_from_slice(self.prefix.as_bytes());
        buffer.extend_from_slice(const_hex::Buffer::<32>::new().format(key.as_bytes()).as_bytes());
        buffer
    }

    pub(super) fn key_named(&self, name: &[u8]) -> Option<StorageKey> {
        str::from_utf8(name).ok()?.strip_prefix(&self.prefix)?.parse().ok()
    }
}
