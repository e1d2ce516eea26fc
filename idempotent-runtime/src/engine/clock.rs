//! This server's clock. It is the system's at start-up, and runs on steadily from there, so a step of the
//! system's does not move it. In a test that pauses Tokio's time, it follows that.

use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

use crate::record::Time;

static START: LazyLock<(Instant, Time)> = LazyLock::new(|| {
    (Instant::from_std(std::time::Instant::now()), SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
});

pub(crate) fn now() -> Time {
    let ((start, time), now) = (*START, Instant::now());
    // Paused time can lie before the start.
    if now >= start { time + (now - start) } else { time.saturating_sub(start - now) }
}

pub(super) fn instant(time: Time) -> Instant {
    let (start, start_time) = *START;
    match time.checked_sub(start_time) {
        Some(since) => start + since,
        None => start.checked_sub(start_time - time).unwrap_or(start),
    }
}
