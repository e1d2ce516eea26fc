//! The commands that write. Each shows what it will write, and asks.

use std::io::{self, IsTerminal};

use super::arguments::{Consent, SignatureArguments};
use super::describe::describe;
use super::look::on_record;
use super::report::{Report, inert};
use super::{Refusal, Result};
use crate::operator::{self, Change};
use crate::{Idempotency, Inspection, KeyState, Resolution, ResolveError, StorageKey};

const OTHER_SECRET: &str = "the record is not sealed with the first given secret, so the servers may lack that one, and \
    would then refuse the key; if it is their first secret too, add --reseal";

pub(super) async fn resolve(
    idempotency: &Idempotency,
    key: StorageKey,
    resolution: Resolution,
    SignatureArguments { reason, by, amend }: SignatureArguments,
    consent: Consent,
) -> Result<Report> {
    let seen = readable(idempotency, key).await?;
    let step_in_doubt = seen.attempt().and_then(|attempt| attempt.steps.iter().find(|step| !step.is_finished));
    if let (Resolution::DidNotHappen, Some(step)) = (&resolution, step_in_doubt) {
        let remedy =
            format!("the step {:?} is in doubt; if its provider has no trace of it, name it with --step", step.name);
        return Err(Refusal(inert(&remedy)).into());
    }
    let resolving = idempotency.resolve(&seen, resolution).by(by).because(reason);
    let change = match if amend { resolving.amending() } else { resolving }.change() {
        Err(ResolveError::NotUnknown) if !seen.resolutions().is_empty() && !seen.state().is_running() => {
            return Err(Refusal("the key has been resolved; to replace that resolution, add --amend".into()).into());
        }
        change => change?,
    };
    write(idempotency, &seen, change, consent).await
}

pub(super) async fn erase(idempotency: &Idempotency, key: StorageKey, consent: Consent) -> Result<Report> {
    let seen = readable(idempotency, key).await?;
    write(idempotency, &seen, Change::erasing(&seen)?, consent).await
}

async fn readable(idempotency: &Idempotency, key: StorageKey) -> Result<Inspection> {
    let seen = on_record(idempotency, key).await?;
    match seen.state() {
        KeyState::Unreadable(cause) => Err(Refusal(cause.clone()).into()),
        _ => Ok(seen),
    }
}

async fn write(idempotency: &Idempotency, seen: &Inspection, change: Change, consent: Consent) -> Result<Report> {
    let outcome = change.outcome(seen);
    let secrets = &idempotency.engine.settings.secrets;
    if !consent.reseal && !seen.is_sealed_as_by(secrets) {
        return Err(Refusal(OTHER_SECRET.into()).into());
    }
    if !consent.yes {
        let (now, next) = (describe(seen, false).into_parts().0, describe(&outcome, true).into_parts().0);
        let sealing = if secrets.are_given() { "sealed" } else { "without encryption" };
        eprintln!("The key holds:\n\n{now}\n\nIt will hold, {sealing}:\n\n{next}\n");
        if !tokio::task::spawn_blocking(is_agreed).await?? {
            return Err(Refusal("nothing was written; to write without being asked, add --yes".into()).into());
        }
    }
    operator::apply(&idempotency.engine.records, change).await?;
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
