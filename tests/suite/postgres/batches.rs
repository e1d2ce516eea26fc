//! Operations that share a statement, and what must not spread from one of them to the others.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::Either::{Left, Right};
use futures_util::future::{join, join_all, select};
use idempotent_runtime::PostgresStore;
use idempotent_runtime::store::{Bytes, Entry, Inserted, Store, StoreError, Swap};
use sqlx::{PgPool, PgTransaction};
use test_servers::{Fault, PgBouncer, Postgres, Proxy, wait_until};

use super::gate::{Gated, LONE_AT_ONCE};
use super::support::{HOUR, assert_mentions, backends, claim, exact, forgetful_server, key};
use crate::support::{eventually, sleep};

fn entry(value: impl Into<Bytes>) -> Entry {
    Entry { value: value.into(), life: HOUR }
}

async fn claim_all(store: &PostgresStore, names: Range<usize>) {
    join_all(names.map(|name| claim(store, name))).await.into_iter().for_each(Result::unwrap);
}

async fn answer(store: &PostgresStore, name: impl ToString) -> Result<bool, StoreError> {
    store.swap(key(name), exact("claim".into(), Some(entry("answer")))).await
}

async fn answer_all(store: &PostgresStore, names: Range<usize>) {
    assert!(join_all(names.map(|name| answer(store, name))).await.into_iter().all(Result::unwrap));
}

/// The value that an insert finds, or `None` if it writes its own.
async fn found_by_insert(store: &PostgresStore, name: impl ToString, value: impl Into<Bytes>) -> Option<Bytes> {
    match store.insert(key(name), value.into(), HOUR).await.unwrap() {
        Inserted::Written => None,
        Inserted::Found { value, .. } => Some(value),
    }
}

async fn value_of(store: &PostgresStore, name: impl ToString) -> Option<Bytes> {
    store.read(key(name)).await.unwrap().map(|entry| entry.value)
}

/// How many transactions wrote the rows that hold `value`.
fn commits_of(postgres: &Postgres, value: &str) -> String {
    postgres.run(&format!("SELECT count(DISTINCT xmin::text) FROM idempotency_records WHERE value = '{value}'"))
}

/// Another server's write to a key, which has not committed yet.
async fn uncommitted(pool: &PgPool, name: impl ToString) -> PgTransaction<'static> {
    let write = "INSERT INTO idempotency_records VALUES ($1, 'theirs', now() + interval '1 hour')
                 ON CONFLICT (key) DO UPDATE SET value = 'theirs'";
    let mut transaction = pool.begin().await.unwrap();
    sqlx::query(write).bind(key(name).as_bytes()).execute(&mut *transaction).await.unwrap();
    transaction
}

/// Sends both in one batch, and waits for `others` alone.
async fn outrun<F: Future + Unpin>(gated: &Gated, slow: F, others: impl Future) -> F {
    match gated.together(select(slow, Box::pin(others))).await {
        Left(_) => panic!("an operation did not wait for its row, or the others waited with it"),
        Right((_, slow)) => slow,
    }
}

#[actix_web::test]
async fn inserts_swaps_and_reads_share_one_commit() {
    let postgres = Postgres::start();
    let gated = Gated::on(&postgres).await;
    let store = &gated.store;
    claim_all(store, 0..20).await;
    let reads = join(value_of(store, 19), value_of(store, "absent too"));
    let (_, read) = gated.together(join(join(answer_all(store, 0..19), claim_all(store, 20..40)), reads)).await;
    assert_eq!(read, (Some("claim".into()), None));
    let commits = "SELECT count(*) FROM idempotency_records GROUP BY xmin::text ORDER BY 1";
    assert_eq!(postgres.run(commits), "1\n39");
}

#[actix_web::test]
async fn each_swap_of_a_batch_follows_its_own_conditions() {
    let postgres = Postgres::start();
    let gated = Gated::on(&postgres).await;
    let expired = Entry { value: "mine".into(), life: Duration::from_millis(1) };
    let mut cases = Vec::new();
    for stored in [None, Some(entry("mine")), Some(entry("mine too")), Some(expired.clone())] {
        for new in [None, Some(Entry { value: "new".into(), life: 2 * HOUR })] {
            for or_absent in [false, true] {
                for max_life in [None, Some(HOUR), Some(HOUR / 2)] {
                    let name = cases.len();
                    if let Some(Entry { value, life }) = stored.clone() {
                        gated.store.insert(key(name), value, life).await.unwrap();
                    }
                    let swap = Swap { expected: "mine".into(), or_absent, max_life, new: new.clone() };
                    cases.push((name, stored.clone().filter(|stored| *stored != expired), swap));
                }
            }
        }
    }
    sleep(10).await;

    let swaps = cases.iter().map(|(name, _, swap)| gated.store.swap(key(name), swap.clone()));
    for (swapped, (name, live, swap)) in gated.together(join_all(swaps)).await.into_iter().zip(cases) {
        let applies = swap.applies_to(live.as_ref());
        assert_eq!(swapped.unwrap(), applies, "case {name}");
        let in_hours = |entry: Entry| (entry.value, entry.life.div_duration_f64(HOUR).round());
        let kept = gated.store.read(key(name)).await.unwrap();
        assert_eq!(kept.map(in_hours), if applies { swap.new } else { live }.map(in_hours), "case {name}");
    }
}

#[actix_web::test]
async fn inserts_and_reads_of_a_batch_meet_live_large_and_expired_rows() {
    let postgres = Postgres::start();
    let gated = Gated::on(&postgres).await;
    let (store, large) = (&gated.store, Bytes::from(vec![7; 100_000]));
    let names = ["live", "large", "expired"];
    for (name, value, life) in
        [("live", "small".into(), HOUR), ("large", large.clone(), HOUR), ("expired", "old".into(), Duration::ZERO)]
    {
        store.insert(key(name), value, life).await.unwrap();
    }
    let expected = [Some("small".into()), Some(large), None];
    assert!(gated.together(join_all(names.map(|name| value_of(store, name)))).await == expected);
    assert!(gated.together(join_all(names.map(|name| found_by_insert(store, name, "new")))).await == expected);
    assert_eq!(value_of(store, "expired").await.unwrap(), "new");
}

#[actix_web::test]
async fn a_batch_of_replays_writes_nothing() {
    let postgres = Postgres::with(&["fsync=off", "autovacuum=off"]);
    let gated = Gated::on(&postgres).await;
    claim_all(&gated.store, 0..20).await;
    let trace = "SELECT xmin, xmax, ctid, pg_snapshot_xmax(pg_current_snapshot()) FROM idempotency_records";
    let before = postgres.run(trace);
    let replays = (0..40).map(|index| found_by_insert(&gated.store, index / 2, "retry"));
    assert_eq!(gated.together(join_all(replays)).await, vec![Some("claim".into()); 40]);
    assert_eq!(postgres.run(trace), before);
}

#[actix_web::test]
async fn one_of_a_batchs_writes_to_one_key_wins() {
    let postgres = Postgres::start();
    let gated = Gated::on(&postgres).await;
    let (store, values) = (&gated.store, || (0..10).map(|index| format!("value {index}")));

    let found = gated.together(join_all(values().map(|value| found_by_insert(store, "k", value)))).await;
    let winners: Vec<_> = values().zip(&found).filter(|(_, found)| found.is_none()).collect();
    let [(winner, _)] = &winners[..] else { panic!("{} inserts wrote", winners.len()) };
    assert!(found.iter().flatten().all(|found| found == winner));

    let swap = |value| store.swap(key("k"), exact(winner.clone().into(), Some(entry(format!("new {value}")))));
    let (swapped, read) = gated.together(join(join_all(values().map(swap)), value_of(store, "k"))).await;
    let winners: Vec<_> = values().zip(swapped).filter(|(_, swapped)| *swapped.as_ref().unwrap()).collect();
    let [(winner, _)] = &winners[..] else { panic!("{} swaps wrote", winners.len()) };
    assert_eq!(value_of(store, "k").await.unwrap(), format!("new {winner}"));
    assert!(read.is_some());
}

#[actix_web::test]
async fn a_locked_row_is_left_out_of_its_batch_and_then_meets_what_was_committed() {
    for commits in [true, false] {
        let postgres = Postgres::start();
        let gated = Gated::on(&postgres).await;
        claim_all(&gated.store, 0..20).await;
        let theirs = uncommitted(&gated.pool, 0).await;
        let locked = outrun(&gated, Box::pin(answer(&gated.store, 0)), answer_all(&gated.store, 1..20)).await;
        if commits { theirs.commit().await } else { theirs.rollback().await }.unwrap();
        assert_eq!(locked.await.unwrap(), !commits);
        assert_eq!(value_of(&gated.store, 0).await.unwrap(), if commits { "theirs" } else { "answer" });
        assert_eq!(commits_of(&postgres, "answer"), if commits { "1" } else { "2" });
    }
}

#[actix_web::test]
async fn a_row_that_changes_while_its_batch_runs_is_not_overwritten() {
    let postgres = Postgres::start();
    let gated = Gated::on(&postgres).await;
    claim_all(&gated.store, 0..2).await;
    // A batch has taken its snapshot when it gets here, and has locked no row yet.
    postgres.run(
        "CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
         AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(2); RETURN NULL; END';
         CREATE TRIGGER pause BEFORE UPDATE ON idempotency_records EXECUTE FUNCTION pause()",
    );
    let mut theirs = uncommitted(&gated.pool, 0).await;
    sqlx::query("SELECT pg_advisory_xact_lock(2)").execute(&mut *theirs).await.unwrap();
    let commit_meanwhile = async {
        let paused = "SELECT EXISTS (SELECT FROM pg_locks WHERE objid = 2 AND NOT granted)";
        eventually("the batch runs", async || sqlx::query_scalar(paused).fetch_one(&gated.pool).await.unwrap()).await;
        theirs.commit().await.unwrap();
    };
    let answers = join(answer(&gated.store, 0), answer(&gated.store, 1));
    let ((changed, unchanged), ()) = gated.together(join(answers, commit_meanwhile)).await;
    assert_eq!((changed.unwrap(), unchanged.unwrap()), (false, true));
    assert_eq!(value_of(&gated.store, 0).await.unwrap(), "theirs");
}

#[actix_web::test]
async fn an_uncommitted_insert_of_another_server_holds_up_only_its_own_key() {
    let postgres = Postgres::start();
    let gated = Gated::on(&postgres).await;
    let theirs = uncommitted(&gated.pool, 0).await;
    let ours = Box::pin(found_by_insert(&gated.store, 0, "claim"));
    let ours = outrun(&gated, ours, claim_all(&gated.store, 1..8)).await;
    theirs.commit().await.unwrap();
    assert_eq!(ours.await.unwrap(), "theirs");
}

#[actix_web::test]
async fn lone_writes_that_wait_for_their_rows_leave_room_for_other_keys() {
    let postgres = Postgres::start();
    let gated = Gated::on(&postgres).await;
    let swap = |or_absent, new| Some(Swap { or_absent, ..exact("claim".into(), new) });
    let insert = None;
    let writes = [insert, swap(false, None), swap(false, Some(entry("answer"))), swap(true, Some(entry("answer")))];
    for (name, write) in writes.into_iter().enumerate() {
        if write.is_some() {
            claim(&gated.store, name).await.unwrap();
        }
        let (theirs, mut waiting) = (uncommitted(&gated.pool, name).await, Vec::new());
        for _ in 0..LONE_AT_ONCE {
            let (store, write) = (gated.store.clone(), write.clone());
            waiting.push(tokio::spawn(async move {
                match write {
                    None => store.insert(key(name), "claim".into(), HOUR).await.map(|found| found == Inserted::Written),
                    Some(swap) => store.swap(key(name), swap).await,
                }
            }));
            // So that each travels by itself.
            sleep(30).await;
        }
        claim(&gated.store, format!("beside {name}")).await.unwrap();
        theirs.commit().await.unwrap();
        assert!(join_all(waiting).await.into_iter().all(|has_written| !matches!(has_written.unwrap(), Ok(true))));
    }
}

#[actix_web::test]
async fn locked_rows_keep_no_connection_from_large_values_or_duplicates() {
    const LOCKED: usize = 12;
    let postgres = Postgres::start();
    let gated = Gated::on(&postgres).await;
    let (store, large) = (&gated.store, Bytes::from(vec![7; 40_000]));
    claim_all(store, 0..LOCKED + 1).await;
    let mut theirs = gated.pool.begin().await.unwrap();
    for name in 0..LOCKED {
        let lock = sqlx::query("SELECT FROM idempotency_records WHERE key = $1 FOR UPDATE");
        lock.bind(key(name).as_bytes()).execute(&mut *theirs).await.unwrap();
    }
    let write = |name, value| store.swap(key(name), exact("claim".into(), Some(entry(value))));
    let stuck = (0..LOCKED).map(|name| write(name, if name % 2 == 0 { large.clone() } else { "small".into() }));
    let others = async {
        assert!(write(LOCKED, large.clone()).await.unwrap());
        assert!(value_of(store, LOCKED).await == Some(large.clone()));
        let found = join_all((0..10).map(|_| found_by_insert(store, "clicked often", "claim"))).await;
        assert_eq!(found.iter().filter(|found| found.is_none()).count(), 1);
    };
    let (stuck, ()) = join(join_all(stuck), others).await;

    // None of them is still on the server, from where it could land once the lock ends.
    assert!(stuck.iter().all(Result::is_err));
    assert_eq!(postgres.run("SELECT count(*) FROM pg_locks WHERE NOT granted"), "0");
    assert_mentions(&write(0, "small".into()).await.unwrap_err().to_string(), &["row locked"]);
    theirs.rollback().await.unwrap();
    assert!(write(0, large.clone()).await.unwrap());
}

#[actix_web::test]
async fn an_operation_that_the_server_refuses_fails_alone() {
    let postgres = Postgres::start();
    let gated = Gated::on(&postgres).await;
    postgres.run("ALTER TABLE idempotency_records ADD CONSTRAINT no_poison CHECK (value <> 'poison')");
    let poisoned = gated.store.insert(key("poisoned"), "poison".into(), HOUR);
    let (poisoned, ()) = gated.together(join(poisoned, claim_all(&gated.store, 0..20))).await;
    assert_mentions(&poisoned.err().unwrap().to_string(), &["no_poison"]);
    assert_eq!(postgres.run("SELECT count(*) FROM idempotency_records"), "20");
}

#[actix_web::test]
async fn two_servers_that_write_the_same_keys_in_opposite_orders_win_each_once() {
    for isolation in ["read committed", "serializable"] {
        // The server would end a deadlock only long after the operations have failed.
        let isolation = format!("default_transaction_isolation={isolation}");
        let postgres = Postgres::with(&["fsync=off", "deadlock_timeout=60s", &isolation]);
        let one = PostgresStore::connect(postgres.url()).await.unwrap();
        let other = PostgresStore::connect(postgres.url()).await.unwrap();
        for round in 0..30 {
            let names = || 20 * round..20 * (round + 1);
            let wins = async |store, name: usize| {
                let has_claimed = found_by_insert(store, name, "claim").await.is_none();
                (has_claimed, answer(store, name).await.unwrap())
            };
            let forwards = join_all(names().map(|name| wins(&one, name)));
            let (ones, others) = join(forwards, join_all(names().rev().map(|name| wins(&other, name)))).await;
            for ((claimed, answered), others) in ones.into_iter().zip(others.into_iter().rev()) {
                assert_eq!(others, (!claimed, !answered));
            }
        }
    }
}

#[actix_web::test]
async fn a_batch_whose_reply_is_lost_is_sent_again_and_writes_nothing_twice() {
    let postgres = Postgres::start();
    let proxy = Proxy::to(postgres.process.port);
    let url = postgres.url().replace(&postgres.process.port.to_string(), &proxy.port.to_string());
    let gated = Gated::through(url, &postgres).await;
    proxy.trap("unconfirmed", 0, Fault::CloseBeforeReply);
    let inserts = (0..10).map(|name| found_by_insert(&gated.store, name, "unconfirmed"));
    assert_eq!(gated.together(join_all(inserts)).await, vec![Some("unconfirmed".into()); 10]);
    assert_eq!(commits_of(&postgres, "unconfirmed"), "1");
}

#[actix_web::test]
async fn with_synchronous_commit_off_a_crash_loses_no_batch() {
    let mut postgres = forgetful_server();
    postgres.run("ALTER ROLE postgres SET synchronous_commit = off");
    let gated = Gated::on(&postgres).await;
    gated.together(claim_all(&gated.store, 0..20)).await;
    postgres.restart();
    assert_eq!(postgres.run("SELECT count(*) FROM idempotency_records"), "20");
}

#[actix_web::test]
async fn plans_for_a_small_table_are_dropped_when_it_grows() {
    const ROWS: usize = 5000;
    const KEYS: usize = 10;
    for is_pooled in [false, true] {
        let postgres = Postgres::with(&["fsync=off", "autovacuum=off"]);
        let settings = "pool_mode = transaction\nmax_prepared_statements = 200";
        let pgbouncer = is_pooled.then(|| PgBouncer::recent(&postgres, settings));
        let gated = Gated::through(pgbouncer.as_ref().map_or(postgres.url(), PgBouncer::url), &postgres).await;
        claim_all(&gated.store, 0..KEYS).await;
        postgres.run("VACUUM ANALYZE idempotency_records");
        // The server keeps a plan once a connection has run its statement five times.
        let renew_often = async || {
            let renew = |name| gated.store.swap(key(name), exact("claim".into(), Some(entry("claim"))));
            for _ in 0..6 * LONE_AT_ONCE {
                assert!(gated.together(join_all((0..KEYS).map(renew))).await.into_iter().all(Result::unwrap));
            }
        };
        renew_often().await;
        postgres.run(&format!(
            "INSERT INTO idempotency_records
             SELECT sha256(int4send(n)), repeat('x', 400)::bytea, now() + interval '1 day' FROM generate_series(1, {ROWS}) n"
        ));
        renew_often().await;

        // A backend reports its counts at the latest when it ends.
        gated.pool.close().await;
        drop((gated, pgbouncer));
        wait_until("the backends have ended", || backends(&postgres).is_empty());
        let scanned = postgres.run("SELECT seq_tup_read FROM pg_stat_user_tables").parse::<usize>().unwrap();
        // The batch that notices the growth may still scan the table for each of its keys.
        assert!(scanned < 3 * KEYS * ROWS, "{scanned} rows were scanned");
    }
}
