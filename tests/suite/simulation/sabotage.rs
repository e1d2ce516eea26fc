//! Safeguards that are cancelled from outside, to show that the checks would notice their loss.

use std::time::Duration;

use idempotent_runtime::StorageKey;
use idempotent_runtime::store::{Bytes, Entry, Swap};

use super::disk::Disk;
use super::network::LEASE;

const RETENTION: Duration = Duration::from_secs(365 * 24 * 3600);
const OPEN: [u8; 3] = [3, 0, 0];
const HELD_LOCK: [u8; 3] = [3, 9, 0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    OwnerCheck,
    Renewal,
    RestoringUnknown,
    /// The steps' `lag` is zero.
    WaitAfterNotFound,
    /// The record of a handler that has failed is deleted.
    KeepingSteps,
    /// Records lose their servers' time, so the store's clock alone counts.
    SecondClock,
    /// The lock of a handler with steps lasts for a lease.
    HoldingLock,
    /// A transaction commits whatever its key holds.
    Fence,
    /// The handler reads its price outside a step.
    Reading,
}

impl Sabotage {
    pub fn entry(sabotage: Option<Self>, Entry { value, life }: Entry) -> Entry {
        match sabotage {
            Some(Self::HoldingLock) if value.starts_with(&HELD_LOCK) => Entry { value, life: LEASE },
            Some(Self::SecondClock) => Entry { value: without_servers_time(&value).unwrap_or(value), life },
            _ => Entry { value, life },
        }
    }

    pub fn swap(sabotage: Option<Self>, disk: &Disk, key: StorageKey, mut swap: Swap) -> bool {
        let new = swap.new.clone().map(|new| new.value).unwrap_or_default();
        let is_abandoned = swap.new.as_ref().is_some_and(|new| new.life <= RETENTION);
        match sabotage.filter(|_| swap.max_life.is_none()) {
            Some(Self::OwnerCheck) if new != swap.expected => {
                swap.expected = disk.read(key).map(|found| found.value).unwrap_or_default();
            }
            Some(Self::Renewal) if new == swap.expected => return true,
            Some(Self::RestoringUnknown)
                if owner(&new).zip(owner(&swap.expected)).is_some_and(|(new, old)| new != old) =>
            {
                swap.new = None;
            }
            Some(Self::KeepingSteps) if owner(&new).is_some() && is_abandoned => swap.new = None,
            _ => {}
        }
        disk.swap(key, Swap { new: swap.new.map(|new| Self::entry(sabotage, new)), ..swap })
    }
}

/// The owner's token, if this is an open record.
fn owner(record: &[u8]) -> Option<&[u8]> {
    record.strip_prefix(&OPEN)?.get(..16)
}

/// `docs/format.md` has the fields.
fn without_servers_time(record: &[u8]) -> Option<Bytes> {
    let after_numbers = |start: usize, count: usize| {
        (start..record.len()).filter(|at| record[*at] < 0x80).nth(count - 1).map(|last| last + 1)
    };
    owner(record)?;
    // After token and fingerprint come round, status, retention and ttl, and then the details with their length.
    let details = after_numbers(3 + 16 + 33, 2 + 1 + 2 + 2)?;
    let written = after_numbers(details + 1 + usize::from(record[details]), 1 + 4)?;
    (record[written] == 1)
        .then_some([&record[..written], &[0], &record[after_numbers(written + 1, 2)?..]].concat().into())
}
