//! Open records of format version 2, which stay readable. Its other kinds have today's fields.

use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;

use super::{Age, Audit, Fingerprint, Remedies, Round, Status, Token};

pub(super) const VERSION: u8 = 2;

#[derive(Deserialize)]
pub(super) struct Open {
    token: Token,
    fingerprint: Fingerprint,
    round: Round,
    status: Status,
    retention: Duration,
    ttl: Duration,
    details: Bytes,
    progress: Option<Progress>,
    labels: Vec<String>,
    audit: Option<Box<Audit>>,
}

#[derive(Deserialize)]
struct Progress {
    /// At the moment when the record has only its retention left.
    age: Age,
    resumable_until: Duration,
    steps: Vec<(String, Step)>,
}

#[derive(Deserialize)]
enum Step {
    InDoubt { first_try_began: Duration, last_try_ended: Option<Duration>, remedies: Remedies },
    Finished(Bytes),
    ValueNotStored,
}

impl From<Open> for super::Open {
    fn from(open: Open) -> Self {
        let Open { token, fingerprint, round, status, retention, ttl, details, progress, labels, audit } = open;
        let progress = progress.map(|progress| Box::new(progress.into()));
        Self { token, fingerprint, round, status, retention, ttl, details, progress, labels, audit }
    }
}

impl From<Progress> for super::Progress {
    fn from(Progress { age, resumable_until, steps }: Progress) -> Self {
        let mut progress = Self { age, resumable_until, predates_reads: true, ..Self::default() };
        for (name, step) in steps {
            let value = match step {
                Step::InDoubt { first_try_began, last_try_ended, remedies } => {
                    progress.doubt = Some(super::Doubt { name, first_try_began, last_try_ended, remedies });
                    continue;
                }
                Step::Finished(value) => Some(value),
                Step::ValueNotStored => None,
            };
            progress.steps.push(super::Step { name, is_effect: true, value });
        }
        progress
    }
}
