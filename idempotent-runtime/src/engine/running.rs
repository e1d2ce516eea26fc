//! The attempts that this process drives, and so knows to be alive even if their leases have lapsed in an outage.

use crate::key::StorageKey;
use crate::record::{Time, Token};
use crate::sharded::Sharded;

/// Each counts only until the time that its driver last gave, because that driver's runtime may have gone idle.
#[derive(Default)]
pub(super) struct Running(Sharded<Token, (StorageKey, Time)>);

impl Running {
    pub(super) fn add(&self, (key, token): (StorageKey, Token), until: Time) {
        self.0.of(&token).insert(token, (key, until));
    }

    pub(super) fn remove(&self, token: Token) {
        self.0.of(&token).remove(&token);
    }

    pub(super) fn is_alive(&self, token: Token, now: Time) -> bool {
        self.0.of(&token).get(&token).is_some_and(|(_, until)| now < *until)
    }

    pub(super) fn some_keys(&self, count: usize) -> Vec<StorageKey> {
        let keys = self.0.all().flat_map(|shard| shard.values().map(|(key, _)| *key).take(count).collect::<Vec<_>>());
        keys.take(count).collect()
    }
}
