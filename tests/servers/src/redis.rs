//! One Redis server. `REDIS_SERVER` names another program, such as `valkey-server`.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use redis::{Cmd, FromRedisValue, InfoDict, RedisResult};
use tempfile::TempDir;

use crate::{Process, free_port, wait_until};

pub struct Redis {
    pub process: Process,
    folder: TempDir,
}

fn usual_program() -> String {
    std::env::var("REDIS_SERVER").unwrap_or("redis-server".into())
}

impl Redis {
    pub fn start() -> Self {
        Self::with("")
    }

    /// With more lines of `redis.conf`, which override the usual ones.
    pub fn with(settings: &str) -> Self {
        Self::ready(&usual_program(), settings)
    }

    /// Redis 8.4, Valkey 8.1 or later, which have `SET IFEQ`.
    pub fn recent(settings: &str) -> Self {
        Self::ready("redis-server-new", settings)
    }

    fn ready(program: &str, settings: &str) -> Self {
        let usual = "save \"\"\nappendonly yes\nappendfsync no\nrepl-diskless-sync-delay 0\nunixsocket redis.sock";
        let redis = Self::launch_program(program, &format!("{usual}\n{settings}"), &[]);
        redis.wait_until_loaded();
        redis
    }

    pub(crate) fn launch(settings: &str, arguments: &[&str]) -> Self {
        Self::launch_program(&usual_program(), settings, arguments)
    }

    fn launch_program(program: &str, settings: &str, arguments: &[&str]) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let file = folder.path().join("redis.conf");
        std::fs::write(&file, format!("bind 127.0.0.1\nport {port}\n{settings}\n")).unwrap();
        let mut command = Command::new(program);
        command.arg(file).args(arguments).current_dir(&folder).stdout(Stdio::null());
        Self { process: Process::listening(command, port), folder }
    }

    pub fn port(&self) -> u16 {
        self.process.port
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn restart(&mut self) {
        self.process.restart();
        self.wait_until_loaded();
    }

    fn wait_until_loaded(&self) {
        wait_until("Redis has loaded its data", || self.try_run::<()>("PING").is_ok());
    }

    /// Runs a command whose words are apart by spaces.
    #[track_caller]
    pub fn run<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_run(command).unwrap()
    }

    pub fn try_run<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        self.query(Cmd::new().arg(command.split(' ').collect::<Vec<_>>()))
    }

    pub fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        command.query(&mut redis::Client::open(self.url())?.get_connection_with_timeout(Duration::from_secs(5))?)
    }

    pub fn info<T: FromRedisValue>(&self, field: &str) -> Option<T> {
        self.try_run::<InfoDict>("INFO everything").ok()?.get(field)
    }

    /// How often the server has run this command.
    pub fn calls(&self, command: &str) -> usize {
        let statistics = self.info::<String>(&format!("cmdstat_{command}")).unwrap_or_default();
        statistics.split(['=', ',']).nth(1).map_or(0, |calls| calls.parse().unwrap())
    }

    /// Whether this many replicas confirm writes.
    pub fn has_replicas(&self, count: usize) -> bool {
        let state = |index| self.info::<String>(&format!("slave{index}")).unwrap_or_default();
        // Something to acknowledge, so that an offset shows that the stream flows.
        let _ = self.try_run::<()>("FUNCTION FLUSH");
        (0..count).map(state).all(|state| state.contains("state=online") && !state.contains("offset=0,"))
    }

    pub fn wait_for_replicas(&self, count: usize) {
        wait_until("the replicas are in step", || self.has_replicas(count));
    }
}
