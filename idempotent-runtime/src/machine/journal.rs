//! A payment's steps as one run meets them, and what that run may do about each.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashSet;

use super::seen::why_stuck;
use crate::key::StorageKey;
use crate::record::{Age, Doubt, Progress, Remedies, Step, Time, Token, page_key};
use crate::rejection::Rejection;

/// A payment whose steps take no more than this is cheaper to write whole each time.
const SMALL_PAYMENT: usize = 4 << 10;
/// In a larger one, the steps move from the record to a page once they take this much.
const SMALLEST_PAGE: usize = 768;

#[derive(Default)]
pub(super) struct Journal {
    /// Its age is that at `written`.
    progress: Progress,
    /// The recorded steps that this run has yet to meet.
    unmet: VecDeque<Step>,
    /// Of all the steps that this run has met, also those that were not done.
    names: HashSet<String>,
    has_met_doubt: bool,
    /// The doubt that earlier tries had left, while this run tries the step again.
    earlier_doubt: Option<Doubt>,
    starts_over: bool,
    /// Whether this run has done what the record did not show.
    has_added: bool,
    value_bytes: usize,
    /// Where this run's next page goes.
    next_page: Option<(Token, u32)>,
    /// Until the next step, after a page has failed.
    skips_page: bool,
}

/// What a run does about a step that it has come to.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Meeting {
    /// It gives the handler this recorded value.
    Finished(Bytes),
    /// It asks the provider. The age is that of the question.
    Ask(Age),
    Try,
}

impl Journal {
    /// `paged` are the steps that lie in pages.
    pub(super) fn new(progress: Progress, paged: Vec<Step>) -> Self {
        let unmet: VecDeque<Step> = paged.into_iter().chain(progress.steps.iter().cloned()).collect();
        Self { value_bytes: unmet.iter().map(Step::size).sum(), unmet, progress, ..Self::default() }
    }

    /// For a record that is written now.
    pub(super) fn progress(&self, now: Time) -> Progress {
        Progress { age: self.age(now), written: Some(now), lease: Duration::ZERO, ..self.progress.clone() }
    }

    fn age(&self, now: Time) -> Age {
        self.progress.age + now.saturating_sub(self.progress.written.unwrap_or(now))
    }

    /// Two steps of one name would share a provider key, and the provider would drop the second.
    pub(super) fn use_name(&mut self, name: &str) -> Result<(), Rejection> {
        let twice = || Rejection::misconfigured(format_args!("two steps are named {name:?}; give each its own name"));
        self.names.insert(name.into()).then_some(()).ok_or_else(twice)
    }

    /// A read has no `remedies`.
    pub(super) fn meet(&mut self, name: &str, remedies: Option<Remedies>, now: Time) -> Result<Meeting, Rejection> {
        if self.has_met_doubt {
            return Err(if self.why_stuck(now).is_none() { Rejection::Unavailable } else { Rejection::OutcomeUnknown });
        }
        let age = self.age(now);
        let (recorded, is_effect) = match (self.unmet.front(), &self.progress.doubt) {
            (Some(step), _) => (&step.name, step.is_effect),
            (None, Some(doubt)) => (&doubt.name, true),
            (None, None) => return Ok(Meeting::Try),
        };
        if remedies.is_none() && is_effect && self.progress.predates_reads {
            return Ok(Meeting::Try);
        }
        if recorded != name || is_effect != remedies.is_some() {
            tracing::error!(met = name, recorded, "a handler has met another step than the recorded one");
            return Err(Rejection::OutcomeUnknown);
        }
        if let Some(step) = self.unmet.pop_front() {
            return step.value.map(Meeting::Finished).ok_or(Rejection::OutcomeUnknown);
        }
        let (Some(doubt), Some(remedies)) = (&mut self.progress.doubt, remedies) else { return Ok(Meeting::Try) };
        (self.has_met_doubt, doubt.remedies) = (true, remedies);
        match remedies.can_ask {
            true => Ok(Meeting::Ask(age)),
            false if doubt.is_repeatable(age) => Ok(Meeting::Try),
            false => Err(Rejection::OutcomeUnknown),
        }
    }

    /// Whether the step in doubt may run again, now that its provider has not found it.
    pub(super) fn after_not_found(&self, asked: Age, lag: Duration, now: Time) -> Result<(), Rejection> {
        let has_waited = |ended: Duration| asked.at_least >= ended.saturating_add(lag);
        match &self.progress.doubt {
            // Providers lag, so "not found" just after a try proves nothing.
            Some(doubt) if doubt.is_repeatable(self.age(now)) || doubt.last_try_ended.is_some_and(has_waited) => Ok(()),
            _ => Err(Rejection::InProgress),
        }
    }

    /// Puts the step in doubt, for as long as it is tried. Says whether an earlier try is in doubt.
    pub(super) fn begin_try(&mut self, name: &str, remedies: Remedies, now: Time) -> bool {
        self.earlier_doubt = self.progress.doubt.take();
        let first_try_began = self.earlier_doubt.as_ref().map_or(self.age(now).at_most, |doubt| doubt.first_try_began);
        self.progress.doubt = Some(Doubt { name: name.into(), first_try_began, last_try_ended: None, remedies });
        self.has_met_doubt = true;
        self.earlier_doubt.is_some()
    }

    /// This try is known to have done nothing.
    pub(super) fn undo_try(&mut self) {
        self.progress.doubt = self.earlier_doubt.take();
        self.has_met_doubt = self.progress.doubt.is_some();
    }

    pub(super) fn leave_in_doubt(&mut self, now: Time) {
        self.progress.end_try(self.age(now));
        self.has_added = true;
    }

    pub(super) fn finish(&mut self, step: Step) {
        // A read in front of steps that predate reads has no place among them.
        if !step.is_effect && !self.is_settled() {
            return;
        }
        self.value_bytes += step.size();
        self.progress.steps.push(step);
        (self.progress.doubt, self.has_met_doubt, self.has_added, self.skips_page) = (None, false, true, false);
    }

    /// The steps that should move to a page before the record is written again.
    pub(super) fn page(&mut self) -> Option<(StorageKey, &[Step])> {
        if self.skips_page || self.value_bytes + 16 * self.names.len() <= SMALL_PAYMENT {
            return None;
        }
        // One that lacks its value stays where an operator can give it.
        let steps = self.progress.steps.split(|step| step.value.is_none()).next()?;
        let size: usize = steps.iter().map(|step| step.name.len() + step.size()).sum();
        let (series, index) = *self.next_page.get_or_insert_with(|| (Token::random(), 0));
        (size >= SMALLEST_PAGE).then(|| (page_key(series, index), steps))
    }

    /// The page of this many steps is written.
    pub(super) fn paged(&mut self, steps: usize) {
        let (Some((series, index)), Progress { pages, steps: later, .. }) = (&mut self.next_page, &mut self.progress)
        else {
            return;
        };
        pages.has_effect |= later.drain(..steps).any(|step| step.is_effect);
        *index += 1;
        pages.series.pop_if(|(last, _)| last == series);
        pages.series.push((*series, *index));
    }

    /// Its steps stay in the record. The page may still land, so its series ends.
    pub(super) fn not_paged(&mut self) {
        (self.next_page, self.skips_page) = (None, true);
    }

    /// For a store that will not take the record with them.
    pub(super) fn forget_values(&mut self) {
        self.progress.steps.iter_mut().filter(|step| step.size() >= SMALLEST_PAGE).for_each(|step| step.value = None);
    }

    pub(super) fn set_starts_over(&mut self, starts_over: bool) {
        self.starts_over = starts_over;
    }

    pub(super) fn starts_over(&self) -> bool {
        self.starts_over
    }

    pub(super) fn value_bytes(&self) -> usize {
        self.value_bytes
    }

    pub(super) fn has_added(&self) -> bool {
        self.has_added
    }

    pub(super) fn is_blank(&self) -> bool {
        self.progress.is_blank()
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.progress.doubt.is_some()
    }

    pub(super) fn has_met_doubt(&self) -> bool {
        self.has_met_doubt
    }

    /// Whether the run has got past every recorded step.
    pub(super) fn is_settled(&self) -> bool {
        self.unmet.is_empty() && !self.is_in_doubt()
    }

    pub(super) fn why_stuck(&self, now: Time) -> Option<&'static str> {
        why_stuck(&self.progress, self.age(now))
    }
}
