//! Finding or creating the table. Its version is its comment, so no migration history is touched.

use sqlx::Row;

use super::failure::{self, LOCKED, NO_PRIVILEGE, NO_SCHEMA};
use super::plans::Plans;
use super::session::Session;
use crate::store::StoreError;

pub(super) const SCHEMA: &str = include_str!("schema.sql");
pub(super) const VERSION: &str = "idempotent-runtime schema 1";
/// A transaction of the checks, which neither waits long for a lock nor keeps one if we freeze.
pub(super) const BEGIN_BRIEFLY: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '1500ms'; SET LOCAL idle_in_transaction_session_timeout = '2s'";
/// "idempote" in ASCII: the advisory lock under which one server at a time creates the table.
const CREATION_LOCK: i64 = 0x6964_656d_706f_7465;

/// From the catalogue itself: a connection's cache can miss a table that another has just created.
const CANDIDATES: &str = "
    SELECT nspname::text, pg_table_is_visible(class.oid), relpersistence = 'p',
           coalesce(obj_description(class.oid, 'pg_class'), '')
    FROM pg_class AS class JOIN pg_namespace AS namespace ON namespace.oid = relnamespace
    WHERE relname = 'idempotency_records' AND relpersistence <> 't' ORDER BY 1";

/// The table that the store uses for as long as it lives.
pub(super) struct Table {
    pub(super) schema: String,
    /// Quoted, and with its schema.
    pub(super) name: String,
    /// The setting `role` of the connections that use it.
    pub(super) role: String,
    pub(super) plans: Plans,
}

/// A table named `idempotency_records`, in any schema.
pub(super) struct Candidate {
    pub(super) schema: String,
    is_visible: bool,
    pub(super) is_logged: bool,
    pub(super) comment: String,
}

pub(super) async fn candidates(session: &mut Session) -> sqlx::Result<Vec<Candidate>> {
    let candidate = |row: sqlx::postgres::PgRow| {
        Ok(Candidate {
            schema: row.try_get(0)?,
            is_visible: row.try_get(1)?,
            is_logged: row.try_get(2)?,
            comment: row.try_get(3)?,
        })
    };
    session.run(CANDIDATES).await?.into_iter().map(candidate).collect()
}

/// The table in the schema that was `named`, or else the one on `search_path`.
pub(super) async fn choose(session: &mut Session, named: Option<&str>, may_create: bool) -> Result<Table, StoreError> {
    let mut found = candidates(session).await.map_err(StoreError::refused)?;
    if may_create && is_missing(&found, named) {
        found = create(session, named).await.map_err(cannot_create)?;
    }
    let is_chosen = |table: &Candidate| named.map_or(table.is_visible, |named| table.schema == named);
    let (mut chosen, others): (Vec<_>, Vec<_>) = found.into_iter().partition(is_chosen);
    let others = others.iter().map(|table| quote(&table.schema)).collect::<Vec<_>>().join(", ");
    let Some(Candidate { schema, .. }) = chosen.pop() else { return Err(not_found(named, &others)) };
    let name = format!("{}.idempotency_records", quote(&schema));
    if named.is_none() && !others.is_empty() {
        tracing::warn!(
            "using {name}, but there is a table of that name in {others} too; servers that use different tables \
             each run the same key, so name the schema with PostgresStore::builder(pool).schema(..)"
        );
    }
    let (role,) = session.row("SELECT current_setting('role')").await.map_err(StoreError::refused)?;
    Ok(Table { schema, name, role, plans: Plans::default() })
}

/// A second table is only ever created on request.
fn is_missing(found: &[Candidate], named: Option<&str>) -> bool {
    named.map_or(found.is_empty(), |named| found.iter().all(|table| table.schema != named))
}

/// Gives the candidates that there are afterwards.
async fn create(session: &mut Session, named: Option<&str>) -> sqlx::Result<Vec<Candidate>> {
    session.run(&format!("{BEGIN_BRIEFLY}; SELECT pg_advisory_xact_lock({CREATION_LOCK})")).await?;
    if is_missing(&candidates(session).await?, named) {
        let path = named.map(|named| format!("SET LOCAL search_path = {};", quote(named))).unwrap_or_default();
        session.run(&format!("{path}{SCHEMA}")).await?;
    }
    let found = candidates(session).await?;
    session.run("COMMIT").await?;
    Ok(found)
}

fn cannot_create(error: sqlx::Error) -> StoreError {
    let fix = match failure::code(&error).as_deref() {
        Some(NO_PRIVILEGE) => "; run PostgresStore::SCHEMA in your migrations",
        Some(NO_SCHEMA) => "; create the schema and grant USAGE on it, or run PostgresStore::SCHEMA in your migrations",
        Some(LOCKED) => "; another server is creating it, so try again",
        _ => "",
    };
    StoreError::refused(format!("the table idempotency_records is missing and cannot be created ({error}){fix}"))
}

fn not_found(named: Option<&str>, others: &str) -> StoreError {
    StoreError::refused(match named {
        Some(named) => format!("the schema {} has no table idempotency_records", quote(named)),
        None if others.is_empty() => "this database has no table idempotency_records".into(),
        None => format!(
            "the table idempotency_records is in the schema {others}, which is not on this role's search_path, and \
             with a second table a key could run twice; to share it, name that schema with \
             PostgresStore::builder(pool).schema(..), and grant USAGE on it and SELECT, INSERT, UPDATE and DELETE on \
             the table; for a separate application, name a schema of its own"
        ),
    })
}

pub(super) fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}
