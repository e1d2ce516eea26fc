//! The Redis store.

mod deadline;
mod failover;
mod faults;
mod hosting;
mod ifeq;
mod large;
mod load;
mod settings;
mod setup;
mod topologies;

use crate::support::{World, sleep};

/// As Redis comes.
const NO_LOG: &str = "appendonly no";

/// After this, the next request sees a change to the server.
async fn until_noticed() {
    sleep(600).await;
}

fn logs(world: &World, words: &str) -> bool {
    world.lines("log").iter().any(|line| line.contains(words))
}
