//! The commands that only read. They state what the store shows, and never a guess.

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::arguments::{Extras, ListArguments};
use super::describe::describe;
use super::report::{Report, inert};
use super::{Refusal, Result};
use crate::{Idempotency, Inspection, KeyState, StorageKey};

const EMPTY_STORE: &str = "the store has no key at all here, so it may not be the application's; check the URL with its \
    database, and --prefix or --schema. If it is new or idle, add --may-be-empty";
const NO_RECORD: &str = "the store has no record of this key. That does not show that nothing happened: the key, the caller, \
    the namespace or --prefix may be mistyped, or the record may have expired. `unknown` lists the keys as they are stored";

#[derive(Clone, Copy)]
pub(super) enum Wanted {
    Unknown,
    Unfinished,
    Running,
}

impl Wanted {
    /// Each list has the records that cannot be read, because they may belong in it.
    fn includes(self, state: &KeyState) -> bool {
        let is_of_kind = match self {
            Self::Unknown => state.may_be_unknown(),
            Self::Unfinished => state.is_unfinished(),
            Self::Running => state.is_running(),
        };
        is_of_kind || is_unreadable(state)
    }
}

fn is_unreadable(state: &KeyState) -> bool {
    matches!(state, KeyState::Unreadable(_))
}

pub(super) async fn list(idempotency: &Idempotency, wanted: Wanted, arguments: ListArguments) -> Result<Report> {
    // Drawn on standard error, and only if that is a terminal.
    let progress =
        ProgressBar::new_spinner().with_style(ProgressStyle::with_template("{spinner} {human_pos} keys scanned")?);
    let listing = crate::operator::list(&idempotency.engine.records, &|more| progress.inc(more)).await;
    progress.finish_and_clear();
    let listing = listing?;
    if listing.scanned == 0 && !arguments.may_be_empty {
        return Err(EMPTY_STORE.into());
    }

    let count =
        |is_counted: fn(&KeyState) -> bool| listing.attempts.iter().filter(|key| is_counted(key.state())).count();
    let summary = format!(
        "Keys in the store: {}. Unknown: {}. Waiting for a retry: {}. Running: {}. Unreadable attempts: {}.",
        listing.scanned,
        count(|state| matches!(state, KeyState::Unknown(_))),
        count(KeyState::is_unfinished),
        count(KeyState::is_running),
        count(is_unreadable),
    );
    let listed: Vec<&Inspection> = listing.attempts.iter().filter(|key| wanted.includes(key.state())).collect();
    let (texts, json): (Vec<_>, Vec<_>) = listed.iter().map(|key| describe(key, false).into_parts()).unzip();
    Ok(Report {
        text: texts.into_iter().chain([summary]).collect::<Vec<_>>().join("\n\n"),
        json: json!(json),
        needs_attention: listed.iter().any(|key| !key.state().is_running()),
    })
}

pub(super) async fn inspect(idempotency: &Idempotency, key: StorageKey, extras: &Extras) -> Result<Report> {
    let key = on_record(idempotency, key).await?;
    let mut description = describe(&key, extras.show_values);
    if let Some(label) = &extras.label {
        match (key.downstream_key(label), key.presumed_downstream_key(label)) {
            (Some(recorded), _) => description.add("downstream key", recorded),
            (None, Some(presumed)) if extras.presume => description.add_with_remark(
                "presumed downstream key",
                presumed,
                "NOT ON RECORD: if the label is mistyped, the provider will not know this key although it has charged",
            ),
            _ => return Err(Refusal(unrecorded(&key, label)).into()),
        }
    }
    let (text, json) = description.into_parts();
    Ok(Report { text, json, needs_attention: is_unreadable(key.state()) })
}

pub(super) async fn on_record(idempotency: &Idempotency, key: StorageKey) -> Result<Inspection> {
    let key = idempotency.inspect(key).await?;
    if *key.state() == KeyState::Free && key.record().is_none() {
        Err(Refusal(NO_RECORD.into()).into())
    } else {
        Ok(key)
    }
}

fn unrecorded(key: &Inspection, label: &str) -> String {
    if let KeyState::Unreadable(cause) = key.state() {
        return cause.clone();
    }
    let steps = key.attempt().into_iter().flat_map(|attempt| &attempt.steps).map(|step| &step.name);
    let labels = key.attempt().into_iter().flat_map(|attempt| &attempt.downstream_keys).map(|(label, _)| label);
    let recorded: Vec<&String> = steps.chain(labels).collect();
    inert(&format!(
        "the record has no step or label {label:?}; it has {recorded:?}. Only an open attempt keeps them, and a server \
         can die before it records a label. Copy the label from the handler's source, and add --presume"
    ))
}
