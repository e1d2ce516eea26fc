//! The store's operations as SQL, one statement each. Lives are in milliseconds.

use std::time::Duration;

use sqlx::{AssertSqlSafe, PgConnection};

use super::schema::Table;
use crate::store::queue::{LARGE_VALUE, Operation, Reply};
use crate::store::{Entry, Inserted, StorageKey, Swap, millis};

const INSERT: &str = include_str!("insert.sql");
const UPSERT: &str = include_str!("upsert.sql");
pub(super) const DURABLY: &str = include_str!("durably.sql");
/// A statement that waited for a row would keep its connection from other keys. The time is longer than most commits take.
const WAIT_BRIEFLY: &str = "set_config('lock_timeout', '20ms', true) IS NOT NULL";

/// `octet_length` reads only a value's header, so a longer value is not even fetched from the disk.
const READ: &str = "
    SELECT CASE WHEN octet_length(value) <= $2 THEN value END,
           ceil(extract(epoch FROM expires_at - statement_timestamp()) * 1000)::int8
    FROM {table} WHERE key = $1 AND expires_at > statement_timestamp()";

/// Whether `record` is alive, holds $2, and has at most $3 left.
macro_rules! matching {
    () => {
        "(record.value = $2 AND record.expires_at > statement_timestamp()
          AND ($3::int8 IS NULL OR record.expires_at <= statement_timestamp() + $3 * interval '1 millisecond'))"
    };
}

const UPDATE: &str = concat!(
    "UPDATE {table} AS record SET value = $4, expires_at = statement_timestamp() + $5 * interval '1 millisecond'
     WHERE key = $1 AND ",
    matching!(),
    " AND {wait_briefly} RETURNING {durably}"
);

const DELETE: &str = concat!(
    "WITH deleted AS (DELETE FROM {table} AS record WHERE key = $1 AND ",
    matching!(),
    " AND {wait_briefly} RETURNING {durably})
     SELECT FROM deleted UNION ALL SELECT WHERE $4 AND NOT EXISTS (
         SELECT FROM {table} WHERE key = $1 AND expires_at > statement_timestamp())"
);

const SWEEP: &str = "
    DELETE FROM {table} WHERE key = ANY (ARRAY(
        SELECT key FROM {table} WHERE expires_at <= statement_timestamp()
        ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED))";

const SCAN: &str = "
    SELECT key, expires_at > statement_timestamp() AND substring(value FOR length($2)) = $2
    FROM {table} WHERE key > $1 ORDER BY key LIMIT 5000";

/// The statements, for one connection and one table.
pub(super) struct Statements<'a> {
    pub(super) connection: &'a mut PgConnection,
    /// A comment that starts each statement.
    pub(super) tag: &'a str,
    pub(super) table: &'a Table,
}

impl Statements<'_> {
    pub(super) fn sql(&self, template: &str) -> AssertSqlSafe<String> {
        let statement = template.replace("{wait_briefly}", WAIT_BRIEFLY).replace("{durably}", DURABLY);
        // The table comes last, because its schema's name may be any text.
        AssertSqlSafe([self.tag, &self.table.plans.comment(), &statement.replace("{table}", &self.table.name)].concat())
    }

    pub(super) async fn apply(&mut self, key: StorageKey, operation: &Operation) -> sqlx::Result<Reply> {
        match operation {
            Operation::Insert(entry) => self.insert(key, entry).await,
            Operation::Read => self.read(key, LARGE_VALUE).await,
            Operation::ReadLarge => self.read(key, usize::MAX).await,
            Operation::Swap(swap) => self.swap(key, swap).await.map(Reply::Swapped),
        }
    }

    async fn insert(&mut self, key: StorageKey, entry: &Entry) -> sqlx::Result<Reply> {
        loop {
            let query = sqlx::query_as(self.sql(INSERT)).bind(key.as_bytes()).bind(&*entry.value);
            let query = query.bind(to_sql(entry.life)).bind(size_to_sql(LARGE_VALUE));
            let row: Option<(Option<Vec<u8>>, Option<i64>)> = query.fetch_optional(&mut *self.connection).await?;
            return Ok(match row {
                Some((Some(value), life)) => {
                    Reply::Inserted(Inserted::Found { value: value.into(), life: life.map(from_sql) })
                }
                Some((None, Some(_))) => Reply::Large,
                Some((None, None)) => Reply::Inserted(Inserted::Written),
                // The winner's row is newer than this statement's snapshot; the next one sees it.
                None => continue,
            });
        }
    }

    async fn read(&mut self, key: StorageKey, max_size: usize) -> sqlx::Result<Reply> {
        let query = sqlx::query_as(self.sql(READ)).bind(key.as_bytes()).bind(size_to_sql(max_size));
        let row: Option<(Option<Vec<u8>>, i64)> = query.fetch_optional(&mut *self.connection).await?;
        Ok(match row {
            Some((Some(value), life)) => Reply::Read(Some(Entry { value: value.into(), life: from_sql(life) })),
            Some((None, _)) => Reply::Large,
            None => Reply::Read(None),
        })
    }

    async fn swap(&mut self, key: StorageKey, swap: &Swap) -> sqlx::Result<bool> {
        let statement = |template| {
            sqlx::query(self.sql(template)).bind(key.as_bytes()).bind(&*swap.expected).bind(swap.max_life.map(to_sql))
        };
        let query = match &swap.new {
            Some(new) => {
                statement(if swap.or_absent { UPSERT } else { UPDATE }).bind(&*new.value).bind(to_sql(new.life))
            }
            None => statement(DELETE).bind(swap.or_absent),
        };
        Ok(query.execute(&mut *self.connection).await?.rows_affected() > 0)
    }

    /// Deletes up to `limit` expired rows, and says whether there may be more.
    pub(super) async fn sweep(&mut self, limit: u32) -> sqlx::Result<bool> {
        let deleted = sqlx::query(self.sql(SWEEP)).bind(i64::from(limit)).execute(&mut *self.connection).await?;
        Ok(deleted.rows_affected() == u64::from(limit))
    }

    /// The keys that follow `after`, each with whether its value starts with `prefix`.
    pub(super) async fn scan(&mut self, after: &[u8], prefix: &[u8]) -> sqlx::Result<Vec<(Vec<u8>, bool)>> {
        sqlx::query_as(self.sql(SCAN)).bind(after).bind(prefix).fetch_all(&mut *self.connection).await
    }
}

pub(super) fn size_to_sql(bytes: usize) -> i32 {
    i32::try_from(bytes).unwrap_or(i32::MAX)
}

pub(super) fn to_sql(life: Duration) -> i64 {
    i64::try_from(millis(life)).unwrap_or(i64::MAX)
}

pub(super) fn from_sql(millis: i64) -> Duration {
    Duration::from_millis(u64::try_from(millis).unwrap_or_default())
}
