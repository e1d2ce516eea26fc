//! Getting hold of a streamed answer without changing what the first client receives.

use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt};

/// How much of a body is read before its client gets it, and for how long.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub(super) bytes: usize,
    pub(super) time: Duration,
}

/// What was read of a body that cannot be stored. Its client gets this, and then the rest.
pub(crate) struct Start<Other> {
    data: Option<Bytes>,
    /// What came in place of data, such as an error or trailers.
    other: Option<Other>,
    has_flushed: bool,
}

impl<Other> From<Result<Bytes, Other>> for Start<Other> {
    fn from(first: Result<Bytes, Other>) -> Self {
        Self { data: first.as_ref().ok().cloned(), other: first.err(), has_flushed: false }
    }
}

impl<Other> Start<Other> {
    #[cfg(feature = "axum")]
    pub(crate) fn len(&self) -> usize {
        self.data.as_ref().map_or(0, Bytes::len)
    }

    /// Gives `None` once it is used up.
    pub(crate) fn poll_next(&mut self, context: &Context<'_>) -> Option<Poll<Option<Result<Bytes, Other>>>> {
        if let Some(data) = self.data.take() {
            return Some(Poll::Ready(Some(Ok(data))));
        }
        // A server drops what it has not yet written when a body fails, so it gets a turn to write.
        if self.other.is_some() && !std::mem::replace(&mut self.has_flushed, true) {
            context.waker().wake_by_ref();
            return Some(Poll::Pending);
        }
        self.other.take().map(|other| Poll::Ready(Some(Err(other))))
    }
}

pub(crate) async fn collect<Other>(
    mut body: impl Stream<Item = Result<Bytes, Other>> + Unpin,
    bounds: Bounds,
) -> Result<Bytes, Start<Other>> {
    let (mut collected, mut other) = (BytesMut::new(), None);
    let read_to_end = async {
        while let Some(chunk) = body.next().await {
            match chunk {
                Ok(chunk) => collected.extend_from_slice(&chunk),
                Err(found) => other = Some(found),
            }
            if other.is_some() || collected.len() > bounds.bytes {
                return false;
            }
            // A stream that is always ready must not keep the timer and the renewals from running.
            tokio::task::consume_budget().await;
        }
        true
    };
    match tokio::time::timeout(bounds.time, read_to_end).await {
        Ok(true) => Ok(collected.freeze()),
        _ => Err(Start { data: Some(collected.freeze()).filter(|data| !data.is_empty()), other, has_flushed: false }),
    }
}
