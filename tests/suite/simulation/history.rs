//! What happened under one caller's key, and the rules that it must satisfy.

use std::time::Duration;

#[derive(Debug, Default, PartialEq)]
pub struct History {
    pub runs: Vec<Run>,
    pub answers: Vec<Seen>,
}

/// Times count from the simulation's start.
#[derive(Debug, PartialEq)]
pub struct Run {
    pub requested: Duration,
    pub started: Duration,
    pub ended: Option<Duration>,
    pub is_recovery: bool,
    pub had_effect: bool,
}

#[derive(Debug, PartialEq)]
pub struct Seen {
    pub status: u16,
    pub body: String,
    pub is_replay: bool,
}

pub fn ensure(holds: bool, rule: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(rule)
}

impl History {
    /// The last answer is the one that a retry got after the faults had stopped.
    pub fn check(&self, user: &str, may_rerun: bool, is_calm: bool) -> Result<(), &'static str> {
        let effects = || self.runs.iter().filter(|run| run.had_effect);
        let unflagged = || self.runs.iter().filter(|run| !run.is_recovery);
        ensure(effects().filter(|run| !run.is_recovery).count() <= 1, "two effects without a recovery")?;
        let follows_effect = |run: &Run| effects().any(|effect| effect.started < run.requested);
        ensure(!unflagged().any(follows_effect), "a run after an effect is not flagged as recovery")?;
        let recovered = unflagged().count() < self.runs.len();
        ensure(may_rerun || !recovered, "a rerun on a route that rejects")?;

        let successes = || self.answers.iter().filter(|seen| seen.status == 201);
        ensure(successes().all(|seen| seen.body.starts_with(user)), "an answer crossed scopes")?;
        // An owner that was replaced still answers its own client, but that answer is not stored.
        let stored: Vec<_> = successes().filter(|seen| seen.is_replay || !may_rerun).collect();
        ensure(stored.iter().all(|seen| seen.body == stored[0].body), "stored answers disagree")?;

        let is_unknown = |seen: &Seen| seen.body.contains("outcome_unknown");
        ensure(!is_calm || !(recovered || self.answers.iter().any(is_unknown)), "an unknown outcome without a fault")?;
        let last = self.answers.last().ok_or("no answer")?;
        ensure(last.status == 201 || (is_unknown(last) && !may_rerun), "a key never settles")
    }
}
