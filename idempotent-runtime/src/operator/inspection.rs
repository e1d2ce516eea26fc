//! A key, as an operator sees it.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use uuid::Uuid;

use crate::key::StorageKey;
use crate::machine::{Page, Seen, State};
use crate::record::{Details, Open, ProviderKeys, Record, Step};

const LOST_PAGES: &str = "its earlier steps are not shown: the store has lost them, or their secret is missing";

/// A key, as it was when it was looked at.
#[derive(Clone)]
pub struct Inspection {
    key: StorageKey,
    state: KeyState,
    pub(super) seen: Option<Seen>,
    /// Those of its steps, and what they hold.
    pub(super) pages: Option<(Vec<Page>, Vec<Step>)>,
    /// The attempt that the last resolution has ended, while that can be amended.
    resolved_attempt: Option<AttemptDetails>,
    resolutions: Vec<ResolutionDetails>,
}

/// What a key holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyState {
    /// Nothing: the next request runs.
    Free,
    /// A handler has asked for a provider key and then failed. The same request runs again, and another is refused.
    Bound,
    /// An attempt whose lease is alive.
    InProgress(AttemptDetails),
    /// An attempt with steps, which the client's next retry goes on with.
    Unfinished(AttemptDetails),
    /// An attempt that may have had its effect, and that no retry is expected to finish.
    Unknown(AttemptDetails),
    /// An answer that retries get.
    Answered {
        /// Its status.
        status: u16,
    },
    /// The result of a plain function, which later calls of [`once`](crate::Idempotency::once) get.
    Returned,
    /// An answer that was sent, but could not be stored or has been erased.
    NotStored {
        /// Its status.
        status: u16,
    },
    /// Bytes that this process cannot read, and why.
    Unreadable(String),
}

/// The request behind an unfinished record. The texts come from the client: escape them for display.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AttemptDetails {
    /// The key that the client sent, or the first 255 bytes of a derived key's values, joined by `:`.
    pub client_key: String,
    /// The request's method, or `(once)` for a plain function.
    pub method: String,
    /// The request's path, without its query, or the namespace of a plain function.
    pub path: String,
    /// When the attempt began, by its server's clock.
    pub started: SystemTime,
    /// The values of the route's `scope`, each cut to 255 bytes. There are none under `"global"`.
    pub caller: Vec<String>,
    /// The recorded steps, in order, without the reads.
    pub steps: Vec<StepDetails>,
    /// The first 1,024 bytes of the route's `note`, or nothing.
    pub note: String,
    /// The labels that the handler gave to `downstream_key`, with their keys.
    pub downstream_keys: Vec<(String, Uuid)>,
    /// Whether the handler may have used more labels: its server has died or still runs, the record is of
    /// format version 1, or it has the 16 that are kept.
    pub may_lack_labels: bool,
    /// Why the outcome is unknown, if it is.
    pub cause: Option<&'static str>,
}

/// A recorded step.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepDetails {
    /// Its name in the handler.
    pub name: String,
    /// The idempotency key that its provider was given.
    pub provider_key: Uuid,
    /// If not, it is running or in doubt.
    pub is_finished: bool,
}

/// One resolution of a key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResolutionDetails {
    /// When it was made, by its operator's clock.
    pub at: SystemTime,
    /// Who made it, by their own word.
    pub by: String,
    /// The reason that they gave.
    pub reason: String,
    /// What they found, such as `step "charge" did not happen`.
    pub finding: String,
}

impl KeyState {
    /// A record that cannot be read may hide an unknown outcome.
    pub(crate) fn may_be_unknown(&self) -> bool {
        matches!(self, Self::Unknown(_) | Self::Unreadable(_))
    }

    pub(crate) fn is_unfinished(&self) -> bool {
        matches!(self, Self::Unfinished(_))
    }

    pub(crate) fn is_running(&self) -> bool {
        matches!(self, Self::InProgress(_))
    }
}

impl Inspection {
    pub(super) fn new(key: StorageKey, seen: Option<Seen>, pages: Option<(Vec<Page>, Vec<Step>)>) -> Self {
        let (state, resolved_attempt, resolutions) = (KeyState::Free, None, Vec::new());
        let mut this = Self { key, state, seen: None, pages, resolved_attempt, resolutions };
        let Some(seen) = seen else { return this };
        let record = seen.record().ok();
        let open = |state: fn(_) -> _, cause| match &record {
            Some(Record::Open(open)) => state(this.details(open, cause)),
            _ => KeyState::Free,
        };
        let has_lost_pages =
            this.pages.is_none() && matches!(record, Some(Record::Open(Open { progress: Some(_), .. })));
        this.state = match seen.state() {
            State::Free => KeyState::Free,
            State::Bound => KeyState::Bound,
            State::Running => open(KeyState::InProgress, None),
            State::Unfinished | State::Unknown(_) if has_lost_pages => open(KeyState::Unknown, Some(LOST_PAGES)),
            State::Unfinished => open(KeyState::Unfinished, None),
            State::Unknown(cause) => open(KeyState::Unknown, Some(cause)),
            State::Answered(status) => KeyState::Answered { status },
            State::Returned => KeyState::Returned,
            State::NotStored(status) => KeyState::NotStored { status },
            State::Unreadable(cause) => KeyState::Unreadable(cause.to_string()),
        };
        this.resolved_attempt = record.as_ref().and_then(self::resolved_attempt).map(|open| this.details(&open, None));
        this.resolutions = record.as_ref().map(resolutions_of).unwrap_or_default();
        Self { seen: Some(seen), ..this }
    }

    /// The key that was looked at.
    pub fn key(&self) -> StorageKey {
        self.key
    }

    /// What it held.
    pub fn state(&self) -> &KeyState {
        &self.state
    }

    /// How long until the key is new again, unless it is free.
    pub fn expires_in(&self) -> Option<Duration> {
        self.seen.as_ref().filter(|_| self.state != KeyState::Free).map(|seen| seen.entry.life)
    }

    /// Its last 16 resolutions, oldest first. They stay with the key when a retry finishes it.
    pub fn resolutions(&self) -> &[ResolutionDetails] {
        &self.resolutions
    }

    /// The provider key of the step with this name, or of this label of
    /// [`downstream_key`](crate::Attempt::downstream_key). `None` unless the record shows that the
    /// attempt has used it, so a mistyped name gives no key.
    pub fn downstream_key(&self, label: &str) -> Option<Uuid> {
        let attempt = self.attempt()?;
        let steps = attempt.steps.iter().map(|step| (&step.name, &step.provider_key));
        let mut used = steps.chain(attempt.downstream_keys.iter().map(|(label, key)| (label, key)));
        used.find(|(name, _)| *name == label).map(|(_, key)| *key)
    }

    /// The provider key that the request got, or would have got, for this label. It is for a server
    /// that died before it had recorded the label, and for records of format version 1.
    ///
    /// Every label gives a key, and a provider will not know a mistyped one, so share one constant
    /// with the handler. `None` if the key is free or unreadable.
    pub fn presumed_downstream_key(&self, label: &str) -> Option<Uuid> {
        let (fingerprint, round) = self.record().filter(|_| self.state != KeyState::Free)?.request()?;
        Some(ProviderKeys { key: self.key, request: fingerprint.digest, round }.named(label))
    }

    /// The attempt that is open, or else the one that an operator has just ended.
    pub(crate) fn attempt(&self) -> Option<&AttemptDetails> {
        match &self.state {
            KeyState::InProgress(details) | KeyState::Unfinished(details) | KeyState::Unknown(details) => Some(details),
            _ => self.resolved_attempt.as_ref(),
        }
    }

    /// Whether a write with these secrets would be sealed as the record is.
    #[cfg(feature = "cli")]
    pub(crate) fn is_sealed_as_by(&self, secrets: &crate::record::Secrets) -> bool {
        self.seen.as_ref().is_some_and(|seen| secrets.would_seal_as(&seen.entry.value))
    }

    pub(crate) fn record(&self) -> Option<Record<'_>> {
        self.seen.as_ref()?.record().ok()
    }

    /// The finished steps and the reads of this key's attempt.
    pub(crate) fn steps<'a>(&'a self, open: &'a Open) -> impl Iterator<Item = &'a Step> {
        open.progress.iter().flat_map(|progress| {
            let paged = self.pages.iter().filter(|_| !progress.pages.series.is_empty()).flat_map(|(_, steps)| steps);
            paged.chain(&progress.steps)
        })
    }

    fn details(&self, open: &Open, cause: Option<&'static str>) -> AttemptDetails {
        let details = Details::decode(&open.details).unwrap_or_default();
        let keys = ProviderKeys { key: self.key, request: open.fingerprint.digest, round: open.round };
        let step = |name: &String, is_finished| StepDetails {
            name: name.clone(),
            provider_key: keys.named(name),
            is_finished,
        };
        let finished = self.steps(open).filter(|step| step.is_effect).map(|finished| step(&finished.name, true));
        let steps = finished
            .chain(open.progress.iter().flat_map(|progress| &progress.doubt).map(|doubt| step(&doubt.name, false)));
        AttemptDetails {
            client_key: details.client_key.into(),
            method: details.method.into(),
            path: details.path.into(),
            started: moment(details.started_ms),
            caller: details.caller.into_iter().map(String::from).collect(),
            steps: steps.collect(),
            note: details.note.into(),
            downstream_keys: open.labels.iter().map(|label| (label.clone(), keys.named(label))).collect(),
            may_lack_labels: open.may_lack_labels(),
            cause,
        }
    }
}

impl fmt::Debug for Inspection {
    /// Leaves out the record, which may hold an answer's body.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Inspection").field("key", &self.key).field("state", &self.state).finish_non_exhaustive()
    }
}

/// The attempt as it was before the last resolution, unless a retry has built on that.
pub(super) fn resolved_attempt(record: &Record<'_>) -> Option<Open> {
    let Ok(Record::Open(attempt)) = Record::decode(&record.audit()?.undo.as_ref()?.attempt) else { return None };
    // Only a run that has added nothing hands the token back.
    (!matches!(record, Record::Open(open) if open.token != attempt.token)).then_some(attempt)
}

fn resolutions_of(record: &Record<'_>) -> Vec<ResolutionDetails> {
    let resolutions = record.audit().into_iter().flat_map(|audit| audit.resolutions.clone());
    let details = resolutions.map(|resolved| ResolutionDetails {
        at: moment(resolved.at_ms),
        by: resolved.by,
        reason: resolved.reason,
        finding: resolved.finding,
    });
    details.collect()
}

fn moment(unix_ms: u64) -> SystemTime {
    // A damaged record must not give a time that cannot be printed.
    const YEAR_9999_MS: u64 = 253_370_764_800_000;
    UNIX_EPOCH + Duration::from_millis(unix_ms.min(YEAR_9999_MS))
}
