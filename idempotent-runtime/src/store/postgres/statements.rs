//! The store's operations as SQL, one statement each. Lives are in milliseconds.

use std::time::Duration;

use sqlx::PgConnection;

use crate::store::{Entry, Inserted, StorageKey, Swap, millis};

const INSERT: &str = include_str!("insert.sql");
const UPSERT: &str = include_str!("upsert.sql");

const READ: &str = "
    SELECT value, ceil(extract(epoch FROM expires_at - statement_timestamp()) * 1000)::int8
    FROM idempotency_records WHERE key = $1 AND expires_at > statement_timestamp()";

/// Whether `record` is alive, holds $2, and has at most $3 left.
macro_rules! matching {
    () => {
        "(record.value = $2 AND record.expires_at > statement_timestamp()
          AND ($3::int8 IS NULL OR record.expires_at <= statement_timestamp() + $3 * interval '1 millisecond'))"
    };
}

const UPDATE: &str = concat!(
    "UPDATE idempotency_records AS record
     SET value = $4, expires_at = statement_timestamp() + $5 * interval '1 millisecond'
     WHERE key = $1 AND ",
    matching!()
);

const DELETE: &str = concat!(
    "WITH deleted AS (DELETE FROM idempotency_records AS record WHERE key = $1 AND ",
    matching!(),
    " RETURNING 1)
     SELECT FROM deleted UNION ALL SELECT WHERE $4 AND NOT EXISTS (
         SELECT FROM idempotency_records WHERE key = $1 AND expires_at > statement_timestamp())"
);

const SWEEP: &str = "
    DELETE FROM idempotency_records WHERE key = ANY (ARRAY(
        SELECT key FROM idempotency_records WHERE expires_at <= statement_timestamp()
        ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED))";

const SCAN: &str = "
    SELECT key, expires_at > statement_timestamp() AND substring(value FOR length($2)) = $2
    FROM idempotency_records WHERE key > $1 ORDER BY key LIMIT 5000";

pub(super) async fn insert(connection: &mut PgConnection, key: StorageKey, entry: &Entry) -> sqlx::Result<Inserted> {
    loop {
        let query = sqlx::query_as(INSERT).bind(key.as_bytes()).bind(&*entry.value).bind(to_sql(entry.life));
        let row: Option<(Option<Vec<u8>>, Option<i64>)> = query.fetch_optional(&mut *connection).await?;
        match row {
            Some((Some(value), life)) => return Ok(Inserted::Found { value: value.into(), life: life.map(from_sql) }),
            Some((None, _)) => return Ok(Inserted::Written),
            // The winner's row is newer than this statement's snapshot; the next one sees it.
            None => {}
        }
    }
}

pub(super) async fn read(connection: &mut PgConnection, key: StorageKey) -> sqlx::Result<Option<Entry>> {
    let row: Option<(Vec<u8>, i64)> = sqlx::query_as(READ).bind(key.as_bytes()).fetch_optional(connection).await?;
    Ok(row.map(|(value, life)| Entry { value: value.into(), life: from_sql(life) }))
}

pub(super) async fn swap(connection: &mut PgConnection, key: StorageKey, swap: &Swap) -> sqlx::Result<bool> {
    let statement = |sql| sqlx::query(sql).bind(key.as_bytes()).bind(&*swap.expected).bind(swap.max_life.map(to_sql));
    let query = match &swap.new {
        Some(new) => statement(if swap.or_absent { UPSERT } else { UPDATE }).bind(&*new.value).bind(to_sql(new.life)),
        None => statement(DELETE).bind(swap.or_absent),
    };
    Ok(query.execute(connection).await?.rows_affected() > 0)
}

/// Deletes up to `limit` expired rows, and says whether there may be more.
pub(super) async fn sweep(connection: &mut PgConnection, limit: u32) -> sqlx::Result<bool> {
    Ok(sqlx::query(SWEEP).bind(i64::from(limit)).execute(connection).await?.rows_affected() == u64::from(limit))
}

/// The keys that follow `after`, each with whether its value starts with `prefix`.
pub(super) async fn scan(
    connection: &mut PgConnection,
    after: &[u8],
    prefix: &[u8],
) -> sqlx::Result<Vec<(Vec<u8>, bool)>> {
    sqlx::query_as(SCAN).bind(after).bind(prefix).fetch_all(connection).await
}

fn to_sql(life: Duration) -> i64 {
    i64::try_from(millis(life)).unwrap_or(i64::MAX)
}

fn from_sql(millis: i64) -> Duration {
    Duration::from_millis(u64::try_from(millis).unwrap_or_default())
}
