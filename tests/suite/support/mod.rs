//! What the tests share: a client, and servers to point it at.

mod client;
mod command;
mod log;
mod world;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Once;
use std::time::{Duration, Instant};

use actix_web::web::ServiceConfig;
use actix_web::{App, HttpServer};
use idempotent_runtime::{Builder, Idempotency, MemoryStore};
use test_servers::{Process, free_port};

pub use self::client::{Answer, Call, client, post};
pub use self::command::Cli;
pub use self::log::Log;
pub use self::world::{Backend, World};

/// Runs each named `async fn(World)` as a test in each named world: actix-web on a store, `axum` on
/// Redis, or `sealed`, which is PostgreSQL with encryption.
macro_rules! on_stores {
    ($stores:tt: $($test:ident),* $(,)?) => { $(on_stores!(@one $test $stores);)* };
    (@one $test:ident [$($store:ident),*]) => {
        mod $test {
            $(#[actix_web::test]
            async fn $store() {
                super::$test($crate::support::World::$store()).await;
            })*
        }
    };
}

pub async fn sleep(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !condition().await {
        assert!(started.elapsed() < Duration::from_secs(30), "gave up waiting until {what}");
        sleep(10).await;
    }
}

/// A size from the environment, for the long version of a test.
pub fn size(name: &str, short: usize) -> usize {
    std::env::var(name).map_or(short, |size| size.parse().unwrap())
}

pub fn in_memory() -> Builder {
    Idempotency::builder(MemoryStore::new())
        .user(|request| request.headers().get("x-user")?.to_str().ok().map(String::from))
}

/// Serves routes from this process until the test ends, and gives the port.
pub fn serve(routes: impl Fn(&mut ServiceConfig) + Clone + Send + 'static) -> u16 {
    let server = HttpServer::new(move || App::new().configure(routes.clone())).workers(1).disable_signals();
    let server = server.bind("127.0.0.1:0").unwrap();
    let port = server.addrs()[0].port();
    actix_web::rt::spawn(server.run());
    port
}

/// An example or the command, built from today's source even if only this suite was asked for.
pub fn program(path: &str) -> Command {
    static BUILD: Once = Once::new();
    BUILD.call_once(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--workspace", "--all-features", "--bins", "--examples"]);
        cargo.args((!cfg!(debug_assertions)).then_some("--release")).current_dir(env!("CARGO_MANIFEST_DIR"));
        // What cargo sets for a test would look like a change to the build scripts that watch it.
        for (name, _) in
            std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
        assert!(cargo.status().unwrap().success());
    });
    Command::new(PathBuf::from(env!("CARGO_BIN_EXE_node")).with_file_name(path))
}

pub fn example(name: &str, variables: &[(&str, String)]) -> Process {
    let (mut command, port) = (program(&format!("examples/{name}")), free_port());
    command.env_remove("REDIS_URL").env("PORT", port.to_string()).envs(variables.iter().cloned()).stdout(Stdio::null());
    Process::listening(command, port)
}
