//! The guard over all that a request takes: room in the process, its key, and its lock.

use std::collections::VecDeque;
use std::sync::Arc;

use super::acquire::Acquisition;
use super::load::Permit;
use super::lock::Lock;
use super::run::{Run, Stage};
use super::running::Running;
use super::settle::Write;

/// Wherever it is dropped, it settles what it holds in the background. Before the handler has begun
/// it gives everything back, and after that it counts as a crash.
pub(super) struct Hold {
    pub(super) run: Arc<Run>,
    pub(super) permit: Permit,
    /// Until the handler begins. The claim is then the run's.
    pub(super) acquisition: Option<Acquisition>,
    pub(super) lock: Option<Box<Lock>>,
    pub(super) running: Option<Running>,
    /// What is decided and not yet written, in order.
    pub(super) writes: VecDeque<Write>,
}

impl Hold {
    pub(super) fn new(run: Arc<Run>, permit: Permit) -> Self {
        Self { run, permit, acquisition: None, lock: None, running: None, writes: VecDeque::new() }
    }

    /// Adds the writes that give back a claim whose handler has not run, and the lock.
    pub(super) fn let_go(&mut self) {
        self.writes.extend(self.acquisition.take().and_then(|acquisition| acquisition.undo()));
        self.writes.extend(self.lock.take().map(|lock| lock.release()));
    }

    /// Makes the writes. From the first that fails, they move to the background.
    pub(super) async fn settle(&mut self) {
        self.let_go();
        while let Some(write) = self.writes.front()
            && self.run.engine.write(write).await.is_ok()
        {
            self.writes.pop_front();
        }
        self.settle_in_background();
    }

    pub(super) fn settle_in_background(&mut self) {
        self.let_go();
        let running = self.running.take();
        if !self.writes.is_empty() {
            self.run.engine.write_in_background(std::mem::take(&mut self.writes), running);
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.run.state.lock().stage == Stage::Running {
            self.writes = self.run.end(self.run.decide_crash("its handler was cancelled"), None);
        }
        self.settle_in_background();
    }
}
