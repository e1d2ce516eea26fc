//! Finding the primary: by its URL, through Sentinel, or in a cluster.

use std::time::Duration;

use redis::io::tcp::{TcpSettings, socket2::TcpKeepalive};
use redis::{AsyncConnectionConfig, Client, ConnectionInfo, IntoConnectionInfo, RedisResult};

use super::link::Connection;
use crate::store::DEADLINE;

/// Shorter than the time after which load balancers forget an idle connection.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// A cluster node's host and port.
pub(super) type Node = (String, u16);

pub(super) struct Topology {
    pub(super) urls: Urls,
    #[cfg(feature = "redis-tls")]
    pub(super) certificates: Option<redis::TlsCertificates>,
}

pub(super) enum Urls {
    Single(String),
    #[cfg(feature = "redis-sentinel")]
    Sentinel {
        sentinels: Vec<String>,
        primary: String,
    },
    #[cfg(feature = "redis-cluster")]
    Cluster(Vec<String>),
}

impl Topology {
    pub(super) fn is_cluster(&self) -> bool {
        match self.urls {
            #[cfg(feature = "redis-cluster")]
            Urls::Cluster(_) => true,
            _ => false,
        }
    }

    #[cfg_attr(not(feature = "redis-cluster"), expect(unused_variables))]
    pub(super) async fn connect(&self, node: Option<&Node>) -> RedisResult<Connection> {
        match &self.urls {
            Urls::Single(url) => connect_to(self.client(parse(url)?)?).await,
            #[cfg(feature = "redis-sentinel")]
            Urls::Sentinel { sentinels, primary } => {
                if sentinels.is_empty() {
                    return Err((redis::ErrorKind::EmptySentinelList, "no sentinel was given").into());
                }
                // All are asked at once, so that a frozen one costs no time.
                let answers = sentinels.iter().map(|sentinel| Box::pin(self.ask_sentinel(sentinel, primary)));
                connect_to(futures_util::future::select_ok(answers).await?.0).await
            }
            #[cfg(feature = "redis-cluster")]
            Urls::Cluster(urls) => match node.zip(urls.first()) {
                Some((node, url)) => connect_to(self.client(moved_to(node, parse(url)?))?).await,
                None => self.cluster(urls)?.get_async_connection().await.map(Connection::Cluster),
            },
        }
    }

    fn client(&self, server: ConnectionInfo) -> RedisResult<Client> {
        #[cfg(feature = "redis-tls")]
        if let Some(certificates) = &self.certificates {
            return Client::build_with_tls(server, certificates.clone());
        }
        Client::open(server)
    }

    #[cfg(feature = "redis-sentinel")]
    async fn ask_sentinel(&self, sentinel: &str, primary: &str) -> RedisResult<Client> {
        use redis::ConnectionAddr;
        use redis::sentinel::{SentinelClientBuilder as Builder, SentinelServerType};

        fn set<T>(builder: Builder, value: Option<T>, setter: impl FnOnce(Builder, T) -> Builder) -> Builder {
            match value {
                Some(value) => setter(builder, value),
                None => builder,
            }
        }

        let (sentinel, primary) = (parse(sentinel)?, parse(primary)?);
        let (ConnectionAddr::Tcp(service, _) | ConnectionAddr::TcpTls { host: service, .. }) = primary.addr() else {
            return Err((redis::ErrorKind::InvalidClientConfig, "write the primary as redis://service-name").into());
        };
        let mut builder = Builder::new([sentinel.addr().clone()], service, SentinelServerType::Master)?
            .set_client_to_redis_tcp_settings(tcp_settings())
            .set_client_to_redis_db(primary.redis_settings().db());
        builder = set(builder, sentinel.redis_settings().username(), Builder::set_client_to_sentinel_username);
        builder = set(builder, sentinel.redis_settings().password(), Builder::set_client_to_sentinel_password);
        builder = set(builder, primary.redis_settings().username(), Builder::set_client_to_redis_username);
        builder = set(builder, primary.redis_settings().password(), Builder::set_client_to_redis_password);
        builder =
            set(builder, is_tls(&primary).then_some(redis::TlsMode::Secure), Builder::set_client_to_redis_tls_mode);
        #[cfg(feature = "redis-tls")]
        {
            let certificates = |server| self.certificates.clone().filter(|_| is_tls(server));
            builder = set(builder, certificates(&sentinel), Builder::set_client_to_sentinel_certificates);
            builder = set(builder, certificates(&primary), Builder::set_client_to_redis_certificates);
        }
        builder.build()?.async_get_client().await
    }

    #[cfg(feature = "redis-cluster")]
    fn cluster(&self, nodes: &[String]) -> RedisResult<redis::cluster::ClusterClient> {
        let nodes = nodes.iter().map(|url| parse(url)).collect::<RedisResult<Vec<_>>>()?;
        let builder = redis::cluster::ClusterClient::builder(nodes)
            .tcp_settings(tcp_settings())
            // A frozen node must leave time for the others.
            .connection_timeout(DEADLINE / 4)
            .response_timeout(DEADLINE)
            .min_retry_wait(5)
            .max_retry_wait(100);
        #[cfg(feature = "redis-tls")]
        if let Some(certificates) = &self.certificates {
            return builder.certs(certificates.clone()).build();
        }
        builder.build()
    }
}

async fn connect_to(client: Client) -> RedisResult<Connection> {
    // The lane has its own deadline for replies.
    let config = AsyncConnectionConfig::new().set_connection_timeout(Some(DEADLINE)).set_response_timeout(None);
    let connection = client.get_multiplexed_async_connection_with_config(&config).await?;
    Ok(Connection::Primary { connection, address: client.get_connection_info().addr().to_string() })
}

/// The same credentials and TLS, at another address.
#[cfg(feature = "redis-cluster")]
fn moved_to(node: &Node, server: ConnectionInfo) -> ConnectionInfo {
    use redis::ConnectionAddr::{Tcp, TcpTls};

    let mut address = server.addr().clone();
    if let Tcp(host, port) | TcpTls { host, port, .. } = &mut address {
        (*host, *port) = node.clone();
    }
    server.set_addr(address)
}

fn parse(url: &str) -> RedisResult<ConnectionInfo> {
    let info = url.into_connection_info()?.set_tcp_settings(tcp_settings());
    #[cfg(feature = "redis-tls")]
    if is_tls(&info) {
        // rustls panics in a program that has two providers and has chosen neither. A choice stays.
        #[allow(deprecated, reason = "ring builds everywhere; an application may install another")]
        let _ = rustls::crypto::ring::default_provider().install_default();
    }
    Ok(info)
}

#[cfg(any(feature = "redis-tls", feature = "redis-sentinel"))]
fn is_tls(info: &ConnectionInfo) -> bool {
    matches!(info.addr(), redis::ConnectionAddr::TcpTls { .. })
}

fn tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true).set_keepalive(TcpKeepalive::new().with_time(KEEP_ALIVE))
}
