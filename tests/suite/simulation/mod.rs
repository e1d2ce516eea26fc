//! The real attribute and engine on virtual time: servers and retrying clients, with crashes and
//! pauses, over a faulty network. A seed decides everything. `SEEDS` makes it longer.

mod attempts;
mod capacity;
mod disk;
mod history;
mod network;
mod operator;
mod payment;
mod provider;
mod sabotage;
mod servers;
mod steps;
mod transaction;

use crate::support::size;

/// On all cores.
fn for_each_seed<T: Send>(simulate: impl Fn(u64) -> T + Sync) -> Vec<T> {
    let (seeds, cores) = (size("SEEDS", 300) as u64, std::thread::available_parallelism().unwrap().get());
    std::thread::scope(|scope| {
        let simulate = &simulate;
        let share = |core| scope.spawn(move || (core..seeds).step_by(cores).map(simulate).collect::<Vec<T>>());
        let shares: Vec<_> = (0..cores as u64).map(share).collect();
        shares.into_iter().flat_map(|share| share.join().unwrap()).collect()
    })
}

fn on_virtual_time<T>(simulation: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, simulation)
}
