//! A value for each worker. What a worker keeps to itself cannot hold up the others when it stalls,
//! and a connection is driven by the runtime that opened it.

use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

/// One `T` for each Tokio runtime, made on first use. actix-web has a runtime for each worker.
pub(crate) struct PerWorker<T> {
    /// Read by every operation, and so without a lock.
    slots: ArcSwap<Vec<Arc<Slot<T>>>>,
    adding: Mutex<()>,
}

struct Slot<T> {
    runtime: runtime::Id,
    value: Weak<T>,
    /// Its drop ends the task that owns the value.
    _keep: oneshot::Sender<()>,
}

impl<T> Default for PerWorker<T> {
    fn default() -> Self {
        Self { slots: ArcSwap::default(), adding: Mutex::new(()) }
    }
}

impl<T: Send + Sync + 'static> PerWorker<T> {
    pub(crate) fn get(&self, make: impl FnOnce(&Handle) -> T) -> Arc<T> {
        let runtime = Handle::current();
        let find = || self.slots.load().iter().find(|slot| slot.runtime == runtime.id())?.value.upgrade();
        if let Some(value) = find() {
            return value;
        }
        let _adding = self.adding.lock();
        find().unwrap_or_else(|| {
            let (value, (keep, dropped)) = (Arc::new(make(&runtime)), oneshot::channel());
            let mut slots = Vec::clone(&self.slots.load());
            slots.retain(|slot| slot.value.strong_count() > 0);
            slots.push(Arc::new(Slot { runtime: runtime.id(), value: Arc::downgrade(&value), _keep: keep }));
            self.slots.store(Arc::new(slots));
            // A task owns the value, so that it goes with its runtime.
            let owned = Arc::clone(&value);
            runtime.spawn(async move {
                let _ = dropped.await;
                drop(owned);
            });
            value
        })
    }
}
