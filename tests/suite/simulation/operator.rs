//! An operator who follows the runbook, and now and then has to amend a resolution.

use std::cell::RefCell;

use idempotent_runtime::{Idempotency, Inspection, KeyState, Resolution};
use tokio::time::sleep;

use super::network::{LEASE, Network};
use super::payment::Value;
use super::provider::Provider;

/// What the operator has seen and done.
#[derive(Default)]
pub struct Notebook {
    pub resolutions: usize,
    /// The paths of the payments that were listed as having lost their lock.
    pub overtaken: Vec<String>,
}

/// Settles each step in doubt whose provider can say what became of it.
pub async fn resolve_all(idempotency: &Idempotency, network: &Network, provider: &Provider, notes: &RefCell<Notebook>) {
    let mut keys = idempotency.unknown_outcomes().await.unwrap_or_default();
    if network.mishap(30) {
        keys.extend(idempotency.unfinished_payments().await.unwrap_or_default());
    }
    // They are listed by the real clock.
    keys.sort_by_key(Inspection::key);
    // By then, a server that was only frozen has sent its step, or never will.
    sleep(LEASE).await;
    let note = |is_written: bool| notes.borrow_mut().resolutions += usize::from(is_written);
    for key in keys {
        let (KeyState::Unknown(attempt) | KeyState::Unfinished(attempt)) = key.state() else { continue };
        if attempt.cause.is_some_and(|cause| cause.contains("lost its lock")) {
            let is_once = attempt.method == "(once)";
            let path = if is_once { format!("/once/{}", attempt.client_key) } else { attempt.path.clone() };
            notes.borrow_mut().overtaken.push(path);
        }
        let Some(step) = attempt.steps.iter().find(|step| !step.is_finished) else { continue };
        let truth = match (provider.truth(step.provider_key), step.name.clone()) {
            (None, _) => continue,
            (Some(None), step) => Resolution::StepDidNotHappen { step },
            (Some(Some(verdict)), step) => {
                Resolution::StepFinished { step, json: serde_json::to_string(&Value::of(verdict, false)).unwrap() }
            }
        };
        if !network.mishap(40) || idempotency.resolve(&key, Resolution::Resume).await.is_err() {
            note(idempotency.resolve(&key, truth).await.is_ok());
            continue;
        }
        // What was true may no longer be, if a retry has run since.
        sleep(network.up_to(3000)).await;
        if let Ok(resumed) = idempotency.inspect(key.key()).await {
            note(idempotency.resolve(&resumed, truth).amending().await.is_ok());
        }
    }
}
