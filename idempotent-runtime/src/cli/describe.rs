//! One key, for people and as JSON.

use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde_json::{Value, json};

use super::report::table;
use crate::record::{Answer, Record};
use crate::{AttemptDetails, Inspection, KeyState};

/// The same facts in both forms.
#[derive(Default)]
pub(super) struct Description {
    rows: Vec<[String; 2]>,
    json: Value,
}

impl Description {
    /// Its member in the JSON has underscores for the spaces of `name`.
    pub(super) fn add(&mut self, name: &str, value: impl ToString + Serialize) {
        self.set(name, &value);
        self.row(name, value.to_string());
    }

    pub(super) fn add_with_remark(&mut self, name: &str, value: impl ToString + Serialize, remark: &str) {
        self.add(name, value);
        self.row("", remark);
    }

    fn set(&mut self, name: &str, value: impl Serialize) {
        self.json[name.replace(' ', "_")] = json!(value);
    }

    fn row(&mut self, name: impl Into<String>, text: impl Into<String>) {
        self.rows.extend(Some([name.into(), text.into()]).filter(|[_, text]| !text.is_empty()));
    }

    pub(super) fn into_parts(self) -> (String, Value) {
        (table(self.rows.into_iter()), self.json)
    }

    fn state(&mut self, state: &KeyState) {
        let (name, meaning) = match state {
            KeyState::Free => ("free", "the next request runs"),
            KeyState::Bound => ("bound", "a provider may have been called, so only the same request runs"),
            KeyState::InProgress(_) => ("in_progress", "its lease is alive"),
            KeyState::Unfinished(_) => ("unfinished", "the next retry goes on with it"),
            KeyState::Unknown(attempt) => ("unknown", attempt.cause.unwrap_or_default()),
            KeyState::Answered { .. } => ("answered", "retries get its answer"),
            KeyState::Returned => ("returned", "later calls get its result"),
            KeyState::NotStored { .. } => ("not_stored", "it was answered, and retries are refused"),
            KeyState::Unreadable(cause) => ("unreadable", cause.as_str()),
        };
        self.set("state", name);
        self.row("state", format!("{}: {meaning}", name.replace('_', " ")));
        match state {
            KeyState::Answered { status } | KeyState::NotStored { status } => self.add("status", status),
            KeyState::Unknown(_) | KeyState::Unreadable(_) => self.set("cause", meaning),
            _ => {}
        }
    }

    fn request(&mut self, attempt: &AttemptDetails) {
        self.set("caller", &attempt.caller);
        self.row("caller", attempt.caller.join(", "));
        self.add("client key", &attempt.client_key);
        self.set("method", &attempt.method);
        self.set("path", &attempt.path);
        self.row("route", format!("{} {}", attempt.method, attempt.path));
        self.add("note", &attempt.note);
        self.set("age seconds", since(attempt.started).as_secs());
        self.row("started", moment(attempt.started));
    }

    fn provider_keys(&mut self, attempt: &AttemptDetails, state: &KeyState) {
        let unfinished = match state {
            KeyState::InProgress(_) => "started",
            KeyState::Unknown(_) | KeyState::Unfinished(_) => "IN DOUBT",
            _ => "was in doubt",
        };
        let mut steps = Vec::new();
        for step in &attempt.steps {
            let standing = if step.is_finished { "finished" } else { unfinished };
            self.row(format!("step {}", step.name), format!("{standing}, provider key {}", step.provider_key));
            steps.push(json!({ "name": step.name, "provider_key": step.provider_key, "finished": step.is_finished }));
        }
        let mut labels = Vec::new();
        for (label, key) in &attempt.downstream_keys {
            self.row(format!("label {label}"), format!("provider key {key}"));
            labels.push(json!({ "label": label, "provider_key": key }));
        }
        if attempt.may_lack_labels {
            self.row(
                "labels",
                "MAY BE MISSING: check the handler's source for others, and show them with --label and --presume",
            );
        }
        self.set("may lack labels", attempt.may_lack_labels);
        self.set("steps", steps);
        self.set("downstream keys", labels);
    }

    fn resolutions(&mut self, key: &Inspection) {
        let mut resolutions = Vec::new();
        for made in key.resolutions() {
            self.row(
                "resolved",
                format!("{}, by {:?}, because {:?}, at {}", made.finding, made.by, made.reason, moment(made.at)),
            );
            let at = humantime::format_rfc3339_seconds(made.at).to_string();
            resolutions.push(json!({ "at": at, "by": made.by, "reason": made.reason, "finding": made.finding }));
        }
        self.set("resolutions", resolutions);
    }

    fn values(&mut self, key: &Inspection, record: Record<'_>) {
        match record {
            Record::Answered(answered) => self.answer(&answered.answer),
            Record::Returned(returned) => self.add("result", String::from_utf8_lossy(returned.answer.0)),
            Record::Open(open) => {
                let mut index = 0;
                for step in key.steps(&open) {
                    let value = step.value.as_deref().map(String::from_utf8_lossy);
                    match step.is_effect {
                        true => self.json["steps"][index]["value"] = json!(value),
                        false => self.json["reads"][&step.name] = json!(value),
                    }
                    index += usize::from(step.is_effect);
                    self.row(format!("value of {}", step.name), value.unwrap_or("NOT STORED".into()));
                }
            }
            _ => {}
        }
    }

    fn answer(&mut self, answer: &Answer<'_>) {
        let headers =
            answer.headers.iter().map(|(name, value)| format!("{name}: {}", String::from_utf8_lossy(value.0)));
        let headers: Vec<String> = headers.collect();
        self.set("headers", &headers);
        headers.into_iter().for_each(|header| self.row("header", header));
        self.add("body", String::from_utf8_lossy(answer.body.0));
    }
}

pub(super) fn describe(key: &Inspection, shows_values: bool) -> Description {
    let mut description = Description::default();
    description.add("storage key", key.key().to_string());
    description.state(key.state());
    if let Some(attempt) = key.attempt() {
        description.request(attempt);
    }
    description.set("expires in seconds", key.expires_in().map(|life| life.as_secs()));
    description.row("expires in", key.expires_in().map(spelled).unwrap_or_default());
    if let Some(attempt) = key.attempt() {
        description.provider_keys(attempt, key.state());
    }
    if let Some(record) = key.record().filter(|_| shows_values) {
        description.values(key, record);
    }
    description.resolutions(key);
    description
}

fn since(time: SystemTime) -> Duration {
    SystemTime::now().duration_since(time).unwrap_or_default()
}

fn moment(time: SystemTime) -> String {
    format!("{} ({} ago)", humantime::format_rfc3339_seconds(time), spelled(since(time)))
}

fn spelled(duration: Duration) -> String {
    match duration.as_secs() / (24 * 60 * 60) {
        days @ 7.. => format!("{days} days"),
        _ => humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string(),
    }
}
