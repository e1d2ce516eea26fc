//! Plain functions.

use std::collections::HashMap;
use std::io::ErrorKind::{self, ConnectionRefused, TimedOut};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use idempotent_runtime::OnceError::{Failed, Rejected};
use idempotent_runtime::store::{Bytes, Entry, Inserted, Progress, StorageKey, Store, StoreError, Swap, async_trait};
use idempotent_runtime::{Idempotency, KeyState, MemoryStore, Once, OnceError, Rejection, Resolution, Uuid, testing};
use serde_json::json;

use crate::support::{Log, World, sleep};

on_stores!([redis, postgres, sealed]: simultaneous_calls_on_many_threads_pay_once, a_routes_lock_keeps_a_call_out);

const LEASE: Duration = Duration::from_secs(30);

/// It pays for every call, so that a repeated one shows.
#[derive(Clone, Default)]
struct Bank(Arc<Mutex<Vec<Uuid>>>);

impl Bank {
    async fn pay(&self, key: Uuid) -> Result<usize, ErrorKind> {
        self.0.lock().unwrap().push(key);
        sleep(20).await;
        Ok(self.payouts())
    }

    async fn find(&self, key: Uuid) -> Result<Option<usize>, ErrorKind> {
        Ok(self.0.lock().unwrap().iter().position(|paid| *paid == key).map(|index| index + 1))
    }

    fn payouts(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    async fn pay_out(&self, once: Once) -> Result<usize, OnceError<ErrorKind>> {
        once.run(|key| self.pay(key)).recover(|key| self.find(key)).await
    }
}

/// Each operation takes a moment before it lands, and another after.
struct Slow(MemoryStore);

async fn slowly<T>(operation: impl Future<Output = T>) -> T {
    sleep(2).await;
    let result = operation.await;
    sleep(2).await;
    result
}

#[async_trait]
impl Store for Slow {
    async fn insert(&self, key: StorageKey, value: Bytes, life: Duration) -> Result<Inserted, StoreError> {
        slowly(self.0.insert(key, value, life)).await
    }

    async fn read(&self, key: StorageKey) -> Result<Option<Entry>, StoreError> {
        slowly(self.0.read(key)).await
    }

    async fn swap(&self, key: StorageKey, swap: Swap) -> Result<bool, StoreError> {
        slowly(self.0.swap(key, swap)).await
    }

    async fn scan(&self, prefix: &[u8], progress: Progress<'_>) -> Result<Vec<StorageKey>, StoreError> {
        self.0.scan(prefix, progress).await
    }
}

fn set_up() -> (Idempotency, Bank) {
    (Idempotency::builder(MemoryStore::new()).build(), Bank::default())
}

async fn simultaneous_calls_on_many_threads_pay_once(world: World) {
    let (idempotency, bank) = (world.operator().await, Bank::default());
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build().unwrap();
    let call = |index: usize| {
        let (once, bank) = (idempotency.once("payouts", index % 10).global().wait(LEASE), bank.clone());
        runtime.spawn(async move { bank.pay_out(once).await.unwrap() })
    };
    let receipts: Vec<usize> = join_all((0..100).map(call)).await.into_iter().map(Result::unwrap).collect();
    assert_eq!((bank.payouts(), receipts[..10].repeat(10)), (10, receipts));
    runtime.shutdown_background();
}

async fn a_routes_lock_keeps_a_call_out(world: World) {
    let (idempotency, bank) = (world.operator().await, Bank::default());
    let holder = world.post("/lock/7").doing("hold a").spawn();
    world.until_runs(1).await;
    let once = || idempotency.once("payouts", 1).global().lock("order").lock(7);
    assert_eq!(bank.pay_out(once()).await, Err(Rejected(Rejection::ResourceBusy)));
    let (waited, ()) = tokio::join!(bank.pay_out(once().wait(LEASE)), sleep(200).map(|()| world.release("a")));
    assert_eq!((waited, holder.await.unwrap().unwrap().status), (Ok(1), 201));
}

#[tokio::test(start_paused = true)]
async fn a_key_belongs_to_its_namespace_scope_and_input() {
    let (idempotency, bank) = set_up();
    let input = |cents| (0..20).map(|index| (index, cents)).collect::<HashMap<u8, u64>>();
    let once = |namespace, cents| idempotency.once(namespace, "k").global().input(&input(cents));
    assert_eq!([bank.pay_out(once("payouts", 5)).await, bank.pay_out(once("payouts", 5)).await], [Ok(1), Ok(1)]);
    assert_eq!(bank.pay_out(once("payouts", 6)).await, Err(Rejected(Rejection::KeyReused)));
    assert_eq!(bank.pay_out(once("refunds", 5)).await, Ok(2));
    assert_eq!(bank.pay_out(once("payouts", 5).scope("a").scope("b")).await, Ok(3));
    assert_eq!(bank.pay_out(once("payouts", 5).scope("ab")).await, Ok(4));

    let mistakes = [
        (idempotency.once("payouts", "").global(), "key_invalid"),
        (once("payouts", 5).scope(""), "caller_unknown"),
        (idempotency.once("payouts", "k").global().input(&HashMap::from([((), ())])), "misconfigured"),
        (idempotency.once("payouts", "new").global().ttl(Duration::MAX), "misconfigured"),
    ];
    for (once, code) in mistakes {
        let error = bank.pay_out(once).await.unwrap_err();
        assert!(
            !error.should_redeliver() && matches!(error, Rejected(rejection) if rejection.code() == code),
            "{code}"
        );
    }
    tokio::time::advance(Duration::from_secs(25 * 3600)).await;
    assert_eq!(bank.pay_out(once("payouts", 6)).await, Ok(5));
}

#[tokio::test(start_paused = true)]
async fn an_error_says_whether_to_redeliver() {
    let (idempotency, bank) = set_up();
    let once = |key| idempotency.once("payouts", key).global();
    let pay_and_time_out = async |key| bank.pay(key).await.and(Err::<usize, _>(TimedOut));

    let error = once("asked").run(pay_and_time_out).recover(|key| bank.find(key)).await.unwrap_err();
    assert!(error.should_redeliver() && error == Failed(TimedOut));
    assert_eq!(bank.pay_out(once("asked")).await, Ok(1));

    let refused = once("refused").run(async |_| Err::<usize, _>(ConnectionRefused));
    refused.failed_if(|error| *error == ConnectionRefused).await.unwrap_err();
    assert_eq!(once("refused").run(|key| bank.pay(key)).await, Ok(2));

    once("repeated").run(async |_| Err::<usize, _>(TimedOut)).repeatable(10 * LEASE).await.unwrap_err();
    assert_eq!(once("repeated").run(|key| bank.pay(key)).repeatable(10 * LEASE).await, Ok(3));

    once("no remedy").run(pay_and_time_out).await.unwrap_err();
    let error = once("no remedy").run(|key| bank.pay(key)).await.unwrap_err();
    assert!(!error.should_redeliver() && error == Rejected(Rejection::OutcomeUnknown));
    let unknown = idempotency.unknown_outcomes().await.unwrap();
    idempotency.resolve(&unknown[0], Resolution::Returned { json: "4".into() }).await.unwrap();
    assert_eq!((once("no remedy").run(|key| bank.pay(key)).await, bank.payouts()), (Ok(4), 4));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_cancelled_at_any_point_leaves_nothing_running() {
    for polls in 0.. {
        let (idempotency, bank) = (Idempotency::builder(Slow(MemoryStore::new())).build(), Bank::default());
        let once = || idempotency.once("payouts", 1).global().lock("order");
        let mut call = Box::pin(bank.pay_out(once()));
        let mut has_ended = false;
        for _ in 0..polls {
            has_ended = has_ended || (&mut call).now_or_never().is_some();
            sleep(1).await;
        }
        drop(call);
        sleep(100).await;
        assert!(idempotency.running_attempts().await.unwrap().is_empty(), "after {polls} polls");
        // Its lock stays only with a step that it has left unfinished.
        let is_unfinished = !idempotency.unfinished_payments().await.unwrap().is_empty();
        let other = async || bank.pay_out(idempotency.once("others", 1).global().lock("order")).await;
        assert_eq!(other().await.err(), is_unfinished.then_some(Rejected(Rejection::ResourceBusy)));

        tokio::time::advance(5 * LEASE).await;
        assert!(bank.pay_out(once()).await.is_ok() && other().await.is_ok(), "after {polls} polls");
        assert_eq!(bank.payouts(), 2, "after {polls} polls");
        if has_ended {
            return assert!(polls > 20);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_and_a_timeout_are_recorded_before_the_caller_hears() {
    let (log, (idempotency, bank)) = (Log::capture(), set_up());
    let pay_and_panic = async |key| -> Result<usize, ErrorKind> { panic!("after payout {:?}", bank.pay(key).await) };
    let panic = std::panic::AssertUnwindSafe(idempotency.once("payouts", 1).global().run(pay_and_panic).into_future());
    assert_eq!(panic.catch_unwind().await.unwrap_err().downcast_ref::<String>().unwrap(), "after payout Ok(1)");
    assert!(matches!(idempotency.unknown_outcomes().await.unwrap()[0].state(), KeyState::Unknown(_)));
    assert_eq!(log.lines_with(&["ERROR", r#"route="payouts""#, "neither looked up nor repeated"]), 1, "{log}");

    let error =
        bank.pay_out(idempotency.once("payouts", 2).global().timeout(Duration::from_millis(5))).await.unwrap_err();
    assert!(error.should_redeliver() && error == Rejected(Rejection::TimedOut));
    assert_eq!((bank.pay_out(idempotency.once("payouts", 2).global()).await, bank.payouts()), (Ok(2), 2));
}

#[tokio::test(start_paused = true)]
async fn starting_over_gives_new_provider_keys_and_a_swallowed_error_is_no_result() {
    let (idempotency, bank) = set_up();
    let declined = idempotency.once("orders", 1).global().input("card a").steps(async |mut steps| {
        steps.run("run", |key| bank.pay(key)).await?;
        steps.start_over();
        Err::<usize, _>(ErrorKind::PermissionDenied)
    });
    assert_eq!(declined.await, Err(Failed(ErrorKind::PermissionDenied)));
    assert_eq!(bank.pay_out(idempotency.once("orders", 1).global().input("card a")).await, Ok(2));
    let keys = bank.0.lock().unwrap().clone();
    assert_ne!(keys[0], keys[1]);

    let swallowing = idempotency.once("orders", 2).global().steps(async |mut steps| {
        let _ = steps.run("run", async |_| Err::<(), _>(TimedOut)).repeatable(10 * LEASE).await;
        Ok::<_, ErrorKind>(())
    });
    assert_eq!(swallowing.await, Err(Rejected(Rejection::Unavailable)));
}

#[tokio::test(start_paused = true)]
async fn a_result_that_cannot_be_given_again_never_runs_again() {
    let (idempotency, bank) = set_up();
    assert_eq!(bank.pay_out(idempotency.once("payouts", 1).global().max_result(0)).await, Ok(1));
    let error = bank.pay_out(idempotency.once("payouts", 1).global()).await.unwrap_err();
    assert!(matches!(error, Rejected(Rejection::ResponseNotStored { .. })));

    assert_eq!(bank.pay_out(idempotency.once("payouts", 2).global()).await, Ok(2));
    let as_text =
        idempotency.once("payouts", 2).global().run(async |key| bank.pay(key).await.map(|receipt| receipt.to_string()));
    assert_eq!((as_text.await, bank.payouts()), (Err(Rejected(Rejection::RecordUnreadable)), 2));
}

#[tokio::test(start_paused = true)]
async fn a_resumed_payment_asks_about_its_step_in_doubt_and_relies_on_no_providers_memory() {
    let (idempotency, bank) = set_up();
    let (once, memory) = (|key| idempotency.once("payouts", key).global().ttl(LEASE), 1000 * LEASE);
    let pay_and_time_out = async |key| bank.pay(key).await.and(Err::<usize, _>(TimedOut));
    once("asked").run(pay_and_time_out).recover(|key| bank.find(key)).await.unwrap_err();
    once("repeated").run(pay_and_time_out).repeatable(memory).await.unwrap_err();
    tokio::time::advance(2 * LEASE).await;
    assert_eq!(bank.pay_out(once("asked")).await, Err(Rejected(Rejection::OutcomeUnknown)));

    let mut resumed = Vec::new();
    for key in idempotency.unknown_outcomes().await.unwrap() {
        let KeyState::Unknown(attempt) = key.state() else { panic!("{key:?}") };
        resumed.extend(idempotency.resolve(&key, Resolution::Resume).await.map(|()| attempt.client_key.clone()));
    }
    assert_eq!((resumed, bank.pay_out(once("asked")).await, bank.payouts()), (vec!["asked".into()], Ok(1), 2));
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_turns_back_before_the_step_in_doubt_is_listed_as_unknown() {
    let (idempotency, bank) = set_up();
    let once = || idempotency.once("payouts", 1).global();
    let pay_and_time_out = async |key| bank.pay(key).await.and(Err::<usize, _>(TimedOut));
    once().run(pay_and_time_out).recover(|key| bank.find(key)).await.unwrap_err();
    once().steps(async |_| Err::<usize, _>("the database is down")).await.unwrap_err();
    assert!(idempotency.unknown_outcomes().await.unwrap().is_empty());

    assert_eq!(once().steps(async |_| Ok::<_, ()>(0)).await, Err(Rejected(Rejection::Unavailable)));
    assert_eq!(idempotency.unknown_outcomes().await.unwrap().len(), 1);
    assert_eq!((bank.pay_out(once()).await, bank.payouts()), (Ok(1), 1));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_left_unpolled_never_shares_its_lock() {
    let mut ends = Vec::new();
    for polls in 1..20 {
        let (idempotency, bank) = (Idempotency::builder(Slow(MemoryStore::new())).build(), Bank::default());
        let mut parked = Box::pin(bank.pay_out(idempotency.once("payouts", 1).global().lock("order")));
        for _ in 0..polls {
            assert!((&mut parked).now_or_never().is_none());
            sleep(1).await;
        }
        tokio::time::sleep(3 * LEASE).await;
        let other = idempotency.once("payouts", 2).global().lock("order").run(async |key| {
            let before = bank.payouts();
            let _ = tokio::time::timeout(LEASE, &mut parked).await;
            assert_eq!(bank.payouts(), before, "after {polls} polls, both have run");
            bank.pay(key).await
        });
        ends.push(other.await.is_ok());
    }
    // At first the parked call has no lock yet, or one that lapses. Once it runs, it keeps it.
    assert!(ends.is_sorted_by(|earlier, later| earlier >= later) && ends[0] && !ends[18], "{ends:?}");
}

#[tokio::test]
async fn an_error_converts_to_a_boxed_one() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let paid = set_up()
        .0
        .once("payouts", 1)
        .global()
        .run(async |_| Ok::<_, Box<dyn std::error::Error + Send + Sync>>(7))
        .await?;
    assert_eq!(paid, 7);
    Ok(())
}

#[test]
fn a_large_future_does_not_make_the_call_large() {
    let (idempotency, _) = set_up();
    let call = idempotency.once("payouts", 1).global().steps(async |_| {
        let buffer = [0_u8; 1 << 16];
        sleep(1).await;
        Ok::<_, ()>(buffer.len())
    });
    assert!(size_of_val(&call) < 1 << 14, "{} bytes", size_of_val(&call));
}

#[tokio::test(start_paused = true)]
async fn the_crash_test_works_for_a_plain_function() {
    testing::crash_at_each_step(async |crash| {
        let (idempotency, bank) = set_up();
        let receipt = crash.and_retry(async || bank.pay_out(idempotency.once("payouts", 1).global()).await).await;
        assert_eq!((receipt, bank.payouts()), (Ok(1), 1), "{crash}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_new_optional_field_changes_no_key() {
    let (idempotency, bank) = set_up();
    let once = |input: serde_json::Value| idempotency.once("payouts", 1).global().input(&input);
    let pay_and_time_out = async |key| bank.pay(key).await.and(Err::<usize, _>(TimedOut));
    once(json!({ "cents": 5, "to": [{}] })).run(pay_and_time_out).recover(|key| bank.find(key)).await.unwrap_err();
    for _ in 0..2 {
        assert_eq!(bank.pay_out(once(json!({ "memo": null, "cents": 5, "to": [{ "iban": null }] }))).await, Ok(1));
    }
    for other in [json!({ "cents": 5, "to": [{}], "memo": "" }), json!({ "cents": 5, "to": [{}, null] })] {
        assert_eq!(bank.pay_out(once(other)).await, Err(Rejected(Rejection::KeyReused)));
    }
    assert_eq!(bank.payouts(), 1);
}

/// Two servers on one slow store.
fn two_servers() -> ([Idempotency; 2], Bank) {
    let store = MemoryStore::new();
    ([(); 2].map(|()| Idempotency::builder(Slow(store.clone())).build()), Bank::default())
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_left_unpolled_during_a_steps_write_keeps_its_key_and_ends_at_its_timeout() {
    for polls in 6..12 {
        let ([here, there], bank) = two_servers();
        let mut parked = Box::pin(bank.pay_out(here.once("payouts", 1).global().timeout(10 * LEASE)));
        for _ in 0..polls {
            assert!((&mut parked).now_or_never().is_none());
            sleep(1).await;
        }
        if there.running_attempts().await.unwrap().iter().all(|key| key.downstream_key("run").is_none()) {
            assert!(polls < 9, "its step has not begun");
            continue;
        }
        tokio::time::sleep(9 * LEASE).await;
        assert_eq!(there.running_attempts().await.unwrap().len(), 1, "after {polls} polls");
        tokio::time::sleep(2 * LEASE).await;
        assert_eq!(bank.pay_out(there.once("payouts", 1).global()).await, Ok(1), "after {polls} polls");
        assert_eq!((parked.await, bank.payouts()), (Err(Rejected(Rejection::TimedOut)), 1));
    }
}

#[test]
fn a_call_that_is_cancelled_on_a_runtime_that_then_idles_ends_with_its_lease() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let ((idempotency, bank), idle) = (set_up(), runtime());
    let once = || idempotency.once("payouts", 1).global();
    idle.block_on(async { tokio::time::timeout(Duration::from_millis(5), bank.pay_out(once())).await.unwrap_err() });
    runtime().block_on(async {
        tokio::time::sleep(LEASE + LEASE / 10).await;
        assert_eq!((bank.pay_out(once()).await, bank.payouts()), (Ok(1), 1));
    });
}
