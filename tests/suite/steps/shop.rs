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
    ($request:ident; $($name:ident: $handle:ty [$($options:tt)*])*) => {
        fn routes(app: &mut actix_web::web::ServiceConfig) {
            $(
                #[idempotent(lease = "3s", $($options)*)]
                async fn $name($request: HttpRequest, handle: $handle) -> Result<HttpResponse> {
                    let body = $request.extensions_mut().remove::<Body<$handle>>().unwrap();
                    body(handle).await
                }
                // One path, so that a key can meet another route's handler as it would after a deploy.
                app.route("/", post().guard(actix_web::guard::Header("x-route", stringify!($name))).to($name));
            )*
        }
    };
}

const ORDER: u8 = 7;

/// So each story has a lock of its own.
fn user_of(request: &HttpRequest) -> &String {
    request.app_data().unwrap()
}

routes! {
    request;
    steps: Steps []
    order: Steps [key = ORDER, scope = "user", namespace = "orders"]
    brief: Steps [ttl = "2s"]
    timed: Steps [timeout = "1s"]
    brief_locked: Steps [ttl = "2s", lock = user_of(&request)]
    small: Steps [max_response = "20B"]
    locked: Steps [lock = user_of(&request)]
    attempt: Attempt []
    attempt_order: Attempt [key = ORDER, scope = "user", namespace = "orders"]
    attempt_brief: Attempt [ttl = "2s"]
    attempt_locked: Attempt [lock = user_of(&request)]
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
    secrets: Vec<[u8; 32]>,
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
        // So that steps and their transactions are also tested with sealed records.
        let secrets = store.postgres().map(|_| [1; 32]).into_iter().collect();
        Self::boot(Arc::new(store), secrets, Uuid::new_v4().to_string(), Bank::default()).await
    }

    async fn boot(store: Arc<dyn Store>, secrets: Vec<[u8; 32]>, user: String, bank: Bank) -> Self {
        let (link, caller) = (Link { store, is_cut: Arc::default(), operations: Arc::default() }, user.clone());
        let builder = Idempotency::builder(link.clone());
        let idempotency = if secrets.is_empty() { builder } else { builder.encrypt(secrets.clone()) }
            .user(move |_| Some(caller.clone()))
            .classify(|response| match response.status().as_u16() {
                418 => Some(Outcome::Freed),
                507 => Some(Outcome::Stored),
                _ => None,
            })
            .build();
        let app = init_service(App::new().app_data(idempotency.clone()).app_data(user.clone()).configure(routes)).await;
        let call = move |request: TestRequest, prepare: Prepare| -> LocalBoxFuture<'static, _> {
            let request = request.to_request();
            prepare(&mut request.extensions_mut());
            Box::pin(app.call(request))
        };
        Self {
            bank,
            idempotency,
            link,
            call: Rc::new(call),
            secrets,
            user,
            route: "steps",
            key: Some("k"),
            card: "first",
        }
    }

    /// Another server, for the same user and bank.
    pub async fn other_server(&self) -> Self {
        self.server_on(Arc::clone(&self.link.store), self.secrets.clone()).await
    }

    pub async fn with_empty_store(&self) -> Self {
        self.server_on(Arc::new(MemoryStore::new()), self.secrets.clone()).await
    }

    pub async fn with_secrets(&self, secrets: &[u8]) -> Self {
        self.server_on(Arc::clone(&self.link.store), secrets.iter().map(|byte| [*byte; 32]).collect()).await
    }

    async fn server_on(&self, store: Arc<dyn Store>, secrets: Vec<[u8; 32]>) -> Self {
        let booted = Self::boot(store, secrets, self.user.clone(), self.bank.clone()).await;
        Self { route: self.route, key: self.key, card: self.card, ..booted }
    }

    /// What a step of the store's clock does to this key's record.
    pub async fn change_life(&self, change: impl Fn(Duration) -> Duration) {
        let (store, key) = (&self.link.store, self.inspect().await.key());
        while let Some(Entry { value, life }) = store.read(key).await.unwrap() {
            let new = Some(Entry { value: value.clone(), life: change(life) });
            if store.swap(key, Swap { expected: value, or_absent: false, max_life: None, new }).await.unwrap() {
                return;
            }
        }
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
        let key = match (Scope::User(self.user.clone()), self.route.ends_with("order")) {
            (user, true) => StorageKey::for_derived_key("orders", &user, &[ORDER.to_string()]),
            (user, false) => StorageKey::for_client_key("", &user, self.key.unwrap()),
        };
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
