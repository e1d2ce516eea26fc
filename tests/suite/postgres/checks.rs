//! Servers and tables that cannot keep the promise, at `connect` and later.

use idempotent_runtime::PostgresStore;
use idempotent_runtime::store::{Entry, Store, Swap};
use sqlx::PgPool;
use test_servers::Postgres;

use super::support::{HOUR, assert_mentions, claim, forgetful_server, key, lock_table, refusal, url_for};
use crate::support::{Backend, World, eventually, program, sleep};

#[actix_web::test]
async fn connect_names_each_fault_and_its_fix() {
    let postgres = Postgres::start();
    postgres.run("CREATE ROLE shop LOGIN");
    let faults = [
        ("ALTER ROLE shop SET default_transaction_read_only = on", "default_transaction_read_only"),
        ("REVOKE SELECT ON idempotency_records FROM shop", "SELECT, INSERT, UPDATE and DELETE"),
        ("REVOKE INSERT ON idempotency_records FROM shop", "SELECT, INSERT, UPDATE and DELETE"),
        ("REVOKE UPDATE ON idempotency_records FROM shop", "SELECT, INSERT, UPDATE and DELETE"),
        ("REVOKE DELETE ON idempotency_records FROM shop", "SELECT, INSERT, UPDATE and DELETE"),
        ("ALTER TABLE idempotency_records ENABLE ROW LEVEL SECURITY", "row-level security"),
        ("ALTER TABLE idempotency_records SET UNLOGGED", "SET LOGGED"),
        ("ALTER TABLE idempotency_records DROP CONSTRAINT idempotency_records_pkey", "PostgresStore::SCHEMA"),
        ("REVOKE EXECUTE ON FUNCTION pg_terminate_backend FROM PUBLIC", "EXECUTE on pg_terminate_backend"),
    ];
    for (fault, fix) in faults {
        postgres.run("ALTER ROLE shop RESET ALL; DROP TABLE IF EXISTS idempotency_records");
        postgres.run(&format!("{} GRANT ALL ON idempotency_records TO shop; {fault}", PostgresStore::SCHEMA));
        assert_mentions(&refusal(url_for(&postgres, "shop")).await, &[fix]);
    }
}

#[actix_web::test]
async fn connect_leaves_no_row_and_does_not_hang_on_a_locked_table() {
    let postgres = Postgres::start();
    PostgresStore::connect(postgres.url()).await.unwrap();
    assert_eq!(postgres.run("SELECT count(*) FROM idempotency_records"), "0");
    let _lock = lock_table(&postgres).await;
    assert_mentions(&refusal(postgres.url()).await, &["it is locked"]);
}

#[actix_web::test]
async fn a_standby_is_refused_but_an_operator_can_look_at_it() {
    let mut world = World::postgres();
    world.post("/pay").key("k").doing("panic").send().await.is("500");
    let standby = world.database().standby();
    assert_mentions(&refusal(standby.url()).await, &["standby", "connect to the primary"]);

    let listed = program("idempotent").args(["--store", &standby.url(), "unknown"]).output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&[listed.stdout, listed.stderr].concat()), &["POST /pay"]);
}

#[actix_web::test]
async fn it_leaves_a_server_that_has_become_read_only_for_the_new_primary() {
    let old = Postgres::start();
    let pool = PgPool::connect_lazy(&old.url()).unwrap();
    let store = PostgresStore::from_pool(pool.clone()).await.unwrap();
    claim(&store, "before").await.unwrap();

    let new = old.standby();
    old.set("default_transaction_read_only", "on");
    eventually("the cause is known", async || {
        let error = claim(&store, fastrand::u64(..)).await.err();
        error.is_some_and(|error| error.to_string().contains("default_transaction_read_only"))
    })
    .await;
    new.run("SELECT pg_promote()");
    // As when the server's name is pointed elsewhere: only new connections notice.
    pool.set_connect_options(new.url().parse().unwrap());
    eventually("it writes again", async || claim(&store, "after").await.is_ok()).await;
    assert!(store.read(key("before")).await.unwrap().is_some());
}

#[actix_web::test]
async fn a_table_that_becomes_unlogged_runs_nothing_until_it_is_logged_again() {
    let mut world = World::postgres();
    world.database().run("ALTER TABLE idempotency_records SET UNLOGGED");
    sleep(2500).await;
    world.post("/pay").key("k").send().await.is("503 unavailable");
    assert_eq!(world.runs(), 0);
    assert_mentions(&world.lines("log").join("\n"), &["UNLOGGED"]);
    world.database().run("ALTER TABLE idempotency_records SET LOGGED");
    world.post("/pay").key("k").settled().await.is("201");
}

#[actix_web::test]
async fn with_synchronous_commit_off_a_crash_loses_no_write() {
    let mut postgres = forgetful_server();
    let store = PostgresStore::connect(postgres.url()).await.unwrap();
    postgres.set("synchronous_commit", "off");
    let entry = |value: &'static str| Some(Entry { value: value.into(), life: HOUR });
    let swap =
        |expected: &'static str, or_absent, new| Swap { expected: expected.into(), or_absent, max_life: None, new };
    // Each is the last write before its crash, so that no later one takes it to the disk.
    let writes = [
        (None, Some("claim")),
        (Some(swap("claim", false, entry("renewed"))), Some("renewed")),
        (Some(swap("renewed", true, entry("answer"))), Some("answer")),
        (Some(swap("answer", false, None)), None),
    ];
    for (write, kept) in writes {
        match write {
            None => claim(&store, "k").await.unwrap(),
            Some(swap) => assert!(store.swap(key("k"), swap).await.unwrap()),
        }
        postgres.restart();
        assert_eq!(
            postgres.run("SELECT convert_from(value, 'UTF8') FROM idempotency_records"),
            kept.unwrap_or_default()
        );
        eventually("the store is back", async || store.read(key("k")).await.is_ok()).await;
    }
}

#[actix_web::test]
async fn with_synchronous_commit_off_a_crash_loses_no_transaction() {
    let postgres = forgetful_server();
    postgres.run("ALTER ROLE postgres SET synchronous_commit = off");
    let url = postgres.url();
    let mut world = World::new(Backend::Postgres(postgres), [url]);
    let call = world.post("/rerun").key("k").doing("sql INSERT INTO effects DEFAULT VALUES");
    let first = call.send().await.is("201");
    world.database().restart();
    call.settled().await.replays(&first);
    assert_eq!((world.runs(), world.database().run("SELECT count(*) FROM effects")), (1, "1".into()));
}
