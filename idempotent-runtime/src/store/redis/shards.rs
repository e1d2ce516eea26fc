//! Batches in a cluster. Operations for one primary go straight to it, and share a wait for replicas.
//!
//! What a primary turns away goes to the cluster client, one operation at a time. That client
//! would redirect a whole pipeline, also to a node where a key that has not moved yet looks free.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use redis::cluster_routing::Slot;
use redis::{FromRedisValue, Value};
use tokio::time::Instant;

use super::courier::{Courier, Parcel};
use super::topology::Node;
use crate::store::{DEADLINE, StoreError, until};

/// While slots move, most batches would otherwise ask for the map again.
const SURVEY_INTERVAL: Duration = Duration::from_millis(250);

/// A stale map costs time and no more, because a primary refuses the keys of another.
#[derive(Default)]
pub(super) struct Shards {
    map: Mutex<Arc<Map>>,
    surveyed: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Map {
    primaries: Vec<Arc<Courier>>,
    /// Indices into `primaries`.
    slots: HashMap<Slot, usize>,
}

impl Shards {
    pub(super) async fn deliver(&self, cluster: &Courier, (operations, senders): Parcel, deadline: Instant) {
        let map = Arc::clone(&self.map.lock());
        let (mut parcels, mut name) = (BTreeMap::<_, Parcel>::new(), Vec::new());
        for request @ ((key, _), _) in operations.into_iter().zip(senders) {
            let slot = Slot::for_key(cluster.settings.name_of(&key, &mut name));
            parcels.entry(map.slots.get(&slot)).or_default().extend([request]);
        }
        let deliveries = parcels.into_iter().map(async |(index, mut parcel)| {
            if let Some(primary) = index.and_then(|&index| map.primaries.get(index))
                && offer(primary, &mut parcel, deadline).await
            {
                return;
            }
            let alone = parcel.0.into_iter().zip(parcel.1).map(|(operation, sender)| (vec![operation], vec![sender]));
            join_all(alone.map(|parcel| cluster.deliver(parcel, deadline, index.is_some()))).await;
            // If it fails, a later batch asks again.
            let _ = until(Instant::now() + DEADLINE, self.survey(cluster)).await;
        });
        join_all(deliveries).await;
    }

    async fn survey(&self, cluster: &Courier) -> Result<(), StoreError> {
        {
            let mut surveyed = self.surveyed.lock();
            if surveyed.is_some_and(|last| last.elapsed() < SURVEY_INTERVAL) {
                return Ok(());
            }
            *surveyed = Some(Instant::now());
        }
        let ranges = cluster.link().await?.slot_ranges().await?;
        let (old, mut new) = (Arc::clone(&self.map.lock()), Map::default());
        for (first, last, node) in ranges.iter().filter_map(|range| parse_range(range)) {
            let is_it = |primary: &Arc<Courier>| primary.node.as_ref() == Some(&node);
            let index = new.primaries.iter().position(is_it).unwrap_or_else(|| {
                let connected = old.primaries.iter().find(|primary| is_it(primary)).cloned();
                let fresh = || Arc::new(Courier::new(Arc::clone(&cluster.settings), Some(node.clone())));
                new.primaries.push(connected.unwrap_or_else(fresh));
                new.primaries.len() - 1
            });
            new.slots.extend((first..=last).filter_map(Slot::new).map(|slot| (slot, index)));
        }
        *self.map.lock() = Arc::new(new);
        Ok(())
    }
}

/// Leaves in the parcel what the primary did not take, and says whether all went well.
async fn offer(primary: &Courier, parcel: &mut Parcel, deadline: Instant) -> bool {
    let Ok(replies) = primary.send(&parcel.0, deadline).await else { return false };
    let (operations, senders) = std::mem::take(parcel);
    let is_confirmed = replies.iter().all(Result::is_ok);
    for ((operation, sender), reply) in operations.into_iter().zip(senders).zip(replies) {
        match reply {
            Ok(Value::ServerError(_)) => parcel.extend([(operation, sender)]),
            reply => _ = sender.send(reply),
        }
    }
    is_confirmed && parcel.0.is_empty()
}

/// A range of `CLUSTER SLOTS`. One whose primary has no address is left to the cluster client.
fn parse_range(range: &[Value]) -> Option<(u16, u16, Node)> {
    let [first, last, Value::Array(primary), ..] = range else { return None };
    let [host, port, ..] = primary.as_slice() else { return None };
    let number = |value| u16::from_redis_value_ref(value).ok();
    let host =
        String::from_redis_value_ref(host).ok().filter(|host| !matches!(&**host, "" | "?" | "0.0.0.0" | "::"))?;
    Some((number(first)?, number(last)?, (host, number(port)?)))
}
