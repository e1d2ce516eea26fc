//! The front end for plain functions.

mod error;
mod frontend;
mod step;

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::Instrument;
use uuid::Uuid;

pub use self::error::OnceError;
use self::frontend::Plain;
pub use self::step::OnceStep;
use crate::engine::{self, Engine, Needs, Report, Run};
use crate::handler::{NoLookUp, NoProof, Steps};
use crate::http::fingerprint::{Content, Request};
use crate::key::{Scope, StorageKey};
use crate::machine::{Keyed, Terms, Times};
use crate::record::{Details, Fingerprint, Rules};
use crate::rejection::Rejection;
use crate::setup::Idempotency;
use crate::telemetry::{self, Timer};

impl Idempotency {
    /// Runs any async code at most once for each key: in a queue consumer, a job or a gRPC method.
    ///
    /// `namespace` says what kind of work this is, and is the `route` of logs and metrics. A later call
    /// with the same key gets the first result, or goes on where a failed or dead call has stopped.
    /// Say whose key it is with [`scope`](Once::scope) or [`global`](Once::global).
    ///
    /// ```
    /// use idempotent_runtime::{Idempotency, OnceError, Uuid};
    ///
    /// #[derive(serde::Serialize)]
    /// struct Payout { id: String, cents: u64 }
    ///
    /// struct Bank; // Your provider's client.
    ///
    /// impl Bank {
    ///     async fn pay_out(&self, key: Uuid, payout: &Payout) -> std::io::Result<String> { todo!() }
    ///     async fn find(&self, key: Uuid) -> std::io::Result<Option<String>> { todo!() }
    /// }
    ///
    /// async fn consume(idempotency: &Idempotency, bank: &Bank, payout: Payout) -> Result<String, OnceError<std::io::Error>> {
    ///     let once = idempotency.once("payouts", &payout.id).global().input(&payout);
    ///     once.run(|key| bank.pay_out(key, &payout)).recover(|key| bank.find(key)).await
    /// }
    /// ```
    pub fn once(&self, namespace: impl Into<String>, key: impl Display) -> Once<Unscoped> {
        Once {
            engine: Arc::clone(&self.engine),
            namespace: namespace.into(),
            key: key.to_string(),
            scope: Vec::new(),
            lock: Vec::new(),
            input: Some(Vec::new()),
            note: String::new(),
            times: Times::NONE,
            max_result: Terms::DEFAULT.max_response,
            scoping: PhantomData,
        }
    }
}

/// A call of [`Idempotency::once`] that has not begun. End it with [`run`](Self::run) or [`steps`](Self::steps).
///
/// If its future is dropped, the call ends as after a crash, but at once: a step that was running is in
/// doubt and keeps the lock, and the next call need not wait for the lease to take the key.
#[must_use = "nothing runs until `run` or `steps` is awaited"]
pub struct Once<Scoping = Scoped> {
    engine: Arc<Engine>,
    namespace: String,
    key: String,
    scope: Vec<String>,
    lock: Vec<String>,
    /// As JSON. `None` if it cannot be written so.
    input: Option<Vec<u8>>,
    note: String,
    times: Times,
    max_result: usize,
    scoping: PhantomData<Scoping>,
}

/// Marks a [`Once`] that says whose key it has.
#[derive(Debug)]
pub enum Scoped {}

/// Marks a [`Once`] that cannot run until it has a [`scope`](Once::scope) or is [`global`](Once::global).
#[derive(Debug)]
pub enum Unscoped {}

#[diagnostic::on_unimplemented(
    message = "this call of `once` does not say whose key it has",
    label = "add `.scope(user)` before this, or `.global()` if no client picks the key"
)]
pub trait HasScope {}

#[diagnostic::do_not_recommend]
impl HasScope for Scoped {}

impl Once<Unscoped> {
    /// All calls in the namespace share their keys and results. That is right for an id of your own, such as a
    /// payout's. Where a client picks the key, it would show one client's result to another.
    ///
    /// ```compile_fail,E0277
    /// # async fn pay(idempotency: idempotent_runtime::Idempotency) {
    /// // With neither `scope` nor `global`, a call does not compile.
    /// idempotency.once("payouts", 1).run(async |_| Ok::<_, ()>(())).await;
    /// # }
    /// ```
    pub fn global(self) -> Once {
        self.scoped()
    }
}

impl<Scoping> Once<Scoping> {
    fn scoped(self) -> Once {
        let Self { engine, namespace, key, scope, lock, input, note, times, max_result, .. } = self;
        Once { engine, namespace, key, scope, lock, input, note, times, max_result, scoping: PhantomData }
    }

    /// What the call is about. A later call with the same key and another input gets `KeyReused`.
    ///
    /// It is compared as JSON, so a member that is null counts as absent and the order of a map's keys does not
    /// matter, but that of a `HashSet` does. Leave out what changes between deliveries. With no input, the key alone counts.
    pub fn input<T: Serialize + ?Sized>(self, input: &T) -> Self {
        Self { input: serde_json::to_vec(input).ok(), ..self }
    }

    /// Whose key this is. Call it again for each further value, as for a tenant and a user.
    pub fn scope(mut self, value: impl Display) -> Once {
        self.scope.push(value.to_string());
        self.scoped()
    }

    /// One unfinished payment at a time for this resource, whatever the key. Call it again for each further value:
    /// `.lock("order").lock(id)` is the lock of a route's `lock = ("order", id)`.
    pub fn lock(mut self, value: impl Display) -> Self {
        self.lock.push(value.to_string());
        self
    }

    /// Text for the operator, written with the claim.
    pub fn note(self, note: impl Display) -> Self {
        Self { note: note.to_string(), ..self }
    }

    /// How long the result is kept, if not for the builder's `ttl`. It must outlast the last redelivery.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.times.ttl = Some(ttl);
        self
    }

    /// How soon a dead process is noticed, if not after the builder's `lease`.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.times.lease = Some(lease);
        self
    }

    /// How long a duplicate waits for the first result or for the lock, if not for the builder's `wait`.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.times.wait = Some(wait);
        self
    }

    /// The longest that the code may run. It is then dropped, and the call gets `TimedOut`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.times.timeout = Some(timeout);
        self
    }

    /// The most bytes of JSON that are stored of the result, and of the steps' values together. The default is
    /// 1 MiB, and more than 500 MiB counts as that.
    pub fn max_result(self, bytes: usize) -> Self {
        // A record must fit one Redis string.
        Self { max_result: bytes.min(500 << 20), ..self }
    }

    /// A payment of one step, named `"run"`, with the rules of [`Steps::run`]. Its value is the call's result.
    pub fn run<'a, T, E, Action, Acting>(self, action: Action) -> OnceStep<'a, Action, NoLookUp<T, E>, NoProof<E>>
    where
        Scoping: HasScope,
        Action: FnOnce(Uuid) -> Acting,
        Acting: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned,
    {
        OnceStep::new(self.scoped(), action, |_| false)
    }

    /// A payment of several steps. All of its effects must be inside them. The future is `Send` if `work` is.
    ///
    /// `Ok` is stored as JSON, and later calls get it without running `work`, so return a final verdict
    /// such as a decline in `Ok`. After `Err`, the next call runs `work` again, and finished steps give
    /// their recorded values; or it starts afresh, if [`Steps::start_over`] came before the `Err`.
    ///
    /// # Errors
    ///
    /// The error of `work`, or the library's [`Rejection`].
    ///
    /// # Panics
    ///
    /// If `work` panics, once that is recorded.
    pub async fn steps<T, E, Working>(self, work: impl FnOnce(Steps) -> Working) -> Result<T, OnceError<E>>
    where
        Scoping: HasScope,
        Working: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned,
    {
        let timer = Timer::start();
        let report = self.attempt(work).instrument(telemetry::request_span()).await.unwrap_or_else(Report::from);
        timer.request(report.outcome, || self.namespace.clone());
        report.answer.map_err(OnceError::Rejected)?.into_result()
    }

    async fn attempt<T, E, Working>(
        &self,
        work: impl FnOnce(Steps) -> Working,
    ) -> Result<Report<frontend::Ending<T, E>>, Rejection>
    where
        Working: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned,
    {
        let Self { engine, namespace, .. } = self;
        let scope = if self.scope.is_empty() { Scope::Global } else { Scope::Parts(self.scope.clone()).known()? };
        let key = StorageKey::try_derived(namespace, &scope, std::slice::from_ref(&self.key))?;
        tracing::Span::current().record("storage_key", tracing::field::display(key));

        let input = self.input.clone().ok_or_else(|| Rejection::not_json("input"))?;
        let (method, bytes) = (Details::ONCE, input.len());
        let request = Request { method, path: "", content: Content::Value(input), also: None };
        let fingerprint = request.fingerprint(&scope, Rules::Version3);
        let details = Details::starting_now(&scope, &self.key, method, namespace, &self.note).encode();
        let is_same = |recorded: &Fingerprint| request.matches(&scope, &fingerprint, recorded);
        let needs = Needs {
            key: Some(Keyed { key, fingerprint, is_same: &is_same, details }),
            lock: (!self.lock.is_empty()).then(|| StorageKey::for_lock(&self.lock)),
            terms: Terms { max_response: self.max_result, ..Terms::of(self.times.or(engine.settings.times))? },
            caller: engine.load.caller(&scope),
            bytes,
        };

        let run = Run::new(Arc::clone(engine));
        let (steps, frontend) = (Steps::new(Arc::clone(&run))?, Plain::new(namespace, self.max_result));
        // Boxed, because each of the engine's layers would otherwise keep room for it.
        let handler = Box::pin(async move { frontend::Ending::Returned(work(steps).await) });
        Ok(engine::attempt(&run, engine.load.permit(), &needs, &frontend, handler).await)
    }
}

impl<Scoping> fmt::Debug for Once<Scoping> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Once").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
