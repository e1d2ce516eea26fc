//! A store, the server processes on it, and the journal of their handlers' runs.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use idempotent_runtime::{Idempotency, Inspection, PostgresStore, RedisStore, Store};
use tempfile::TempDir;
use test_servers::{Postgres, Process, Proxy, Redis, free_port};

use super::{Call, eventually, post};

pub enum Backend {
    /// In the process, or kept by the test.
    Other,
    Redis(Redis),
    Postgres(Postgres),
}

pub struct World {
    pub nodes: Vec<Process>,
    pub backend: Backend,
    store: Vec<String>,
    folder: TempDir,
    /// Of the nodes that are added from now on.
    pub framework: &'static str,
    /// Each byte stands for a secret that repeats it.
    pub secrets: &'static str,
}

pub struct Run {
    pub key: String,
    pub is_recovery: bool,
    pub downstream_key: String,
}

impl World {
    pub fn new(backend: Backend, store: impl IntoIterator<Item: Into<String>>) -> Self {
        let (store, folder) = (store.into_iter().map(Into::into).collect(), TempDir::new().unwrap());
        Self { nodes: Vec::new(), backend, store, folder, framework: "actix", secrets: "" }.redeployed("actix", "")
    }

    /// With one new node in place of the old ones.
    pub fn redeployed(mut self, framework: &'static str, secrets: &'static str) -> Self {
        (self.framework, self.secrets) = (framework, secrets);
        self.nodes.clear();
        self.add_node();
        self
    }

    pub fn axum() -> Self {
        Self::redis().redeployed("axum", "")
    }

    pub fn sealed() -> Self {
        Self::postgres().redeployed("actix", "a")
    }

    pub fn sealed_redis() -> Self {
        Self::redis().redeployed("actix", "a")
    }

    pub fn memory() -> Self {
        Self::new(Backend::Other, ["memory"])
    }

    pub fn redis() -> Self {
        Self::on_redis(Redis::start())
    }

    pub fn on_redis(redis: Redis) -> Self {
        let url = redis.url();
        Self::new(Backend::Redis(redis), [url])
    }

    pub fn postgres() -> Self {
        let postgres = Postgres::start();
        let url = postgres.url();
        Self::new(Backend::Postgres(postgres), [url])
    }

    /// From now on, the one node reaches the store through a proxy.
    pub fn behind_proxy(&mut self) -> Proxy {
        let port = match &self.backend {
            Backend::Redis(redis) => redis.port(),
            Backend::Postgres(postgres) => postgres.process.port,
            Backend::Other => panic!("this store has no port"),
        };
        let proxy = Proxy::to(port);
        self.store[0] = self.store[0].replace(&port.to_string(), &proxy.port.to_string());
        self.nodes.clear();
        self.add_node();
        proxy
    }

    pub fn add_node(&mut self) {
        self.add_node_running(env!("CARGO_BIN_EXE_node").as_ref());
    }

    pub fn add_node_running(&mut self, program: &Path) {
        let (mut command, port) = (Command::new(program), free_port());
        let log = File::options().create(true).append(true).open(self.folder.path().join("log")).unwrap();
        command.arg(port.to_string()).arg(self.folder.path()).args(&self.store).stderr(log).env("RUST_BACKTRACE", "0");
        command.env("FRAMEWORK", self.framework).env("SECRETS", self.secrets);
        self.nodes.push(Process::listening(command, port));
    }

    pub fn post(&self, path: &str) -> Call {
        self.post_to(0, path)
    }

    pub fn post_to(&self, node: usize, path: &str) -> Call {
        post(self.nodes[node % self.nodes.len()].port, path)
    }

    /// Ends the step `hold NAME`.
    pub fn release(&self, name: &str) {
        File::create(self.folder.path().join(name)).unwrap();
    }

    pub fn lines(&self, file: &str) -> Vec<String> {
        std::fs::read_to_string(self.folder.path().join(file)).unwrap().lines().map(String::from).collect()
    }

    pub fn journal(&self) -> Vec<Run> {
        let run = |line: &String| {
            let mut fields = line.rsplitn(3, ' ');
            let (downstream_key, is_recovery) = (fields.next()?.into(), fields.next()? == "true");
            Some(Run { key: fields.next()?.into(), is_recovery, downstream_key })
        };
        self.lines("runs").iter().filter_map(run).collect()
    }

    pub fn runs(&self) -> usize {
        self.journal().len()
    }

    pub async fn until_runs(&self, runs: usize) {
        eventually("the handler has started", async || self.runs() >= runs).await;
    }

    /// A held handler writes its label soon after its start, and that write would meet a fault that is meant for another.
    pub async fn until_label_is_recorded(&self) {
        let operator = self.operator().await;
        let has_label = |key: &Inspection| key.downstream_key("charge").is_some();
        eventually("the label is recorded", async || operator.running_attempts().await.unwrap().iter().any(has_label))
            .await;
    }

    pub fn redis_server(&mut self) -> &mut Redis {
        let Backend::Redis(redis) = &mut self.backend else { panic!("the store is not Redis") };
        redis
    }

    pub fn database(&mut self) -> &mut Postgres {
        let Backend::Postgres(postgres) = &mut self.backend else { panic!("the store is not PostgreSQL") };
        postgres
    }

    pub fn url(&self) -> &str {
        &self.store[0]
    }

    /// The store, as an operator's program opens it.
    pub async fn operator(&self) -> Idempotency {
        let builder = Idempotency::builder(self.store().await);
        let secrets = self.secrets.bytes().map(|byte| [byte; 32]);
        if self.secrets.is_empty() { builder } else { builder.encrypt(secrets) }.build()
    }

    pub async fn store(&self) -> Box<dyn Store> {
        match self.backend {
            Backend::Postgres(_) => Box::new(PostgresStore::connect(self.url()).await.unwrap()),
            _ => Box::new(RedisStore::connect(self.url()).await.unwrap()),
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.lines("log").iter().rev().take(20).rev().for_each(|line| eprintln!("{line}"));
        }
    }
}
