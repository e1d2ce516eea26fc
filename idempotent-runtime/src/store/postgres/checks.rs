//! Whether the server and the table can keep the promise. Each refusal names its cause and its fix.

use std::time::Duration;

use super::failure::{self, LOCKED, NO_PRIVILEGE};
use super::schema::{self, BEGIN_BRIEFLY, Table, VERSION, quote};
use super::session::{Session, within};
use crate::store::queue::{Operation, Reply};
use crate::store::{DEADLINE, Entry, Inserted, StorageKey, StoreError, Swap};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Serve,
    /// An operator's look, which changes nothing and works on a standby too.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Visit,
}

pub(super) async fn ensure_writable(session: &mut Session) -> Result<(), StoreError> {
    let facts = "SELECT pg_is_in_recovery(), current_setting('transaction_read_only')::bool";
    match session.row(facts).await.map_err(StoreError::refused)? {
        (true, _) => Err(StoreError::refused("this PostgreSQL server is a read-only standby; connect to the primary")),
        (_, true) => Err(StoreError::refused(
            "this PostgreSQL connection is read-only; turn default_transaction_read_only off for the server, \
             the database and the role",
        )),
        (false, false) => Ok(()),
    }
}

pub(super) async fn ensure_table_is_fit(
    session: &mut Session,
    table: &Table,
    purpose: Purpose,
) -> Result<(), StoreError> {
    let Table { schema, name, .. } = table;
    let found = schema::candidates(session).await.map_err(StoreError::refused)?;
    Err(StoreError::refused(match found.into_iter().find(|found| found.schema == *schema) {
        None => format!("the table {name} is gone, and with it every key; restore it"),
        Some(found) if found.comment != VERSION => format!(
            "the table {name} has the comment {:?}, and this release needs {VERSION:?}; \
             upgrade idempotent-runtime, or create the table with all of PostgresStore::SCHEMA",
            found.comment
        ),
        Some(found) if !found.is_logged && purpose == Purpose::Serve => format!(
            "the table {name} is UNLOGGED, so a crash empties it and retries run again; \
             run ALTER TABLE {name} SET LOGGED"
        ),
        Some(_) => return Ok(()),
    }))
}

/// Takes a random key through its life, in a transaction that is rolled back.
pub(super) async fn try_every_operation(session: &mut Session, table: &Table) -> Result<(), StoreError> {
    let Table { schema, name, .. } = table;
    let error = match operations_work(session, table).await {
        Ok(true) => return Ok(()),
        Ok(false) => {
            let cause = format!("the table {name} does not keep what is written; remove its triggers and policies");
            return Err(StoreError::refused(cause));
        }
        Err(error) => error,
    };
    let fix = match failure::code(&error).as_deref() {
        Some(NO_PRIVILEGE) => format!(
            "this role needs USAGE on the schema {}, and SELECT, INSERT, UPDATE and DELETE on the table, \
             with no row-level security",
            quote(schema)
        ),
        Some(LOCKED) => "it is locked, so end the transaction that pg_locks shows for it".into(),
        Some(code) if code.starts_with("42") || code.starts_with("23") => {
            "it must be as PostgresStore::SCHEMA creates it".into()
        }
        _ => "try again when the server is well".into(),
    };
    Err(StoreError::refused(format!("cannot use the table {name} ({error}); {fix}")))
}

async fn operations_work(session: &mut Session, table: &Table) -> sqlx::Result<bool> {
    let (key, entry) = (StorageKey::random(), Entry { value: "trial".into(), life: Duration::from_secs(60) });
    let renewal = Swap::exact(entry.value.clone(), Some(entry.clone()));
    let operations = [
        Operation::Insert(entry.clone()),
        Operation::Read,
        Operation::Swap(renewal.clone()),
        Operation::Swap(Swap { or_absent: true, ..renewal }),
        Operation::Swap(Swap::exact(entry.value.clone(), None)),
    ];
    session.run(BEGIN_BRIEFLY).await?;
    let (mut statements, mut all_work) = (session.statements(table), true);
    for operation in &operations {
        let reply = within(DEADLINE, statements.apply(key, operation)).await?;
        all_work &= matches!(reply, Reply::Inserted(Inserted::Written) | Reply::Read(Some(_)) | Reply::Swapped(true));
    }
    let replies = within(DEADLINE, statements.apply_together(&[(key, Operation::Insert(entry))])).await?;
    all_work &= matches!(replies[..], [Some(Reply::Inserted(Inserted::Written))]);
    within(DEADLINE, statements.sweep(0)).await?;
    session.run("ROLLBACK").await?;
    Ok(all_work)
}

pub(super) fn cannot_supervise(error: sqlx::Error) -> StoreError {
    StoreError::refused(match failure::code(&error).as_deref() {
        Some(NO_PRIVILEGE) => format!(
            "cannot end the store's own stuck connections ({error}); grant the role that logs in SELECT on \
             pg_stat_activity and EXECUTE on pg_terminate_backend, as PostgreSQL does by default"
        ),
        _ => format!("cannot query PostgreSQL: {error}"),
    })
}
