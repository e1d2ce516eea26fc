//! The one handle to an attempt. Its handler, its request and its driver all reach it here, and are woken from here.

use std::any::Any;
use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::{Engine, clock};
use crate::machine::{Attempt, Operation, Reply, Stop, Stopped};
use crate::record::{Step, Time};
use crate::rejection::Rejection;
use crate::store::commit::{Commit, Committed};

pub(crate) const ONE_TRANSACTION: &str = "only one transaction can commit with the answer";

pub(crate) struct Run {
    pub(crate) engine: Arc<Engine>,
    pub(crate) client_key: OnceLock<String>,
    shared: Mutex<Shared>,
}

#[derive(Default)]
struct Shared {
    attempt: Attempt,
    /// With the time at which it will look by itself.
    driver: Option<(Waker, Time)>,
    /// A step that waits for a write. It may be in another task than its request.
    step: Option<Waker>,
    request: Option<Waker>,
    transaction: Option<Arc<dyn Attached>>,
    has_panicked: bool,
    /// A user's test has made the run, and nothing can drop its handler.
    is_alone: bool,
}

/// A transaction that ends together with its handler.
pub(crate) trait Attached: Commit + Any {}

impl<T: Commit + Any> Attached for T {}

impl Run {
    pub(crate) fn new(engine: Arc<Engine>) -> Arc<Self> {
        Self::of(engine, Attempt::default())
    }

    pub(super) fn of(engine: Arc<Engine>, attempt: Attempt) -> Arc<Self> {
        Arc::new(Self {
            engine,
            client_key: OnceLock::new(),
            shared: Mutex::new(Shared { attempt, ..Shared::default() }),
        })
    }

    /// Begins a run that has no key, and that no engine supervises.
    #[cfg(feature = "testing")]
    pub(crate) fn begin_alone(&self) {
        self.tell(|attempt, now| attempt.begin(Default::default(), Default::default(), now));
        self.shared.lock().is_alone = true;
    }

    #[cfg(feature = "testing")]
    pub(crate) fn is_alone(&self) -> bool {
        self.shared.lock().is_alone
    }

    pub(crate) fn ask<T>(&self, question: impl FnOnce(&Attempt) -> T) -> T {
        question(&self.shared.lock().attempt)
    }

    pub(crate) fn tell<T>(&self, event: impl FnOnce(&mut Attempt, Time) -> T) -> T {
        self.shared.lock().tell(event)
    }

    /// Tells the event again after each write, until it gives a value.
    pub(crate) fn poll_written<T>(
        &self,
        context: &Context<'_>,
        event: impl FnOnce(&mut Attempt, Time) -> Result<Option<T>, Stopped>,
    ) -> Result<Poll<T>, Stopped> {
        let mut shared = self.shared.lock();
        let told = shared.tell(event)?;
        shared.step = told.is_none().then(|| context.waker().clone());
        Ok(told.map_or(Poll::Pending, Poll::Ready))
    }

    /// Commits the transaction together with its step, or else with the answer.
    pub(crate) async fn commit(&self, transaction: &dyn Commit, step: Option<Step>) -> Result<(), Stopped> {
        /// A handler that drops a step in the middle of its commit cannot know what it has done.
        struct Unconfirmed<'r>(&'r Run);

        impl Drop for Unconfirmed<'_> {
            fn drop(&mut self) {
                self.0.tell(|attempt, now| attempt.not_committed(None, now));
            }
        }

        let fence = |context: &mut Context<'_>| {
            let polled = self.poll_written(context, |attempt, now| attempt.fence(step.as_ref(), now));
            polled.map_or_else(|stopped| Poll::Ready(Err(stopped)), |fence| fence.map(Ok))
        };
        let fence = poll_fn(fence).await?;
        let unconfirmed = Unconfirmed(self);
        let refusal = match self.engine.records.commit(transaction, fence).await.map_err(|_| Stopped)? {
            Committed::Yes => None,
            Committed::NotNow => Some(Rejection::Unavailable),
            Committed::Never(cause) => {
                tracing::error!("a handler's transaction cannot commit: {cause}");
                Some(Rejection::CommitFailed)
            }
        };
        std::mem::forget(unconfirmed);
        match refusal {
            None => self.tell(|attempt, _| attempt.committed()),
            refusal => return Err(self.tell(|attempt, now| attempt.not_committed(refusal, now))),
        }
        Ok(())
    }

    /// The run's one transaction, which `make` gives if it has none yet. The error names the user's mistake.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub(crate) fn attach<T: Attached>(&self, make: impl FnOnce() -> T) -> Result<Arc<T>, &'static str> {
        let mut shared = self.shared.lock();
        if !shared.attempt.has_not_returned() {
            return Err("a transaction was asked for or handed in after the handler had ended");
        }
        let attached: Arc<dyn Any + Send + Sync> = shared.transaction.get_or_insert_with(|| Arc::new(make())).clone();
        attached.downcast().map_err(|_| ONE_TRANSACTION)
    }

    pub(super) fn transaction(&self) -> Option<Arc<dyn Attached>> {
        self.shared.lock().transaction.clone().filter(|transaction| transaction.has_begun())
    }

    pub(super) fn take_transaction(&self) -> Option<Arc<dyn Attached>> {
        self.shared.lock().transaction.take()
    }

    pub(super) fn panicked(&self) {
        self.tell(|attempt, now| attempt.crash("its handler has panicked", now));
        self.shared.lock().has_panicked = true;
    }

    pub(crate) fn has_panicked(&self) -> bool {
        self.shared.lock().has_panicked
    }

    /// For what runs before the claim. An extractor or an expression may await a step, which never returns there.
    pub(crate) fn unless_stopped<T>(
        &self,
        mut work: impl Future<Output = T> + Unpin,
    ) -> impl Future<Output = Result<T, Rejection>> {
        poll_fn(move |context| match work.poll_unpin(context) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => match self.shared.lock().attempt.stopped() {
                Some(Stop::Rejected(rejection)) => Poll::Ready(Err(rejection.clone())),
                _ => Poll::Pending,
            },
        })
    }

    /// The request looks again when its handler is stopped, and when its end is written or has failed to be.
    pub(super) fn poll_request(&self, context: &Context<'_>, is_ready: impl FnOnce(&Attempt) -> bool) -> Poll<()> {
        let mut shared = self.shared.lock();
        let is_ready = is_ready(&shared.attempt);
        shared.request = (!is_ready).then(|| context.waker().clone());
        if is_ready { Poll::Ready(()) } else { Poll::Pending }
    }

    /// The driver's next operation, or `None` once all is done. The error is the time by which it must look
    /// again, which is no later than `by`.
    pub(super) fn poll_driver(&self, context: &Context<'_>, by: Time) -> Result<Option<Operation>, Time> {
        let mut shared = self.shared.lock();
        shared.driver = None;
        match shared.tell(Attempt::poll_operation) {
            None if !shared.attempt.is_done() => {
                let deadline = shared.attempt.deadline().map_or(by, |deadline| deadline.min(by));
                shared.driver = Some((context.waker().clone(), deadline));
                Err(deadline)
            }
            operation => Ok(operation),
        }
    }

    pub(super) fn on_reply(&self, reply: Reply) {
        let mut shared = self.shared.lock();
        shared.driver = None;
        shared.tell(|attempt, now| attempt.on_reply(reply, now));
        shared.step.take().into_iter().for_each(Waker::wake);
    }
}

impl Shared {
    fn tell<T>(&mut self, event: impl FnOnce(&mut Attempt, Time) -> T) -> T {
        let told = event(&mut self.attempt, clock::now());
        let Self { attempt, driver, request, is_alone, .. } = self;
        let is_late = |looks: Time| attempt.is_done() || attempt.deadline().is_some_and(|deadline| deadline < looks);
        driver.take_if(|(_, looks)| is_late(*looks)).into_iter().for_each(|(driver, _)| driver.wake());
        request.take_if(|_| attempt.stopped().is_some() || attempt.may_answer()).into_iter().for_each(Waker::wake);
        if let Some(Stop::Rejected(rejection)) = attempt.stopped()
            && std::mem::take(is_alone)
        {
            panic!("the handler is stopped with `{}`; the log has the cause", rejection.code());
        }
        told
    }
}
