//! The command line.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args, Parser, Subcommand, value_parser};

use super::{Result, read};
use crate::{Resolution, ResolveError, Scope, StorageKey};

const EXIT_CODES: &str = "Exit codes:
  0  done, and nothing needs attention
  1  there are keys to list, the doctor found a fault, a key or label is not on record, or nothing was written
  2  the command line is wrong
  3  the store could not be used or has no key at all, or a file could not be read";

/// Looks at idempotency keys, and resolves unknown outcomes.
#[derive(Parser)]
#[command(name = "idempotent", version, after_help = EXIT_CODES)]
pub(super) struct Arguments {
    #[command(flatten)]
    pub(super) store: StoreArguments,
    /// Print JSON in place of a table
    #[arg(long, global = true)]
    pub(super) json: bool,
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Args)]
pub(super) struct StoreArguments {
    /// A redis://, rediss://, unix:// or postgres:// URL
    #[arg(long = "store", env = "IDEMPOTENT_STORE", hide_env_values = true, value_name = "URL")]
    pub(super) url: String,
    /// The application's encryption secrets, in hexadecimal and in its order, apart by commas or on lines of their own.
    /// Without a file, they come from the variable IDEMPOTENT_SECRETS
    #[arg(long, env = "IDEMPOTENT_SECRETS_FILE", value_name = "FILE")]
    pub(super) secrets_file: Option<PathBuf>,
    /// A sentinel to ask; the host in --store is then the service's name (repeatable)
    #[arg(long, value_name = "URL", conflicts_with = "cluster")]
    pub(super) sentinel: Vec<String>,
    /// --store is a node of a Redis cluster
    #[arg(long)]
    pub(super) cluster: bool,
    /// The application's prefix for Redis keys, if it sets one
    #[arg(long)]
    pub(super) prefix: Option<String>,
    /// The PostgreSQL schema of the table, if the application names one
    #[arg(long)]
    pub(super) schema: Option<String>,
    /// How many Redis replicas must have a write, if the application sets it
    #[arg(long, value_name = "COUNT")]
    pub(super) replicas: Option<u32>,
    /// The application accepts a Redis that forgets its keys when it restarts
    #[arg(long)]
    pub(super) allow_data_loss: bool,
    /// A private certificate authority for rediss://, in PEM
    #[arg(long, value_name = "FILE")]
    pub(super) root_certificate: Option<PathBuf>,
    /// A client certificate and its key for rediss://, in PEM
    #[arg(long, num_args = 2, value_names = ["CERTIFICATE", "KEY"])]
    pub(super) client_certificate: Vec<PathBuf>,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the keys whose outcome is unknown, oldest first
    Unknown(ListArguments),
    /// List the payments with steps that wait for their clients' retries, oldest first
    Unfinished(ListArguments),
    /// List the attempts that are running now, oldest first
    Running(ListArguments),
    /// Show what a key holds
    Inspect {
        #[command(flatten)]
        key: KeyArguments,
        #[command(flatten)]
        extras: Extras,
    },
    /// End an unknown outcome, or get one step out of doubt
    Resolve {
        #[command(flatten)]
        key: KeyArguments,
        #[command(flatten)]
        truth: Box<Truth>,
        #[command(flatten)]
        signature: SignatureArguments,
        #[command(flatten)]
        consent: Consent,
    },
    /// Remove a key's answer; its handler still does not run again
    Erase {
        #[command(flatten)]
        key: KeyArguments,
        #[command(flatten)]
        consent: Consent,
    },
    /// Check whether the store can keep the promise
    Doctor,
}

#[derive(Args)]
pub(super) struct Consent {
    /// Write without asking
    #[arg(long)]
    pub(super) yes: bool,
    /// Seal the key with the first given secret, although its record has another or none
    #[arg(long)]
    pub(super) reseal: bool,
}

#[derive(Args)]
pub(super) struct ListArguments {
    /// Accept a store with no key at all, which otherwise suggests a wrong URL, prefix or schema
    #[arg(long)]
    pub(super) may_be_empty: bool,
}

#[derive(Args, Default)]
pub(super) struct Extras {
    /// Also show the provider key of this step or `downstream_key` label, if the record has it
    #[arg(long)]
    pub(super) label: Option<String>,
    /// Work the key out even if the record does not have the label; a mistyped label gives a wrong key
    #[arg(long, requires = "label")]
    pub(super) presume: bool,
    /// Also show the stored answer and the steps' values
    #[arg(long)]
    pub(super) show_values: bool,
}

#[derive(Args)]
pub(super) struct SignatureArguments {
    /// Why you know this; it is recorded with the key
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub(super) reason: String,
    /// Who you are; it is recorded with the key
    #[arg(long, env = "USER", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub(super) by: String,
    /// Replace the key's last resolution, which was a mistake
    #[arg(long)]
    pub(super) amend: bool,
}

#[derive(Args)]
#[group(skip)]
#[command(group = ArgGroup::new("name").required(true), group = ArgGroup::new("caller").conflicts_with("storage_key"))]
pub(super) struct KeyArguments {
    /// The storage key, as `unknown` and the logs show it
    #[arg(group = "name")]
    storage_key: Option<StorageKey>,
    /// The key that the client sent
    #[arg(long, group = "name", requires = "caller", allow_hyphen_values = true)]
    key: Option<String>,
    /// A value of the route's `key = ..` (repeatable, in order), or the key of `once`
    #[arg(long, group = "name", requires_all = ["caller", "namespace"], value_name = "VALUE")]
    derived: Vec<String>,
    /// The caller, for `scope = "user"`
    #[arg(long, group = "caller")]
    user: Option<String>,
    /// A value of the route's `scope = ..` (repeatable, in order)
    #[arg(long, group = "caller", value_name = "VALUE")]
    scope: Vec<String>,
    /// For `scope = "global"`, and for `once` with no scope
    #[arg(long, group = "caller")]
    global: bool,
    /// The namespace of the route or of `once`
    #[arg(long, conflicts_with = "storage_key")]
    namespace: Option<String>,
}

#[derive(Args)]
#[group(skip)]
#[command(group = ArgGroup::new("truth").required(true))]
pub(super) struct Truth {
    /// There was no effect, so a retry may run
    #[arg(long, group = "truth")]
    did_not_happen: bool,
    /// Let retries go on with a payment whose ttl has passed; a step in doubt stays so
    #[arg(long, group = "truth", conflicts_with_all = ["step", "header", "body", "body_file"])]
    resume: bool,
    /// The step that --did-not-happen or --value is about
    #[arg(long, value_name = "NAME", conflicts_with = "status")]
    step: Option<String>,
    /// What the step has returned; without --step, what `once` has returned
    #[arg(long, group = "truth", value_name = "JSON", allow_hyphen_values = true)]
    value: Option<String>,
    /// The true answer's status; retries get that answer from now on
    #[arg(long, group = "truth", value_parser = value_parser!(u16).range(200..600))]
    status: Option<u16>,
    /// A header of the true answer, as "Name: value" (repeatable)
    #[arg(long, value_parser = header, conflicts_with_all = ["did_not_happen", "value"])]
    header: Vec<(String, String)>,
    /// The true answer's body, which needs a Content-Type header
    #[arg(long, conflicts_with_all = ["body_file", "did_not_happen", "value"])]
    body: Option<String>,
    /// A file with the true answer's body
    #[arg(long, value_name = "FILE", conflicts_with_all = ["did_not_happen", "value"])]
    body_file: Option<PathBuf>,
}

impl Truth {
    pub(super) fn resolution(self) -> Result<Resolution> {
        let Some(status) = self.status else {
            return Ok(match (self.step, self.value) {
                (None, None) if self.resume => Resolution::Resume,
                (None, None) => Resolution::DidNotHappen,
                (Some(step), None) => Resolution::StepDidNotHappen { step },
                (Some(step), Some(json)) => Resolution::StepFinished { step, json },
                (None, Some(json)) => Resolution::Returned { json },
            });
        };
        let from_file = self.body_file.map(|file| read(&file)).transpose()?;
        let body = from_file.or(self.body.map(String::into_bytes)).unwrap_or_default();
        if !body.is_empty() && !self.header.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type")) {
            let remedy =
                "a body is checked against its type; add --header 'Content-Type: application/json', or another type";
            return Err(ResolveError::Invalid(remedy.into()).into());
        }
        Ok(Resolution::Response { status, headers: self.header, body })
    }
}

impl KeyArguments {
    pub(super) fn storage_key(self) -> StorageKey {
        let scope = match self.user {
            Some(user) => Scope::User(user),
            None if self.global => Scope::Global,
            None => Scope::Parts(self.scope),
        };
        let namespace = self.namespace.unwrap_or_default();
        self.storage_key.unwrap_or_else(|| match self.key {
            Some(key) => StorageKey::for_client_key(&namespace, &scope, &key),
            None => StorageKey::for_derived_key(&namespace, &scope, &self.derived),
        })
    }
}

fn header(text: &str) -> std::result::Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or(r#"write a header like "Content-Type: application/json""#)?;
    Ok((name.into(), value.trim().into()))
}
