//! One case: loading a server for a round, and checking what it answers.

use std::cell::Cell;
use std::fs::DirEntry;
use std::rc::Rc;
use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use test_servers::{Postgres, Process, Redis};

use crate::compare::median;
use crate::load::{self, Connection, Source};

const POOL: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    First,
    Replay,
    /// Answered keys with another amount.
    Reused,
    /// Keys whose handlers are running on the server at this port.
    Running(u16),
}

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub name: &'a str,
    pub server: &'a Process,
    pub path: &'static str,
    pub traffic: Traffic,
    pub connections: usize,
    /// Its CPU time counts, and it is emptied before each round of first requests.
    pub redis: Option<&'a Redis>,
    /// Its CPU time counts.
    pub postgres: Option<&'a Postgres>,
    pub keeps_keys: bool,
    /// Whether server and Redis share core 0, so that the load on core 1 takes nothing from them.
    pub pinned: bool,
}

/// Of one round. Times are in microseconds.
#[derive(Clone, Copy, Default)]
pub struct Figures {
    pub rate: f64,
    pub server_cpu: f64,
    pub store_cpu: f64,
    pub latency: f64,
}

impl Figures {
    pub fn added_cpu(&self, bare: &Self) -> f64 {
        self.server_cpu + self.store_cpu - bare.server_cpu
    }
}

/// A process that has just ended has none.
fn threads(process: u32) -> impl Iterator<Item = DirEntry> {
    std::fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten()
}

fn children(process: u32) -> Vec<u32> {
    let list = std::fs::read_to_string(format!("/proc/{process}/task/{process}/children")).unwrap();
    list.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

/// Thread 0 is this one.
fn pin(thread: i32, core: usize) {
    let mut set = CpuSet::new();
    set.set(core).unwrap();
    // The thread may have ended.
    let _ = sched_setaffinity(Pid::from_raw(thread), &set);
}

/// Waking the load's core would cost the server several microseconds for each answer, which a
/// client on another machine does not.
async fn stay_awake() {
    loop {
        tokio::task::yield_now().await;
    }
}

fn cpu_micros(process: u32) -> f64 {
    let statistics =
        threads(process).filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
    statistics.map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e3).sum()
}

pub async fn runs(server: &Process) -> u64 {
    let mut connection = Connection::open(server.port).await;
    connection.exchange(b"POST /runs HTTP/1.1\r\nhost: bench\r\ncontent-length: 0\r\n\r\n").await.unwrap();
    str::from_utf8(connection.body()).unwrap().parse().unwrap()
}

pub fn order(path: &str, id: u64, amount: u16) -> Vec<u8> {
    let mut request = Vec::new();
    load::request(&mut request, path, id, amount, None);
    request
}

impl<'a> Case<'a> {
    pub fn new(name: &'a str, server: &'a Process, redis: Option<&'a Redis>) -> Self {
        Self {
            name,
            server,
            path: "/pay",
            traffic: Traffic::First,
            connections: 64,
            redis,
            postgres: None,
            keeps_keys: false,
            pinned: true,
        }
    }

    pub fn on_postgres(name: &'a str, server: &'a Process, postgres: &'a Postgres, path: &'static str) -> Self {
        Self { path, postgres: Some(postgres), ..Self::new(name, server, None).unpinned() }
    }

    pub fn unpinned(self) -> Self {
        Self { pinned: false, ..self }
    }

    /// Requests whose keys the store has seen.
    async fn pool(&self) -> Vec<Vec<u8>> {
        let mut pool = Vec::new();
        let mut connection = Connection::open(self.server.port).await;
        if let Traffic::Running(port) = self.traffic {
            // Fewer, because each holds a connection and counts as in flight.
            for _ in 0..500 {
                pool.push(order(self.path, fastrand::u64(..), 4200));
                let mut holder = Connection::open(port).await;
                holder.send(pool.last().unwrap()).await.unwrap();
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            return pool;
        }
        for id in std::iter::repeat_with(|| fastrand::u64(..)).take(POOL) {
            assert_eq!(connection.exchange(&order(self.path, id, 4200)).await.unwrap(), 201);
            assert_eq!(connection.body().len(), 300);
            let mut retry =
                String::from_utf8(order(self.path, id, if self.traffic == Traffic::Reused { 4300 } else { 4200 }))
                    .unwrap();
            if let Some(cookie) = connection.header("set-cookie: ") {
                retry = retry.replacen("\r\n", &format!("\r\ncookie: {cookie}\r\n"), 1);
            }
            pool.push(retry.into());
        }
        pool
    }

    fn runs_each(&self) -> bool {
        self.traffic == Traffic::First
    }

    /// Long enough for every connection to send many requests.
    pub fn round_time(&self) -> Duration {
        Duration::from_millis(if self.postgres.is_some() || self.connections > 64 { 1000 } else { 250 })
    }

    fn store_cpu_micros(&self) -> f64 {
        let backends = self.postgres.map(|postgres| children(postgres.process.id())).unwrap_or_default();
        backends.into_iter().chain(self.redis.map(|redis| redis.process.id())).map(cpu_micros).sum()
    }

    pub async fn source(&self) -> Source {
        let path = self.path;
        if self.runs_each() {
            return Rc::new(move |out| load::request(out, path, fastrand::u64(..), 4200, None));
        }
        let (pool, position) = (self.pool().await, Cell::new(0));
        Rc::new(move |out| out.extend_from_slice(&pool[position.replace(position.get() + 1) % pool.len()]))
    }

    pub async fn round(&self, source: &Source, duration: Duration) -> Figures {
        self.redis.filter(|_| self.runs_each() && !self.keeps_keys).inspect(|redis| redis.run("FLUSHALL"));
        let everywhere = sched_getaffinity(Pid::from_raw(0)).unwrap();
        if self.pinned {
            let processes = [self.server].into_iter().chain(self.redis.map(|redis| &redis.process));
            processes
                .flat_map(|process| threads(process.id()))
                .for_each(|thread| pin(thread.file_name().to_str().unwrap().parse().unwrap(), 0));
            pin(0, 1);
        }
        let cpu = || (cpu_micros(self.server.id()), self.store_cpu_micros());
        // Opened before the measurement, and closed after it.
        let mut connections = load::open(self.server.port, self.connections).await;
        let (runs_before, before) = (runs(self.server).await, cpu());
        let spinner = self.pinned.then(|| actix_web::rt::spawn(stay_awake()));
        let tally = load::run(&mut connections, duration, source).await;
        spinner.inspect(|spinner| spinner.abort());
        let (after, count) = (cpu(), tally.latencies.len() as u64);
        sched_setaffinity(Pid::from_raw(0), &everywhere).unwrap();

        let status = match self.traffic {
            Traffic::Reused => 422,
            Traffic::Running(_) => 409,
            _ => 201,
        };
        assert_eq!(tally.statuses, [(status, count)].into(), "{}", self.name);
        assert_eq!(runs(self.server).await - runs_before, if self.runs_each() { count } else { 0 }, "{}", self.name);
        Figures {
            rate: count as f64 / tally.elapsed.as_secs_f64(),
            server_cpu: (after.0 - before.0) / count as f64,
            store_cpu: (after.1 - before.1) / count as f64,
            latency: 1e6 * median(tally.latencies),
        }
    }
}
