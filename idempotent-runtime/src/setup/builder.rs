//! The settings and the hooks.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use super::{DefaultHooks, Idempotency};
use crate::engine::{Engine, Settings};
use crate::http::Hooks;
use crate::machine::{Outcome, Times};
use crate::rejection::Rejection;
use crate::store::Store;

/// Sets up an [`Idempotency`].
///
/// The hooks take actix-web's `HttpRequest` and `HttpResponse`, or axum's `Parts` and `Response`.
#[must_use]
pub struct Builder<H = DefaultHooks> {
    store: Box<dyn Store>,
    settings: Settings,
    hooks: H,
}

impl<Request, Response> Builder<Hooks<Request, Response>> {
    /// Says who the caller is, for `scope = "user"`. `None` refuses a keyed request with 401.
    ///
    /// It runs after middleware and the handler's extractors. Return an id that your login has
    /// verified, and that outlives a session: a retry may come with a new token.
    pub fn user<U: Display>(mut self, user: impl Fn(&Request) -> Option<U> + Send + Sync + 'static) -> Self {
        self.hooks.user = Some(Box::new(move |request| user(request).map(|user| user.to_string())));
        self
    }

    /// Decides what an answer does to its key, where its status would mislead. `None` leaves it
    /// to the status. In actix-web, the handler's error is in `response.error()`.
    ///
    /// The handler's own word comes first: [`no_effect`](crate::Attempt::no_effect) frees the key,
    /// and after [`effect_started`](crate::Attempt::effect_started), `Freed` means `Unknown`.
    pub fn classify(mut self, classify: impl Fn(&Response) -> Option<Outcome> + Send + Sync + 'static) -> Self {
        self.hooks.classify = Some(Box::new(classify));
        self
    }

    /// Replaces the form of refusals. `Retry-After`, and for a 401 `WWW-Authenticate: Bearer`, are
    /// still added where they apply and are missing. A [`Rejection`] converts to its default answer.
    pub fn on_rejection(mut self, answer: impl Fn(&Rejection, &Request) -> Response + Send + Sync + 'static) -> Self {
        self.hooks.on_rejection = Some(Box::new(answer));
        self
    }

    /// Runs before a replay is sent, in the request's own task. It may change the response.
    ///
    /// It is for what the handler did for its client beside the stored answer, such as a flash message.
    pub fn on_replay(mut self, hook: impl Fn(&Request, &mut Response) + Send + Sync + 'static) -> Self {
        self.hooks.on_replay = Some(Box::new(hook));
        self
    }
}

impl<H> Builder<H> {
    pub(crate) fn new(store: impl Store) -> Self
    where
        H: Default,
    {
        Self { store: Box::new(store), settings: Settings::default(), hooks: H::default() }
    }

    /// The `ttl` of routes and calls that name none. The default, 24 hours, covers a phone that was offline overnight.
    ///
    /// # Panics
    ///
    /// If it is under 1 ms or over 10 years.
    #[track_caller]
    pub fn ttl(self, ttl: Duration) -> Self {
        self.with_times(Times { ttl: Some(ttl), ..Times::NONE })
    }

    /// The `lease` of routes and calls that name none. The default, 30 seconds, survives a store's failover of 20.
    ///
    /// # Panics
    ///
    /// If it is under 1 ms or over 10 years.
    #[track_caller]
    pub fn lease(self, lease: Duration) -> Self {
        self.with_times(Times { lease: Some(lease), ..Times::NONE })
    }

    /// The `wait` of routes and calls that name none. By default a duplicate is refused at once, and holds no connection.
    ///
    /// # Panics
    ///
    /// If it is over 10 years.
    #[track_caller]
    pub fn wait(self, wait: Duration) -> Self {
        self.with_times(Times { wait: Some(wait), ..Times::NONE })
    }

    #[track_caller]
    fn with_times(mut self, times: Times) -> Self {
        match times.check() {
            Ok(times) => self.settings.times = times.or(self.settings.times),
            Err(mistake) => panic!("{mistake}"),
        }
        self
    }

    /// Seals all that a record says about a request or an answer, and binds it to its storage key.
    ///
    /// Each secret is 32 random bytes. Writes use the first. Reads use any, and accept records that
    /// are not sealed. So a rotation is two deploys: `[old, new]`, and then `[new, old]`. A record whose
    /// secret is missing gets `record_unreadable`, and its handler does not run.
    ///
    /// # Panics
    ///
    /// If there is no secret, because records would then be written in the clear.
    #[cfg(feature = "encryption")]
    #[track_caller]
    pub fn encrypt(mut self, secrets: impl IntoIterator<Item = [u8; 32]>) -> Self {
        self.settings.secrets = crate::record::Secrets::new(secrets).expect("`encrypt` needs at least one secret");
        self
    }

    /// How many requests with a key or a lock may run or be still unrecorded. More get 503, unless
    /// they can be replayed. As many again may wait for a key or a lock.
    ///
    /// The default, 10,000, bounds what piles up while the store is down. One caller gets at most
    /// four fifths of what the others leave free, so that there is room for the next.
    pub fn max_in_flight(mut self, requests: usize) -> Self {
        self.settings.limits.requests = requests;
        self
    }

    /// How many bytes of keyed requests and unrecorded answers may be held; more get 503.
    ///
    /// The default, 512 MiB, is 256 requests of the largest default size. It is shared between
    /// callers as [`max_in_flight`](Self::max_in_flight) is, and all unfinished uploads count as one caller.
    pub fn max_buffered(mut self, bytes: usize) -> Self {
        self.settings.limits.bytes = bytes;
        self
    }

    /// How long a keyed request's body may stall before it is refused with 408. A body that arrives
    /// at under a kilobyte a second counts as stalled for the time that it falls behind.
    ///
    /// The default, 15 seconds, rides out a phone's change of network. A refused client can retry.
    pub fn upload_timeout(mut self, timeout: Duration) -> Self {
        self.settings.upload_timeout = timeout;
        self
    }

    /// How long [`drain`](Idempotency::drain) waits for handlers and for the store.
    ///
    /// The default, 30 seconds, is what actix-web gives its connections. Raise it if handlers run longer.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.settings.drain_timeout = timeout;
        self
    }

    pub(crate) fn into_parts(self) -> (Arc<Engine>, H) {
        (Engine::new(self.store, self.settings), self.hooks)
    }
}

impl Builder {
    /// Finishes the set-up.
    pub fn build(self) -> Idempotency {
        let (engine, hooks) = self.into_parts();
        Idempotency { engine, hooks: Arc::new(hooks) }
    }
}

impl<H> fmt::Debug for Builder<H> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { limits, times, .. } = &self.settings;
        formatter.debug_struct("Builder").field("limits", limits).field("times", times).finish_non_exhaustive()
    }
}
