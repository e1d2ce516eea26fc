//! The `ledger` example, while its servers and its database keep crashing.
//! `TRANSFERS` and `KILLS` make it longer.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use serde_json::json;
use test_servers::{Postgres, wait_until};

use crate::support::{Call, example, post, size, sleep};

#[actix_web::test]
async fn each_transfer_is_applied_once_through_crashes() {
    let (transfers, kills) = (size("TRANSFERS", 400), size("KILLS", 6));
    let mut postgres = Postgres::start();
    let mut servers = [(); 2].map(|()| example("ledger", &[("DATABASE_URL", postgres.url())]));
    let ports = servers.each_ref().map(|server| server.port);
    let client = crate::support::client();
    let transfer = |index: usize, server: usize| -> Call {
        let mut random = fastrand::Rng::with_seed(index as u64);
        let body = json!({ "source": random.i64(1..=100), "target": random.i64(1..=100), "cents": random.i64(1..500), "memo": index.to_string() });
        post(ports[server % 2], "/transfers").through(&client).key(index).json(body)
    };

    let started = Arc::new(AtomicUsize::new(0));
    let progress = Arc::clone(&started);
    let crashes = tokio::task::spawn_blocking(move || {
        for kill in 1..=kills {
            wait_until("more transfers have begun", || {
                progress.load(Ordering::Relaxed) >= kill * transfers / (kills + 1)
            });
            servers[kill % 2].restart();
            if kill % 10 == 3 {
                postgres.restart();
            }
        }
        (postgres, servers)
    });
    let retries = Cell::new(0);
    let clients = (0..16).map(async |_| {
        let mut seen = Vec::new();
        while let index = started.fetch_add(1, Ordering::Relaxed)
            && index < transfers
        {
            for attempt in index.. {
                assert!(attempt < index + 2000, "transfer {index} never ends");
                match transfer(index, attempt).try_send().await {
                    Ok(answer) if answer.status < 500 && !answer.invites_retry() => {
                        seen.push((index, answer));
                        break;
                    }
                    _ => retries.set(retries.get() + 1),
                }
                sleep(20).await;
            }
        }
        seen
    });
    let seen: BTreeMap<_, _> = join_all(clients).await.into_iter().flatten().collect();
    let (postgres, _servers) = crashes.await.unwrap();

    let applied = postgres.run("SELECT id FROM transfers ORDER BY memo::int");
    assert!(applied.lines().eq(seen.values().map(|answer| answer.json()["transfer"].to_string())));
    assert_eq!(seen.len(), transfers);
    let unbalanced = "SELECT count(*) FROM accounts a WHERE cents <> 1000000
        + (SELECT coalesce(sum(cents), 0) FROM transfers WHERE target = a.id)
        - (SELECT coalesce(sum(cents), 0) FROM transfers WHERE source = a.id)";
    assert_eq!(postgres.run(unbalanced), "0");
    for (&index, first) in &seen {
        transfer(index, index).send().await.replays(first);
    }
    assert!(retries.get() > 0, "no crash hit a request");
    println!("{transfers} transfers, {kills} kills, {} retries", retries.get());

    let overdraft =
        post(ports[0], "/transfers").key("k").json(json!({ "source": 2, "target": 1, "cents": 9_000_000, "memo": "" }));
    overdraft.send().await.is("422");
    assert_eq!(postgres.run("SELECT sum(cents) FROM accounts"), "100000000");
}
