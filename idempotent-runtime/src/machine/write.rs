//! What an attempt asks of the store, and what it hears back.

use bytes::Bytes;

use crate::key::StorageKey;
use crate::record::{Record, Secrets, Token};
use crate::store::{Entry, Swap};

/// Each is safe to repeat.
pub(crate) enum Operation {
    Write(Write),
    /// A page, under a key that nothing else has had.
    Insert(StorageKey, Entry),
    Delete(Vec<Page>),
}

/// A key beside the attempt's own, and what it holds.
pub(crate) type Page = (StorageKey, Bytes);

#[derive(Debug)]
pub(crate) enum Reply {
    Done,
    /// The key holds this, which the write may not replace.
    Refused(Option<Bytes>),
    Failed {
        /// Whether the store has not even seen it.
        is_busy: bool,
    },
    /// These keys of a deletion have failed.
    NotDeleted(Vec<StorageKey>),
}

/// A write that is fenced on its owner.
#[derive(Clone)]
pub(crate) struct Write {
    pub(crate) key: StorageKey,
    /// What the key is believed to hold. That is wrong after a write whose reply was lost.
    pub(super) expected: Bytes,
    /// `None` deletes the record.
    pub(crate) new: Option<Entry>,
    pub(super) owner: Token,
    pub(super) over: Over,
}

/// What a write replaces, beside any open record of its owner.
#[derive(Clone)]
pub(super) enum Over {
    Nothing,
    /// Not even that: a transaction may have committed a step to it that the writer does not know of.
    OnlyExpected,
    /// An absent key, a marker, or the record that the owner's claim had found.
    Unclaimed(Option<Bytes>),
    /// Any free key that has not gone beyond this round. The handler has run, and what it did must be
    /// known even if the store has lost its claim.
    FreeKey(u32),
}

impl Write {
    /// For a key that holds `found`, or else what is expected.
    pub(crate) fn swap(&self, found: Option<Bytes>) -> Swap {
        let expected = found.unwrap_or_else(|| self.expected.clone());
        Swap { or_absent: self.replaces_absent(), ..Swap::exact(expected, self.new.clone()) }
    }

    pub(crate) fn replaces(&self, found: Option<&Bytes>, secrets: &Secrets) -> bool {
        let Some(found) = found else { return self.replaces_absent() };
        // An earlier copy is written again, because a store confirms only a write as replicated.
        if self.new.as_ref().is_some_and(|new| new.value == found) {
            return true;
        }
        let opened = secrets.open(self.key, found).unwrap_or_default();
        match (Record::decode(&opened), &self.over) {
            (_, Over::OnlyExpected) => false,
            (Ok(Record::Open(open)), _) if open.token == self.owner => true,
            (Ok(Record::Marker(_)), _) => self.replaces_absent(),
            (_, Over::Unclaimed(unclaimed)) => unclaimed.as_ref() == Some(found),
            (Ok(Record::Free(free)), Over::FreeKey(round)) => free.round.number() <= *round,
            _ => false,
        }
    }

    fn replaces_absent(&self) -> bool {
        matches!(self.over, Over::Unclaimed(_) | Over::FreeKey(_))
    }
}
