//! What a server says of itself, and whether it can keep the promise.

use redis::{FromRedisValue, InfoDict};

use super::builder::Settings;

pub(crate) struct Server {
    pub(crate) address: String,
    /// `INFO`, because hosted servers block `CONFIG`.
    info: InfoDict,
}

impl Server {
    pub(super) fn new(address: String, info: InfoDict) -> Self {
        Self { address, info }
    }

    pub(crate) fn get<T: FromRedisValue + Default>(&self, field: &str) -> T {
        self.info.get(field).unwrap_or_default()
    }

    /// Whether the version in `field` is at least `minimum`.
    fn reaches(&self, field: &str, minimum: [u32; 2]) -> bool {
        self.get::<String>(field).split('.').map_while(|number| number.parse::<u32>().ok()).ge(minimum)
    }

    pub(crate) fn is_supported(&self) -> bool {
        self.reaches("redis_version", [7, 0])
    }

    pub(super) fn has_ifeq(&self) -> bool {
        self.reaches("redis_version", [8, 4]) || self.reaches("valkey_version", [8, 1])
    }

    pub(crate) fn may_evict(&self) -> bool {
        // A server that hides its limit is taken to have one.
        self.info.get("maxmemory") != Some(0_u64) && self.get::<String>("maxmemory_policy") != "noeviction"
    }

    pub(crate) fn is_replica(&self) -> bool {
        self.get::<String>("role") == "slave"
    }

    pub(super) fn check(&self, settings: &Settings) -> Result<(), String> {
        let problem = if !self.is_supported() {
            format!("is version {}; use Redis 7.0 or later, or Valkey", self.get::<String>("redis_version"))
        } else if self.may_evict() && !settings.allow_eviction {
            format!(
                "may evict records (maxmemory-policy {}), and an evicted payment can run twice; \
                 set the policy to noeviction, or accept that with `allow_eviction()`",
                self.get::<String>("maxmemory_policy")
            )
        } else if self.is_replica() {
            "is a replica; connect to the primary".into()
        } else if self.get::<u8>("cluster_enabled") == 1 && !settings.topology.is_cluster() {
            "is a cluster node; connect with `RedisStore::cluster`".into()
        } else {
            return Ok(());
        };
        Err(format!("Redis at {} {problem}", self.address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn server(info: &str) -> Server {
        Server::new(String::new(), InfoDict::new(info))
    }

    #[test]
    fn versions_are_compared_as_numbers() {
        let facts = |info| (server(info).is_supported(), server(info).has_ifeq());
        assert_eq!(facts("redis_version:6.2.14"), (false, false));
        assert_eq!(facts("redis_version:7.0.0"), (true, false));
        assert_eq!(facts("redis_version:8.10.0"), (true, true));
        assert_eq!(facts("redis_version:7.2.4\r\nvalkey_version:8.1.0"), (true, true));
    }

    #[test]
    fn only_a_limit_together_with_a_policy_evicts() {
        assert!(!server("maxmemory:0\r\nmaxmemory_policy:allkeys-lru").may_evict());
        assert!(!server("maxmemory:9\r\nmaxmemory_policy:noeviction").may_evict());
        assert!(server("maxmemory:9\r\nmaxmemory_policy:volatile-lru").may_evict());
        assert!(server("maxmemory_policy:volatile-lru").may_evict());
    }
}
