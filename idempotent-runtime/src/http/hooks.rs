//! The application's hooks, over a framework's request and response.

use std::fmt;

use crate::key::Scope;
use crate::machine::Outcome;
use crate::rejection::Rejection;

type User<Request> = dyn Fn(&Request) -> Option<String> + Send + Sync;
type Classify<Response> = dyn Fn(&Response) -> Option<Outcome> + Send + Sync;
type OnRejection<Request, Response> = dyn Fn(&Rejection, &Request) -> Response + Send + Sync;
type OnReplay<Request, Response> = dyn Fn(&Request, &mut Response) + Send + Sync;

/// The hooks that a [`Builder`](crate::Builder) has been given.
pub struct Hooks<Request, Response> {
    pub(crate) user: Option<Box<User<Request>>>,
    pub(crate) classify: Option<Box<Classify<Response>>>,
    pub(crate) on_rejection: Option<Box<OnRejection<Request, Response>>>,
    pub(crate) on_replay: Option<Box<OnReplay<Request, Response>>>,
}

impl<Request, Response> Hooks<Request, Response> {
    pub(super) fn user_hook(&self) -> Result<&User<Request>, Rejection> {
        let missing = || Rejection::misconfigured(r#"`scope = "user"` needs `.user(..)` on the Idempotency builder"#);
        self.user.as_deref().ok_or_else(missing)
    }

    /// The scope of a route with `scope = "user"`.
    pub(crate) fn caller(&self, request: &Request) -> Result<Scope, Rejection> {
        Scope::User(self.user_hook()?(request).unwrap_or_default()).known()
    }
}

impl<Request, Response> Default for Hooks<Request, Response> {
    fn default() -> Self {
        Self { user: None, classify: None, on_rejection: None, on_replay: None }
    }
}

impl<Request, Response> fmt::Debug for Hooks<Request, Response> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Hooks").finish_non_exhaustive()
    }
}
