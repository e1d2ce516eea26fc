//! Creating and checking the table. Its version is its comment, so no migration history is touched.

use sqlx::{PgConnection, PgPool};

use super::PostgresStore;
use crate::store::StoreError;

const VERSION: &str = "idempotent-runtime schema 1";
/// "idempote" in ASCII: the advisory lock under which one server at a time creates the table.
const CREATION_LOCK: i64 = 0x6964_656d_706f_7465;

/// Checks the table's version. A missing table is created if `create` allows it.
pub(super) async fn ensure(pool: &PgPool, create: bool) -> Result<(), StoreError> {
    let found = find_or_create(pool, create).await.map_err(|error| {
        match error.as_database_error().and_then(|error| error.code()) {
            Some(code) if code == "42501" || code == "3F000" => StoreError::refused(format!(
                "the table idempotency_records is missing and this role cannot create it; \
             run PostgresStore::SCHEMA in your migrations ({error})"
            )),
            _ => StoreError::refused(error),
        }
    })?;
    let found = found.ok_or_else(|| StoreError::refused("this database has no table idempotency_records"))?;
    if found == VERSION {
        return Ok(());
    }
    Err(StoreError::refused(format!(
        "the table idempotency_records has the comment {found:?}, and this release needs {VERSION:?}; \
         upgrade idempotent-runtime, or create the table with all of PostgresStore::SCHEMA"
    )))
}

async fn find_or_create(pool: &PgPool, create: bool) -> sqlx::Result<Option<String>> {
    let mut transaction = pool.begin_with(super::BEGIN).await?;
    sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(CREATION_LOCK).execute(&mut *transaction).await?;
    let mut found = version(&mut transaction).await?;
    if found.is_none() && create {
        sqlx::raw_sql(PostgresStore::SCHEMA).execute(&mut *transaction).await?;
        found = version(&mut transaction).await?;
    }
    transaction.commit().await?;
    Ok(found)
}

async fn version(connection: &mut PgConnection) -> sqlx::Result<Option<String>> {
    // From the catalogue itself: a connection's cache can miss a table that another has just created.
    let query = "SELECT coalesce(obj_description(oid, 'pg_class'), '') FROM pg_class
                 WHERE relname = 'idempotency_records' AND pg_table_is_visible(oid)";
    sqlx::query_scalar(query).fetch_optional(connection).await
}
