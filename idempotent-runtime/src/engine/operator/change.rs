//! What a resolution or an erasure makes of a record.

use std::time::Duration;

use bytes::Bytes;

use super::inspection::resolved_attempt;
use super::{Inspection, KeyState, ResolveError};
use crate::engine::decide::age_of;
use crate::engine::terms::at_least_a_day;
use crate::key::StorageKey;
use crate::record::{
    Answer, Answered, Audit, Blob, Details, Free, LONGEST_NAME, LONGEST_NOTE, Open, Progress, RETURNED_STATUS, Record,
    Resolved, Status, Step, StepState, Token, Undo, now_ms, shortened,
};
use crate::store::Entry;

const MAX_RESOLUTIONS: usize = 16;

/// What an operator has found out. Values are JSON.
pub(crate) enum Finding<'a> {
    DidNotHappen { step: Option<&'a str> },
    StepFinished { step: &'a str, value: &'a [u8] },
    Resume,
    Answered(Answer<'a>),
    Returned(&'a [u8]),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Signature {
    pub(crate) by: String,
    pub(crate) reason: String,
    /// Whether it replaces the last resolution.
    pub(crate) amends: bool,
}

/// A compare-and-set on a key that has been inspected.
pub(crate) struct Change {
    pub(super) key: StorageKey,
    pub(super) expected: Bytes,
    pub(super) max_life: Option<Duration>,
    /// Not yet sealed.
    pub(super) new: Entry,
}

impl Change {
    pub(crate) fn resolving(seen: &Inspection, finding: Finding<'_>, signed: &Signature) -> Result<Self, ResolveError> {
        let refusal = || if signed.amends { ResolveError::NotAmendable } else { ResolveError::NotUnknown };
        let (entry, record) = seen.entry.as_ref().zip(seen.record()).ok_or_else(refusal)?;
        let attempt = match (&record, seen.state()) {
            (_, KeyState::InProgress(_)) => None,
            // Under a new token, so that a frozen retry cannot go on with the mistake.
            _ if signed.amends => resolved_attempt(&record).map(|attempt| Open { token: Token::random(), ..attempt }),
            (Record::Open(open), KeyState::Unknown(_) | KeyState::Unfinished(_)) => Some(aged(open, entry.life)),
            _ => None,
        };
        let attempt = attempt.ok_or_else(refusal)?;

        let mut resolutions = record.audit().map(|audit| audit.resolutions.clone()).unwrap_or_default();
        resolutions.drain(..resolutions.len().saturating_sub(MAX_RESOLUTIONS - 1));
        resolutions.push(signed.sign(&finding));
        let undo = attempt.encode();
        let audit = |steps| Some(Box::new(Audit { resolutions, undo: Some(Undo { attempt: undo, steps }) }));
        // The swap fails if the owner's lease has come back to life.
        let max_life = if let Record::Open(open) = &record { Some(open.retention) } else { None };
        Ok(Self { key: seen.key(), expected: entry.value.clone(), max_life, new: resolved(attempt, finding, audit)? })
    }

    /// Leaves the status, and the fingerprint by which a retry is still known.
    pub(crate) fn erasing(seen: &Inspection) -> Result<Self, ResolveError> {
        let (entry, record) = seen.entry.as_ref().zip(seen.record()).ok_or(ResolveError::NotAnswered)?;
        let (fingerprint, round, answer) = match record {
            Record::Answered(first) => (first.fingerprint, first.round, first.answer.status),
            Record::Returned(first) => (first.fingerprint, first.round, RETURNED_STATUS),
            Record::NotStored(first) => (first.fingerprint, first.round, first.answer),
            _ => return Err(ResolveError::NotAnswered),
        };
        let value = Record::NotStored(Answered { fingerprint, round, answer, audit: None }).encode();
        Ok(Self { key: seen.key(), expected: entry.value.clone(), max_life: None, new: Entry { value, ..*entry } })
    }

    /// What the key will hold.
    #[cfg(feature = "cli")]
    pub(crate) fn outcome(&self) -> Inspection {
        Inspection::new(self.key, Some(self.new.clone()), &Default::default())
    }
}

impl Signature {
    fn sign(&self, finding: &Finding<'_>) -> Resolved {
        let finding = match finding {
            Finding::DidNotHappen { step: None } => "did not happen".into(),
            Finding::DidNotHappen { step: Some(step) } => format!("step {step:?} did not happen"),
            Finding::StepFinished { step, .. } => format!("step {step:?} has finished"),
            Finding::Resume => "may be resumed".into(),
            Finding::Answered(answer) => format!("answered {}", answer.status),
            Finding::Returned(_) => "returned a value".into(),
        };
        Resolved {
            at_ms: now_ms(),
            by: shortened(&self.by, LONGEST_NAME).into(),
            reason: shortened(&self.reason, LONGEST_NOTE).into(),
            finding: if self.amends { format!("amended: {finding}") } else { finding },
        }
    }
}

/// An abandoned attempt, as of now.
fn aged(open: &Open, life: Duration) -> Open {
    let progress = open.progress.as_ref().map(|progress| {
        let mut age = age_of(open, progress, life);
        // The operator may write or amend this much later, when the provider has forgotten its keys.
        age.at_most = age.at_most.saturating_add(open.retention);
        Progress { age, ..progress.clone() }
    });
    Open { progress, audit: None, ..open.clone() }
}

/// The round stays, so that the provider still catches a mistake. `audit` takes the number of steps that are left.
fn resolved(
    attempt: Open,
    finding: Finding<'_>,
    audit: impl FnOnce(usize) -> Option<Box<Audit>>,
) -> Result<Entry, ResolveError> {
    let Open { fingerprint, round, .. } = attempt;
    let is_plain_function = Details::decode(&attempt.details).is_ok_and(|details| details.method == Details::ONCE);
    let invalid = |remedy: &str| Err(ResolveError::Invalid(remedy.into()));
    let record = match (finding, attempt.progress.clone()) {
        (Finding::Answered(_), _) if is_plain_function => {
            return invalid("this key belongs to `once`; give its result or a step's value, and not an HTTP answer");
        }
        (Finding::Returned(_), _) if !is_plain_function => {
            return invalid("this key belongs to an HTTP route; give its answer, or name the step of the value");
        }
        (Finding::Answered(answer), _) => Record::Answered(Answered { fingerprint, round, answer, audit: audit(0) }),
        (Finding::Returned(value), _) => {
            Record::Returned(Answered { fingerprint, round, answer: Blob(value), audit: audit(0) })
        }
        (Finding::DidNotHappen { step: None }, None) => {
            Record::Free(Free { token: Token::random(), fingerprint, round, bound_above: None, audit: audit(0) })
        }
        (Finding::DidNotHappen { .. } | Finding::StepFinished { .. }, None) => return Err(ResolveError::NoStepInDoubt),
        (Finding::Resume, Some(progress)) if progress.can_pass(progress.age) => {
            return Ok(resumable(attempt, progress, audit));
        }
        (Finding::Resume, _) => return invalid("no retry could finish this key by itself; say what has happened"),
        (Finding::DidNotHappen { step }, Some(progress)) => {
            return Ok(resumable(attempt, without_doubt(progress, step)?, audit));
        }
        (Finding::StepFinished { step, value }, Some(progress)) => {
            return Ok(resumable(attempt, with_value(progress, step, value)?, audit));
        }
    };
    Ok(Entry { value: record.encode(), life: at_least_a_day(attempt.ttl) })
}

fn without_doubt(mut progress: Progress, name: Option<&str>) -> Result<Progress, ResolveError> {
    let is_named = |step: &mut Step| step.doubt().is_some() && name.is_none_or(|name| name == step.name);
    progress.steps.pop_if(is_named).ok_or(ResolveError::NoStepInDoubt)?;
    Ok(progress)
}

/// A value that the handler has recorded is a fact, and stays.
fn with_value(mut progress: Progress, name: &str, value: &[u8]) -> Result<Progress, ResolveError> {
    let mut lacking = progress.steps.iter_mut().filter(|step| !matches!(step.state, StepState::Finished(_)));
    let step = lacking.find(|step| step.name == name).ok_or(ResolveError::NoStepInDoubt)?;
    step.state = StepState::Finished(Bytes::copy_from_slice(value));
    Ok(progress)
}

fn resumable(attempt: Open, mut progress: Progress, audit: impl FnOnce(usize) -> Option<Box<Audit>>) -> Entry {
    progress.resumable_until = progress.age.at_least.saturating_add(at_least_a_day(attempt.ttl));
    let open = Open { status: Status::Ended, audit: audit(progress.steps.len()), progress: Some(progress), ..attempt };
    Entry { value: open.encode(), life: open.retention }
}
