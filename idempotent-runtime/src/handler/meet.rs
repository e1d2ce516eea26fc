//! What every kind of step does at its start and at its end.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::probe::{self, Point};
use super::value;
use crate::engine::Run;
use crate::machine::{Meeting, Stopped};
use crate::record::{Remedies, Step};
use crate::rejection::Rejection;

/// Gives the step's recorded value, or else what to do about it. A read has no `remedies`.
pub(super) fn meet<T: DeserializeOwned>(
    run: &Run,
    name: &str,
    remedies: Option<Remedies>,
) -> Result<Result<T, Meeting>, Stopped> {
    if remedies.is_some() {
        probe::pass(run, name, Point::Before, Duration::ZERO)?;
    }
    match run.tell(|attempt, now| attempt.meet(name, remedies, now))? {
        Meeting::Finished(value) => serde_json::from_slice(&value).map(Ok).map_err(|_| {
            // The cause is left out, because it may quote the value.
            tracing::error!(step = name, "a step's recorded value does not fit the type that it has now");
            run.tell(|attempt, now| attempt.stop(Rejection::OutcomeUnknown, now))
        }),
        meeting => Ok(Err(meeting)),
    }
}

/// Gives the value that the handler goes on with, and the step as it is recorded.
pub(super) fn finished<T: Serialize + DeserializeOwned>(run: &Run, name: &str, is_effect: bool, value: T) -> (T, Step) {
    let (value, json) = value::read_back(value);
    if json.is_none() {
        probe::report(Some(run), &value::complaint::<T>(format_args!("the value of the step {name:?}")));
    }
    (value, Step { name: name.into(), is_effect, value: json })
}

/// The same, and has the step go with the next write.
pub(super) fn finish<T: Serialize + DeserializeOwned>(run: &Run, name: &str, is_effect: bool, value: T) -> T {
    let (value, step) = finished(run, name, is_effect, value);
    run.tell(|attempt, _| attempt.finish(step));
    value
}

/// The engine drops a handler that is stopped, which gets no error that it could swallow.
pub(super) async fn unless_stopped<T>(ended: Result<T, Stopped>) -> T {
    match ended {
        Ok(result) => result,
        Err(Stopped) => std::future::pending().await,
    }
}
