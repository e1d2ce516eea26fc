//! Taking a route's `lock`.

use super::clock;
use super::records::Records;
use crate::key::StorageKey;
use crate::machine::{Claiming, Holder, Lock};
use crate::record::Record;
use crate::store::{Inserted, StoreError, Swap};

/// It is repeated only when the lock has changed between two operations.
const MAX_TRIES: usize = 3;

/// Says whether it got the lock. `claiming` is the request's claim, if it has a key.
pub(super) async fn take(records: &Records, lock: &Lock, claiming: Option<&Claiming>) -> Result<bool, StoreError> {
    let own_key = claiming.map(Claiming::key);
    for tries in 0..MAX_TRIES {
        let sent = clock::now();
        let entry = lock.entry();
        let inserted = records.insert(lock.key(), entry.clone()).await;
        if let Inserted::Found { value, .. } =
            inserted.map_err(|error| if tries > 0 { error.after_resend() } else { error })?
        {
            // Its own first copy is written again, because a store confirms only a write as replicated.
            let may_replace = value == entry.value
                || match holder(records, lock.key(), &value, own_key).await? {
                    (Holder::Holds, _) => false,
                    // A request that has lost its key must not end the tenure of the one that has it.
                    (Holder::HasLetGo, key) => match claiming.filter(|_| own_key == Some(key)) {
                        Some(claiming) => records.has(claiming).await?,
                        None => true,
                    },
                    (Holder::Lapsed(fence), key) => records.swap(key, fence).await?,
                };
            if !may_replace {
                return Ok(false);
            }
            let swap = Swap::exact(value, Some(entry.clone()));
            if !records.swap(lock.key(), swap).await.map_err(StoreError::after_resend)? {
                continue;
            }
        }
        if clock::now() >= sent + entry.life {
            tracing::warn!("a lock may have lapsed before its handler could start");
            return Err(StoreError::timed_out());
        }
        return Ok(true);
    }
    Err(StoreError::uncertain("a lock keeps changing"))
}

/// Takes it over from the earlier runs of its tenure. Says whether they still had it.
pub(super) async fn inherit(records: &Records, lock: &Lock) -> Result<bool, StoreError> {
    for _ in 0..MAX_TRIES {
        let found = records.read(lock.key()).await.map_err(StoreError::after_resend)?;
        let Some(found) = found.filter(|found| lock.continues(&found.value)) else { return Ok(false) };
        if records.swap(lock.key(), Swap::exact(found.value, Some(lock.entry()))).await? {
            return Ok(true);
        }
    }
    Err(StoreError::uncertain("a lock keeps changing"))
}

pub(super) async fn is_taken(
    records: &Records,
    key: StorageKey,
    own_key: Option<StorageKey>,
) -> Result<bool, StoreError> {
    let Some(entry) = records.read(key).await? else { return Ok(false) };
    Ok(matches!(holder(records, key, &entry.value, own_key).await?, (Holder::Holds, _)))
}

/// With the key that the lock names. Whatever else lies under a lock's name keeps it from being taken.
async fn holder(
    records: &Records,
    lock: StorageKey,
    value: &[u8],
    own_key: Option<StorageKey>,
) -> Result<(Holder, StorageKey), StoreError> {
    let Ok(Record::HeldLock(_, key, _)) = Record::decode(value) else { return Ok((Holder::Holds, lock)) };
    let key = StorageKey::from(key);
    if own_key == Some(key) {
        return Ok((Holder::HasLetGo, key));
    }
    Ok((Holder::of(records.look(key).await?.as_ref(), &records.secrets), key))
}
