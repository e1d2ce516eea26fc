//! Operations as one pipeline, and its replies back as one for each operation.

use std::iter::repeat_n;

use redis::{Cmd, Pipeline, Value};

use super::builder::Settings;
use crate::store::{Entry, StorageKey, StoreError, Swap, millis};

/// Sent whole each time. That is little beside a batch, and no flushed script cache can break it.
const SCRIPT: &str = include_str!("batch.lua");
/// `WAIT` blocks its connection, so it gives up early enough for the batch behind it to be on time.
const REPLICA_TIMEOUT_MS: u64 = 600;

pub(super) enum Operation {
    Insert(Entry),
    Read,
    Swap { swap: Swap, by_script: bool },
}

pub(super) struct Batch<'a> {
    pub(super) operations: &'a [(StorageKey, Operation)],
    pub(super) settings: &'a Settings,
    /// Whether the server has `SET IFEQ`, which is cheaper than the script.
    pub(super) has_ifeq: bool,
}

/// A plain `SET`.
struct Set<'a> {
    entry: &'a Entry,
    /// `None` sets an absent key.
    expected: Option<&'a [u8]>,
}

impl Batch<'_> {
    /// The scripts with their operations, then the others, then the wait for replicas.
    pub(super) fn pipeline(&self) -> Pipeline {
        let mut pipeline = Pipeline::with_capacity(self.operations.len() + 1);
        let mut name = Vec::new();
        for operations in self.scripted().chunks(self.script_size()) {
            pipeline.add_command(self.script(operations, &mut name));
        }
        for (key, operation) in self.operations {
            let Some(Set { entry, expected }) = self.as_set(operation) else { continue };
            let name = self.settings.name_of(key, &mut name);
            let mut set = Cmd::with_capacity(7, 32 + name.len() + entry.value.len() + expected.map_or(0, <[u8]>::len));
            set.arg("SET").arg(name).arg(&*entry.value).arg("PX").arg(life(entry));
            match expected {
                None => set.arg("NX").arg("GET"),
                Some(expected) => set.arg("IFEQ").arg(expected),
            };
            pipeline.add_command(set);
        }
        if self.waits() {
            pipeline.cmd("WAIT").arg(self.settings.replicas).arg(REPLICA_TIMEOUT_MS);
        }
        pipeline
    }

    fn script(&self, operations: &[&(StorageKey, Operation)], name: &mut Vec<u8>) -> Cmd {
        let count = operations.len();
        let mut script = Cmd::with_capacity(3 + 5 * count, SCRIPT.len() + 768 * count);
        script.arg("EVAL").arg(SCRIPT).arg(count);
        for (key, _) in operations {
            script.arg(self.settings.name_of(key, name));
        }
        for (_, operation) in operations {
            let Operation::Swap { swap, .. } = operation else {
                script.arg(&["?", "", "", ""]);
                continue;
            };
            let rule = if swap.or_absent { "+" } else { "=" };
            match swap.max_life {
                None => script.arg(rule),
                Some(max_life) => script.arg(format!("{rule}{}", millis(max_life))),
            };
            script.arg(&*swap.expected);
            match &swap.new {
                Some(new) => script.arg(&*new.value).arg(life(new)),
                None => script.arg(&["", ""]),
            };
        }
        script
    }

    /// One result for each operation, in order. A write that too few replicas have is a failure.
    pub(super) fn results(&self, mut replies: Vec<Value>) -> impl Iterator<Item = Result<Value, StoreError>> {
        let wanted = self.settings.replicas;
        let replicated =
            !self.waits() || matches!(replies.pop(), Some(Value::Int(count)) if count >= i64::from(wanted));
        let mut replies = replies.into_iter();
        let mut scripted = Vec::new();
        for (operations, reply) in self.scripted().chunks(self.script_size()).zip(&mut replies) {
            match reply {
                Value::Array(replies) => scripted.extend(replies),
                failure => scripted.extend(repeat_n(failure, operations.len())),
            }
        }
        let mut scripted = scripted.into_iter();
        self.operations.iter().map(move |(_, operation)| {
            let reply = if self.as_set(operation).is_some() { replies.next() } else { scripted.next() };
            match reply.ok_or_else(|| StoreError::uncertain("Redis left out a reply"))? {
                reply if !replicated && has_written(operation, &reply) => {
                    Err(StoreError::uncertain(format!("a write did not reach {wanted} Redis replica(s) in time")))
                }
                reply => Ok(reply),
            }
        })
    }

    fn as_set<'a>(&self, operation: &'a Operation) -> Option<Set<'a>> {
        match operation {
            Operation::Insert(entry) => Some(Set { entry, expected: None }),
            Operation::Swap { swap: Swap { expected, max_life: None, new: Some(entry), .. }, by_script: false }
                if self.has_ifeq =>
            {
                Some(Set { entry, expected: Some(expected) })
            }
            _ => None,
        }
    }

    fn scripted(&self) -> Vec<&(StorageKey, Operation)> {
        self.operations.iter().filter(|(_, operation)| self.as_set(operation).is_none()).collect()
    }

    /// How many operations one script takes. In a cluster, its keys would have to share a slot.
    fn script_size(&self) -> usize {
        if self.settings.topology.is_cluster() { 1 } else { usize::MAX }
    }

    fn waits(&self) -> bool {
        self.settings.replicas > 0 && self.operations.iter().any(|(_, operation)| !matches!(operation, Operation::Read))
    }
}

fn has_written(operation: &Operation, reply: &Value) -> bool {
    matches!(
        (operation, reply),
        (Operation::Insert(_), Value::Nil) | (Operation::Swap { .. }, Value::Okay | Value::Int(1))
    )
}

/// Redis refuses a life of zero.
fn life(entry: &Entry) -> u64 {
    millis(entry.life).max(1)
}
