//! What a request does about the record that it finds under its key.

use std::time::Duration;

use super::end::{CANNOT_PASS, NO_REMEDY};
use crate::record::{Age, Fingerprint, Free, Open, Progress, RETURNED_STATUS, Record, Round, Status, Token};
use crate::rejection::Rejection;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Replay,
    Reject(Rejection),
    /// It depends on the record's remaining life.
    ReadLife,
    /// The record is this request's own claim, which was sent twice.
    Confirm,
    /// The key is free, and this is the round of its next attempt.
    Replace(Round),
    /// The attempt is abandoned, and this request goes on with it.
    TakeOver,
}

pub(crate) struct Claimant<'a> {
    pub(crate) token: Token,
    pub(crate) is_same_request: &'a (dyn Fn(&Fingerprint) -> bool + Sync),
    pub(crate) takes_steps: bool,
    pub(crate) may_rerun: bool,
}

pub(crate) fn action(record: &Record<'_>, life: Option<Duration>, claimant: &Claimant<'_>) -> Action {
    let if_same = |fingerprint, action| match (claimant.is_same_request)(fingerprint) {
        true => action,
        false => Action::Reject(Rejection::KeyReused),
    };
    match record {
        Record::Answered(answered) => if_same(&answered.fingerprint, Action::Replay),
        Record::Returned(returned) => if_same(&returned.fingerprint, Action::Replay),
        Record::NotStored(answered) => {
            if_same(&answered.fingerprint, Action::Reject(Rejection::ResponseNotStored { status: answered.answer }))
        }
        Record::Open(open) if open.token == claimant.token => Action::Confirm,
        Record::Open(open) => on_open(open, life, claimant),
        Record::Free(free) => on_free(free, life, claimant),
        Record::Marker(_) => Action::Replace(Round::FIRST),
        Record::Lock(_) => Action::Reject(Rejection::RecordUnreadable),
    }
}

fn on_free(free: &Free, life: Option<Duration>, claimant: &Claimant<'_>) -> Action {
    let is_same = (claimant.is_same_request)(&free.fingerprint);
    match (free.bound_above, life) {
        (Some(_), None) if !is_same => Action::ReadLife,
        (Some(bound_above), Some(life)) if !is_same && life > bound_above => Action::Reject(Rejection::KeyReused),
        _ => replace(free.round, is_same),
    }
}

fn replace(round: Round, is_same_request: bool) -> Action {
    // The keys of version 1 do not depend on the request, so no other request may get them.
    Action::Replace(if is_same_request { round } else { round.max(Round::FIRST) })
}

fn on_open(open: &Open, life: Option<Duration>, claimant: &Claimant<'_>) -> Action {
    let is_same = (claimant.is_same_request)(&open.fingerprint);
    let Some(life) = life else {
        return if is_same || open.is_blank() { Action::ReadLife } else { Action::Reject(Rejection::KeyReused) };
    };
    let is_abandoned = open.is_abandoned(life);
    match &open.progress {
        // No step has started, and the swap keeps its owner from starting one.
        _ if open.is_blank() && is_abandoned && claimant.takes_steps => replace(open.round, is_same),
        _ if !is_same => Action::Reject(Rejection::KeyReused),
        _ if !is_abandoned => Action::Reject(Rejection::InProgress),
        Some(progress) if claimant.takes_steps && !progress.has_expired(age_of(open, progress, life)) => {
            Action::TakeOver
        }
        None if claimant.may_rerun && !claimant.takes_steps => Action::TakeOver,
        Some(_) | None => Action::Reject(Rejection::OutcomeUnknown),
    }
}

/// What to tell a request that cannot run, if the record shows that the same one has run before.
pub(crate) fn earlier_run(
    record: &Record<'_>,
    is_abandoned: bool,
    is_same: impl Fn(&Fingerprint) -> bool,
) -> Option<Rejection> {
    let (fingerprint, rejection) = match record {
        Record::Answered(first) => (&first.fingerprint, Rejection::AlreadyAnswered { status: first.answer.status }),
        Record::Returned(first) => (&first.fingerprint, Rejection::AlreadyAnswered { status: RETURNED_STATUS }),
        Record::NotStored(first) => (&first.fingerprint, Rejection::AlreadyAnswered { status: first.answer }),
        Record::Open(open) if !is_abandoned => (&open.fingerprint, Rejection::InProgress),
        Record::Open(open) if !open.is_blank() => (&open.fingerprint, Rejection::OutcomeUnknown),
        Record::Open(_) | Record::Free(_) | Record::Marker(_) | Record::Lock(_) => return None,
    };
    is_same(fingerprint).then_some(rejection)
}

/// What to tell a caller who asks what became of its key. False means that nothing is known to have run.
pub(crate) fn has_answer(record: &Record<'_>, is_abandoned: bool) -> Result<bool, Rejection> {
    match record {
        Record::Answered(_) => Ok(true),
        Record::Returned(_) => Err(Rejection::AlreadyAnswered { status: RETURNED_STATUS }),
        Record::NotStored(first) => Err(Rejection::ResponseNotStored { status: first.answer }),
        Record::Open(_) if !is_abandoned => Err(Rejection::InProgress),
        Record::Open(open) if !open.is_blank() => Err(Rejection::OutcomeUnknown),
        // A provider may have been called.
        Record::Free(Free { bound_above: Some(_), .. }) => Err(Rejection::OutcomeUnknown),
        Record::Open(_) | Record::Free(_) | Record::Marker(_) => Ok(false),
        Record::Lock(_) => Err(Rejection::RecordUnreadable),
    }
}

/// Why no retry is expected to finish an abandoned attempt. `None` if one is.
pub(crate) fn why_unknown(open: &Open, life: Duration) -> Option<&'static str> {
    let Some(progress) = &open.progress else {
        return Some(match open.status {
            Status::Running => "its server has died, or has lost the store",
            Status::Ended | Status::Stuck => "its handler has failed after the effect may have started",
        });
    };
    let age = age_of(open, progress, life);
    match progress.steps.last().and_then(|step| step.doubt()) {
        _ if progress.has_expired(age) => Some("no retry has finished it within its ttl"),
        Some(doubt) if !doubt.is_resolvable(age) => Some(NO_REMEDY),
        _ if !progress.can_finish(age) => Some("the value of a step could not be stored"),
        _ => (open.status == Status::Stuck).then_some(CANNOT_PASS),
    }
}

/// The age of an abandoned attempt whose record has `life` left.
pub(crate) fn age_of(open: &Open, progress: &Progress, life: Duration) -> Age {
    progress.age + open.retention.saturating_sub(life)
}
