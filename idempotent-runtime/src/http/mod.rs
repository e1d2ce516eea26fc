//! What web front ends share, in terms of no framework. A request's path is in `serve`.

pub(crate) mod client_key;
pub(crate) mod fingerprint;
mod frontend;
#[allow(missing_docs, reason = "public only for generated code")]
mod gate;
pub(crate) mod given_answer;
mod hooks;
mod identify;
pub(crate) mod outlive;
#[allow(missing_docs, reason = "public only for generated code")]
mod policy;
pub(crate) mod problem;
pub(crate) mod response_body;
pub(crate) mod serve;
mod status;
pub(crate) mod stored_answer;
pub(crate) mod upload;
#[allow(missing_docs, reason = "public only for generated code")]
mod values;
mod web;

pub use self::gate::Gate;
pub use self::hooks::Hooks;
pub use self::policy::{Policy, ScopeSource};
pub use self::values::{KeyPart, OptionalKeyPart, Values};
pub(crate) use self::web::{Target, Web};
