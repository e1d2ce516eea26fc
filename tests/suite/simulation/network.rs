//! A store behind a network that drops, delays, repeats and reorders operations.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use idempotent_runtime::store::{Bytes, Entry, Inserted, Progress, Swap, async_trait};
use idempotent_runtime::{PostgresStore, StorageKey, Store, StoreError};
use tokio::time::{Instant, sleep, sleep_until};

use super::disk::Disk;
use super::sabotage::Sabotage;

pub const FAULTY_PERIOD: Duration = Duration::from_secs(30);
/// That of every route.
pub const LEASE: Duration = Duration::from_secs(1);

pub struct Network {
    pub start: Instant,
    /// Handlers are slow and fail, and clients leave, but nothing breaks.
    pub is_calm: bool,
    pub is_sealed: bool,
    pub sabotage: Option<Sabotage>,
    pub disk: Arc<Disk>,
    /// Only so that handlers may hand in transactions. No record goes there.
    postgres: Option<PostgresStore>,
    random: Mutex<Rng>,
}

impl Network {
    /// One seed in five is calm, and one in three has encryption, unless a sabotage must read its records.
    pub fn new(seed: u64, sabotage: Option<Sabotage>, postgres: Option<PostgresStore>) -> Arc<Self> {
        Arc::new(Self {
            start: Instant::now(),
            is_calm: seed.is_multiple_of(5),
            is_sealed: seed % 3 == 1 && sabotage.is_none(),
            sabotage,
            disk: Arc::default(),
            postgres,
            random: Mutex::new(Rng::with_seed(seed)),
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

    /// Steps the store's clock up to three times, as a failover to another host may.
    pub async fn step_clock(&self) {
        for _ in 0..3 {
            sleep(self.up_to(10_000)).await;
            if self.fault(30) {
                self.disk.step_forward(self.up_to(600_000));
            } else if self.fault(20) {
                self.disk.step_back(self.up_to(3000));
            }
        }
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

    pub fn has_crashed(&self) -> bool {
        self.resumes.lock().unwrap().is_none()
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

    pub async fn call<T: Send + 'static>(
        &self,
        operation: impl Fn(&Disk) -> T + Clone + Send + 'static,
    ) -> Result<T, StoreError> {
        let network = &self.network;
        // What is sent lands, whatever becomes of the sender.
        let send = || {
            let (delay, disk, operation) = (network.delay(), Arc::clone(&network.disk), operation.clone());
            tokio::spawn(async move {
                sleep(delay).await;
                operation(&disk)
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
        if network.fault(4) { Err(StoreError::uncertain("the reply was lost")) } else { Ok(reply) }
    }
}

#[async_trait]
impl Store for Process {
    async fn insert(&self, key: StorageKey, value: Bytes, life: Duration) -> Result<Inserted, StoreError> {
        let entry = Sabotage::entry(self.network.sabotage, Entry { value, life });
        Ok(match self.call(move |disk| disk.insert(key, entry.clone())).await? {
            // Half the time as Redis answers, and half as PostgreSQL does.
            Some(Entry { value, life }) => {
                Inserted::Found { value, life: (self.network.below(2) == 0).then_some(life) }
            }
            None => Inserted::Written,
        })
    }

    async fn read(&self, key: StorageKey) -> Result<Option<Entry>, StoreError> {
        self.call(move |disk| disk.read(key)).await
    }

    async fn swap(&self, key: StorageKey, swap: Swap) -> Result<bool, StoreError> {
        let sabotage = self.network.sabotage;
        self.call(move |disk| Sabotage::swap(sabotage, disk, key, swap.clone())).await
    }

    async fn scan(&self, prefix: &[u8], _: Progress<'_>) -> Result<Vec<StorageKey>, StoreError> {
        Ok(self.network.disk.scan(prefix))
    }

    async fn realm(&self) -> Result<String, StoreError> {
        Ok(String::new())
    }

    fn postgres(&self) -> Option<&PostgresStore> {
        self.network.postgres.as_ref()
    }
}
