//! The command `idempotent`.

use std::io;

use idempotent_runtime::{Idempotency, OnceError, Rejection, Uuid};
use test_servers::{Postgres, Redis, free_port};

use crate::support::{Cli, World, eventually};

on_stores!([redis, postgres, sealed]:
    an_operator_finds_what_a_killed_server_has_left,
    a_resolution_is_shown_checked_signed_and_amended,
    one_step_is_resolved_and_the_payment_goes_on,
);
on_stores!([redis]: no_mistyped_name_gives_a_plausible_answer, a_label_that_is_not_on_record_is_only_presumed);
on_stores!([redis, sealed]: an_erased_answer_is_gone_and_its_handler_stays_done);

const KEY: &str = "--user|one|--key|k";

async fn an_operator_finds_what_a_killed_server_has_left(mut world: World) {
    let cli = Cli::of(&world);
    let payment = world.post("/noted").key("k").json(r#"{"id": 71}"#);
    payment.clone().doing("hold a").spawn();
    world.until_runs(1).await;
    let provider_key = world.journal().remove(0).downstream_key;
    eventually("the label is recorded", async || cli.run("running").1.contains(&provider_key)).await;
    cli.says("unknown", 0, &["Unknown: 0", "Running: 1"]);

    world.nodes[0].restart();
    payment.settled().await.is("409 outcome_unknown");
    world.post("/event").json(r#"{"id": "e\u001b[2J\n"}"#).doing("panic").send().await.is("500");
    let facts =
        ["server has died", "caller", "one", "order 71", "POST /noted", "364 days", &provider_key, r"e\u{1b}[2J\n"];
    cli.says("unknown", 1, &facts);
    assert_eq!(cli.says("unknown", 1, &[]).matches("MAY BE MISSING").count(), 1, "only of the killed server");
    cli.says("unfinished", 0, &["Unknown: 2", "Waiting for a retry: 0"]);
    let listed = cli.json("unknown", 1);
    assert_eq!((&listed[0]["note"], &listed[1]["path"]), (&"order 71".into(), &"/event".into()));
    let inspected = cli.json(&format!("inspect|{KEY}|--label|charge"), 0);
    assert_eq!(
        (&inspected["storage_key"], &inspected["downstream_key"]),
        (&listed[0]["storage_key"], &provider_key.into())
    );

    let log = world.lines("log").join("\n");
    assert!(log.contains(r#"route="/noted" cause="its server has died"#), "{log}");
    assert!(log.contains(r#"route="/event" cause="its handler has panicked""#), "{log}");

    let free =
        "resolve|--global|--namespace|events|--derived|e\u{1b}[2J\n|--did-not-happen|--reason|not at the bank|--yes";
    assert_eq!(cli.json(free, 0)["state"], "free");
    world.post("/event").json(r#"{"id": "e\u001b[2J\n"}"#).send().await.is("201");
    assert_eq!(world.runs(), 3);
}

async fn no_mistyped_name_gives_a_plausible_answer(world: World) {
    let cli = Cli::of(&world);
    cli.says("unknown", 3, &["no key at all"]);
    cli.says("unknown|--may-be-empty", 0, &["Keys in the store: 0"]);
    world.post("/pay").key("k").doing("panic").send().await.is("500");

    // The second is the start of the real prefix.
    for prefix in ["shop:", "idem"] {
        cli.says(&format!("--prefix|{prefix}|unknown"), 3, &["no key at all", "--prefix"]);
    }
    for key in ["--user|two|--key|k", "--scope|one|--key|k", "--user|one|--key|k|--namespace|pay", "--user|one|--key|K"]
    {
        cli.says(&format!("inspect|{key}|--label|charge|--presume"), 1, &["no record", "mistyped"]);
        cli.says(&format!("resolve|{key}|--did-not-happen|--reason|r|--yes"), 1, &["no record"]);
    }
    let refusal = cli.says(&format!("inspect|{KEY}|--label|chrage"), 1, &["no step or label", r#"["charge"]"#]);
    assert!(refusal.split_whitespace().all(|word| word.parse::<Uuid>().is_err()));
}

async fn a_label_that_is_not_on_record_is_only_presumed(world: World) {
    let (cli, provider_key) = (Cli::of(&world), async || world.journal().remove(0).downstream_key);
    world.post("/pay").key("k").send().await.is("201");
    cli.says(&format!("inspect|{KEY}|--label|charge"), 1, &["--presume"]);
    cli.says(&format!("inspect|{KEY}|--label|charge|--presume"), 0, &["NOT ON RECORD", &provider_key().await]);
    assert!(cli.json(&format!("inspect|{KEY}|--label|charge|--presume"), 0).get("downstream_key").is_none());
}

async fn a_resolution_is_shown_checked_signed_and_amended(world: World) {
    let (cli, payment) = (Cli::of(&world), world.post("/pay").key("k"));
    payment.clone().doing("panic").send().await.is("500");
    let answer = |body: &str| format!("resolve|{KEY}|--reason|on the statement|--status|201|--body|{body}");
    let json = |body: &str| answer(body) + "|--header|Content-Type: application/json";

    cli.says(&(answer(r#"{"id": 71"#) + "|--yes"), 1, &["Content-Type"]);
    cli.says(&(json(r#"{"id": 71"#) + "|--yes"), 1, &["not application/json", "EOF"]);
    cli.says(&(json("{}") + "|--header|a b: c|--yes"), 1, &["invalid name"]);
    cli.says(&json(r#"{"id": 71}"#), 1, &["It will hold", r#"{"id": 71}"#, "nothing was written"]);
    cli.says(&(json("{}") + "|--amend|--yes"), 1, &["no resolution to amend"]);
    payment.send().await.is("409 outcome_unknown");

    cli.says(&(json(r#"{"id": 71}"#) + "|--yes"), 0, &["answered 201", "on-call", "on the statement"]);
    assert_eq!(payment.send().await.is("201 replayed").text(), r#"{"id": 71}"#);
    cli.says(&(json(r#"{"id": 17}"#) + "|--yes"), 1, &["--amend"]);
    cli.says(&(json(r#"{"id": 17}"#) + "|--amend|--by|lead|--yes"), 0, &["amended: answered 201"]);
    assert_eq!(payment.send().await.is("201 replayed").text(), r#"{"id": 17}"#);

    cli.says(&format!("resolve|{KEY}|--did-not-happen|--reason|another customer's|--amend|--yes"), 0, &["free"]);
    let rerun = payment.send().await.is("201");
    cli.says(&(json("{}") + "|--amend|--yes"), 1, &["a retry has run"]);
    payment.send().await.replays(&rerun);
    let resolutions = cli.json(&format!("inspect|{KEY}"), 0)["resolutions"].take();
    assert!(resolutions.as_array().unwrap().iter().map(|made| &made["by"]).eq(["on-call", "lead", "on-call"]));
    let journal = world.journal();
    assert_eq!((journal.len(), &journal[0].downstream_key), (2, &journal[1].downstream_key));
}

async fn one_step_is_resolved_and_the_payment_goes_on(world: World) {
    let (cli, idempotency, charges) = (Cli::of(&world), world.operator().await, std::sync::Mutex::new(Vec::new()));
    let pay = async |idempotency: &Idempotency| {
        let charges = &charges;
        let time_out = async |key| {
            charges.lock().unwrap().push(key);
            Err::<u32, _>(io::ErrorKind::TimedOut)
        };
        let steps = idempotency.once("payouts", "p1").global().steps(async |mut steps| {
            let held = steps.run("hold", async |_| Ok::<u32, _>(5)).await?;
            Ok((held, steps.run("charge", time_out).await?))
        });
        steps.await
    };
    let (timed_out, unknown) =
        (OnceError::Failed(io::ErrorKind::TimedOut), OnceError::Rejected(Rejection::OutcomeUnknown));
    let resolve = |words: &str| format!("resolve|--global|--namespace|payouts|--derived|p1|--reason|r|--yes|{words}");

    assert_eq!(pay(&idempotency).await, Err(timed_out.clone()));
    let provider_key = charges.lock().unwrap()[0];
    cli.says(
        "unknown",
        1,
        &["(once) payouts", "step hold", "finished", &format!("IN DOUBT, provider key {provider_key}")],
    );
    for wrong in ["--step|hold|--did-not-happen", "--step|hold|--value|1", "--step|chrage|--value|1"] {
        cli.says(&resolve(wrong), 1, &["no such step is in doubt"]);
    }
    cli.says(&resolve("--step|charge|--value|ch_1"), 1, &["not JSON"]);
    cli.says(&resolve("--did-not-happen"), 1, &["name it with --step"]);
    cli.says(&resolve("--resume"), 1, &["say what has happened"]);
    cli.says(&resolve("--status|200"), 1, &["belongs to `once`"]);

    cli.says(&resolve("--step|charge|--did-not-happen"), 0, &["unfinished"]);
    cli.says("unfinished", 1, &["Waiting for a retry: 1"]);
    assert_eq!(pay(&idempotency).await, Err(timed_out));

    cli.says(&resolve(r#"--step|charge|--value|"of the wrong type""#), 0, &["has finished"]);
    assert_eq!(pay(&idempotency).await, Err(unknown));
    cli.says(&resolve("--step|charge|--value|7|--amend"), 0, &["amended"]);
    assert_eq!(pay(&idempotency).await, Ok((5, 7)));
    assert_eq!(*charges.lock().unwrap(), [provider_key; 2]);
}

async fn an_erased_answer_is_gone_and_its_handler_stays_done(world: World) {
    let (cli, payment) = (Cli::of(&world), world.post("/pay").key("k"));
    let first = payment.send().await.is("201");
    assert!(!cli.says(&format!("inspect|{KEY}"), 0, &[]).contains(first.text()));
    cli.says(&format!("inspect|{KEY}|--show-values"), 0, &[first.text()]);
    cli.says(&format!("erase|{KEY}"), 1, &["nothing was written"]);
    payment.send().await.replays(&first);

    let erased = cli.json(&format!("erase|{KEY}|--yes"), 0);
    assert!(erased["state"] == "not_stored" && erased["expires_in_seconds"].as_u64() > Some(86_000), "{erased}");
    assert!(!cli.says(&format!("inspect|{KEY}|--show-values"), 0, &[]).contains(first.text()));
    payment.send().await.is("409 response_not_stored");

    world.post("/pay").key("unknown").doing("panic").send().await.is("500");
    cli.says("erase|--user|one|--key|unknown|--yes", 1, &["holds no answer"]);
    assert_eq!(world.runs(), 2);
}

#[test]
fn the_doctor_names_each_fault() {
    let faults = |url: &str, code| -> Vec<String> {
        let findings = Cli::at(url).json("doctor", code);
        let faults = findings.as_array().unwrap().iter().filter(|finding| finding["level"] == "fault");
        faults.map(|fault| fault["check"].as_str().unwrap().into()).collect()
    };
    let (sound, careless) =
        (Redis::start(), Redis::with("appendonly no\nmaxmemory 50mb\nmaxmemory-policy allkeys-lru"));
    assert!(faults(&sound.url(), 0).is_empty());
    assert_eq!(faults(&careless.url(), 1), ["eviction", "persistence"]);
    assert_eq!(Cli::at(&careless.url()).json("--allow-data-loss|doctor", 1)[2]["level"], "warning");
    assert_eq!(Cli::at(&careless.url()).run("unknown|--may-be-empty").0, 0);
    assert_eq!(careless.info("rdb_changes_since_last_save"), Some(0), "looking writes nothing");
    assert!(Cli::at(&sound.url()).run("--replicas|1|doctor").1.contains("Too few replicas"));
    Cli::at(&sound.url()).run("unknown");
    assert!(sound.info::<String>("cmdstat_scan").is_some() && sound.info::<String>("cmdstat_keys").is_none());

    let replica = Redis::with(&format!("replicaof 127.0.0.1 {}", careless.port()));
    careless.wait_for_replicas(1);
    assert_eq!(faults(&careless.url(), 1), ["eviction"]);
    assert!(Cli::at(&careless.url()).run("doctor").1.contains("1, 1 awaited"));
    assert_eq!(faults(&replica.url(), 1), ["replicas", "latency"]);

    let postgres = Postgres::start();
    assert_eq!(
        Cli::at(&postgres.url()).run("doctor"),
        (3, "error: this database has no table idempotency_records\n".into())
    );
    postgres.run(idempotent_runtime::PostgresStore::SCHEMA);
    assert_eq!(faults(&postgres.url(), 1), ["persistence"]);
    postgres.run("CREATE SCHEMA payments; ALTER TABLE idempotency_records SET SCHEMA payments");
    assert_eq!(
        (
            Cli::at(&postgres.url()).run("unknown").0,
            Cli::at(&postgres.url()).run("--schema|payments|unknown|--may-be-empty").0
        ),
        (3, 0)
    );
}

#[test]
fn mistakes_have_their_own_exit_codes_and_show_no_password() {
    let url = format!("redis://:s3cret@127.0.0.1:{}", free_port());
    let cases = [
        ("unknown", 3),
        ("--help", 0),
        ("inspect", 2),
        ("inspect|abc", 2),
        ("inspect|--key|k", 2),
        ("resolve|--global|--key|k|--reason|r", 2),
        ("resolve|--global|--key|k|--did-not-happen", 2),
    ];
    for (line, code) in cases {
        let (exit, text) = Cli::at(&url).run(line);
        assert!(exit == code && !text.contains("s3cret"), "{line}: {exit} {text}");
    }
}
