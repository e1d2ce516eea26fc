//! What a resolution or an erasure makes of a record.

use std::time::Duration;

use bytes::Bytes;

use super::inspection::resolved_attempt;
use super::{Inspection, KeyState, ResolveError};
use crate::machine::{Page, Seen, at_least_a_day, life_of_free_key, why_stuck};
use crate::record::{
    Answer, Answered, Audit, Blob, Details, Doubt, Free, LONGEST_NAME, LONGEST_NOTE, Open, Progress, Record, Resolved,
    Status, Step, Token, Undo, now_ms, shortened,
};
use crate::store::Entry;

const MAX_RESOLUTIONS: usize = 16;
const CANNOT_RESUME: &str = "no retry could finish this key by itself; say what has happened";
const OVERTAKEN: &str = "this payment has lost its lock, and another request may have done the same work, so its steps \
    cannot go on; settle them by hand, and give its answer";
const LOST_PAGES: &str = "its earlier steps cannot be read, so no retry could go on; give their secret, or its answer";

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
    pub(super) seen: Seen,
    /// Not yet sealed.
    pub(super) new: Entry,
    /// Those of its steps, as they are stored.
    pub(super) pages: Vec<Page>,
    /// For how long they are kept from now on, unless the steps have ended.
    pub(super) pages_life: Option<Duration>,
}

impl Change {
    pub(crate) fn resolving(key: &Inspection, finding: Finding<'_>, signed: &Signature) -> Result<Self, ResolveError> {
        let refusal = || if signed.amends { ResolveError::NotAmendable } else { ResolveError::NotUnknown };
        let (seen, record) = key.seen.as_ref().zip(key.record()).ok_or_else(refusal)?;
        let attempt = match key.state() {
            KeyState::InProgress(_) => None,
            // Under a new token, so that a frozen retry cannot go on with the mistake.
            _ if signed.amends => resolved_attempt(&record).map(|attempt| Open { token: Token::random(), ..attempt }),
            KeyState::Unknown(_) | KeyState::Unfinished(_) => seen.abandoned().map(for_later),
            _ => None,
        };
        let attempt = attempt.ok_or_else(refusal)?;

        let mut resolutions = record.audit().map(|audit| audit.resolutions.clone()).unwrap_or_default();
        resolutions.drain(..resolutions.len().saturating_sub(MAX_RESOLUTIONS - 1));
        resolutions.push(signed.sign(&finding));
        // An answer ends the steps, so their pages go. An amendment then needs them in the record.
        let is_answer = matches!(finding, Finding::Answered(_) | Finding::Returned(_));
        let has_pages = attempt.progress.as_ref().is_some_and(|progress| !progress.pages.series.is_empty());
        if has_pages && key.pages.is_none() && !is_answer {
            return Err(ResolveError::Invalid(LOST_PAGES.into()));
        }
        let (pages, paged) = key.pages.clone().unwrap_or_default();
        let undo =
            if is_answer && !pages.is_empty() { without_pages(attempt.clone(), &paged) } else { attempt.clone() };
        let audit = Some(Box::new(Audit { resolutions, undo: Some(Undo { attempt: undo.encode(), reserved: 0 }) }));
        let pages_life = (!is_answer).then(|| attempt.life_of_parts());
        Ok(Self { seen: seen.clone(), new: resolved(attempt, finding, audit)?, pages, pages_life })
    }

    /// Leaves the status, and the fingerprint by which a retry is still known.
    pub(crate) fn erasing(key: &Inspection) -> Result<Self, ResolveError> {
        let erased = key.record().and_then(|record| record.status_only());
        let (seen, erased) = key.seen.as_ref().zip(erased).ok_or(ResolveError::NotAnswered)?;
        let new = Entry { value: erased.encode(), life: seen.entry.life };
        Ok(Self { seen: seen.clone(), new, pages: Vec::new(), pages_life: None })
    }

    /// What the inspected key will hold.
    #[cfg(feature = "cli")]
    pub(crate) fn outcome(&self, key: &Inspection) -> Inspection {
        let (entry, opened) = (self.new.clone(), Ok(self.new.value.clone()));
        Inspection::new(key.key(), Some(Seen { entry, opened, ..self.seen }), key.pages.clone())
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

/// The operator may write or amend this much later, when the provider has forgotten its keys.
fn for_later(mut open: Open) -> Open {
    let ages = open.progress.iter_mut().map(|progress| &mut progress.age.at_most);
    ages.for_each(|age| *age = age.saturating_add(open.retention));
    Open { audit: None, ..open }
}

fn without_pages(mut open: Open, paged: &[Step]) -> Open {
    if let Some(progress) = open.progress.as_mut().filter(|progress| !progress.pages.series.is_empty()) {
        (progress.steps, progress.pages) = ([paged, &progress.steps].concat(), Default::default());
    }
    open
}

/// The round stays, so that the provider still catches a mistake.
fn resolved(attempt: Open, finding: Finding<'_>, audit: Option<Box<Audit>>) -> Result<Entry, ResolveError> {
    let Open { fingerprint, round, .. } = attempt;
    let is_plain_function = Details::decode(&attempt.details).is_ok_and(|details| details.method == Details::ONCE);
    let invalid = |remedy: &str| Err(ResolveError::Invalid(remedy.into()));
    let answered = Answered { fingerprint, round, answer: (), audit: audit.clone() };
    let record = match (finding, attempt.progress.as_deref().cloned()) {
        (Finding::Answered(_), _) if is_plain_function => {
            return invalid("this key belongs to `once`; give its result or a step's value, and not an HTTP answer");
        }
        (Finding::Returned(_), _) if !is_plain_function => {
            return invalid("this key belongs to an HTTP route; give its answer, or name the step of the value");
        }
        (Finding::Answered(answer), _) => Record::Answered(answered.with(answer)),
        (Finding::Returned(value), _) => Record::Returned(answered.with(Blob(value))),
        (Finding::DidNotHappen { step: None }, None) => {
            let free = Record::Free(Free { token: Token::random(), fingerprint, round, bound_above: None, audit });
            return Ok(Entry { value: free.encode(), life: life_of_free_key(round, attempt.ttl) });
        }
        (finding, Some(mut progress)) => {
            progress.resumable_until = progress.age.at_least.saturating_add(at_least_a_day(attempt.ttl));
            match finding {
                Finding::DidNotHappen { step } => take_doubt(&mut progress, step).map(drop)?,
                Finding::StepFinished { step, value } => give_value(&mut progress, step, value)?,
                _ if why_stuck(&progress, progress.age).is_some() => return invalid(CANNOT_RESUME),
                _ => {}
            }
            if attempt.status == Status::Overtaken && !progress.is_blank() {
                return invalid(OVERTAKEN);
            }
            let open = Open { status: Status::Ended, audit, progress: Some(Box::new(progress)), ..attempt };
            return Ok(Entry { value: open.encode(), life: open.retention });
        }
        (Finding::Resume, None) => return invalid(CANNOT_RESUME),
        (_, None) => return Err(ResolveError::NoStepInDoubt),
    };
    Ok(Entry { value: record.encode(), life: at_least_a_day(attempt.ttl) })
}

fn take_doubt(progress: &mut Progress, name: Option<&str>) -> Result<Doubt, ResolveError> {
    progress.doubt.take_if(|doubt| name.is_none_or(|name| name == doubt.name)).ok_or(ResolveError::NoStepInDoubt)
}

/// A value that the handler has recorded is a fact, and stays.
fn give_value(progress: &mut Progress, name: &str, value: &[u8]) -> Result<(), ResolveError> {
    let value = Some(Bytes::copy_from_slice(value));
    match progress.steps.iter_mut().find(|step| step.name == name && step.value.is_none()) {
        Some(step) => step.value = value,
        None => {
            let name = take_doubt(progress, Some(name))?.name;
            progress.steps.push(Step { name, is_effect: true, value });
        }
    }
    Ok(())
}
