//! What a handler's end does to its key.

use super::journal::Standing;
use crate::rejection::Rejection;

pub(super) const NO_REMEDY: &str = "a step is in doubt, and can be neither looked up nor repeated";
pub(super) const CANNOT_PASS: &str =
    "a retry could not get past the steps: a check before them fails, or a name or a type does not fit";

/// What a handler's answer does to its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The answer is stored, and retries get it.
    Stored,
    /// Nothing happened, and a retry runs the handler.
    Freed,
    /// The effect may have happened. Retries get `outcome_unknown`, unless the route reruns.
    Unknown,
}

/// How a run ended, in terms that every front end shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Meaning {
    pub(crate) tone: Tone,
    pub(crate) advice: Advice,
    /// The application's own verdict, which comes before the advice.
    pub(crate) classified: Option<Outcome>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tone {
    Success,
    ClientError,
    ServerError,
    /// The error of a plain function. It is never replaced, and it can start over.
    Failure,
}

/// What an answer says about a retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Advice {
    /// It is the answer to every retry.
    Final,
    /// It invites a retry.
    Retry,
    /// The request is wrong, and its caller cannot pick another key for a corrected one.
    Correct,
    /// The provider has declined, and the caller cannot pick another key for another card.
    Declined { invites_retry: bool },
    /// An upstream was asked, and did not say what it did.
    Unsure,
    /// The handler did not choose its end.
    Crashed,
}

/// What the handler last said of its effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Effect {
    #[default]
    Unstated,
    Started,
    None,
}

/// What the earlier attempts under a key have left to this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Inheritance {
    Nothing,
    /// A provider may have been called, so the key is bound to its request.
    Binding,
    /// An unknown outcome, or steps.
    Attempt,
}

/// What is known of a run that has ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Facts {
    pub(crate) meaning: Meaning,
    pub(crate) effect: Effect,
    pub(crate) has_used_provider_key: bool,
    pub(crate) inheritance: Inheritance,
    /// Only if the handler takes `Steps`.
    pub(crate) steps: Option<Standing>,
}

/// What the key becomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Store,
    /// As the claim found it.
    Restore,
    /// Free for the same request, under the same provider keys.
    Bind,
    /// Free for any request, under new provider keys.
    NextRound,
    Unknown,
    KeepSteps,
}

impl Meaning {
    pub(crate) const CRASH: Self = Self { tone: Tone::ServerError, advice: Advice::Crashed, classified: None };
}

/// Also gives the rejection that the client gets in place of the handler's answer, if any.
pub(crate) fn end(facts: Facts) -> (End, Option<Rejection>) {
    let Some(steps) = facts.steps else { return (without_steps(facts), None) };
    let Meaning { tone, advice, classified } = facts.meaning;
    let unless_server_error =
        |rejection| (End::KeepSteps, matches!(tone, Tone::Success | Tone::ClientError).then_some(rejection));
    match steps {
        Standing::InDoubt { can_finish: true, .. } => unless_server_error(Rejection::Unavailable),
        Standing::InDoubt { can_finish: false, .. } | Standing::NotAllMet => {
            unless_server_error(Rejection::OutcomeUnknown)
        }
        // Recorded steps have had provider keys, even if this run has only read their values.
        Standing::Settled { starts_over: true, any_recorded } if matches!(tone, Tone::ClientError | Tone::Failure) => {
            (if any_recorded || facts.has_used_provider_key { End::NextRound } else { End::Restore }, None)
        }
        // Every effect is inside a step, so nothing has happened.
        Standing::Settled { any_recorded: false, .. } => match without_steps(facts) {
            End::Unknown | End::Bind => (End::Restore, None),
            end => (end, None),
        },
        Standing::Settled { any_recorded: true, .. } => match (classified, advice) {
            (_, Advice::Crashed) | (Some(Outcome::Freed | Outcome::Unknown), _) => (End::KeepSteps, None),
            (None, Advice::Retry | Advice::Unsure | Advice::Declined { invites_retry: true }) => (End::KeepSteps, None),
            (Some(Outcome::Stored), _) | (None, Advice::Final | Advice::Correct | Advice::Declined { .. }) => {
                (End::Store, None)
            }
        },
    }
}

/// Why this end leaves the outcome unknown, if it does. `is_stuck` is for a client that is told so.
pub(crate) fn why_end_is_unknown(facts: Facts, end: End, is_stuck: bool) -> Option<&'static str> {
    // Its client is asked to retry, but a check in front of the step will probably fail again.
    let has_turned_back = matches!(facts.steps, Some(Standing::InDoubt { is_met: false, .. }))
        && matches!(facts.meaning.tone, Tone::Success | Tone::ClientError);
    Some(match (end, facts.meaning.advice, facts.meaning.classified) {
        (End::KeepSteps, ..) if matches!(facts.steps, Some(Standing::InDoubt { can_finish: false, .. })) => NO_REMEDY,
        (End::KeepSteps, ..) if is_stuck || has_turned_back => CANNOT_PASS,
        (End::Unknown, Advice::Crashed, _) => "its handler has ended in a 500 that it did not choose",
        (End::Unknown, _, Some(Outcome::Unknown)) => "the `classify` hook says so",
        (End::Unknown, Advice::Unsure, None) => "its handler has answered 502 or 504",
        (End::Unknown, ..) => "its handler has failed after `effect_started()`",
        _ => return None,
    })
}

fn without_steps(Facts { meaning, effect, has_used_provider_key, inheritance, .. }: Facts) -> End {
    let retry = match effect {
        Effect::Started => End::Unknown,
        _ if has_used_provider_key && inheritance != Inheritance::Attempt => End::Bind,
        _ => End::Restore,
    };
    match (meaning.advice, effect, meaning.classified) {
        (Advice::Crashed, ..) => End::Unknown,
        // It speaks for this try alone, and an earlier one may have used the same provider keys.
        (_, Effect::None, _) if has_used_provider_key && inheritance == Inheritance::Nothing => End::NextRound,
        (_, Effect::None, _) => End::Restore,
        (_, _, Some(Outcome::Stored)) => End::Store,
        (_, _, Some(Outcome::Unknown)) => End::Unknown,
        (_, _, Some(Outcome::Freed)) => retry,
        (Advice::Unsure, ..) => End::Unknown,
        (Advice::Declined { .. }, ..) if has_used_provider_key => End::NextRound,
        (Advice::Declined { .. }, ..) => End::Restore,
        (Advice::Retry, ..) => retry,
        (Advice::Correct, Effect::Started, _) => End::Store,
        (Advice::Correct, ..) => End::Restore,
        (Advice::Final, ..) => End::Store,
    }
}
