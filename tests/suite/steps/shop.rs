//! A server in this process whose handlers' bodies come with each request, so that a test can tell
//! its story in one place.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use actix_web::dev::{Service, ServiceResponse};
use actix_web::http::StatusCode;
use actix_web::test::{TestRequest, init_service, read_body};
use actix_web::web::post;
use actix_web::{App, HttpMessage, HttpRequest, HttpResponse, Result};
use futures_util::future::LocalBoxFuture;
use idempotent_runtime::store::{Bytes, Entry, Inserted, Progress, Swap, async_trait};
use idempotent_runtime::{
    Attempt, Idempotency, Inspection, MemoryStore, Outcome, PostgresStore, Scope, Steps, StorageKey, Store, StoreError,
    Uuid, idempotent,
};

use super::bank::Bank;
use crate::support::Answer;

/// That of every route.
pub const LEASE: Duration = Duration::from_secs(3);

type Body<Handle> = Box<dyn FnOnce(Handle) -> LocalBoxFuture<'static, Result<HttpResponse>>>;
type Prepare = Box<dyn FnOnce(&mut actix_web::dev::Extensions)>;
type Call = dyn Fn(TestRequest, Prepare) -> LocalBoxFuture<'static, Result<ServiceResponse>>;

macro_rules! routes {
    ($($name:ident: $handle:ty [$($options:tt)*])*) => {
        fn routes(app: &mut actix_web::web::ServiceConfig) {
            $(
                #[idempotent(lease = "3s", $($options)*)]
                async fn $name(request: HttpRequest, handle: $handle) -> Result<HttpResponse> {
                    let body = request.extensions_mut().remove::<Body<$handle>>().unwrap();
                    body(handle).await
                }
                // One path, so that a key can meet another route's handler as it would after a deploy.
                app.route("/", post().guard(actix_web::guard::Header("x-route", stringify!($name))).to($name));
            )*
        }
    };
}

const ORDER: u8 = 7;

routes! {
    steps: Steps []
    order: Steps [key = ORDER, scope = "user", namespace = "orders"]
    brief: Steps [ttl = "2s"]
    timed: Steps [timeout = "1s"]
    small: Steps [max_response = "20B"]
    locked: Steps [lock = Shop::lock_name()]
    attempt: Attempt []
    attempt_order: Attempt [key = ORDER, scope = "user", namespace = "orders"]
    attempt_brief: Attempt [ttl = "2s"]
    attempt_locked: Attempt [lock = Shop::lock_name()]
    rerun: Attempt [on_unknown = "rerun"]
}

/// One server's way to the store.
#[derive(Clone)]
pub struct Link {
    store: Arc<dyn Store>,
    is_cut: Arc<AtomicBool>,
    operations: Arc<AtomicUsize>,
}

/// A server, and a request to it.
#[derive(Clone)]
pub struct Shop {
    pub bank: Bank,
    pub idempotency: Idempotency,
    link: Link,
    call: Rc<Call>,
    user: String,
    route: &'static str,
    key: Option<&'static str>,
    card: &'static str,
}

impl Shop {
    pub async fn in_memory() -> Self {
        tokio::time::pause();
        Self::on(MemoryStore::new()).await
    }

    /// With a user of its own, so that shops can share a store.
    pub async fn on(store: impl Store) -> Self {
        Self::boot(Arc::new(store), Uuid::new_v4().to_string(), Bank::default()).await
    }

    async fn boot(store: Arc<dyn Store>, user: String, bank: Bank) -> Self {
        let (link, caller) = (Link { store, is_cut: Arc::default(), operations: Arc::default() }, user.clone());
        let builder = Idempotency::builder(link.clone());
        // So that steps and their transactions are also tested with sealed records.
        let idempotency = if link.postgres().is_some() { builder.encrypt([[1; 32]]) } else { builder }
            .user(move |_| Some(caller.clone()))
            .classify(|response| match response.status().as_u16() {
                418 => Some(Outcome::Freed),
                507 => Some(Outcome::Stored),
                _ => None,
            })
            .build();
        let app = init_service(App::new().app_data(idempotency.clone()).configure(routes)).await;
        let call = move |request: TestRequest, prepare: Prepare| -> LocalBoxFuture<'static, _> {
            let request = request.to_request();
            prepare(&mut request.extensions_mut());
            Box::pin(app.call(request))
        };
        Self { bank, idempotency, link, call: Rc::new(call), user, route: "steps", key: Some("k"), card: "first" }
    }

    /// Another server, for the same user and bank.
    pub async fn other_server(&self) -> Self {
        let booted = Self::boot(Arc::clone(&self.link.store), self.user.clone(), self.bank.clone()).await;
        Self { route: self.route, key: self.key, card: self.card, ..booted }
    }

    pub async fn with_empty_store(&self) -> Self {
        Self {
            route: self.route,
            ..Self::boot(Arc::new(MemoryStore::new()), self.user.clone(), self.bank.clone()).await
        }
    }

    /// Only one story of a store uses it.
    fn lock_name() -> &'static str {
        "the one lock"
    }

    pub fn route(&self, route: &'static str) -> Self {
        Self { route, ..self.clone() }
    }

    pub fn key(&self, key: Option<&'static str>) -> Self {
        Self { key, ..self.clone() }
    }

    /// A different request under the same key.
    pub fn other_card(&self) -> Self {
        Self { card: "second", ..self.clone() }
    }

    pub fn cut_off_store(&self, is_cut: bool) {
        self.link.is_cut.store(is_cut, Relaxed);
    }

    pub fn store_operations(&self) -> usize {
        self.link.operations.load(Relaxed)
    }

    pub async fn inspect(&self) -> Inspection {
        let key = StorageKey::for_client_key("", &Scope::User(self.user.clone()), self.key.unwrap());
        self.idempotency.inspect(key).await.unwrap()
    }

    /// Sends the request to a handler with this body, which gets its `Steps` or `Attempt` and the bank.
    pub fn send<Handle: 'static, F>(&self, body: F) -> impl Future<Output = Answer> + use<Handle, F>
    where
        F: AsyncFnOnce(Handle, Bank) -> Result<HttpResponse> + 'static,
    {
        let bank = self.bank.clone();
        let body: Body<Handle> = Box::new(|handle| Box::pin(body(handle, bank)));
        let request = TestRequest::post().insert_header(("x-route", self.route)).set_payload(self.card);
        let request =
            self.key.into_iter().fold(request, |request, key| request.insert_header(("idempotency-key", key)));
        let response = (self.call)(request, Box::new(|extensions| _ = extensions.insert(body)));
        async {
            let response = response.await.unwrap();
            let header =
                |(name, value): (&actix_web::http::header::HeaderName, &actix_web::http::header::HeaderValue)| {
                    (
                        name.as_str().parse::<reqwest::header::HeaderName>().unwrap(),
                        value.as_bytes().try_into().unwrap(),
                    )
                };
            let (status, headers) = (response.status().as_u16(), response.headers().iter().map(header).collect());
            Answer { status, headers, body: read_body(response).await }
        }
    }

    /// Runs a handler on a server that dies once `has_got_far_enough`.
    pub async fn send_and_die<Handle: 'static>(
        &self,
        body: impl AsyncFnOnce(Handle, Bank) -> Result<HttpResponse> + 'static,
        has_got_far_enough: impl AsyncFnMut() -> bool,
    ) {
        let doomed = self.other_server().await;
        actix_web::rt::spawn(doomed.send(body));
        crate::support::eventually("the handler has got far enough", has_got_far_enough).await;
        doomed.cut_off_store(true);
    }
}

pub fn answer(status: u16) -> Result<HttpResponse> {
    Ok(HttpResponse::new(StatusCode::from_u16(status).unwrap()))
}

pub fn paid(charge: usize) -> Result<HttpResponse> {
    Ok(HttpResponse::Created().body(format!("charge {charge}")))
}

/// The obvious payment.
pub async fn pay(mut steps: Steps, bank: Bank) -> Result<HttpResponse> {
    paid(steps.run("charge", |key| bank.charge(key)).recover(|key| bank.find(key)).lag(LEASE).await?)
}

/// Charges, and then fails outside the step.
pub async fn charge_and_fail(steps: Steps, bank: Bank) -> Result<HttpResponse> {
    pay(steps, bank).await?;
    answer(500)
}

impl Link {
    fn store(&self) -> Result<&dyn Store, StoreError> {
        self.operations.fetch_add(1, Relaxed);
        if self.is_cut.load(Relaxed) { Err(StoreError::refused("cut off")) } else { Ok(&*self.store) }
    }
}

#[async_trait]
impl Store for Link {
    async fn insert(&self, key: StorageKey, value: Bytes, life: Duration) -> Result<Inserted, StoreError> {
        self.store()?.insert(key, value, life).await
    }

    async fn read(&self, key: StorageKey) -> Result<Option<Entry>, StoreError> {
        self.store()?.read(key).await
    }

    async fn swap(&self, key: StorageKey, swap: Swap) -> Result<bool, StoreError> {
        self.store()?.swap(key, swap).await
    }

    async fn scan(&self, prefix: &[u8], progress: Progress<'_>) -> Result<Vec<StorageKey>, StoreError> {
        self.store()?.scan(prefix, progress).await
    }

    fn postgres(&self) -> Option<&PostgresStore> {
        self.store.postgres()
    }
}
