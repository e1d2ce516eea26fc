//! What a handler holds of its own run, under any front end.

mod attempt;
mod meet;
pub(crate) mod probe;
mod step;
mod step_future;
mod steps;
#[cfg(feature = "postgres")]
mod transaction;
pub(crate) mod value;

use std::sync::Arc;

pub use self::attempt::Attempt;
pub use self::step::Step;
pub(crate) use self::step::{NoLookUp, NoProof, Plan};
pub use self::step_future::StepFuture;
pub use self::steps::Steps;
use crate::engine::Run;
use crate::rejection::Rejection;

/// The run that the attribute has left in a request's extensions.
pub(crate) fn run_of_route(found: Option<&Arc<Run>>) -> Result<Arc<Run>, Rejection> {
    let missing = || Rejection::misconfigured("a handler that takes `Attempt` or `Steps` needs `#[idempotent]`");
    found.cloned().ok_or_else(missing)
}
