//! A store behind a network that drops, delays, repeats and reorders operations.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use idempotent_runtime::store::{Bytes, Entry, Inserted, Progress, Swap, async_trait};
use idempotent_runtime::{MemoryStore, StorageKey, Store, StoreError};
use tokio::time::{Instant, sleep, sleep_until};

pub const FAULTY_PERIOD: Duration = Duration::from_secs(30);
/// That of every route.
pub const LEASE: Duration = Duration::from_secs(1);
const RETENTION: Duration = Duration::from_secs(365 * 24 * 3600);

/// A safeguard that the network cancels, to show that the checks would notice its loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    OwnerCheck,
    Renewal,
    RestoringUnknown,
    /// An abandoned attempt looks a lease older than it is.
    WaitAfterNotFound,
    /// The record of a handler that has failed is deleted.
    KeepingSteps,
}

pub struct Network {
    pub start: Instant,
    /// Handlers are slow and fail, and clients leave, but nothing breaks.
    pub is_calm: bool,
    pub is_sealed: bool,
    store: MemoryStore,
    random: Mutex<Rng>,
    sabotage: Option<Sabotage>,
}

impl Network {
    /// One seed in five is calm, and one in three has encryption, unless a sabotage must read its records.
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Arc<Self> {
        let (store, random) = (MemoryStore::new(), Mutex::new(Rng::with_seed(seed)));
        Arc::new(Self {
            start: Instant::now(),
            is_calm: seed.is_multiple_of(5),
            is_sealed: seed % 3 == 1 && sabotage.is_none(),
            store,
            random,
            sabotage,
        })
    }

    /// Whether something that is no fault of ours happens now, such as a decline.
    pub fn mishap(&self, percent: u64) -> bool {
        self.start.elapsed() < FAULTY_PERIOD && self.below(100) < percent
    }

    pub fn below(&self, limit: u64) -> u64 {
        self.random.lock().unwrap().u64(..limit)
    }

    pub fn up_to(&self, millis: u64) -> Duration {
        Duration::from_millis(self.below(millis))
    }

    pub fn fault(&self, percent: u64) -> bool {
        !self.is_calm && self.mishap(percent)
    }

    fn delay(&self) -> Duration {
        self.up_to(if self.fault(8) { 6000 } else { 5 })
    }
}

/// One life of a server. While it is paused, or once it has crashed, nothing of it gets out.
#[derive(Clone)]
pub struct Process {
    pub network: Arc<Network>,
    /// When it runs again; never, after a crash.
    resumes: Arc<Mutex<Option<Instant>>>,
}

impl Process {
    pub fn new(network: Arc<Network>) -> Self {
        Self { network, resumes: Arc::new(Mutex::new(Some(Instant::now()))) }
    }

    pub fn pause(&self, duration: Duration) {
        *self.resumes.lock().unwrap() = Some(Instant::now() + duration);
    }

    pub fn crash(&self) {
        *self.resumes.lock().unwrap() = None;
    }

    pub async fn running(&self) {
        loop {
            let resumes = *self.resumes.lock().unwrap();
            match resumes {
                None => std::future::pending().await,
                Some(time) if time > Instant::now() => sleep_until(time).await,
                Some(_) => return,
            }
        }
    }

    async fn call<T: Send + 'static, F>(&self, operation: impl Fn(MemoryStore) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        let network = &self.network;
        // What is sent lands, whatever becomes of the sender.
        let send = || {
            let (delay, landing) = (network.delay(), operation(network.store.clone()));
            tokio::spawn(async move {
                sleep(delay).await;
                landing.await
            })
        };
        self.running().await;
        if network.fault(2) {
            return Err(StoreError::refused("connection refused"));
        }
        if network.fault(2) {
            return std::future::pending().await;
        }
        if network.fault(10) {
            send();
        }
        let reply = send().await.unwrap();
        sleep(network.delay()).await;
        self.running().await;
        if network.fault(4) { Err(StoreError::uncertain("the reply was lost")) } else { reply }
    }
}

/// The owner's token, if this is a pending or unknown record.
fn owner(record: &[u8]) -> Option<&[u8]> {
    record.strip_prefix(&[3, 0, 0])?.get(..16)
}

fn is_abandoned(entry: &Entry) -> bool {
    entry.life <= RETENTION
}

async fn sabotaged(
    store: MemoryStore,
    key: StorageKey,
    mut swap: Swap,
    sabotage: Option<Sabotage>,
) -> Result<bool, StoreError> {
    let new = swap.new.clone().map(|new| new.value).unwrap_or_default();
    match sabotage.filter(|_| swap.max_life.is_none()) {
        Some(Sabotage::OwnerCheck) if new != swap.expected => {
            swap.expected = store.read(key).await?.map(|found| found.value).unwrap_or_default();
        }
        Some(Sabotage::Renewal) if new == swap.expected => return Ok(true),
        Some(Sabotage::RestoringUnknown)
            if owner(&new).zip(owner(&swap.expected)).is_some_and(|(new, old)| new != old) =>
        {
            swap.new = None
        }
        Some(Sabotage::KeepingSteps) if owner(&new).is_some() && swap.new.as_ref().is_some_and(is_abandoned) => {
            swap.new = None;
        }
        _ => {}
    }
    store.swap(key, swap).await
}

#[async_trait]
impl Store for Process {
    async fn insert(&self, key: StorageKey, value: Bytes, life: Duration) -> Result<Inserted, StoreError> {
        let inserted = self.call(|store| {
            let value = value.clone();
            async move { store.insert(key, value, life).await }
        });
        Ok(match inserted.await? {
            // Half the time as Redis answers, and half as PostgreSQL does.
            Inserted::Found { value, life } => {
                Inserted::Found { value, life: life.filter(|_| self.network.below(2) == 0) }
            }
            written => written,
        })
    }

    async fn read(&self, key: StorageKey) -> Result<Option<Entry>, StoreError> {
        let mut entry = self.call(|store| async move { store.read(key).await }).await?;
        if let Some(entry) = entry.as_mut().filter(|entry| owner(&entry.value).is_some() && is_abandoned(entry))
            && self.network.sabotage == Some(Sabotage::WaitAfterNotFound)
        {
            entry.life -= LEASE;
        }
        Ok(entry)
    }

    async fn swap(&self, key: StorageKey, swap: Swap) -> Result<bool, StoreError> {
        self.call(|store| sabotaged(store, key, swap.clone(), self.network.sabotage)).await
    }

    async fn scan(&self, prefix: &[u8], progress: Progress<'_>) -> Result<Vec<StorageKey>, StoreError> {
        self.network.store.scan(prefix, progress).await
    }
}
