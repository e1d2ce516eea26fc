//! Sealed records.

use std::io;

use idempotent_runtime::store::{Entry, Swap};
use idempotent_runtime::{Idempotency, KeyState, MemoryStore, Scope, StorageKey, Store};

use crate::support::{Backend, Cli, World};

on_stores!([redis, postgres]:
    the_store_shows_nothing_that_it_shows_without_encryption,
    a_rotation_loses_no_answer,
    a_changed_or_moved_record_never_runs_again,
);
on_stores!([redis]: a_missing_secret_hides_no_unknown_outcome);

fn storage_key(key: &str) -> StorageKey {
    StorageKey::for_client_key("", &Scope::User("one".into()), key)
}

/// Every byte of the server's files.
fn on_disk(world: &World) -> Vec<u8> {
    fn read(path: &std::path::Path) -> Vec<u8> {
        match std::fs::read_dir(path) {
            Ok(entries) => entries.flat_map(|entry| read(&entry.unwrap().path())).collect(),
            Err(_) => std::fs::read(path).unwrap_or_default(),
        }
    }
    match &world.backend {
        Backend::Redis(redis) => read(redis.folder()),
        Backend::Postgres(postgres) => {
            postgres.run("CHECKPOINT");
            let file = "SELECT current_setting('data_directory') || '/' || pg_relation_filepath('idempotency_records')";
            read(postgres.run(file).trim().as_ref())
        }
        Backend::Other => Vec::new(),
    }
}

/// Leaves an answer, an unknown outcome, a step's value and a resolution. Gives what they say.
async fn leave_records(world: &World) -> Vec<Vec<u8>> {
    let answer = world.post("/pay").key("k").send().await.is("201");
    let unknown = world.post("/noted").key("client-key-7").with("x-user", "customer-7").json(r#"{"id": 4242}"#);
    unknown.doing("panic").send().await.is("500");
    let operator = world.operator().await;
    let payout = operator.once("payouts", 1).global().steps(async |mut steps| {
        steps.run("account", async |_| Ok("DE89370400".to_owned())).await?;
        steps.run("send", async |_| Err::<(), _>(io::ErrorKind::TimedOut)).await
    });
    payout.await.unwrap_err();
    Cli::of(world).says(
        "resolve|--global|--namespace|payouts|--derived|1|--step|send|--did-not-happen|--reason|a-reason|--yes",
        0,
        &[],
    );
    let texts = [answer.text(), "client-key-7", "customer-7", "/noted", "order 4242", "DE89370400", "a-reason"];
    texts.map(Vec::from).into()
}

async fn the_store_shows_nothing_that_it_shows_without_encryption(clear: World) {
    let sealed = if clear.url().starts_with("redis") { World::redis() } else { World::postgres() };
    let sealed = sealed.redeployed("actix", "a");
    let (in_clear, mut in_sealed) = (leave_records(&clear).await, leave_records(&sealed).await);
    let record = clear.store().await.read(storage_key("k")).await.unwrap().unwrap().value;
    let fingerprint = record[4..36].to_vec();
    in_sealed.push(fingerprint.clone());

    let shown = |world: &World, secrets: &[Vec<u8>]| {
        let files = on_disk(world);
        secrets.iter().filter(|secret| files.windows(secret.len()).any(|window| window == *secret)).count()
    };
    assert_eq!(shown(&clear, &[in_clear, vec![fingerprint]].concat()), 8);
    assert_eq!(shown(&sealed, &in_sealed), 0);
    assert!(on_disk(&sealed).len() > 500);
}

async fn a_rotation_loses_no_answer(mut world: World) {
    let mut answers = Vec::new();
    // Each deploy runs beside the one before it.
    for (deploy, secrets) in ["", "a", "ab", "ba"].into_iter().enumerate() {
        world.secrets = secrets;
        world.add_node();
        let (old, new) = (world.nodes.len() - 2, world.nodes.len() - 1);
        answers.push(world.post_to(new, "/pay").key(deploy).send().await.is("201"));
        for (key, first) in answers.iter().enumerate() {
            world.post_to(new, "/pay").key(key).send().await.replays(first);
        }
        let on_old = world.post_to(old, "/pay").key(deploy).send().await;
        on_old.is(if secrets == "a" { "500 record_unreadable" } else { "201 replayed" });
    }
    let world = world.redeployed("axum", "b");
    for (key, summary) in
        ["201 replayed", "500 record_unreadable", "500 record_unreadable", "201 replayed"].iter().enumerate()
    {
        world.post("/pay").key(key).send().await.is(summary);
    }
    assert_eq!(world.runs(), 4);
}

async fn a_changed_or_moved_record_never_runs_again(world: World) {
    let world = world.redeployed("actix", "a");
    let store = world.store().await;
    let read = async |key| store.read(storage_key(key)).await.unwrap().unwrap();
    world.post("/rerun").key("answered").send().await.is("201");
    world.post("/rerun").key("unknown").doing("panic").send().await.is("500");

    for key in ["answered", "unknown"] {
        let Entry { value, life } = read(key).await;
        store.insert(storage_key(&format!("{key} moved")), value.clone(), life).await.unwrap();
        let mut changed = value.to_vec();
        changed[40] ^= 1;
        let new = Some(Entry { value: changed.into(), life });
        assert!(
            store
                .swap(storage_key(key), Swap { expected: value, or_absent: false, max_life: None, new })
                .await
                .unwrap()
        );
        for key in [key, &format!("{key} moved")] {
            world.post("/rerun").key(key).send().await.is("500 record_unreadable");
        }
    }
    assert_eq!(world.runs(), 2);
}

async fn a_missing_secret_hides_no_unknown_outcome(world: World) {
    let mut world = world.redeployed("actix", "a");
    world.post("/pay").key("k").doing("panic").send().await.is("500");
    let mut cli = Cli::of(&world);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{}\r\n{}\r\n", hex::encode("c".repeat(32)), std::mem::take(&mut cli.secrets)))
        .unwrap();

    cli.says("unknown", 1, &["Unreadable attempts: 1", "its secret is not among"]);
    cli.says("resolve|--user|one|--key|k|--did-not-happen|--reason|r|--yes", 1, &["its secret is not among"]);
    cli.says(&format!("--secrets-file|{}|unknown", file.path().display()), 1, &["Unknown: 1", "POST /pay"]);
    let resolve =
        format!("--secrets-file|{}|resolve|--user|one|--key|k|--status|204|--reason|r|--yes", file.path().display());
    cli.says(&resolve, 1, &["--reseal"]);
    cli.secrets = "s3cret".into();
    assert!(!cli.says("unknown", 3, &["secret 1 is not 64"]).contains("s3cret"));

    world.secrets = "b";
    let listed = world.operator().await.unknown_outcomes().await.unwrap();
    assert!(matches!(listed[0].state(), KeyState::Unreadable(_)));
    cli.says(&(resolve + "|--reseal"), 0, &["answered 204"]);
    world.redeployed("actix", "c").post("/pay").key("k").send().await.is("204 replayed");
}

#[test]
#[should_panic = "at least one secret"]
fn an_empty_list_of_secrets_is_refused() {
    let _ = Idempotency::builder(MemoryStore::new()).encrypt([]);
}
