//! Which key a request has, whose it is, and what the request means.

use bytes::Bytes;

use super::fingerprint::{Body, Content, Request};
use super::{Hooks, Policy, ScopeSource, Target, Values, Web, client_key};
use crate::key::{Scope, StorageKey};
use crate::machine::Keyed;
use crate::record::{Details, Fingerprint, Rules};
use crate::rejection::Rejection;

#[derive(Clone, Copy)]
pub(super) enum Key<'a> {
    Sent(&'a str),
    Derived(&'a [String]),
}

pub(super) fn client_key<W: Web>(request: &W::Request, policy: &Policy) -> Result<Option<String>, Rejection> {
    let names = policy.header.as_ref().map_or(&client_key::DEFAULT_HEADERS[..], std::slice::from_ref);
    let lines = W::request_headers(request).filter(|(name, _)| names.contains(name)).map(|(_, line)| line);
    match client_key::from_lines(lines).map_err(|cause| Rejection::KeyInvalid { cause })? {
        None if policy.required => {
            Err(Rejection::KeyMissing { header: policy.header.unwrap_or(client_key::DEFAULT_HEADERS[0]) })
        }
        key => Ok(key),
    }
}

pub(super) fn scope<Request, Response>(
    request: &Request,
    hooks: &Hooks<Request, Response>,
    policy: &Policy,
    values: &mut Values,
) -> Result<Scope, Rejection> {
    match policy.scope {
        ScopeSource::Global => Ok(Scope::Global),
        ScopeSource::User => hooks.caller(request),
        ScopeSource::Expression => Scope::Parts(std::mem::take(&mut values.scope)).known(),
    }
}

/// A keyed request. It keeps what was fingerprinted, in case its record follows older rules.
pub(super) struct Identity<'r> {
    pub(super) scope: Scope,
    key: StorageKey,
    request: Request<'r>,
    fingerprint: Fingerprint,
    details: Bytes,
}

impl<'r> Identity<'r> {
    pub(super) fn of<W: Web>(
        request: &'r W::Request,
        namespace: &str,
        scope: Scope,
        key: Key<'_>,
        values: Values,
        body: Body,
    ) -> Result<Self, Rejection> {
        let (storage_key, shown) = match key {
            Key::Sent(sent) => (StorageKey::for_client_key(namespace, &scope, sent), sent),
            Key::Derived(parts) => (StorageKey::try_derived(namespace, &scope, parts)?, &*parts.join(":")),
        };
        tracing::Span::current().record("storage_key", tracing::field::display(storage_key));

        let Target { method, path, query } = W::target(request);
        let content_type = W::header(request, "content-type").next().unwrap_or_default();
        let content = json("fingerprint", values.fingerprint)?
            .map_or(Content::Sent { query, content_type, body }, Content::Value);
        let request = Request { method, path, content, also: json("fingerprint_also", values.fingerprint_also)? };
        let details = Details::starting_now(&scope, shown, method, path, &values.note).encode();
        Ok(Self {
            fingerprint: request.fingerprint(&scope, Rules::Version3),
            scope,
            key: storage_key,
            request,
            details,
        })
    }

    pub(super) fn matches(&self, recorded: &Fingerprint) -> bool {
        self.request.matches(&self.scope, &self.fingerprint, recorded)
    }

    pub(super) fn keyed<'a>(&self, is_same: &'a (dyn Fn(&Fingerprint) -> bool + Sync)) -> Keyed<'a> {
        Keyed { key: self.key, fingerprint: self.fingerprint, is_same, details: self.details.clone() }
    }
}

fn json(option: &str, value: Option<serde_json::Result<Vec<u8>>>) -> Result<Option<Vec<u8>>, Rejection> {
    value.transpose().map_err(|_| Rejection::not_json(option))
}
