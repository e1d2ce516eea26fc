//! How much this process has in flight: the limits on it, and waiting for it to end.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tokio::sync::Notify;

use crate::rejection::Refusal;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) requests: usize,
    pub(crate) bytes: usize,
}

pub(crate) struct Load {
    limits: Limits,
    requests: AtomicUsize,
    bytes: AtomicUsize,
    draining: AtomicBool,
    idle: Notify,
}

/// One request's share of the load.
pub(crate) struct Permit<'l> {
    load: &'l Load,
    entered: bool,
    bytes: usize,
}

/// The share of writes that go on after their request has ended.
pub(super) struct Backlog {
    load: Arc<Load>,
    bytes: usize,
}

impl Load {
    pub(super) fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self { limits, requests: 0.into(), bytes: 0.into(), draining: false.into(), idle: Notify::new() })
    }

    pub(crate) fn permit(&self) -> Permit<'_> {
        Permit { load: self, entered: false, bytes: 0 }
    }

    /// Never refused: the handler has run, and its end must be recorded.
    pub(super) fn backlog(self: &Arc<Self>, bytes: usize) -> Backlog {
        self.requests.fetch_add(1, SeqCst);
        self.bytes.fetch_add(bytes, Relaxed);
        Backlog { load: Arc::clone(self), bytes }
    }

    pub(crate) async fn drain(&self) {
        self.draining.store(true, SeqCst);
        loop {
            let idle = self.idle.notified();
            if self.requests.load(SeqCst) == 0 {
                return;
            }
            idle.await;
        }
    }

    fn leave(&self) {
        if self.requests.fetch_sub(1, SeqCst) == 1 && self.draining.load(SeqCst) {
            self.idle.notify_waiters();
        }
    }
}

impl Permit<'_> {
    /// Counts the request as in flight. False if the process is draining, and starts no handler.
    pub(super) fn enter(&mut self) -> Result<bool, Refusal> {
        // Counted before the check, so that a drain either sees this request or is seen by it.
        let others = self.load.requests.fetch_add(1, SeqCst);
        let draining = self.load.draining.load(SeqCst);
        self.entered = !draining && others < self.load.limits.requests;
        if !self.entered {
            self.load.leave();
        }
        if self.entered || draining { Ok(self.entered) } else { Err(overloaded("max_in_flight")) }
    }

    /// Checks that `bytes` more would fit. It reserves nothing, so a client cannot take up room
    /// with a length that it never sends.
    pub(crate) fn check_room(&self, bytes: usize) -> Result<(), Refusal> {
        let fits = self.load.bytes.load(Relaxed).saturating_add(bytes) <= self.load.limits.bytes;
        if fits { Ok(()) } else { Err(overloaded("max_buffered")) }
    }

    pub(crate) fn count(&mut self, bytes: usize) {
        self.load.bytes.fetch_add(bytes, Relaxed);
        self.bytes += bytes;
    }
}

fn overloaded(limit: &'static str) -> Refusal {
    tracing::warn!(limit, "a keyed request is refused, because the process is at its limit");
    Refusal::Unavailable
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.load.bytes.fetch_sub(self.bytes, Relaxed);
        }
        if self.entered {
            self.load.leave();
        }
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.load.bytes.fetch_sub(self.bytes, Relaxed);
        self.load.leave();
    }
}
