//! Finding the keys whose value starts with a prefix. It uses no script, which a sharding proxy would
//! run on one shard only.

use redis::{Cmd, Value};
use tokio::time::Instant;

use super::batch::{pipeline_of, without_asking};
use super::connection::Connection;
use super::failure::{failure, is_redirect};
use super::settings::Settings;
use crate::store::{DEADLINE, Progress, StorageKey, StoreError, until};

const STEP: usize = 500;
/// How much of a large value `large.lua` keeps in the field `start`.
const START: usize = 64;

pub(super) async fn scan(
    connection: &Connection,
    settings: &Settings,
    prefix: &[u8],
    progress: Progress<'_>,
) -> Result<Vec<StorageKey>, StoreError> {
    let pattern: String = settings.prefix.chars().flat_map(|character| ['\\', character]).chain(['*']).collect();
    let (mut keys, mut cursor) = (Vec::new(), 0_u64);
    loop {
        let step = async {
            let scan = redis::cmd("SCAN").arg(cursor).arg("MATCH").arg(&pattern).arg("COUNT").arg(STEP).take();
            let (next, names): (u64, Vec<Vec<u8>>) = connection.ask(&scan).await.map_err(StoreError::refused)?;
            // Another application's prefix may start with ours.
            progress(names.iter().filter(|name| settings.key_named(name).is_some()).count() as u64);
            Ok((next, matching(connection, settings, names, prefix).await?))
        };
        let (next, names) = until(Instant::now() + DEADLINE, step).await?;
        keys.extend(names.iter().filter_map(|name| settings.key_named(name)));
        cursor = next;
        if cursor == 0 {
            return Ok(keys);
        }
    }
}

/// A key that cannot be read here is passed on, so that the caller finds out why.
async fn matching(
    connection: &Connection,
    settings: &Settings,
    names: Vec<Vec<u8>>,
    prefix: &[u8],
) -> Result<Vec<Vec<u8>>, StoreError> {
    let (mut wanted, mut hashes) = (Vec::new(), Vec::new());
    let commands = names.iter().map(|name| redis::cmd("GETRANGE").arg(name).arg(0).arg(prefix.len()).take());
    let starts = send(connection, settings, commands.collect()).await?;
    for (name, start) in names.into_iter().zip(starts) {
        match start {
            Value::ServerError(error) if error.code() == "WRONGTYPE" => hashes.push(name),
            Value::ServerError(error) if !is_redirect(&error) => return Err(failure(&error)),
            start => wanted.extend(may_start_with(start, prefix).then_some(name)),
        }
    }
    let field = if prefix.len() <= START { "start" } else { "value" };
    let commands = hashes.iter().map(|name| redis::cmd("HGET").arg(name).arg(field).take());
    let starts = send(connection, settings, commands.collect()).await?;
    for (name, start) in hashes.into_iter().zip(starts) {
        wanted.extend(may_start_with(start, prefix).then_some(name));
    }
    Ok(wanted)
}

/// A cluster node shows the keys of a slot that is moving to it only after `ASKING`.
async fn send(connection: &Connection, settings: &Settings, commands: Vec<Cmd>) -> Result<Vec<Value>, StoreError> {
    let replies = connection.send(&pipeline_of(commands, settings.is_cluster)).await?;
    Ok(without_asking(replies, settings.is_cluster).collect())
}

fn may_start_with(start: Value, prefix: &[u8]) -> bool {
    match start {
        Value::BulkString(start) => start.starts_with(prefix),
        _ => true,
    }
}
