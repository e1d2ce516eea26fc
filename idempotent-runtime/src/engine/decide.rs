//! The decisions: what a record means for a request, and what a handler's end does to its key.
//! No I/O, no clock.

use std::time::Duration;

use crate::fingerprint::Fingerprint;
use crate::record::{Record, Token};
use crate::rejection::Refusal;

/// What a request does about the record that it found under its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// The record is this request's own claim, which was sent twice.
    Mine,
    /// The key is free, under a marker.
    Replace,
    /// Run after an unknown outcome, if the record's lease has not come back to life.
    TakeOver {
        retention: Duration,
    },
    Replay,
    /// The verdict depends on the record's remaining life.
    ReadLife,
    Refuse(Refusal),
}

pub(super) struct Claimant {
    pub(super) token: Token,
    pub(super) fingerprint: Fingerprint,
    pub(super) may_rerun: bool,
}

pub(super) fn verdict(record: &Record<'_>, life: Option<Duration>, claimant: &Claimant) -> Verdict {
    let differs = |fingerprint: &Fingerprint| *fingerprint != claimant.fingerprint;
    match record {
        Record::Freed { .. } => Verdict::Replace,
        Record::Lock { .. } => Verdict::Refuse(Refusal::RecordUnreadable),
        Record::Open(open) if differs(&open.fingerprint) => Verdict::Refuse(Refusal::KeyReused),
        Record::Answered { fingerprint, .. } | Record::NotStored { fingerprint, .. } if differs(fingerprint) => {
            Verdict::Refuse(Refusal::KeyReused)
        }
        Record::Answered { .. } => Verdict::Replay,
        Record::NotStored { status, .. } => Verdict::Refuse(Refusal::ResponseNotStored { status: *status }),
        Record::Open(open) if open.token == claimant.token => Verdict::Mine,
        Record::Open(open) => match life.map_or(open.ended.then_some(true), |life| Some(open.is_unknown(life))) {
            None => Verdict::ReadLife,
            Some(false) => Verdict::Refuse(Refusal::InProgress),
            Some(true) if claimant.may_rerun => Verdict::TakeOver { retention: open.retention() },
            Some(true) => Verdict::Refuse(Refusal::OutcomeUnknown),
        },
    }
}

/// What a handler's answer does to its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The answer is stored, and retries get it.
    Stored,
    /// Nothing happened, and a retry runs the handler.
    Freed,
    /// The effect may have happened. Retries get `outcome_unknown`, unless the route reruns.
    Unknown,
}

/// What the handler last said of its effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Effect {
    #[default]
    Unstated,
    Started,
    None,
}

pub(crate) fn outcome(status: u16, effect: Effect, derived_key: bool, classified: Option<Outcome>) -> Outcome {
    let invites_retry = match status {
        500.. | 401 | 403 | 408 | 409 | 423 | 425 | 429 => true,
        // The caller cannot pick another derived key for a corrected request.
        400.. => derived_key,
        _ => false,
    };
    let outcome = classified.unwrap_or(if invites_retry { Outcome::Freed } else { Outcome::Stored });
    match (effect, outcome) {
        (Effect::None, _) => Outcome::Freed,
        (Effect::Started, Outcome::Freed) => Outcome::Unknown,
        _ => outcome,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Open;

    const RETENTION: Duration = Duration::from_secs(100);
    const CLAIMANT: Claimant = Claimant { token: Token([1; 16]), fingerprint: Fingerprint([1; 32]), may_rerun: false };

    fn open(token: u8, fingerprint: u8, ended: bool) -> Record<'static> {
        Record::Open(Open {
            token: Token([token; 16]),
            fingerprint: Fingerprint([fingerprint; 32]),
            ended,
            retention_ms: 100_000,
            started_ms: 0,
            client_key: "k",
            method: "POST",
            path: "/",
        })
    }

    #[test]
    fn a_lease_has_lapsed_once_only_the_retention_is_left() {
        let at = |life| verdict(&open(2, 1, false), life, &CLAIMANT);
        assert_eq!(at(None), Verdict::ReadLife);
        assert_eq!(at(Some(RETENTION + Duration::from_millis(1))), Verdict::Refuse(Refusal::InProgress));
        assert_eq!(at(Some(RETENTION)), Verdict::Refuse(Refusal::OutcomeUnknown));
    }

    #[test]
    fn only_the_same_request_may_take_over() {
        let rerun = Claimant { may_rerun: true, ..CLAIMANT };
        assert_eq!(verdict(&open(2, 1, true), None, &rerun), Verdict::TakeOver { retention: RETENTION });
        assert_eq!(verdict(&open(2, 2, true), None, &rerun), Verdict::Refuse(Refusal::KeyReused));
    }

    #[test]
    fn a_claim_recognises_its_own_token() {
        assert_eq!(verdict(&open(1, 1, false), None, &CLAIMANT), Verdict::Mine);
    }

    #[test]
    fn only_statuses_that_invite_a_retry_free_the_key() {
        let freed = |derived| {
            (100..600).filter(move |&status| outcome(status, Effect::Unstated, derived, None) == Outcome::Freed)
        };
        assert!(freed(false).eq([401, 403, 408, 409, 423, 425, 429].into_iter().chain(500..600)));
        assert!(freed(true).eq(400..600));
    }

    #[test]
    fn no_effect_beats_the_hook_and_the_hook_beats_the_status() {
        assert_eq!(outcome(200, Effect::None, false, Some(Outcome::Stored)), Outcome::Freed);
        assert_eq!(outcome(500, Effect::Started, false, Some(Outcome::Stored)), Outcome::Stored);
        assert_eq!(outcome(400, Effect::Unstated, false, Some(Outcome::Freed)), Outcome::Freed);
    }

    #[test]
    fn nothing_but_no_effect_frees_a_key_once_the_effect_has_started() {
        assert_eq!(outcome(500, Effect::Started, false, None), Outcome::Unknown);
        assert_eq!(outcome(400, Effect::Started, false, Some(Outcome::Freed)), Outcome::Unknown);
        assert_eq!(outcome(402, Effect::Started, false, None), Outcome::Stored);
    }
}
