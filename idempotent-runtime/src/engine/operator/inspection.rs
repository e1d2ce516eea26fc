//! A key, as an operator sees it.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use uuid::Uuid;

use crate::engine::decide::why_unknown;
use crate::key::StorageKey;
use crate::record::{Details, Open, ProviderKeys, Record, Secrets};
use crate::store::Entry;

/// A key, as it was when it was looked at.
#[derive(Clone)]
pub struct Inspection {
    key: StorageKey,
    state: KeyState,
    /// As the store holds it.
    pub(super) entry: Option<Entry>,
    /// Opened, and empty if there is none or it cannot be.
    record: Bytes,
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
    /// The recorded steps, in order.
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
    pub(super) fn new(key: StorageKey, entry: Option<Entry>, secrets: &Secrets) -> Self {
        let (record, resolutions) = Default::default();
        let mut seen = Self { key, state: KeyState::Free, entry, record, resolved_attempt: None, resolutions };
        let Some(Entry { value, life }) = &seen.entry else { return seen };
        let opened = secrets.open(key, value);
        match opened.as_deref().map_err(|cause| *cause).and_then(Record::decode) {
            Ok(record) => {
                seen.state = state_of(key, &record, *life);
                seen.resolved_attempt = resolved_attempt(&record).map(|open| details(key, &open, None));
                seen.resolutions = resolutions_of(&record);
            }
            Err(cause) => seen.state = KeyState::Unreadable(cause.to_string()),
        }
        Self { record: opened.unwrap_or_default(), ..seen }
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
        self.entry.as_ref().filter(|_| self.state != KeyState::Free).map(|entry| entry.life)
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
        let (fingerprint, round) = match self.record()? {
            Record::Open(open) if self.state != KeyState::Free => (open.fingerprint, open.round),
            Record::Answered(answered) => (answered.fingerprint, answered.round),
            Record::Returned(returned) => (returned.fingerprint, returned.round),
            Record::NotStored(answered) => (answered.fingerprint, answered.round),
            Record::Open(_) | Record::Free(_) | Record::Marker(_) | Record::Lock(_) => return None,
        };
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
    pub(crate) fn is_sealed_as_by(&self, secrets: &Secrets) -> bool {
        self.entry.as_ref().is_some_and(|entry| secrets.would_seal_as(&entry.value))
    }

    pub(crate) fn record(&self) -> Option<Record<'_>> {
        Record::decode(&self.record).ok()
    }
}

impl fmt::Debug for Inspection {
    /// Leaves out the record, which may hold an answer's body.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Inspection").field("key", &self.key).field("state", &self.state).finish_non_exhaustive()
    }
}

fn state_of(key: StorageKey, record: &Record<'_>, life: Duration) -> KeyState {
    match record {
        Record::Open(open) if !open.is_abandoned(life) => KeyState::InProgress(details(key, open, None)),
        Record::Open(open) if open.is_blank() => KeyState::Free,
        Record::Open(open) => match why_unknown(open, life) {
            None => KeyState::Unfinished(details(key, open, None)),
            cause => KeyState::Unknown(details(key, open, cause)),
        },
        Record::Answered(answered) => KeyState::Answered { status: answered.answer.status },
        Record::Returned(_) => KeyState::Returned,
        Record::NotStored(answered) => KeyState::NotStored { status: answered.answer },
        Record::Free(_) | Record::Marker(_) => KeyState::Free,
        Record::Lock(_) => KeyState::Unreadable("this is a lock, and not a key's record".into()),
    }
}

/// The attempt as it was before the last resolution, unless a retry has built on that.
pub(super) fn resolved_attempt(record: &Record<'_>) -> Option<Open> {
    let undo = record.audit()?.undo.as_ref()?;
    let has_gone_on = matches!(record, Record::Open(open) if open.step_count() != undo.steps);
    match Record::decode(&undo.attempt) {
        Ok(Record::Open(attempt)) if !has_gone_on => Some(attempt),
        _ => None,
    }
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

fn details(key: StorageKey, open: &Open, cause: Option<&'static str>) -> AttemptDetails {
    let details = Details::decode(&open.details).unwrap_or_default();
    let keys = ProviderKeys { key, request: open.fingerprint.digest, round: open.round };
    let steps = open.progress.iter().flat_map(|progress| &progress.steps).map(|step| StepDetails {
        name: step.name.clone(),
        provider_key: keys.named(&step.name),
        is_finished: step.doubt().is_none(),
    });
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

fn moment(unix_ms: u64) -> SystemTime {
    // A damaged record must not give a time that cannot be printed.
    const YEAR_9999_MS: u64 = 253_370_764_800_000;
    UNIX_EPOCH + Duration::from_millis(unix_ms.min(YEAR_9999_MS))
}
