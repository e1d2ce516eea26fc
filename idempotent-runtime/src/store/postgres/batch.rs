//! Many operations in one statement, and so in one commit.
//!
//! The statement does what needs no waiting. The rest is blocked, and the queue sends it again alone:
//! a row that is locked or has just changed, and a second write to one key.

use std::collections::{HashMap, HashSet};

use super::statements::{Statements, from_sql, size_to_sql, to_sql};
use crate::store::queue::{LARGE_VALUE, Operation, Reply};
use crate::store::{Entry, Inserted, StorageKey};

const BATCH: &str = include_str!("batch.sql");

type Key = [u8; 32];
/// An aggregate of no rows is NULL.
type Row = (Vec<Key>, Vec<Key>, Option<Vec<Key>>, Option<Vec<Option<Vec<u8>>>>, Option<Vec<i64>>, i64);

/// The statement's arrays, with a place for each key.
#[derive(Default)]
struct Columns<'a> {
    keys: Vec<&'a [u8]>,
    expected: Vec<Option<&'a [u8]>>,
    or_absent: Vec<bool>,
    max_lives: Vec<Option<i64>>,
    values: Vec<Option<&'a [u8]>>,
    lives: Vec<Option<i64>>,
}

/// What the statement has done.
struct Done {
    written: HashSet<Key>,
    /// The keys of the swaps that do not match.
    unmatched: HashSet<Key>,
    /// The live rows that inserts and reads have met, with `None` for a large one.
    found: HashMap<Key, Option<Entry>>,
}

impl Statements<'_> {
    /// A reply for each operation, or `None` where it is blocked.
    pub(super) async fn apply_together(
        &mut self,
        batch: &[(StorageKey, Operation)],
    ) -> sqlx::Result<Vec<Option<Reply>>> {
        // A statement can write a row only once, so only a key's first operation is sent.
        let mut keys = HashSet::with_capacity(batch.len());
        let is_sent: Vec<bool> = batch.iter().map(|(key, _)| keys.insert(key)).collect();
        let mut columns = Columns::default();
        for ((key, operation), _) in batch.iter().zip(&is_sent).filter(|(_, is_sent)| **is_sent) {
            columns.add(key, operation);
        }
        let done = self.run_batch(columns).await?;
        Ok(batch.iter().zip(is_sent).map(|((key, operation), is_sent)| done.reply(key, operation, is_sent)).collect())
    }

    async fn run_batch(&mut self, columns: Columns<'_>) -> sqlx::Result<Done> {
        let query = sqlx::query_as(self.sql(BATCH))
            .bind(columns.keys)
            .bind(columns.expected)
            .bind(columns.or_absent)
            .bind(columns.max_lives)
            .bind(columns.values)
            .bind(columns.lives)
            .bind(size_to_sql(LARGE_VALUE))
            .bind(&self.table.name);
        let (written, unmatched, keys, values, lives, table_size): Row = query.fetch_one(&mut *self.connection).await?;
        self.table.plans.notice_size(table_size);
        let entries = values.into_iter().flatten().zip(lives.into_iter().flatten());
        let entries = entries.map(|(value, life)| Some(Entry { value: value?.into(), life: from_sql(life) }));
        Ok(Done {
            written: written.into_iter().collect(),
            unmatched: unmatched.into_iter().collect(),
            found: keys.into_iter().flatten().zip(entries).collect(),
        })
    }
}

impl<'a> Columns<'a> {
    /// An insert is a swap that matches only an absent key, and a read is one that matches nothing.
    fn add(&mut self, key: &'a StorageKey, operation: &'a Operation) {
        let (expected, or_absent, max_life, new) = match operation {
            Operation::Swap(swap) => (Some(&*swap.expected), swap.or_absent, swap.max_life, swap.new.as_ref()),
            Operation::Insert(entry) => (None, true, None, Some(entry)),
            Operation::Read | Operation::ReadLarge => (None, false, None, None),
        };
        self.keys.push(key.as_bytes());
        self.expected.push(expected);
        self.or_absent.push(or_absent);
        self.max_lives.push(max_life.map(to_sql));
        self.values.push(new.map(|new| &*new.value));
        self.lives.push(new.map(|new| to_sql(new.life)));
    }
}

impl Done {
    /// An operation that was not sent can still use the row that its key's first one has found.
    fn reply(&self, key: &StorageKey, operation: &Operation, is_sent: bool) -> Option<Reply> {
        let has_written = is_sent && self.written.contains(key.as_bytes());
        match (operation, self.found.get(key.as_bytes()).cloned()) {
            (Operation::Swap(_), _) if is_sent && self.unmatched.contains(key.as_bytes()) => {
                Some(Reply::Swapped(false))
            }
            (Operation::Swap(_), _) => has_written.then_some(Reply::Swapped(true)),
            (Operation::ReadLarge, _) => None,
            (_, Some(None)) => Some(Reply::Large),
            (Operation::Insert(_), Some(Some(Entry { value, life }))) => {
                Some(Reply::Inserted(Inserted::Found { value, life: Some(life) }))
            }
            (Operation::Insert(_), None) => has_written.then_some(Reply::Inserted(Inserted::Written)),
            (Operation::Read, Some(entry)) => Some(Reply::Read(entry)),
            (Operation::Read, None) => is_sent.then_some(Reply::Read(None)),
        }
    }
}
