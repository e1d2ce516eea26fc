//! Operations as commands, and their replies back as one for each operation.
//!
//! What a plain `SET` cannot do goes into a script, with four arguments for each key.
//!
//! | To | Arguments | Reply |
//! |---|---|---|
//! | read | `?`, the size of a large value, and two empty ones | the value and its life; nil; or 2 for a large value |
//! | swap | `=`, or `+` for "or absent", joined to the most life that may be left; the expected value; the new one; its life, or an empty one to delete | 1 or 0 |
//!
//! A swap that does not match sets the key's life to what it was. It may be a repeat of a write that
//! no replica has yet, and `WAIT` covers only what its own connection has written.

use std::time::Duration;

use redis::{Cmd, Pipeline, Value};

use super::failure::{failure, is_redirect};
use super::settings::Settings;
use crate::store::queue::{LARGE_VALUE, Operation, Reply};
use crate::store::{Entry, Inserted, StorageKey, StoreError, Swap, millis};

/// Sent whole each time. That is little beside a batch, and no flushed script cache can break it.
const SCRIPT: &str = include_str!("batch.lua");
const LARGE_SCRIPT: &str = include_str!("large.lua");
const _: () = assert!(LARGE_VALUE == 32768, "large.lua has this number too");

pub(super) type Keyed = (StorageKey, Operation);

pub(super) struct Batch<'a> {
    pub(super) operations: &'a [&'a Keyed],
    pub(super) settings: &'a Settings,
    /// If not, an insert only reads.
    pub(super) may_insert: bool,
    /// Whether to use `SET IFEQ`, which is cheaper than the script.
    pub(super) use_ifeq: bool,
    /// Whether a script may have only one key.
    pub(super) is_sharded: bool,
    /// Whether the keys were sent here by `ASK`.
    pub(super) is_asking: bool,
}

pub(super) enum Decoded {
    Replied(Reply),
    Failed(StoreError),
    /// An insert that only read has found nothing.
    Absent,
    /// A plain `SET` did nothing, and a script may do more.
    NeedsScript,
    /// A proxy has refused a script for its several keys.
    CrossSlot,
}

/// How an operation is sent.
enum Form<'a> {
    Insert(&'a Entry),
    IfEqual(&'a [u8], &'a Entry),
    Script,
    LargeScript,
}

impl Batch<'_> {
    /// First the scripts that operations share, and then the other operations in order.
    pub(super) fn pipeline(&self) -> Pipeline {
        let mut commands = Vec::with_capacity(self.operations.len());
        let mut add = |command| commands.push(command);
        let mut name = Vec::new();
        for operations in self.scripted().chunks(self.script_size()) {
            add(self.script(SCRIPT, operations, &mut name));
        }
        for keyed @ (key, operation) in self.operations {
            match self.form(operation) {
                Form::Insert(entry) => add(set(self.settings.name_of(key, &mut name), entry, "NX", b"GET")),
                Form::IfEqual(old, entry) => add(set(self.settings.name_of(key, &mut name), entry, "IFEQ", old)),
                Form::LargeScript => add(self.script(LARGE_SCRIPT, &[keyed], &mut name)),
                Form::Script => {}
            }
        }
        pipeline_of(commands, self.is_asking)
    }

    /// One for each operation, in order, from the replies to [`Self::pipeline`].
    pub(super) fn decoded(&self, replies: Vec<Value>) -> impl Iterator<Item = Decoded> {
        let mut replies = without_asking(replies, self.is_asking);
        let mut scripted = Vec::new();
        for (operations, reply) in self.scripted().chunks(self.script_size()).zip(&mut replies) {
            let mut own = split(reply, operations.len()).into_iter();
            scripted.extend(operations.iter().map(|_| own.next()));
        }
        let mut scripted = scripted.into_iter();
        self.operations.iter().map(move |(_, operation)| {
            let result = match self.form(operation) {
                Form::Insert(_) => replies.next().map(inserted),
                Form::IfEqual(..) => replies.next().map(swapped_if_equal),
                Form::Script => scripted.next().flatten().map(|reply| from_script(operation, reply)),
                Form::LargeScript => {
                    replies.next().and_then(|reply| split(reply, 1).pop()).map(|reply| from_script(operation, reply))
                }
            };
            result.unwrap_or_else(unexpected)
        })
    }

    pub(super) fn may_write(&self) -> bool {
        self.operations.iter().any(|(_, operation)| match operation {
            Operation::Insert(_) => self.may_insert,
            Operation::Swap(_) => true,
            Operation::Read | Operation::ReadLarge => false,
        })
    }

    fn form<'a>(&self, operation: &'a Operation) -> Form<'a> {
        match operation {
            Operation::Insert(entry) if self.may_insert => Form::Insert(entry),
            Operation::ReadLarge => Form::LargeScript,
            Operation::Swap(swap) if has_large_value(swap) => Form::LargeScript,
            Operation::Swap(Swap { expected, max_life: None, new: Some(new), .. }) if self.use_ifeq => {
                Form::IfEqual(expected, new)
            }
            Operation::Insert(_) | Operation::Read | Operation::Swap(_) => Form::Script,
        }
    }

    fn scripted(&self) -> Vec<&Keyed> {
        self.operations.iter().copied().filter(|(_, operation)| matches!(self.form(operation), Form::Script)).collect()
    }

    fn script_size(&self) -> usize {
        if self.is_sharded { 1 } else { usize::MAX }
    }

    fn script(&self, source: &str, operations: &[&Keyed], name: &mut Vec<u8>) -> Cmd {
        let count = operations.len();
        let mut script = Cmd::with_capacity(3 + 5 * count, source.len() + 768 * count);
        script.arg("EVAL").arg(source).arg(count);
        for (key, _) in operations {
            script.arg(self.settings.name_of(key, name));
        }
        for (_, operation) in operations {
            let Operation::Swap(swap) = operation else {
                script.arg("?").arg(LARGE_VALUE).arg(&["", ""]);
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
}

/// `ASKING` holds for one command only.
pub(super) fn pipeline_of(commands: Vec<Cmd>, is_asking: bool) -> Pipeline {
    let mut pipeline = Pipeline::with_capacity(commands.len() + 2);
    for command in commands {
        if is_asking {
            pipeline.cmd("ASKING");
        }
        pipeline.add_command(command);
    }
    pipeline
}

pub(super) fn without_asking(replies: Vec<Value>, is_asking: bool) -> impl Iterator<Item = Value> {
    let skipped = usize::from(is_asking);
    replies.into_iter().skip(skipped).step_by(1 + skipped)
}

fn has_large_value(swap: &Swap) -> bool {
    swap.expected.len() > LARGE_VALUE || swap.new.as_ref().is_some_and(|new| new.value.len() > LARGE_VALUE)
}

fn set(name: &[u8], entry: &Entry, condition: &str, argument: &[u8]) -> Cmd {
    let mut set = Cmd::with_capacity(7, 32 + name.len() + entry.value.len() + argument.len());
    set.arg("SET").arg(name).arg(&*entry.value).arg("PX").arg(life(entry)).arg(condition).arg(argument);
    set
}

/// Redis refuses a life of zero. It also refuses one that overflows its clock, which would stop a
/// script halfway; this limit is over 3,000 years.
fn life(entry: &Entry) -> u64 {
    millis(entry.life).clamp(1, 99_999_999_999_999)
}

/// A script's reply, as one for each of its operations, or none.
fn split(reply: Value, count: usize) -> Vec<Value> {
    match reply {
        Value::Array(replies) if replies.len() == count => replies,
        Value::ServerError(_) => vec![reply; count],
        _ => Vec::new(),
    }
}

fn inserted(reply: Value) -> Decoded {
    match reply {
        Value::Nil => Decoded::Replied(Reply::Inserted(Inserted::Written)),
        Value::BulkString(value) => {
            Decoded::Replied(Reply::Inserted(Inserted::Found { value: value.into(), life: None }))
        }
        Value::ServerError(error) => match error.code() {
            "WRONGTYPE" => Decoded::Replied(Reply::Large),
            // A full server refuses even a `SET` that would write nothing, but it can still replay.
            "OOM" => Decoded::NeedsScript,
            _ => Decoded::Failed(failure(&error)),
        },
        _ => unexpected(),
    }
}

fn swapped_if_equal(reply: Value) -> Decoded {
    match reply {
        Value::Okay => Decoded::Replied(Reply::Swapped(true)),
        Value::ServerError(error) if is_redirect(&error) => Decoded::Failed(failure(&error)),
        // It writes neither to an absent key nor to a full server, and leaves `WAIT` nothing to cover.
        _ => Decoded::NeedsScript,
    }
}

fn from_script(operation: &Operation, reply: Value) -> Decoded {
    Decoded::Replied(match (operation, reply) {
        (_, Value::ServerError(error)) if error.code() == "CROSSSLOT" => return Decoded::CrossSlot,
        (_, Value::ServerError(error)) => return Decoded::Failed(failure(&error)),
        (Operation::Swap(_), Value::Int(swapped @ (0 | 1))) => Reply::Swapped(swapped == 1),
        (Operation::Swap(_), _) => return unexpected(),
        (_, Value::Int(2)) => Reply::Large,
        (Operation::Insert(_), Value::Nil) => return Decoded::Absent,
        (_, Value::Nil) => Reply::Read(None),
        (_, found) => match (operation, entry(found)) {
            (Operation::Insert(_), Some(Entry { value, life })) => {
                Reply::Inserted(Inserted::Found { value, life: Some(life) })
            }
            (_, Some(entry)) => Reply::Read(Some(entry)),
            (_, None) => return unexpected(),
        },
    })
}

fn entry(reply: Value) -> Option<Entry> {
    let Value::Array(pair) = reply else { return None };
    let Ok([Value::BulkString(value), Value::Int(millis)]) = <[Value; 2]>::try_from(pair) else { return None };
    // A key that someone has made permanent has -1.
    Some(Entry { value: value.into(), life: u64::try_from(millis).map_or(Duration::MAX, Duration::from_millis) })
}

fn unexpected() -> Decoded {
    Decoded::Failed(StoreError::uncertain("Redis gave a reply of an unexpected type"))
}
