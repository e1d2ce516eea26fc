//! Where a record lives: the hash of namespace, scope and key.

use std::fmt;
use std::str::FromStr;

use uuid::Uuid;

use crate::digest::{Digest, Hasher, Kind};
use crate::rejection::Rejection;

/// Whose keys these are: the value of the attribute's `scope` for one request.
///
/// The three kinds never share keys, even where their text is the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scope {
    /// `scope = "global"`, or `global()` on a call of `once`.
    Global,
    /// `scope = "user"`, with what the builder's `user` hook gave.
    User(String),
    /// An expression, with the text of each of its values.
    Parts(Vec<String>),
}

impl Scope {
    pub(crate) fn values(&self) -> &[String] {
        match self {
            Self::Global => &[],
            Self::User(user) => std::slice::from_ref(user),
            Self::Parts(parts) => parts,
        }
    }

    /// An empty value would put all callers who lack one into the same scope.
    pub(crate) fn known(self) -> Result<Self, Rejection> {
        if self.values().iter().any(String::is_empty) { Err(Rejection::CallerUnknown) } else { Ok(self) }
    }

    pub(crate) fn write_to(&self, hasher: &mut Hasher) {
        match self {
            Self::Global => hasher.part(Kind::GlobalScope, ""),
            Self::User(user) => hasher.part(Kind::UserScope, user),
            Self::Parts(parts) => hasher.parts(Kind::ScopePart, parts),
        };
    }
}

/// The name of a record or a lock in the store. It prints and parses as 64 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StorageKey(Digest);

impl StorageKey {
    /// The storage key of a key that a client sent in a header.
    /// `namespace` is empty for a route that sets none.
    pub fn for_client_key(namespace: &str, scope: &Scope, key: &str) -> Self {
        Self::scoped(namespace, scope, Kind::ClientKey, &[key])
    }

    /// The storage key of a route's `key = ..`, from the text of each of its values; or of
    /// [`once`](crate::Idempotency::once), whose key is one value.
    pub fn for_derived_key(namespace: &str, scope: &Scope, parts: &[impl AsRef<str>]) -> Self {
        Self::scoped(namespace, scope, Kind::DerivedKeyPart, parts)
    }

    /// An empty value would give all requests that lack one the same key.
    pub(crate) fn try_derived(namespace: &str, scope: &Scope, parts: &[String]) -> Result<Self, Rejection> {
        match parts.iter().any(String::is_empty) {
            true => Err(Rejection::KeyInvalid { cause: "A value that identifies this request is empty." }),
            false => Ok(Self::for_derived_key(namespace, scope, parts)),
        }
    }

    fn scoped(namespace: &str, scope: &Scope, kind: Kind, parts: &[impl AsRef<str>]) -> Self {
        let mut hasher = Hasher::default();
        scope.write_to(hasher.part(Kind::Namespace, namespace));
        Self(hasher.parts(kind, parts).finish())
    }

    pub(crate) fn for_lock(parts: &[impl AsRef<str>]) -> Self {
        Self(Hasher::default().parts(Kind::LockPart, parts).finish())
    }

    pub(crate) fn random() -> Self {
        Self(Hasher::default().part(Kind::Bytes, Uuid::new_v4()).finish())
    }

    /// The key's bytes.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl From<[u8; 32]> for StorageKey {
    fn from(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }
}

impl fmt::Display for StorageKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(const_hex::Buffer::<32>::new().format(&self.0))
    }
}

impl fmt::Debug for StorageKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl FromStr for StorageKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const_hex::decode_to_array(text).map(Self).map_err(|_| "a storage key is 64 hexadecimal digits")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn moving_a_boundary_or_changing_a_kind_changes_the_key() {
        let user = |name: &str| Scope::User(name.into());
        let parts = |parts: &[&str]| Scope::Parts(parts.iter().map(ToString::to_string).collect());
        let keys = [
            StorageKey::for_client_key("", &user("ab"), "c"),
            StorageKey::for_client_key("", &user("a"), "bc"),
            StorageKey::for_client_key("a", &user("b"), "c"),
            StorageKey::for_client_key("", &parts(&["ab"]), "c"),
            StorageKey::for_client_key("", &parts(&["a", "b"]), "c"),
            StorageKey::for_client_key("", &user("global"), "c"),
            StorageKey::for_client_key("", &Scope::Global, "c"),
            StorageKey::for_derived_key("", &Scope::Global, &["c"]),
            StorageKey::for_derived_key("", &parts(&["a"]), &["b", "c"]),
            StorageKey::for_derived_key("", &parts(&["a", "b"]), &["c"]),
            StorageKey::for_lock(&["c"]),
        ];
        assert_eq!(HashSet::from(keys).len(), keys.len());
    }
}
