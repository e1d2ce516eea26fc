//! A distant store, waiters, and more load than fits.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::rc::Rc;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use futures_util::future::{join, join_all};
use test_servers::Redis;

use crate::case::{Case, order, runs};
use crate::compare::{compare, median};
use crate::load::{self, Connection, Source};
use crate::server::{IN_MEMORY, start};

const MIB: usize = 1 << 20;

/// Threads and not tasks, because Tokio's timers are no finer than a millisecond.
fn relay(mut from: TcpStream, mut to: TcpStream, delay: Duration) {
    to.set_nodelay(true).unwrap();
    let (sender, receiver) = mpsc::channel::<(Instant, Vec<u8>)>();
    std::thread::spawn(move || {
        let mut buffer = vec![0; MIB];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
    });
    std::thread::spawn(move || {
        for (due, bytes) in receiver {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = to.write_all(&bytes);
        }
    });
}

/// The URL of `redis`, with each round trip longer by `delay`.
fn distant(redis: &Redis, delay: Duration) -> String {
    let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), redis.port());
    let url = format!("redis://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let mut server = TcpStream::connect(("127.0.0.1", port)).unwrap();
            client.set_nodelay(true).unwrap();
            relay(client.try_clone().unwrap(), server.try_clone().unwrap(), delay);
            std::thread::spawn(move || std::io::copy(&mut server, &mut client));
        }
    });
    url
}

pub async fn delay() {
    let redis = Redis::with(IN_MEMORY);
    let servers = [0, 1, 2, 5].map(|millis| start("redis", &[distant(&redis, Duration::from_millis(millis))]));
    for connections in [64, 256] {
        let case = |name, server| Case { connections, ..Case::new(name, server, Some(&redis)).unpinned() };
        let [none, one, two, five] = &servers;
        let cases = [case("no delay", none), case("1 ms", one), case("2 ms", two), case("5 ms", five)];
        compare(&format!("{connections} connections"), cases).await;
    }
}

pub async fn wait() {
    let redis = Redis::with(IN_MEMORY);
    let servers = [(); 2].map(|()| start("redis", &[redis.url()]));
    println!("\n| Last waiter's answer after the first's | median ms | worst of 30 |\n|---|---|---|");
    for (place, waiters, index) in
        [("this process", 1, 0), ("this process", 100, 0), ("another", 1, 1), ("another", 100, 1)]
    {
        let (mut lags, before) = (Vec::new(), runs(&servers[0]).await);
        for _ in 0..30 {
            let request = order("/slow", fastrand::u64(..), 4200);
            let answered = async |index: usize, after| {
                tokio::time::sleep(Duration::from_millis(after)).await;
                let mut connection = Connection::open(servers[index].port).await;
                assert_eq!(connection.exchange(&request).await.unwrap(), 201);
                (Instant::now(), connection)
            };
            let ((first, _), others) = join(answered(0, 0), join_all((0..waiters).map(|_| answered(index, 20)))).await;
            lags.push(
                others.iter().map(|(time, _)| *time).max().unwrap().saturating_duration_since(first).as_secs_f64()
                    * 1e3,
            );
        }
        assert_eq!((runs(&servers[0]).await - before, runs(&servers[1]).await), (30, 0));
        println!(
            "| {waiters} in {place} | {:.1} | {:.1} |",
            median(lags.clone()),
            lags.into_iter().fold(0.0, f64::max)
        );
    }
}

pub async fn overload() {
    println!(
        "\n| 1 MB each way, for 10 s | answered/s | statuses | peak MiB | ms until normal |\n|---|---|---|---|---|"
    );
    for (contender, connections) in [("bare", 1000), ("redis", 16), ("redis", 1000)] {
        let redis = Redis::with(IN_MEMORY);
        let (server, body) = (start(contender, &[redis.url()]), vec![b'x'; 1_000_000]);
        let next: Source =
            Rc::new(move |out: &mut Vec<u8>| load::request(out, "/echo", fastrand::u64(..), 0, Some(&body)));
        let tally = load::run(&mut load::open(server.port, connections).await, Duration::from_secs(10), &next).await;
        assert_eq!(runs(&server).await, tally.statuses[&201]);

        // Normal is a hundred payments in a row.
        let (ended, mut streak) = (Instant::now(), 0);
        while streak < 100 {
            assert!(ended.elapsed() < Duration::from_secs(60), "it does not recover");
            let status = Connection::open(server.port).await.exchange(&order("/pay", fastrand::u64(..), 4200)).await;
            streak = if status.ok() == Some(201) { streak + 1 } else { 0 };
        }
        let rate = tally.statuses[&201] as f64 / tally.elapsed.as_secs_f64();
        println!(
            "| {contender}, {connections} connections | {rate:.0} | {:?} | {} | {} |",
            tally.statuses,
            server.memory("VmHWM") / MIB,
            ended.elapsed().as_millis()
        );
    }
}

pub async fn soak() {
    let redis = Redis::with(IN_MEMORY);
    let server = start("redis", &[redis.url()]);
    let case = Case::new("soak", &server, Some(&redis));
    println!("\n| first requests | server's KiB |\n|---|---|");
    for millions in 1..=5 {
        while runs(&server).await < millions * 1_000_000 {
            case.round(&case.source().await, Duration::from_secs(2)).await;
        }
        println!("| {} | {} |", runs(&server).await, server.memory("VmRSS") / 1024);
    }
}
