//! The handler runs in two halves. The first, the attribute's expressions, stops at the gate with
//! their values. The second, its body, runs only if the claim is won.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::{Policy, Values, Web};

type Arrival<E> = Mutex<Option<Result<Values, E>>>;

/// One request's gate. The handler gets it as an argument, so no other request can meet its values.
/// `E` is the error of an expression.
pub struct Gate<E>(Option<Arc<Arrival<E>>>);

impl<E> Gate<E> {
    pub(crate) fn new(policy: &Policy) -> Self {
        Self(policy.passes_gate.then(Arc::default))
    }

    /// Suspends once, with no waker: the runtime polls again only if the body is to run.
    pub fn pass(&self, evaluated: Result<Values, E>) -> impl Future<Output = ()> + use<E> {
        if let Some(arrival) = &self.0 {
            *arrival.lock() = Some(evaluated);
        }
        let mut has_waited = false;
        poll_fn(move |_| if std::mem::replace(&mut has_waited, true) { Poll::Ready(()) } else { Poll::Pending })
    }

    /// Runs the first half, if there is one. The error is the answer of an expression or a check that failed.
    pub(super) fn reach<W: Web<Error = E>>(
        self,
        handling: &mut W::Handling,
    ) -> impl Future<Output = Result<Values, W::Response>> {
        poll_fn(move |context| {
            let Some(arrival) = &self.0 else { return Poll::Ready(Ok(Values::default())) };
            match (handling.poll_unpin(context), arrival.lock().take()) {
                (Poll::Ready(response), _) => Poll::Ready(Err(response)),
                (Poll::Pending, Some(evaluated)) => Poll::Ready(evaluated.map_err(W::error_response)),
                (Poll::Pending, None) => Poll::Pending,
            }
        })
    }
}

impl<E> Clone for Gate<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<E> fmt::Debug for Gate<E> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Gate").finish_non_exhaustive()
    }
}
