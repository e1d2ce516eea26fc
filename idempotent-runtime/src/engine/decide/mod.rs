//! The decisions, as functions without I/O or a clock.

mod end;
mod found;
mod journal;
#[cfg(test)]
mod tests;

pub use self::end::Outcome;
pub(crate) use self::end::{Advice, Effect, Meaning, Tone};
pub(super) use self::end::{End, Facts, Inheritance, end, why_end_is_unknown};
pub(super) use self::found::{Action, Claimant, action, age_of, earlier_run, has_answer, why_unknown};
pub(super) use self::journal::{Journal, Meeting, Standing};
