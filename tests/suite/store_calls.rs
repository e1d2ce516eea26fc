//! The order of a request's store operations, and their deadline. The clock is Tokio's virtual one.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use actix_web::App;
use actix_web::test::{TestRequest, call_service, init_service};
use actix_web::web::{Data, post};
use futures_util::future::{join_all, join3};
use idempotent_runtime::store::{Bytes, Entry, Inserted, Progress, Swap, async_trait};
use idempotent_runtime::{Idempotency, MemoryStore, RedisStore, StorageKey, Store, StoreError, idempotent};
use test_servers::Redis;
use tokio::time::{Instant, sleep};

const HOUR: Duration = Duration::from_secs(3600);

type Log = Arc<Mutex<Vec<&'static str>>>;

/// Notes each write once it has landed, which takes `delay`.
struct Slow {
    inner: MemoryStore,
    delay: Duration,
    log: Log,
}

#[async_trait]
impl Store for Slow {
    async fn insert(&self, key: StorageKey, value: Bytes, life: Duration) -> Result<Inserted, StoreError> {
        sleep(self.delay).await;
        self.log.lock().unwrap().push(if life > HOUR { "claim" } else { "lock" });
        self.inner.insert(key, value, life).await
    }

    async fn read(&self, key: StorageKey) -> Result<Option<Entry>, StoreError> {
        self.inner.read(key).await
    }

    async fn swap(&self, key: StorageKey, swap: Swap) -> Result<bool, StoreError> {
        // An unlock that was sent beside the record would land first.
        sleep(if swap.new.is_some() { self.delay } else { Duration::ZERO }).await;
        self.log.lock().unwrap().push(if swap.new.is_some() { "record" } else { "unlock" });
        self.inner.swap(key, swap).await
    }

    async fn scan(&self, prefix: &[u8], progress: Progress<'_>) -> Result<Vec<StorageKey>, StoreError> {
        self.inner.scan(prefix, progress).await
    }
}

#[idempotent(scope = "global", lock = "order")]
async fn pay(log: Data<Log>) -> &'static str {
    log.lock().unwrap().push("run");
    "paid"
}

/// The status of one request, what had happened by then, and how many milliseconds it took.
async fn pay_on_a_store_with(delay: Duration) -> (u16, Vec<&'static str>, u128) {
    tokio::time::pause();
    let log = Log::default();
    let idempotency = Idempotency::builder(Slow { inner: MemoryStore::new(), delay, log: log.clone() }).build();
    let app = App::new().app_data(idempotency).app_data(Data::new(log.clone())).route("/", post().to(pay));
    let (app, started) = (init_service(app).await, Instant::now());
    let response = call_service(&app, TestRequest::post().insert_header(("idempotency-key", "k")).to_request()).await;
    (response.status().as_u16(), log.lock().unwrap().clone(), started.elapsed().as_millis())
}

#[actix_web::test]
async fn the_answer_is_recorded_and_then_the_lock_dropped_before_it_is_sent() {
    let (status, log, _) = pay_on_a_store_with(Duration::from_millis(1990)).await;
    assert_eq!((status, log), (200, vec!["claim", "lock", "run", "record", "unlock"]));
}

#[actix_web::test]
async fn a_store_of_your_own_is_given_up_after_two_seconds() {
    let (status, log, millis) = pay_on_a_store_with(HOUR).await;
    assert_eq!((status, log, millis / 10), (503, vec![], 200));
}

#[actix_web::test]
async fn redis_gives_up_after_two_seconds_however_much_is_waiting() {
    let redis = Redis::start();
    let store = RedisStore::connect(redis.url()).await.unwrap();
    let key = StorageKey::from([0; 32]);
    assert!(store.keeps_deadline() && store.read(key).await.unwrap().is_none());
    redis.process.freeze();

    tokio::time::pause();
    // The first round fails on the open connection, and the second while it opens another.
    for _ in 0..2 {
        let started = Instant::now();
        let waited = |failed: bool| failed.then(|| started.elapsed().as_millis() / 10);
        let insert = async |_| waited(store.insert(key, "value".into(), HOUR).await.is_err());
        let read = async |_| waited(store.read(key).await.is_err());
        let swap = async |size| {
            let new = Some(Entry { value: vec![0; size].into(), life: HOUR });
            waited(
                store.swap(key, Swap { expected: "value".into(), or_absent: true, max_life: None, new }).await.is_err(),
            )
        };
        let sizes = (0..50).map(|step| step << 12);
        let all =
            join3(join_all((0..10_000).map(insert)), join_all((0..10).map(read)), join_all(sizes.map(swap))).await;
        let mut all = [all.0, all.1, all.2].concat();
        all.dedup();
        assert_eq!(all, [Some(200)]);
    }
}
