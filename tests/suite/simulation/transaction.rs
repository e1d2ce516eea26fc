//! A transaction on the simulated store, whose commit meets the same faults as any operation.

use std::time::Duration;

use idempotent_runtime::store::{Bytes, Entry, Swap};
use idempotent_runtime::{SqlTransaction, StorageKey, StoreError};

use super::network::Process;
use super::sabotage::Sabotage;

pub struct Booking {
    process: Process,
    purpose: String,
    fence: Option<(StorageKey, Swap)>,
}

impl Booking {
    pub fn new(process: &Process, purpose: String) -> Self {
        Self { process: process.clone(), purpose, fence: None }
    }
}

impl SqlTransaction for Booking {
    type Error = StoreError;

    async fn execute(&mut self, _: &str, parameters: &[&[u8]]) -> Result<u64, StoreError> {
        if let [key, expected, value, life] = *parameters {
            let life = Duration::from_millis(str::from_utf8(life).unwrap().parse().unwrap());
            let (expected, new) =
                (Bytes::copy_from_slice(expected), Entry { value: Bytes::copy_from_slice(value), life });
            let swap = Swap { expected, or_absent: false, max_life: None, new: Some(new) };
            self.fence = Some((<[u8; 32]>::try_from(key).unwrap().into(), swap));
        }
        self.process.call(|_| 1).await
    }

    /// It holds no row lock, so its fence is checked here. A second copy of it does nothing.
    async fn commit(self) -> Result<(), StoreError> {
        let (Self { process, purpose, fence }, is_fenced) =
            (&self, self.process.network.sabotage != Some(Sabotage::Fence));
        let (purpose, (key, swap)) = (purpose.clone(), fence.clone().unwrap());
        let once = std::sync::Arc::new(std::sync::OnceLock::new());
        let commit = process.call(move |disk| {
            *once.get_or_init(|| {
                let commits = disk.swap(key, swap.clone()) || !is_fenced;
                disk.bookings.lock().unwrap().extend(commits.then(|| purpose.clone()));
                commits
            })
        });
        commit.await?.then_some(()).ok_or_else(|| StoreError::uncertain("the transaction was rolled back"))
    }
}
