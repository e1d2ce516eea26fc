//! Child processes and their ports.

use std::net::TcpStream;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::net::TcpSocket;

/// A port below the ephemeral range, so that no outgoing connection takes it while its server is down.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    loop {
        let port =
            10_000 + ((std::process::id() % 20_000 * 997 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16;
        // It never listens: a child that another thread is starting would hold it open for a moment,
        // and it would pass for the server.
        let probe = TcpSocket::new_v4().unwrap();
        probe.set_reuseaddr(true).unwrap();
        if probe.bind(([127, 0, 0, 1], port).into()).is_ok() {
            return port;
        }
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct Process {
    command: Command,
    child: Child,
    pub port: u16,
}

impl Process {
    /// Starts the program, and waits until it listens on `port`.
    pub fn listening(mut command: Command, port: u16) -> Self {
        command.stdin(Stdio::null());
        Self { child: spawn(&mut command, port), command, port }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// As `kill -9`.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn restart(&mut self) {
        self.kill();
        self.child = spawn(&mut self.command, self.port);
    }

    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    pub fn terminate(&self) {
        self.signal(Signal::SIGTERM);
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// A line of `/proc/<id>/status`, such as `VmRSS`, in bytes.
    pub fn memory(&self, field: &str) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        1024 * line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }
}

fn spawn(command: &mut Command, port: u16) -> Child {
    let program = command.get_program().display().to_string();
    let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot start {program}: {error}; use scripts/test"));
    wait_until(&format!("{program} listens"), || {
        assert_eq!(child.try_wait().unwrap(), None, "{program} has exited");
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    child
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
