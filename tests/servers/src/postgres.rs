//! One PostgreSQL server, in a cluster of its own.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use nix::unistd::Uid;
use tempfile::TempDir;

use crate::{Process, free_port, wait_until};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub process: Process,
    _folder: TempDir,
}

impl Postgres {
    /// Without `fsync`, which only a power cut could tell.
    pub fn start() -> Self {
        Self::with(&["fsync=off"])
    }

    pub fn with(settings: &[&str]) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        if Uid::effective().is_root() {
            std::os::unix::fs::chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let mut initdb = program("initdb", folder.path());
        let created = initdb.args(["--no-sync", "--no-locale", "--auth=trust", "--username=postgres"]).output();
        let created = created.expect("cannot start initdb; use scripts/test");
        assert!(created.status.success(), "{}", String::from_utf8_lossy(&created.stderr));

        let mut server = program("postgres", folder.path());
        server.args(["-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]).stderr(Stdio::null());
        server.args(settings.iter().flat_map(|setting| ["-c", setting]));
        let postgres = Self { process: Process::listening(server, port), _folder: folder };
        postgres.wait_until_ready();
        postgres
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres?sslmode=disable", self.process.port)
    }

    /// Runs SQL, and gives its rows as lines.
    #[track_caller]
    pub fn run(&self, sql: &str) -> String {
        self.try_run(sql).unwrap()
    }

    fn try_run(&self, sql: &str) -> Result<String, String> {
        let output = Command::new("psql").args(["-XAtq", "-c", sql, &self.url()]).output().expect("cannot start psql");
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    /// An immediate shutdown, which leaves the next start to recover as from a crash.
    pub fn crash(&mut self) {
        if self.process.exit_status().is_none() {
            self.process.signal(Signal::SIGQUIT);
            wait_until("PostgreSQL has stopped", || self.process.exit_status().is_some());
        }
    }

    pub fn restart(&mut self) {
        self.crash();
        self.process.restart();
        self.wait_until_ready();
    }

    fn wait_until_ready(&self) {
        wait_until("PostgreSQL takes queries", || self.try_run("SELECT").is_ok());
    }
}

fn program(name: &str, data: &Path) -> Command {
    let mut command = Command::new(name);
    command.arg("-D").arg(data).current_dir(data);
    if Uid::effective().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}
