//! A route's `lock`.

use std::time::Duration;

use super::seen::{EXPIRED, Seen, State};
use super::terms::life_of_free_key;
use super::write::{Over, Page, Write};
use crate::key::StorageKey;
use crate::record::{Audit, Free, Open, Progress, Record, Secrets, Status, Tenure, Token};
use crate::store::{Entry, Swap};

/// A plain lock lasts for a lease. That of a handler with steps names its key, and lasts as long as that key's
/// record, which says whether it counts. So no crash can leave it free too early, or taken too long.
pub(crate) struct Lock {
    key: StorageKey,
    token: Token,
    entry: Entry,
    /// Only if it names a key.
    tenure: Option<Tenure>,
    /// Whether earlier runs have begun that tenure.
    is_inherited: bool,
}

/// What the attempt that a lock names means to another request.
pub(crate) enum Holder {
    Holds,
    HasLetGo,
    /// It has let go once this applies, which keeps it from ever starting another step.
    Lapsed(Swap),
}

impl Lock {
    pub(crate) fn plain(key: StorageKey, lease: Duration) -> Self {
        let token = Token::random();
        let entry = Entry { value: Record::Lock(token).encode(), life: lease };
        Self { key, token, entry, tenure: None, is_inherited: false }
    }

    pub(super) fn held(key: StorageKey, by: StorageKey, recorded: Option<Tenure>, life: Duration) -> Self {
        let (token, inherited) = (Token::random(), recorded.filter(|tenure| tenure.lock == *key.as_bytes()));
        let tenure = inherited.unwrap_or(Tenure { lock: *key.as_bytes(), token });
        let entry = Entry { value: Record::HeldLock(token, *by.as_bytes(), tenure.token).encode(), life };
        Self { key, token, entry, tenure: Some(tenure), is_inherited: inherited.is_some() }
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.is_inherited
    }

    pub(super) fn tenure(&self) -> Option<Tenure> {
        self.tenure
    }

    /// Whether a run of the same tenure has stored this.
    pub(crate) fn continues(&self, stored: &[u8]) -> bool {
        let own = self.tenure.map(|tenure| tenure.token);
        matches!(Record::decode(stored), Ok(Record::HeldLock(_, _, tenure)) if Some(tenure) == own)
    }

    pub(crate) fn key(&self) -> StorageKey {
        self.key
    }

    pub(crate) fn entry(&self) -> Entry {
        self.entry.clone()
    }

    pub(super) fn is_held(&self) -> bool {
        self.tenure.is_some()
    }

    pub(super) fn renewal(&self) -> Write {
        let expected = self.entry.value.clone();
        Write { key: self.key, expected, new: Some(self.entry()), owner: self.token, over: Over::Nothing }
    }

    pub(super) fn release(&self) -> Page {
        (self.key, self.entry.value.clone())
    }
}

impl Holder {
    pub(crate) fn of(seen: Option<&Seen>, secrets: &Secrets) -> Self {
        let Some(seen) = seen else { return Self::HasLetGo };
        let (record, life) = match (seen.state(), seen.abandoned()) {
            (State::Running | State::Unreadable(_), _) => return Self::Holds,
            (_, Some(open)) if open.status == Status::Overtaken => return Self::HasLetGo,
            (State::Unknown(EXPIRED), Some(open)) if !has_recent_try(&open) => {
                let life = open.retention;
                (Open { token: Token::random(), status: Status::Overtaken, ..open }.encode(), life)
            }
            (State::Unfinished | State::Unknown(_), _) => return Self::Holds,
            (_, Some(Open { fingerprint, round, ttl, audit, .. })) => {
                let audit = Audit::closed(audit.as_deref());
                let free = Free { token: Token::random(), fingerprint, round, bound_above: None, audit };
                (Record::Free(free).encode(), life_of_free_key(round, ttl))
            }
            (_, None) => return Self::HasLetGo,
        };
        Self::Lapsed(seen.swap(Entry { value: secrets.seal(seen.key, record), life }))
    }
}

/// A try just before the end of the `ttl` may not show yet, to a rival's check or to anyone.
fn has_recent_try(open: &Open) -> bool {
    let since =
        |progress: &Progress| Some(progress.age.at_least.saturating_sub(progress.doubt.as_ref()?.last_try_ended?));
    open.progress.as_deref().and_then(since).is_some_and(|since| since < open.ttl)
}
