//! The command `idempotent`.

mod arguments;
mod change;
mod connect;
mod describe;
mod doctor;
mod look;
mod report;

use std::error::Error;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

use self::arguments::{Arguments, Command};
use self::look::Wanted;
use self::report::Report;
use crate::ResolveError;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const NEEDS_ATTENTION: u8 = 1;
const FAILED: u8 = 3;

/// Runs the command on the process's arguments.
pub fn run() -> ExitCode {
    let arguments = Arguments::parse();
    let as_json = arguments.json;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(execute(arguments))) {
        Ok(report) => {
            // A reader that has gone, such as `head`, is no failure.
            let _ = writeln!(io::stdout(), "{}", if as_json { report.json.to_string() } else { report.text });
            ExitCode::from(if report.needs_attention { NEEDS_ATTENTION } else { 0 })
        }
        Err(error) => {
            eprintln!("error: {error}");
            let is_refusal = error.is::<Refusal>()
                || error.downcast_ref().is_some_and(|error| !matches!(error, ResolveError::Store(_)));
            ExitCode::from(if is_refusal { NEEDS_ATTENTION } else { FAILED })
        }
    }
}

async fn execute(arguments: Arguments) -> Result<Report> {
    let (idempotency, backend) = connect::connect(arguments.store).await?;
    match arguments.command {
        Command::Unknown(list) => look::list(&idempotency, Wanted::Unknown, list).await,
        Command::Unfinished(list) => look::list(&idempotency, Wanted::Unfinished, list).await,
        Command::Running(list) => look::list(&idempotency, Wanted::Running, list).await,
        Command::Inspect { key, extras } => look::inspect(&idempotency, key.storage_key(), &extras).await,
        Command::Resolve { key, truth, signature, consent } => {
            change::resolve(&idempotency, key.storage_key(), truth.resolution()?, signature, consent).await
        }
        Command::Erase { key, consent } => change::erase(&idempotency, key.storage_key(), consent).await,
        Command::Doctor => Ok(report::diagnoses(&doctor::examine(&idempotency, backend).await?)),
    }
}

fn read(file: &Path) -> Result<Vec<u8>> {
    std::fs::read(file).map_err(|error| format!("cannot read {}: {error}", file.display()).into())
}

/// The store has answered, but the command will not do what was asked.
#[derive(Debug)]
struct Refusal(String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Error for Refusal {}
