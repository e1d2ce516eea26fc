//! The edges of the decisions. The end-to-end tests tell the rules as stories.

use std::time::Duration;

use bytes::Bytes;

use super::claim::Inheritance;
use super::end::{Becomes, Facts};
use super::*;
use crate::record::{
    Fingerprint, Free, Open, Progress, Record, Remedies, Round, Rules, Secrets, Status, Step, Time, Token,
};
use crate::rejection::Rejection;
use crate::store::Entry;

const NOW: Time = Duration::from_secs(1_000_000_000);
const RETENTION: Duration = Duration::from_secs(100_000);
const TTL: Duration = Duration::from_secs(10_000);
const LEASE: Duration = Terms::DEFAULT.lease;
const MOMENT: Duration = Duration::from_millis(1);
const FINGERPRINT: Fingerprint = Fingerprint { rules: Rules::Version3, digest: [1; 32] };
const ASKABLE: Remedies = Remedies { can_ask: true, repeatable_for: Duration::ZERO };

fn request(is_same: bool) -> Keyed<'static> {
    let is_same: &(dyn Fn(&Fingerprint) -> bool + Sync) = if is_same { &|_| true } else { &|_| false };
    Keyed { key: [7; 32].into(), fingerprint: FINGERPRINT, is_same, details: Bytes::new() }
}

fn claiming(takes_steps: bool, rerun: bool, now: Time) -> Claiming {
    Claiming::new(&request(true), &Terms { rerun, ..Terms::DEFAULT }, takes_steps, (Secrets::default(), None), now)
}

fn seen(value: Bytes, life: Duration, at: Time) -> Seen {
    Seen { key: request(true).key, opened: Ok(value.clone()), entry: Entry { value, life }, at, is_alive: false }
}

fn running() -> Open {
    Open {
        token: Token([2; 16]),
        fingerprint: FINGERPRINT,
        round: Round::Number(0),
        status: Status::Running,
        retention: RETENTION,
        ttl: TTL,
        details: Bytes::new(),
        progress: None,
        labels: Vec::new(),
        audit: None,
    }
}

/// The record that would be written, or the rejection.
fn meet(mut claiming: Claiming, seen: Seen, is_same: bool) -> Result<Open, Rejection> {
    match claiming.meet(seen, &request(is_same)) {
        Next::Swap(swap) => Ok(open(&swap.new.unwrap().value)),
        Next::Reject(rejection, _) => Err(rejection),
        Next::Replay(_) => panic!("it is replayed"),
    }
}

fn open(record: &[u8]) -> Open {
    let Ok(Record::Open(open)) = Record::decode(record) else { panic!("the record is not open") };
    open
}

fn begun(claiming: Claiming, now: Time) -> Attempt {
    let mut attempt = Attempt::default();
    attempt.begin(Holdings { claiming: Some(claiming), ..Holdings::default() }, Terms::DEFAULT, now);
    attempt
}

fn next_write(attempt: &mut Attempt, now: Time) -> Entry {
    let Some(Operation::Write(Write { new: Some(new), .. })) = attempt.poll_operation(now) else { panic!("no write") };
    new
}

/// An attempt whose step has been sent, and its record.
fn charging() -> (Attempt, Entry) {
    let mut attempt = begun(claiming(true, false, NOW), NOW);
    attempt.begin_try("charge", ASKABLE, NOW);
    let record = next_write(&mut attempt, NOW);
    assert_eq!(attempt.send("charge", NOW).unwrap(), None, "a step is sent only after its write");
    attempt.on_reply(Reply::Done, NOW);
    assert!(attempt.send("charge", NOW).unwrap().is_some());
    (attempt, record)
}

#[test]
fn a_lease_has_lapsed_once_only_the_retention_is_left() {
    let at = |life| meet(claiming(false, false, NOW), seen(running().encode(), life, NOW), true);
    assert_eq!(at(RETENTION + MOMENT), Err(Rejection::InProgress));
    assert_eq!(at(RETENTION), Err(Rejection::OutcomeUnknown));
}

#[test]
fn only_the_same_request_may_take_over() {
    let by = |takes_steps, is_same| {
        meet(claiming(takes_steps, true, NOW), seen(running().encode(), RETENTION, NOW), is_same)
    };
    assert!(by(false, true).is_ok());
    assert_eq!(by(false, false), Err(Rejection::KeyReused));
    assert_eq!(by(true, true), Err(Rejection::OutcomeUnknown));
}

#[test]
fn a_claim_recognises_its_own_token() {
    let claiming = claiming(false, false, NOW);
    let Entry { value, life } = claiming.insertion().1;
    assert_eq!(meet(claiming, seen(value.clone(), life, NOW), true), Ok(open(&value)));
}

#[test]
fn steps_resume_up_to_the_ttl_from_the_first_try() {
    let steps = vec![Step { name: "charge".into(), is_effect: true, value: Some("1".into()) }];
    let mut progress = Progress { written: Some(NOW), resumable_until: TTL, steps, ..Progress::default() };
    progress.age = progress.age + TTL / 4;
    let record = Open { progress: Some(Box::new(progress)), ..running() }.encode();
    let after = |time| meet(claiming(true, false, NOW), seen(record.clone(), RETENTION - time, NOW + time), true);
    assert!(after(TTL * 3 / 4).is_ok());
    assert_eq!(after(TTL * 3 / 4 + MOMENT), Err(Rejection::OutcomeUnknown));
}

#[test]
fn no_other_request_gets_the_provider_keys_of_version_1() {
    let Open { token, fingerprint, .. } = running();
    let free = Record::Free(Free { token, fingerprint, round: Round::Version1, bound_above: None, audit: None });
    let round = |is_same| meet(claiming(false, false, NOW), seen(free.encode(), TTL, NOW), is_same).unwrap().round;
    assert_eq!((round(true), round(false)), (Round::Version1, Round::Number(0)));
}

#[test]
fn a_wait_ends_by_the_slower_clock_and_a_providers_memory_by_the_faster() {
    let (Entry { value, life }, lag, seconds) = (charging().1, 4 * LEASE, Duration::from_secs);
    let may_try = |by_store, by_server, repeatable_for| {
        let (mut claiming, now) = (claiming(true, false, NOW), NOW + by_server);
        assert!(matches!(claiming.meet(seen(value.clone(), life - by_store, now), &request(true)), Next::Swap(_)));
        let mut retry = begun(claiming, now);
        let Ok(Meeting::Ask(asked)) = retry.meet("charge", Some(Remedies { repeatable_for, ..ASKABLE }), now) else {
            panic!("it does not ask");
        };
        retry.not_found(asked, lag, now).is_ok()
    };
    let (over, never) = (LEASE + lag, Duration::ZERO);
    assert!(may_try(over, over, never) && may_try(LEASE, seconds(59), seconds(60)));
    assert!(!may_try(over - MOMENT, seconds(600), never) && !may_try(seconds(600), over - MOMENT, never));
    assert!(!may_try(LEASE, seconds(60), seconds(60)) && !may_try(seconds(60), LEASE, seconds(60)));
}

#[test]
fn quick_retries_on_a_store_that_rounds_make_a_payment_no_older() {
    let (mut attempt, mut now) = (charging().0, NOW);
    for _ in 0..1000 {
        attempt.crash("a test", now);
        let Entry { value, life } = next_write(&mut attempt, now);
        assert!(open(&value).progress.unwrap().age.at_least <= now - NOW);
        now += MOMENT / 10;
        let mut retry = claiming(true, false, now);
        assert!(matches!(retry.meet(seen(value, life - MOMENT, now), &request(true)), Next::Swap(_)));
        attempt = begun(retry, now);
    }
}

#[test]
fn a_step_that_can_be_asked_about_stops_when_no_renewal_has_landed_for_a_lease() {
    let mut attempt = charging().0;
    while attempt.stopped().is_none() {
        let now = attempt.deadline().unwrap();
        assert!(now <= NOW + LEASE);
        attempt.poll_operation(now);
        attempt.on_reply(Reply::Failed { is_busy: false }, now);
    }
    assert_eq!(attempt.stopped(), Some(&Stop::Rejected(Rejection::Unavailable)));
}

#[test]
fn a_first_request_that_ends_at_once_has_one_write_and_no_deadline_after_it() {
    let mut attempt = begun(claiming(false, false, NOW), NOW);
    assert_eq!(attempt.deadline(), Some(NOW + LEASE / 3));
    let record = attempt.returned((Said::Yes, None), false, NOW).0.unwrap();
    attempt.set_answer(Record::NotStored(record.with(200)).encode());
    attempt.conclude();
    assert_eq!((next_write(&mut attempt, NOW).life, attempt.deadline()), (Terms::DEFAULT.ttl, None));
    attempt.on_reply(Reply::Done, NOW);
    assert!(attempt.is_done());
}

fn without_steps(said: Said, effect: Effect, classified: Option<Outcome>) -> Becomes {
    Facts { said, classified, effect, has_used_provider_key: false, inheritance: Inheritance::Nothing }.without_steps()
}

#[test]
fn a_crash_beats_no_effect_which_beats_the_hook_which_beats_the_status() {
    assert_eq!(without_steps(Said::Crashed("a test"), Effect::None, None), Becomes::Unknown("a test"));
    assert_eq!(without_steps(Said::No, Effect::None, Some(Outcome::Stored)), Becomes::AsFound);
    assert_eq!(without_steps(Said::Unsure, Effect::Started, Some(Outcome::Stored)), Becomes::Answered);
    assert_eq!(without_steps(Said::No, Effect::Unstated, Some(Outcome::Freed)), Becomes::AsFound);
}

#[test]
fn once_the_effect_has_started_only_a_decline_frees_the_key() {
    assert!(matches!(without_steps(Said::Later, Effect::Started, None), Becomes::Unknown(_)));
    assert!(matches!(without_steps(Said::No, Effect::Started, Some(Outcome::Freed)), Becomes::Unknown(_)));
    assert_eq!(without_steps(Said::Wrong, Effect::Started, None), Becomes::Answered);
    assert_eq!(without_steps(Said::Declined { invites_retry: true }, Effect::Started, None), Becomes::AsFound);
}
