//! From what the handler said, to what the key becomes and what the client gets.

use super::claim::Inheritance;
use super::journal::Journal;
use super::seen::CANNOT_PASS;
use crate::record::Time;
use crate::rejection::Rejection;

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
pub(crate) enum Said {
    Yes,
    /// A refusal that is the answer to every retry.
    No,
    /// The request is wrong or early, and its caller cannot pick another key for the next try.
    Wrong,
    /// The provider has declined, and the caller cannot pick another key for another card.
    Declined {
        invites_retry: bool,
    },
    /// A refusal that may not last, though a client need not read it so.
    NotNow,
    /// A refusal that tells its client to come back.
    Later,
    /// A server's error.
    Failed,
    /// The error of a plain function, which unlike a server's can start over.
    Erred,
    /// An upstream was asked, and did not say what it did.
    Unsure,
    /// The handler did not choose its end, for this cause.
    Crashed(&'static str),
}

/// What the handler last said of its effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Effect {
    #[default]
    Unstated,
    Started,
    None,
}

/// What the key becomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Becomes {
    Answered,
    AsFound,
    /// Free for the same request, under the same provider keys.
    Bound,
    /// Free for any request, under new provider keys.
    NextRound,
    Unfinished,
    /// With the cause.
    Unknown(&'static str),
    /// As it was found, by a claim that may yet land.
    Withdrawn,
    /// As a process would leave it that died, once this lag has passed.
    #[cfg(feature = "testing")]
    Abandoned(std::time::Duration),
}

/// What is known of a run that has ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Facts {
    pub(super) said: Said,
    /// The application's own verdict on the answer.
    pub(super) classified: Option<Outcome>,
    pub(super) effect: Effect,
    pub(super) has_used_provider_key: bool,
    pub(super) inheritance: Inheritance,
}

impl Said {
    fn is_error(self) -> bool {
        matches!(self, Self::Failed | Self::Erred | Self::Unsure | Self::Crashed(_))
    }

    fn can_start_over(self) -> bool {
        self == Self::Erred || self != Self::Yes && !self.is_error()
    }
}

impl Facts {
    /// Also gives what the client gets in place of the handler's answer, if anything.
    pub(super) fn with_steps(self, journal: &Journal, now: Time) -> (Becomes, Option<Rejection>) {
        let (said, stuck) = (self.said, journal.why_stuck(now));
        let kept = stuck.map_or(Becomes::Unfinished, Becomes::Unknown);
        if journal.is_settled() {
            return (self.with_settled_steps(journal).unwrap_or(kept), None);
        }
        let (is_in_doubt, was_turned_back) = (journal.is_in_doubt(), !journal.has_met_doubt());
        let asks_for_retry = matches!(said, Said::Later | Said::Declined { invites_retry: true });
        if said.is_error() || was_turned_back && asks_for_retry && stuck.is_none() {
            return (kept, None);
        }
        if !was_turned_back {
            tracing::warn!(
                "a handler's answer is not sent, because a step is in doubt; return a provider's verdict in `Ok`, \
                 from the step and from its `recover`"
            );
        }
        // A check in front of the steps will probably fail again.
        let becomes = if was_turned_back && stuck.is_none() { Becomes::Unknown(CANNOT_PASS) } else { kept };
        (becomes, Some(if is_in_doubt && stuck.is_none() { Rejection::Unavailable } else { Rejection::OutcomeUnknown }))
    }

    /// `None` keeps the steps.
    fn with_settled_steps(self, journal: &Journal) -> Option<Becomes> {
        if journal.starts_over() && self.said.can_start_over() {
            // Recorded steps have had provider keys, even if this run has only read their values.
            let has_used_keys = !journal.is_blank() || self.has_used_provider_key;
            return Some(if has_used_keys { Becomes::NextRound } else { Becomes::AsFound });
        }
        if journal.starts_over() && self.said == Said::Yes {
            tracing::warn!("`start_over()` has no effect, because the handler's answer is no 4xx and no error");
        }
        if journal.is_blank() {
            // Every effect is inside a step, so nothing has happened.
            return Some(match self.without_steps() {
                Becomes::Unknown(_) | Becomes::Bound => Becomes::AsFound,
                becomes => becomes,
            });
        }
        match (self.said, self.classified) {
            (Said::Crashed(_), _) => None,
            (_, Some(Outcome::Stored)) | (Said::Yes | Said::No | Said::Declined { invites_retry: false }, None) => {
                Some(Becomes::Answered)
            }
            _ => None,
        }
    }

    pub(super) fn without_steps(self) -> Becomes {
        let Self { said, classified, effect, has_used_provider_key, inheritance } = self;
        let retry = match effect {
            Effect::Started => Becomes::Unknown("its handler has failed after `effect_started()`"),
            _ if has_used_provider_key && inheritance != Inheritance::Attempt => Becomes::Bound,
            _ => Becomes::AsFound,
        };
        match (said, effect, classified) {
            (Said::Crashed(cause), ..) => Becomes::Unknown(cause),
            // It speaks for this try alone, and an earlier one may have used the same provider keys.
            (_, Effect::None, _) if has_used_provider_key && inheritance == Inheritance::Nothing => Becomes::NextRound,
            (_, Effect::None, _) => Becomes::AsFound,
            (_, _, Some(Outcome::Stored)) => Becomes::Answered,
            (_, _, Some(Outcome::Unknown)) => Becomes::Unknown("the `classify` hook says so"),
            (_, _, Some(Outcome::Freed)) => retry,
            (Said::Unsure, ..) => Becomes::Unknown("its handler has answered 502 or 504"),
            (Said::Declined { .. }, ..) if has_used_provider_key => Becomes::NextRound,
            (Said::NotNow | Said::Later | Said::Failed | Said::Erred, ..) => retry,
            (Said::Yes | Said::No, ..) | (Said::Wrong, Effect::Started, _) => Becomes::Answered,
            (Said::Declined { .. } | Said::Wrong, ..) => Becomes::AsFound,
        }
    }
}
