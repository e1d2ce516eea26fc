//! The application's handle and its builder, to which each front end adds its own calls.

mod builder;
mod idempotency;
mod resolve;
mod signal;

pub use self::builder::Builder;
pub use self::idempotency::Idempotency;
pub use self::resolve::{Resolution, Resolving};

/// The hooks of the crate's own [`Idempotency`].
#[cfg(feature = "actix")]
type DefaultHooks = crate::http::Hooks<actix_web::HttpRequest, actix_web::HttpResponse>;
#[cfg(not(feature = "actix"))]
type DefaultHooks = ();
