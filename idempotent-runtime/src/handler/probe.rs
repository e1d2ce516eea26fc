//! Where a user's test can crash a handler, and hears of its mistakes. Without the feature `testing`, nothing does.

use std::time::Duration;

use crate::engine::Run;
use crate::machine::Stopped;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Point {
    Before,
    /// The step's start is recorded, and it has had no effect yet.
    Inside,
    /// It has had its effect, and the handler has not got its value.
    After,
}

#[cfg(feature = "testing")]
pub(crate) trait Probe: Send + Sync {
    /// If it does, it gives the lag after which the retry comes.
    fn crashes_at(&self, step: &str, point: Point, lag: Duration) -> Option<Duration>;

    fn hear(&self, mistake: &str);
}

#[cfg(feature = "testing")]
tokio::task_local! {
    /// Watches the handlers in this task.
    pub(crate) static PROBE: std::sync::Arc<dyn Probe>;
}

/// `lag` is for how long a crash in this step keeps a retry waiting.
#[cfg_attr(not(feature = "testing"), expect(unused_variables))]
pub(super) fn pass(run: &Run, step: &str, point: Point, lag: Duration) -> Result<(), Stopped> {
    #[cfg(feature = "testing")]
    if let Ok(Some(lag)) =
        PROBE.try_with(|probe| run.ask(|attempt| attempt.claim()).and_then(|_| probe.crashes_at(step, point, lag)))
    {
        return Err(run.tell(|attempt, _| attempt.kill(lag)));
    }
    Ok(())
}

/// A mistake that the run survives, and that a test must not.
#[cfg_attr(not(feature = "testing"), expect(unused_variables))]
pub(crate) fn report(run: Option<&Run>, mistake: &str) {
    tracing::error!("{mistake}");
    #[cfg(feature = "testing")]
    {
        assert!(!run.is_some_and(Run::is_alone), "{mistake}");
        let _ = PROBE.try_with(|probe| probe.hear(mistake));
    }
}
