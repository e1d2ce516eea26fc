//! The handler. Request headers, which no fingerprint covers, tell it how to behave.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use idempotent_runtime::store::Bytes;
use idempotent_runtime::{Attempt, Outcome, Uuid};
use sqlx::{AssertSqlSafe, Executor};

/// A line for each run, in a file that all processes share and that outlives `kill -9`.
pub struct Journal {
    folder: PathBuf,
    file: File,
}

impl Journal {
    pub fn open(folder: PathBuf) -> Self {
        Self { file: File::options().create(true).append(true).open(folder.join("runs")).unwrap(), folder }
    }

    fn note(&self, line: &str) {
        (&self.file).write_all(format!("{line}\n").as_bytes()).unwrap();
    }
}

/// An answer, in no framework's terms.
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Body,
}

pub enum Body {
    Whole(String),
    Stream(BoxStream<'static, io::Result<Bytes>>),
    /// The handler has returned this error.
    Error(String),
}

/// The `classify` hook, given the text of the handler's error.
pub fn classify(error: &str) -> Option<Outcome> {
    match error {
        "free" => Some(Outcome::Freed),
        "store" => Some(Outcome::Stored),
        "doubt" => Some(Outcome::Unknown),
        _ => None,
    }
}

/// Waits until the test creates the file `name`.
async fn released(folder: PathBuf, name: String) {
    while !folder.join(&name).exists() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// `status` and `steps` are the headers `x-status` and `x-do`.
pub async fn work(journal: &Journal, attempt: &Attempt, status: Option<u16>, steps: Option<String>) -> Reply {
    let key = attempt.client_key().unwrap_or("-");
    journal.note(&format!("{key} {} {}", attempt.is_recovery(), attempt.downstream_key("charge")));

    let (status, mut headers) = (status.unwrap_or(201), Vec::new());
    let error = |status, text: String| Reply { status, headers: Vec::new(), body: Body::Error(text) };
    let mut body = format!("run {}", Uuid::new_v4());
    for step in steps.unwrap_or_default().split_terminator(';') {
        match step.split_once(' ').unwrap_or((step, "")) {
            ("hold", name) => released(journal.folder.clone(), name.into()).await,
            ("sleep", millis) => tokio::time::sleep(Duration::from_millis(millis.parse().unwrap())).await,
            ("note", line) => journal.note(line),
            ("panic", _) => panic!("as the test asked"),
            ("effect_started", _) => attempt.effect_started(),
            ("no_effect", _) => attempt.no_effect(),
            ("fail", message) => return error(status, message.into()),
            ("size", bytes) => body += &".".repeat(bytes.parse::<usize>().unwrap() - body.len()),
            ("header", field) => headers.extend(field.split_once(':').map(|(name, value)| (name.into(), value.into()))),
            ("stream", end) => return Reply { status, headers, body: streamed(journal, &body, end) },
            ("keep_transaction", _) => std::mem::forget(attempt.transaction().await.unwrap()),
            (sql_step @ ("sql" | "try_sql"), sql) => {
                let mut transaction = match attempt.transaction().await {
                    Ok(transaction) => transaction,
                    Err(cause) => return error(500, cause.to_string()),
                };
                if let (Err(cause), "sql") = (transaction.execute(AssertSqlSafe(sql)).await, sql_step) {
                    return error(422, cause.to_string());
                }
            }
            _ => panic!("unknown step {step}"),
        }
    }
    Reply { status, headers, body: Body::Whole(body) }
}

fn streamed(journal: &Journal, body: &str, end: &str) -> Body {
    let chunks: Vec<_> = body.as_bytes().chunks(16).map(|chunk| Ok(Bytes::copy_from_slice(chunk))).collect();
    let (folder, end) = (journal.folder.clone(), end.to_owned());
    let last = async move {
        match end.as_str() {
            "fails" => return Err(io::Error::other("as the test asked")),
            "panics" => panic!("as the test asked"),
            "ends" => {}
            _ => released(folder, end).await,
        }
        Ok(Bytes::from("!"))
    };
    Body::Stream(stream::iter(chunks).chain(stream::once(last)).boxed())
}
