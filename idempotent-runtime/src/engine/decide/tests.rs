//! The edges of the decisions. The end-to-end tests tell the rules as stories.

use std::time::Duration;

use bytes::Bytes;

use super::*;
use crate::record::{
    Age, Fingerprint, Free, Open, Progress, Record, Remedies, Round, Rules, Status, Step, StepState, Token,
};
use crate::rejection::Rejection;

const RETENTION: Duration = Duration::from_secs(1000);
const TTL: Duration = Duration::from_secs(100);
const MOMENT: Duration = Duration::from_millis(1);
const FINGERPRINT: Fingerprint = Fingerprint { rules: Rules::Version2, digest: [1; 32] };
const RETRY: Claimant<'static> =
    Claimant { token: Token([1; 16]), is_same_request: &|_| true, takes_steps: false, may_rerun: false };
const OTHER_REQUEST: Claimant<'static> = Claimant { is_same_request: &|_| false, ..RETRY };

fn running() -> Open {
    Open {
        token: Token([2; 16]),
        fingerprint: FINGERPRINT,
        round: Round::FIRST,
        status: Status::Running,
        retention: RETENTION,
        ttl: TTL,
        details: Bytes::new(),
        progress: None,
        labels: Vec::new(),
        audit: None,
    }
}

#[test]
fn a_lease_has_lapsed_once_only_the_retention_is_left() {
    let at = |life| action(&Record::Open(running()), life, &RETRY);
    assert_eq!(at(None), Action::ReadLife);
    assert_eq!(at(Some(RETENTION + MOMENT)), Action::Reject(Rejection::InProgress));
    assert_eq!(at(Some(RETENTION)), Action::Reject(Rejection::OutcomeUnknown));
}

#[test]
fn only_the_same_request_may_take_over() {
    let by = |claimant| action(&Record::Open(running()), Some(RETENTION), &Claimant { may_rerun: true, ..claimant });
    assert_eq!(by(RETRY), Action::TakeOver);
    assert_eq!(by(OTHER_REQUEST), Action::Reject(Rejection::KeyReused));
    assert_eq!(by(Claimant { takes_steps: true, ..RETRY }), Action::Reject(Rejection::OutcomeUnknown));
}

#[test]
fn a_claim_recognises_its_own_token() {
    assert_eq!(action(&Record::Open(Open { token: RETRY.token, ..running() }), None, &RETRY), Action::Confirm);
}

#[test]
fn steps_resume_up_to_the_ttl_from_the_first_try() {
    let steps = vec![Step { name: "charge".into(), state: StepState::Finished("1".into()) }];
    let progress = Progress { age: Age::default() + TTL / 4, resumable_until: TTL, steps };
    let record = Record::Open(Open { progress: Some(progress), ..running() });
    let after =
        |abandoned_for| action(&record, Some(RETENTION - abandoned_for), &Claimant { takes_steps: true, ..RETRY });
    assert_eq!(after(TTL * 3 / 4), Action::TakeOver);
    assert_eq!(after(TTL * 3 / 4 + MOMENT), Action::Reject(Rejection::OutcomeUnknown));
}

#[test]
fn no_other_request_gets_the_provider_keys_of_version_1() {
    let free = Record::Free(Free {
        token: Token([2; 16]),
        fingerprint: FINGERPRINT,
        round: Round::Version1,
        bound_above: None,
        audit: None,
    });
    assert_eq!(action(&free, None, &RETRY), Action::Replace(Round::Version1));
    assert_eq!(action(&free, None, &OTHER_REQUEST), Action::Replace(Round::FIRST));
}

#[test]
fn a_wait_counts_the_least_age_and_a_providers_memory_the_most() {
    let (lease, seconds) = (Duration::from_secs(10), Duration::from_secs);
    let mut journal = Journal::new(Progress { resumable_until: TTL, ..Progress::default() });
    journal.begin_try("charge", Remedies { can_ask: true, repeatable_for: seconds(8) }, Age::default());
    journal.leave_in_doubt(Age::default());
    let may_try_at = |at_least, at_most| {
        let age = Age { at_least: seconds(at_least), at_most: seconds(at_most) };
        journal.after_not_found(age, age, lease).is_ok()
    };
    assert!(may_try_at(1, 7) && may_try_at(10, 12));
    assert!(!may_try_at(1, 8) && !may_try_at(9, 12));
}

fn end_without_steps(advice: Advice, effect: Effect, classified: Option<Outcome>) -> End {
    let meaning = Meaning { tone: Tone::ClientError, advice, classified };
    end(Facts { meaning, effect, has_used_provider_key: false, inheritance: Inheritance::Nothing, steps: None }).0
}

#[test]
fn a_crash_beats_no_effect_which_beats_the_hook_which_beats_the_status() {
    assert_eq!(end_without_steps(Advice::Crashed, Effect::None, None), End::Unknown);
    assert_eq!(end_without_steps(Advice::Final, Effect::None, Some(Outcome::Stored)), End::Restore);
    assert_eq!(end_without_steps(Advice::Unsure, Effect::Started, Some(Outcome::Stored)), End::Store);
    assert_eq!(end_without_steps(Advice::Final, Effect::Unstated, Some(Outcome::Freed)), End::Restore);
}

#[test]
fn once_the_effect_has_started_only_a_decline_frees_the_key() {
    assert_eq!(end_without_steps(Advice::Retry, Effect::Started, None), End::Unknown);
    assert_eq!(end_without_steps(Advice::Final, Effect::Started, Some(Outcome::Freed)), End::Unknown);
    assert_eq!(end_without_steps(Advice::Correct, Effect::Started, None), End::Store);
    assert_eq!(end_without_steps(Advice::Declined { invites_retry: true }, Effect::Started, None), End::Restore);
}
