//! The commands that write. Each shows what it will write, and asks.

use std::io::{self, IsTerminal};

use super::arguments::SignatureArguments;
use super::describe::describe;
use super::look::on_record;
use super::report::Report;
use super::{Refusal, Result};
use crate::engine::Change;
use crate::{Idempotency, Inspection, KeyState, Resolution, ResolveError, StorageKey};

pub(super) async fn resolve(
    idempotency: &Idempotency,
    key: StorageKey,
    resolution: Resolution,
    SignatureArguments { reason, by, amend }: SignatureArguments,
    is_confirmed: bool,
) -> Result<Report> {
    let seen = readable(idempotency, key).await?;
    let resolving = idempotency.resolve(&seen, resolution).by(by).because(reason);
    let change = match if amend { resolving.amending() } else { resolving }.change() {
        Err(ResolveError::NotUnknown) if !seen.resolutions().is_empty() && !seen.state().is_running() => {
            return Err(Refusal("the key has been resolved; to replace that resolution, add --amend".into()).into());
        }
        change => change?,
    };
    write(idempotency, &seen, change, is_confirmed).await
}

pub(super) async fn erase(idempotency: &Idempotency, key: StorageKey, is_confirmed: bool) -> Result<Report> {
    let seen = readable(idempotency, key).await?;
    write(idempotency, &seen, Change::erasing(&seen)?, is_confirmed).await
}

async fn readable(idempotency: &Idempotency, key: StorageKey) -> Result<Inspection> {
    let seen = on_record(idempotency, key).await?;
    match seen.state() {
        KeyState::Unreadable(cause) => Err(Refusal(cause.clone()).into()),
        _ => Ok(seen),
    }
}

async fn write(idempotency: &Idempotency, seen: &Inspection, change: Change, is_confirmed: bool) -> Result<Report> {
    let outcome = change.outcome();
    if !is_confirmed {
        let (now, next) = (describe(seen, false).into_parts().0, describe(&outcome, true).into_parts().0);
        eprintln!("The key holds:\n\n{now}\n\nIt will hold:\n\n{next}\n");
        if !tokio::task::spawn_blocking(is_agreed).await?? {
            return Err(Refusal("nothing was written; to write without being asked, add --yes".into()).into());
        }
    }
    idempotency.engine.apply(change).await?;
    let (text, json) = describe(&outcome, false).into_parts();
    Ok(Report { text, json, needs_attention: false })
}

fn is_agreed() -> io::Result<bool> {
    let mut reply = String::new();
    if io::stdin().is_terminal() {
        eprint!("Write this? Type yes: ");
        io::stdin().read_line(&mut reply)?;
    }
    Ok(reply.trim() == "yes")
}
