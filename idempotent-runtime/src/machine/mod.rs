//! An attempt as a state machine. It has no I/O, clock, lock or task: events and the time go in, and
//! writes and a deadline come out.
//!
//! A [`Claiming`] wins the key. An [`Attempt`] then hears from the handler, keeps its steps in a
//! `Journal`, and has a `Writer` say what the store must get next.

mod attempt;
mod claim;
mod claiming;
mod end;
mod journal;
mod lock;
mod seen;
mod terms;
#[cfg(test)]
mod tests;
mod write;
mod writer;

pub(crate) use self::attempt::{Attempt, Holdings, Stop, Stopped, Takes};
pub(crate) use self::claim::Keyed;
pub(crate) use self::claiming::{Claiming, Next};
pub use self::end::Outcome;
pub(crate) use self::end::{Effect, Said};
pub(crate) use self::journal::Meeting;
pub(crate) use self::lock::{Holder, Lock};
pub(crate) use self::seen::{OVERTAKEN, Seen, State, why_stuck};
pub use self::terms::Times;
pub(crate) use self::terms::{Terms, at_least_a_day, life_of_free_key};
pub(crate) use self::write::{Operation, Page, Reply, Write};
