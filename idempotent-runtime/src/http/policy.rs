//! A route's settings, as the attribute emits them.

use crate::machine::{Terms, Times};

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// Those that are written as strings. Expressions come through the gate.
    pub times: Times,
    pub max_request: usize,
    pub max_response: usize,
    pub required: bool,
    pub rerun: bool,
    /// In lower case. `None` takes the usual names.
    pub header: Option<&'static str>,
    /// Empty for the namespace that all routes share.
    pub namespace: &'static str,
    pub scope: ScopeSource,
    /// Whether it has a `key`, which may still be `None`.
    pub derives_key: bool,
    pub locks: bool,
    pub fingerprints_body: bool,
    pub adds_to_fingerprint: bool,
    /// Whether the handler's own code stops at the gate, after its expressions and what other attributes add.
    pub passes_gate: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScopeSource {
    User,
    Global,
    Expression,
}

impl Policy {
    pub const DEFAULT: Self = Self {
        times: Times::NONE,
        // What both frameworks' `Json` takes by default.
        max_request: 2 << 20,
        max_response: Terms::DEFAULT.max_response,
        required: false,
        rerun: Terms::DEFAULT.rerun,
        header: None,
        namespace: "",
        // Shared keys would show one caller's answer to another.
        scope: ScopeSource::User,
        derives_key: false,
        locks: false,
        fingerprints_body: true,
        adds_to_fingerprint: false,
        passes_gate: false,
    };
}
