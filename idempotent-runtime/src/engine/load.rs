//! How much this process has in flight, and for whom.

use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use foldhash::quality::RandomState;
use tokio::sync::Notify;

use crate::rejection::Rejection;
use crate::sharded::Sharded;
use crate::throttle::Throttles;

/// A caller takes more only while it holds less than this many times what is free. So one caller
/// gets four fifths of a limit, the next four fifths of the rest, and some room always remains.
const SHARE: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// For running requests, and again for waiting ones.
    pub(crate) requests: usize,
    pub(crate) bytes: usize,
}

impl Limits {
    pub(crate) const DEFAULT: Self = Self { requests: 10_000, bytes: 512 << 20 };
}

/// Whom a part of the load is counted against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Caller {
    /// Bodies that are still arriving, whose callers are not known yet.
    Uploads,
    /// Requests that have a lock, but no key and no scope.
    Anonymous,
    /// Claims and locks that are given back after their requests have ended.
    Backlog,
    /// The hash of a scope.
    Known(u64),
}

/// An amount of each of the following.
type Usage = [usize; 4];
const RUNNING: usize = 0;
const WAITING: usize = 1;
const BYTES: usize = 2;
/// Those of the running whose ends have failed to be written.
const UNRECORDED: usize = 3;
const NONE: Usage = [0; 4];

pub(crate) struct Load {
    limits: Limits,
    total: [AtomicUsize; 4],
    by_caller: Sharded<Caller, Usage>,
    is_draining: AtomicBool,
    idle: Notify,
    hasher: RandomState,
    refusals: Throttles,
}

/// One request's part of the load.
pub(crate) struct Permit {
    load: Arc<Load>,
    caller: Caller,
    usage: Usage,
}

impl Load {
    pub(super) fn new(limits: Limits) -> Arc<Self> {
        let (total, by_caller, is_draining, idle, hasher, refusals) = Default::default();
        Arc::new(Self { limits, total, by_caller, is_draining, idle, hasher, refusals })
    }

    pub(crate) fn caller(&self, scope: &impl Hash) -> Caller {
        Caller::Known(self.hasher.hash_one(scope))
    }

    pub(crate) fn permit(self: &Arc<Self>) -> Permit {
        Permit { load: Arc::clone(self), caller: Caller::Uploads, usage: NONE }
    }

    /// Never refused: what was taken must be given back.
    pub(super) fn backlog(self: &Arc<Self>) -> Permit {
        let mut permit = self.permit();
        permit.set(Caller::Backlog, [1, 0, 0, 1]);
        permit
    }

    /// Lets no more requests run, and waits until none does.
    pub(super) async fn drain(&self) {
        self.is_draining.store(true, SeqCst);
        loop {
            let idle = self.idle.notified();
            if self.total[RUNNING].load(SeqCst) == 0 {
                return;
            }
            idle.await;
        }
    }

    /// How many requests are running, and how many have ended but are not yet recorded.
    pub(super) fn running_and_unrecorded(&self) -> (usize, usize) {
        let unrecorded = self.total[UNRECORDED].load(SeqCst);
        (self.total[RUNNING].load(SeqCst).saturating_sub(unrecorded), unrecorded)
    }

    /// Gives what the caller holds beside `new`.
    fn replace(&self, caller: Caller, old: Usage, new: Usage) -> Usage {
        let mut by_caller = self.by_caller.of(&caller);
        let mut own = match by_caller.entry(caller) {
            Entry::Occupied(own) => own,
            Entry::Vacant(vacant) => vacant.insert_entry(NONE),
        };
        let others: Usage = std::array::from_fn(|kind| own.get()[kind] - old[kind]);
        *own.get_mut() = std::array::from_fn(|kind| others[kind] + new[kind]);
        if *own.get() == NONE {
            own.remove();
        }
        others
    }
}

impl Permit {
    /// Checks that an upload could grow to `bytes`. It keeps nothing, so a client cannot take up
    /// room with a length that it never sends.
    pub(crate) fn check_upload(&mut self, bytes: usize) -> Result<(), Rejection> {
        let (caller, usage) = (self.caller, self.usage);
        self.grow_upload(bytes).map(|()| _ = self.set(caller, usage))
    }

    pub(crate) fn grow_upload(&mut self, bytes: usize) -> Result<(), Rejection> {
        self.take(Caller::Uploads, [0, 0, bytes, 0])
    }

    /// Counts the request as running, with a body of `bytes`.
    pub(super) fn run(&mut self, caller: Caller, bytes: usize) -> Result<(), Rejection> {
        self.take(caller, [1, 0, bytes, 0])
    }

    /// Counts the request as waiting, which leaves its place to one that can run.
    pub(super) fn wait(&mut self, caller: Caller, bytes: usize) -> Result<(), Rejection> {
        self.take(caller, [0, 1, bytes, 0])
    }

    /// Counts an answer that is not yet recorded, in place of the request's body. It is never refused.
    pub(super) fn hold_answer(&mut self, bytes: usize, has_failed: bool) {
        if has_failed || bytes > self.usage[BYTES] {
            self.set(self.caller, [1, 0, bytes, usize::from(has_failed)]);
        }
    }

    pub(super) fn is_backlog(&self) -> bool {
        self.caller == Caller::Backlog
    }

    /// It takes first and then looks, so that two at once never pass a limit or the drain together.
    fn take(&mut self, caller: Caller, new: Usage) -> Result<(), Rejection> {
        let (before, own) = ((self.caller, self.usage), self.set(caller, new));
        let Load { limits, total, is_draining, refusals, .. } = &*self.load;
        let has_room = |kind: usize, limit: usize| {
            let free = limit.saturating_sub(total[kind].load(SeqCst).saturating_sub(new[kind]));
            new[kind] <= free && own[kind] < free.saturating_mul(SHARE)
        };
        let place = [RUNNING, WAITING].into_iter().find(|kind| new[*kind] > 0);
        let limit = match place {
            Some(_) if is_draining.load(SeqCst) => None,
            Some(kind) if !has_room(kind, limits.requests) => Some("max_in_flight"),
            _ if !has_room(BYTES, limits.bytes) => Some("max_buffered"),
            _ => return Ok(()),
        };
        if let Some((limit, count)) = limit.and_then(|limit| Some((limit, refusals.count(limit)?))) {
            tracing::warn!(limit, count, "a request is refused, because the process or its caller is at a limit");
        }
        self.set(before.0, before.1);
        Err(Rejection::Unavailable)
    }

    /// Gives what the caller's other requests hold.
    fn set(&mut self, caller: Caller, new: Usage) -> Usage {
        let (load, old) = (&self.load, std::mem::replace(&mut self.usage, new));
        for kind in (0..NONE.len()).filter(|kind| old[*kind] != new[*kind]) {
            load.total[kind].fetch_add(new[kind].wrapping_sub(old[kind]), SeqCst);
        }
        if new[RUNNING] < old[RUNNING] && load.is_draining.load(SeqCst) {
            load.idle.notify_waiters();
        }
        let earlier = std::mem::replace(&mut self.caller, caller);
        if earlier != caller && old != NONE {
            load.replace(earlier, old, NONE);
        }
        load.replace(caller, if earlier == caller { old } else { NONE }, new)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.usage != NONE {
            self.set(self.caller, NONE);
        }
    }
}
