//! One run of a handler: what the handler and the engine both see of it.

use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use super::Engine;
use super::claim::Claim;
use super::commit::Attached;
use super::decide::{Effect, Inheritance, Journal};
use super::terms::Terms;
use super::witness::Unknown;
use crate::record::{Progress, ProviderKeys, Record};
use crate::rejection::Rejection;
use crate::store::StoreError;
use crate::telemetry::StepCounts;

/// A renewal is repeated only when it finds an earlier one that was not confirmed.
const MAX_RENEWAL_TRIES: usize = 3;

pub(crate) struct Run {
    pub(crate) engine: Arc<Engine>,
    /// Known once the attribute's expressions have their values.
    pub(super) terms: OnceLock<Terms>,
    pub(crate) client_key: OnceLock<String>,
    pub(super) state: Mutex<State>,
    /// Held for each write of the record, so that renewals and steps never cross.
    pub(super) writer: tokio::sync::Mutex<()>,
    supervisor: AtomicWaker,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) stage: Stage,
    pub(super) takes: Option<Takes>,
    pub(super) effect: Effect,
    /// Set when the handler first asks for a provider key.
    pub(super) provider_keys: Option<Box<ProviderKeys>>,
    /// Only with a key.
    pub(super) claim: Option<Claim>,
    /// Only with `Steps`.
    pub(super) journal: Option<Box<Journal>>,
    pub(super) stop: Option<Stop>,
    pub(super) has_panicked: bool,
    pub(super) has_lock: bool,
    /// Whether the claim has labels that no write has carried yet.
    pub(super) has_new_labels: bool,
    pub(super) unknown: Option<Unknown>,
    pub(super) counts: StepCounts,
    /// The handler's transaction, which commits together with the answer.
    pub(super) transaction: Option<Arc<dyn Attached>>,
    /// The record and the steps of a step's commit that may or may not have landed.
    pub(super) unconfirmed_commit: Option<Box<(Bytes, Progress)>>,
    /// A user's test has made the run, and no engine can drop its handler.
    #[cfg(feature = "testing")]
    pub(super) is_alone: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stage {
    /// The extractors and the attribute's expressions run.
    #[default]
    Preparing,
    Running,
    Ended,
}

/// The handle through which a handler speaks of its effects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Takes {
    Attempt,
    Steps,
}

/// Why the engine ends a handler that has not returned.
#[derive(Clone)]
pub(super) enum Stop {
    Rejected(Rejection),
    /// A test wants it to end as if its process had died.
    #[cfg(feature = "testing")]
    Killed,
}

/// The run has been told to stop. Whoever gets this must not go on.
pub(crate) struct Stopped;

impl Run {
    pub(crate) fn new(engine: Arc<Engine>) -> Arc<Self> {
        let (terms, client_key, state, writer, supervisor) = Default::default();
        Arc::new(Self { engine, terms, client_key, state, writer, supervisor })
    }

    pub(super) fn terms(&self) -> &Terms {
        self.terms.get().unwrap_or(&Terms::DEFAULT)
    }

    /// Notes which handle the handler takes.
    pub(crate) fn hand_out(&self, handle: Takes) -> Result<(), Rejection> {
        let mut state = self.state.lock();
        let mistake = match (state.takes, handle) {
            (None, Takes::Steps) if state.stage != Stage::Preparing => "take `Steps` as an argument of the handler",
            (None, _) | (Some(Takes::Attempt), Takes::Attempt) => {
                state.takes = Some(handle);
                return Ok(());
            }
            (Some(Takes::Steps), Takes::Steps) => "a handler takes `Steps` once; pass `&mut steps` on",
            _ => "a handler takes `Steps` or `Attempt`, not both",
        };
        Err(Rejection::misconfigured(mistake))
    }

    pub(crate) fn provider_key(&self, name: &str) -> Uuid {
        let state = &mut *self.state.lock();
        let keys = || Box::new(state.claim.as_ref().map_or_else(ProviderKeys::random, Claim::provider_keys));
        state.provider_keys.get_or_insert_with(keys).named(name)
    }

    /// A provider key outside a step. The record gets its label, for the operator.
    pub(crate) fn labelled_key(&self, label: &str) -> Uuid {
        let key = self.provider_key(label);
        let state = &mut *self.state.lock();
        state.has_new_labels |= state.claim.as_mut().is_some_and(|claim| claim.open.add_label(label));
        key
    }

    pub(crate) fn set_effect(&self, effect: Effect) {
        self.state.lock().effect = effect;
    }

    pub(crate) fn is_recovery(&self) -> bool {
        self.state.lock().claim.as_ref().is_some_and(|claim| claim.inheritance() == Inheritance::Attempt)
    }

    /// Whether dropping the handler now would leave something half done that a retry would meet.
    pub(crate) fn must_finish(&self) -> bool {
        let state = self.state.lock();
        state.stage != Stage::Preparing && (state.claim.is_some() || state.journal.is_some() || state.has_lock)
    }

    pub(crate) fn has_panicked(&self) -> bool {
        self.state.lock().has_panicked
    }

    /// Has the engine drop the handler, and answer in its place.
    pub(crate) fn stop(&self, rejection: Rejection) -> Stopped {
        #[cfg(feature = "testing")]
        assert!(
            !self.state.lock().is_alone,
            "the handler is stopped with `{}`; the log has the cause",
            rejection.code()
        );
        self.stop_as(Stop::Rejected(rejection))
    }

    pub(super) fn stop_as(&self, stop: Stop) -> Stopped {
        self.state.lock().stop.get_or_insert(stop);
        self.supervisor.wake();
        Stopped
    }

    /// For what runs before the claim. An extractor or an expression may await a step, which never returns there.
    pub(crate) fn unless_stopped<T>(
        &self,
        mut work: impl Future<Output = T> + Unpin,
    ) -> impl Future<Output = Result<T, Rejection>> {
        poll_fn(move |context| match work.poll_unpin(context) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => match &self.state.lock().stop {
                Some(Stop::Rejected(rejection)) => Poll::Ready(Err(rejection.clone())),
                _ => Poll::Pending,
            },
        })
    }

    pub(super) fn poll_stop(&self, context: &Context<'_>) -> Poll<Stop> {
        self.supervisor.register(context.waker());
        self.state.lock().stop.clone().map_or(Poll::Pending, Poll::Ready)
    }

    /// Extends the lease, and records the steps as they now stand. Says whether the key is still this run's.
    pub(super) async fn renew(&self) -> Result<bool, StoreError> {
        let _turn = self.writer.lock().await;
        self.renew_in_turn().await
    }

    /// A fence compares bytes, so a renewal that was not confirmed must be cleared up before it.
    pub(super) async fn make_certain(&self) -> Result<bool, StoreError> {
        let is_certain = self.state.lock().claim.as_ref().is_none_or(|claim| claim.is_certain);
        if is_certain { Ok(true) } else { self.renew_in_turn().await }
    }

    async fn renew_in_turn(&self) -> Result<bool, StoreError> {
        let store = &self.engine.store;
        for _ in 0..MAX_RENEWAL_TRIES {
            let (key, token, swap) = match &mut *self.state.lock() {
                // A write now could undo the step that has been committed.
                State { unconfirmed_commit: Some(_), .. } => return Err(StoreError::refused("a commit is in doubt")),
                State { stage: Stage::Ended, journal: Some(_), .. } => return Ok(false),
                State { claim: Some(claim), journal, .. } => {
                    claim.is_certain = false;
                    (claim.key, claim.open.token, claim.renewal(journal.as_deref().map(Journal::progress)))
                }
                State { claim: None, .. } => return Ok(true),
            };
            let (sent, written) = (Instant::now(), swap.new.clone());
            if store.swap(key, swap).await? {
                self.confirm(written.map(|entry| entry.value), Some(sent));
                return Ok(true);
            }
            let found = store.read(key).await?.map(|entry| entry.value);
            let opened = found.as_ref().and_then(|found| self.engine.settings.secrets.open(key, found).ok());
            if !matches!(opened.as_deref().map(Record::decode), Some(Ok(Record::Open(open))) if open.token == token) {
                return Ok(false);
            }
            self.confirm(found, None);
        }
        Err(StoreError::uncertain("the key keeps changing"))
    }

    /// Notes what the store holds, and when the write was sent if it extended the lease.
    pub(super) fn confirm(&self, stored: Option<Bytes>, sent: Option<Instant>) {
        if let (Some(claim), Some(stored)) = (&mut self.state.lock().claim, stored) {
            (claim.stored, claim.is_certain, claim.confirmed) =
                (stored, sent.is_some(), sent.unwrap_or(claim.confirmed));
        }
    }
}
