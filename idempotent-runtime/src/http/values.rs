//! The values of the attribute's expressions.

use std::fmt::{self, Display};
use std::time::Duration;

use serde::Serialize;

use crate::machine::Times;

#[derive(Default)]
pub struct Values {
    pub(super) scope: Vec<String>,
    key: Vec<Option<String>>,
    pub(super) lock: Vec<String>,
    pub(super) fingerprint: Option<serde_json::Result<Vec<u8>>>,
    pub(super) fingerprint_also: Option<serde_json::Result<Vec<u8>>>,
    pub(super) note: String,
    pub(super) times: Times,
}

impl Values {
    pub fn scope<T: Display + ?Sized>(&mut self, value: &T) {
        self.scope.push(value.to_string());
    }

    pub fn key(&mut self, part: impl Into<Option<String>>) {
        self.key.push(part.into());
    }

    /// For a route with `header` or `required`, which apply only when the key is missing.
    pub fn optional_key(&mut self, part: impl MayBeMissing) {
        self.key(part);
    }

    pub fn lock<T: Display + ?Sized>(&mut self, value: &T) {
        self.lock.push(value.to_string());
    }

    pub fn fingerprint<T: Serialize + ?Sized>(&mut self, value: &T) {
        self.fingerprint = Some(serde_json::to_vec(value));
    }

    pub fn fingerprint_also<T: Serialize + ?Sized>(&mut self, value: &T) {
        self.fingerprint_also = Some(serde_json::to_vec(value));
    }

    pub fn note<T: Display + ?Sized>(&mut self, value: &T) {
        self.note = value.to_string();
    }

    pub fn ttl(&mut self, ttl: &Duration) {
        self.times.ttl = Some(*ttl);
    }

    pub fn lease(&mut self, lease: &Duration) {
        self.times.lease = Some(*lease);
    }

    pub fn wait(&mut self, wait: &Duration) {
        self.times.wait = Some(*wait);
    }

    pub fn timeout(&mut self, timeout: &Duration) {
        self.times.timeout = Some(*timeout);
    }

    /// The values of `key`, if the route has one and none of them is `None`.
    pub(super) fn take_derived_key(&mut self) -> Option<Vec<String>> {
        std::mem::take(&mut self.key).into_iter().collect::<Option<Vec<_>>>().filter(|parts| !parts.is_empty())
    }
}

impl fmt::Debug for Values {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Values").finish_non_exhaustive()
    }
}

/// With [`OptionalKeyPart`], this lets a method call tell an `Option` from other values.
pub trait KeyPart {
    fn idempotent_key_part(&self) -> String;
}

impl<T: Display + ?Sized> KeyPart for T {
    fn idempotent_key_part(&self) -> String {
        self.to_string()
    }
}

pub trait OptionalKeyPart {
    fn idempotent_key_part(&self) -> Option<String>;
}

impl<T: Display> OptionalKeyPart for Option<T> {
    fn idempotent_key_part(&self) -> Option<String> {
        self.as_ref().map(T::to_string)
    }
}

#[diagnostic::on_unimplemented(
    message = "`header` and `required` contradict a `key` that is always there",
    label = "make this an `Option`, or remove those options"
)]
pub trait MayBeMissing: Into<Option<String>> {}

#[diagnostic::do_not_recommend]
impl MayBeMissing for Option<String> {}
