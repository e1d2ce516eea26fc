//! One request, from its key to its answer.

use std::sync::Arc;

use super::fingerprint::Body;
use super::frontend::{Http, has_retry_after};
use super::identify::{self, Identity, Key};
use super::response_body::Bounds;
use super::upload::{self, Breakage};
use super::{Gate, Hooks, Policy, ScopeSource, Values, Web, problem, status, stored_answer};
use crate::engine::{self, Caller, Needs, Report, Run};
use crate::key::StorageKey;
use crate::machine::Terms;
use crate::record::Fingerprint;
use crate::rejection::Rejection;
use crate::telemetry::Timer;

/// A request on its way to its handler.
pub(crate) struct Incoming<W: Web> {
    pub(crate) payload: W::Payload,
    pub(crate) handler: W::Handler,
    /// The one that the handler has.
    pub(crate) gate: Gate<W::Error>,
}

struct Exchange<W: Web> {
    policy: &'static Policy,
    hooks: Arc<Hooks<W::Request, W::Response>>,
    run: Arc<Run>,
}

/// The error is the report of a request that has not come to the engine.
type Reported<W> = Result<Report<<W as Web>::Response>, Report<<W as Web>::Response>>;

/// Gives the request's future, and its run unless it is rejected at once.
pub(crate) fn serve<W: Web>(
    mut request: W::Request,
    incoming: Incoming<W>,
    policy: &'static Policy,
) -> (impl Future<Output = W::Response>, Option<Arc<Run>>) {
    let (timer, exchange) = (Timer::start(), Exchange::<W>::new(&mut request, policy));
    let run = exchange.as_ref().ok().map(|exchange| Arc::clone(&exchange.run));
    let future = async move {
        let report = match &exchange {
            Ok(exchange) => exchange.respond(&mut request, incoming).await.unwrap_or_else(|report| report),
            Err(rejection) => rejection.clone().into(),
        };
        timer.request(report.outcome, || W::route(&request));
        report.answer.unwrap_or_else(|rejection| problem::answer::<W>(&rejection, &request))
    };
    (future, run)
}

impl<W: Web> Exchange<W> {
    fn new(request: &mut W::Request, policy: &'static Policy) -> Result<Self, Rejection> {
        let (engine, hooks) = W::set_up(request).map_err(Rejection::misconfigured)?;
        if policy.scope == ScopeSource::User {
            hooks.user_hook()?;
        }
        let exchange = Self { policy, hooks: Arc::clone(hooks), run: Run::new(Arc::clone(engine)) };
        if !policy.derives_key {
            exchange.read_client_key(request)?;
        }
        W::attach(request, &exchange.run);
        Ok(exchange)
    }

    fn read_client_key(&self, request: &W::Request) -> Result<(), Rejection> {
        if let Some(key) = identify::client_key::<W>(request, self.policy)? {
            self.run.client_key.get_or_init(|| key);
        }
        Ok(())
    }

    async fn respond(&self, request: &mut W::Request, incoming: Incoming<W>) -> Reported<W> {
        let (Self { policy, hooks, run }, Incoming { mut payload, handler, gate }) = (self, incoming);
        let (settings, mut permit) = (&run.engine.settings, run.engine.load.permit());

        // Buffer the body, and run the handler's extractors and the attribute's expressions.
        let may_have_key = run.client_key.get().is_some() || policy.derives_key;
        let (mut body, mut breakage) = (Body::default(), None);
        if may_have_key && policy.fingerprints_body {
            let buffered =
                upload::buffer::<W>(request, &mut payload, policy.max_request, settings.upload_timeout, &mut permit);
            body = buffered.await?.map_err(not_admitted)?;
        } else if may_have_key {
            payload = W::watched(payload, breakage.insert(Breakage::default()).clone());
        }
        let mut handling = match run.unless_stopped(W::extract(handler, request, payload)).await? {
            Ok(handling) => handling,
            Err(refusal) => return Box::pin(self.unless_seen_before(refusal, request, body)).await,
        };
        let mut values = match run.unless_stopped(gate.reach::<W>(&mut handling)).await? {
            Ok(values) => values,
            Err(refusal) => return Box::pin(self.unless_seen_before(refusal, request, body)).await,
        };

        // Work out the key, the scope and the fingerprint.
        let derived = values.take_derived_key();
        if policy.derives_key && derived.is_none() {
            self.read_client_key(request)?;
        }
        let key = derived.as_deref().map(Key::Derived).or(run.client_key.get().map(|sent| Key::Sent(sent)));
        let terms = Terms::of(values.times.or(policy.times).or(settings.times))?;
        let terms = Terms { max_response: policy.max_response, rerun: policy.rerun, ..terms };
        let (lock, bytes) = (policy.locks.then(|| StorageKey::for_lock(&values.lock)), body.size());
        let (identity, keyless_scope) = match key {
            Some(key) => {
                let scope = identify::scope(request, hooks, policy, &mut values)?;
                (Some(Identity::of::<W>(request, policy.namespace, scope, key, values, body)?), None)
            }
            None => (None, lock.and_then(|_| identify::scope(request, hooks, policy, &mut values).ok())),
        };
        let scope = identity.as_ref().map(|identity| &identity.scope).or(keyless_scope.as_ref());
        let caller = scope.map_or(Caller::Anonymous, |scope| run.engine.load.caller(scope));
        let is_same = |recorded: &Fingerprint| identity.as_ref().is_some_and(|identity| identity.matches(recorded));
        let needs =
            Needs { key: identity.as_ref().map(|identity| identity.keyed(&is_same)), lock, terms, caller, bytes };

        let bounds = Bounds { bytes: terms.max_response, time: terms.lease };
        let frontend = Http::<W> { request, hooks, bounds, has_derived_key: derived.is_some(), breakage };
        Ok(engine::attempt(run, permit, &needs, &frontend, handling).await)
    }

    /// An extractor may refuse the retry of a request that it once let through, as when the handler has
    /// used up a cart. Its client must not conclude that nothing happened, and pay again under a new key.
    async fn unless_seen_before(&self, refusal: W::Response, request: &W::Request, body: Body) -> Reported<W> {
        let Self { policy, hooks, run } = self;
        let needs_extractors =
            policy.scope == ScopeSource::Expression || !policy.fingerprints_body || policy.adds_to_fingerprint;
        if status::may_hide_an_answer(W::status(&refusal), has_retry_after::<W>(&refusal))
            && !needs_extractors
            && let Ok(Some(sent)) = identify::client_key::<W>(request, policy)
            && let Ok(scope) = identify::scope(request, hooks, policy, &mut Values::default())
            && let Ok(identity) =
                Identity::of::<W>(request, policy.namespace, scope, Key::Sent(&sent), Values::default(), body)
        {
            stored_answer::ensure_unseen(&run.engine, &identity.keyed(&|recorded| identity.matches(recorded))).await?;
        }
        Ok(not_admitted(refusal))
    }
}

fn not_admitted<Response>(response: Response) -> Report<Response> {
    Report { answer: Ok(response), outcome: "not_admitted" }
}
