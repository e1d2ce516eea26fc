//! A body that is arriving: the memory that it may take, and the time.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::time::Instant;

use super::Web;
use super::fingerprint::{Body, Encoding};
use crate::engine::Permit;
use crate::rejection::Rejection;

/// Up to this size, a body needs no room while it arrives, so stalled uploads cannot keep it out.
/// The server's own buffers for a connection are no smaller.
const SMALL_BODY: usize = 64 << 10;
/// The time that each byte earns. A client that trickles in under a kilobyte a second runs out.
const TIME_PER_BYTE: Duration = Duration::from_millis(1);

/// Whether a body that streams to the handler, and that no fingerprint covers, has broken off.
#[derive(Clone, Default)]
pub(crate) struct Breakage(Arc<AtomicBool>);

impl Breakage {
    pub(crate) fn note(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(super) fn has_happened(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Reads the body and puts it back, so that the handler's extractors apply their own limits to it.
/// The inner error is the answer to an upload that broke off.
pub(super) async fn buffer<W: Web>(
    request: &W::Request,
    payload: &mut W::Payload,
    limit: usize,
    patience: Duration,
    permit: &mut Permit,
) -> Result<Result<Body, W::Response>, Rejection> {
    let declared =
        W::header(request, "content-length").next().and_then(|value| str::from_utf8(value).ok()?.parse().ok());
    let mut upload = Upload::new(declared, limit, patience, permit)?;
    while let Some(chunk) = upload.wait_for(poll_fn(|context| W::poll_chunk(payload, context))).await? {
        match chunk {
            Ok(chunk) => upload.add(chunk)?,
            Err(broken) => return Ok(Err(broken)),
        }
    }
    let body = upload.finish();
    if body.is_empty() && declared > Some(0) {
        // Every body would look the same, and another amount would get the first one's answer.
        return Err(Rejection::misconfigured(
            "a middleware took the body; have it put the body back, or set `fingerprint`",
        ));
    }
    *payload = W::payload(body.clone());

    let names = Encoding::names(W::header(request, "content-encoding"));
    let encoding = match names {
        Some(names) if !body.is_empty() => {
            // Boxed, so that other requests do not carry the decoder's state.
            let decoded = Box::pin(W::decode(request, &body, limit, permit)).await?;
            decoded.map_or(Encoding::Undecoded(names), Encoding::Decoded)
        }
        _ => Encoding::Identity,
    };
    Ok(Ok(Body { sent: body, encoding }))
}

pub(crate) struct Upload<'p> {
    /// Most bodies come in one chunk, which is then never copied.
    first: Bytes,
    joined: Vec<u8>,
    /// The declared length, or else the limit.
    expected: usize,
    limit: usize,
    patience: Duration,
    /// How much longer the client may keep us waiting.
    credit: Duration,
    permit: &'p mut Permit,
}

impl<'p> Upload<'p> {
    pub(crate) fn new(
        declared: Option<usize>,
        limit: usize,
        patience: Duration,
        permit: &'p mut Permit,
    ) -> Result<Self, Rejection> {
        match declared {
            Some(length) if length > limit => return Err(Rejection::RequestTooLarge { limit }),
            Some(length) if length > SMALL_BODY => permit.check_upload(length)?,
            _ => {}
        }
        let expected = declared.unwrap_or(limit);
        Ok(Self { first: Bytes::new(), joined: Vec::new(), expected, limit, patience, credit: patience, permit })
    }

    async fn wait_for<T>(&mut self, mut chunk: impl Future<Output = T> + Unpin) -> Result<T, Rejection> {
        if let Poll::Ready(chunk) = poll_fn(|context| Poll::Ready(chunk.poll_unpin(context))).await {
            return Ok(chunk);
        }
        let started = Instant::now();
        let chunk = Box::pin(tokio::time::timeout(self.credit, chunk)).await.map_err(|_| Rejection::UploadStalled)?;
        self.credit = self.credit.saturating_sub(started.elapsed());
        Ok(chunk)
    }

    pub(crate) fn add(&mut self, chunk: Bytes) -> Result<(), Rejection> {
        let length = self.first.len() + self.joined.len() + chunk.len();
        if length > self.limit {
            return Err(Rejection::RequestTooLarge { limit: self.limit });
        }
        let earned = TIME_PER_BYTE * u32::try_from(chunk.len()).unwrap_or(u32::MAX);
        self.credit = self.credit.saturating_add(earned).min(self.patience);

        if length == chunk.len() {
            self.first = chunk;
            return self.make_room(length);
        }
        if length > self.joined.capacity() {
            // Memory follows what has arrived, and not what the client says will come.
            let capacity = self.expected.min(2 * length).max(length);
            self.make_room(capacity)?;
            self.joined.reserve_exact(capacity - self.joined.len());
        }
        self.joined.extend_from_slice(&std::mem::take(&mut self.first));
        self.joined.extend_from_slice(&chunk);
        Ok(())
    }

    fn make_room(&mut self, bytes: usize) -> Result<(), Rejection> {
        if bytes > SMALL_BODY { self.permit.grow_upload(bytes) } else { Ok(()) }
    }

    pub(crate) fn finish(mut self) -> Bytes {
        self.joined.shrink_to_fit();
        if self.joined.is_empty() { self.first } else { self.joined.into() }
    }
}
