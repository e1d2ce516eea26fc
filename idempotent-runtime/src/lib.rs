//! Idempotency keys for actix-web: a retried or double-clicked payment is charged once, and gets
//! the same answer.
//!
//! ```no_run
//! use actix_web::{App, HttpMessage, HttpServer, Responder, post, web::Json};
//! use idempotent_runtime::{Idempotency, MemoryStore, idempotent};
//!
//! struct Login { user_id: u64 }
//!
//! #[post("/payments")]
//! #[idempotent(ttl = "24h", scope = "user")]
//! async fn pay(cents: Json<u64>) -> impl Responder {
//!     format!("charged {cents}")
//! }
//!
//! #[actix_web::main]
//! async fn main() -> std::io::Result<()> {
//!     let idempotency = Idempotency::builder(MemoryStore::new())
//!         .user(|req| req.extensions().get::<Login>().map(|login| login.user_id))
//!         .build();
//!     let shutdown = idempotency.drain_on_signal();
//!     HttpServer::new(move || App::new().app_data(idempotency.clone()).service(pay))
//!         .shutdown_signal(shutdown)
//!         .bind("127.0.0.1:8080")?
//!         .run()
//!         .await
//! }
//! ```
//!
//! **For one caller and one key, each effect happens at most once, and every retry gets the first
//! answer.** Where the library cannot know whether an effect happened, it finds out or says so, and it
//! never runs a keyed request unprotected. The promise lasts for `ttl`, and the store must keep the
//! writes that it acknowledged.
//!
//! Put each call to a payment provider in a step: see [`Steps`]. Without steps, a handler's 500 is
//! taken to mean that nothing happened, unless it called [`Attempt::effect_started`].
//!
//! [`Builder`] has the hooks, and [`store`] the stores. [`Idempotency::once`] protects any async code,
//! and the module `axum` has the same attribute for axum.
//!
//! # Options
//!
//! A string is a setting. An expression is evaluated over the handler's arguments, after
//! extraction and before the claim, with or without a key. It borrows them, and may use `.await`
//! and `?`. `scope`, `key` and `lock` take one `Display` value, or a tuple of them. A duration may also
//! be an expression of type `Duration`.
//!
//! | Option | Default | Meaning |
//! |---|---|---|
//! | `ttl = "72h"` | the builder's, 24 hours | How long an answer is replayed. |
//! | `scope = "user"`, `"global"`, `(org.id, user.id)` | `"user"` | Whose keys these are. `"user"` asks [`Builder::user`]. |
//! | `required` | off | A request with no key gets 400. Off, it runs unrecorded. |
//! | `header = "Request-Id"` | `Idempotency-Key`, `X-Idempotency-Key`, `Idem-Key` | Where the key comes from. |
//! | `key = event.id` | | A key derived from the request. Needs `scope` and `namespace`. `None` falls back to the header. |
//! | `namespace = "refunds"` | shared | Keeps these keys apart from other routes' keys. |
//! | `fingerprint = (order.amount, &order.currency)` | query and body | A `Serialize` value that stands in for them. |
//! | `fingerprint_also = version` | | A `Serialize` value that a retry must have too. |
//! | `note = format!("order {}", order.id)` | | Text for the operator, written with the claim. |
//! | `lock = ("order", order.id)` | | One run at a time for this resource, whatever the key. Unfinished steps keep it. |
//! | `wait = "5s"` | the builder's, off | How long a duplicate waits for the first answer or the lock. |
//! | `lease = "10s"` | the builder's, 30 seconds | How soon a dead server is noticed. It does not limit the handler. |
//! | `timeout = "60s"` | off | The longest that the handler may run. It is then stopped, as by a crash. |
//! | `on_unknown = "rerun"` | `"reject"` | Whether a retry may run after an unknown outcome. Not with [`Steps`]. |
//! | `max_request = "8MiB"`, `max_response = "4MiB"` | 2 MiB, 1 MiB | Limits on what is buffered and stored. |
//! | `crate = "path"` | | For a renamed or re-exported dependency. |
//!
//! Middleware, extractors and these expressions guard replays too. So does what an attribute below
//! this one puts in front of the body, such as an authorisation check. Checks in the handler's body do not.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `actix` (default) | the attribute for actix-web |
//! | `axum` | the module `axum` |
//! | `redis` (default) | `RedisStore`, for Redis 7 or later and Valkey |
//! | `redis-tls`, `redis-sentinel`, `redis-cluster` | `rediss://` URLs, Sentinel, Cluster |
//! | `postgres` | `PostgresStore`, and transactions that commit with a step or an answer |
//! | `encryption` | `Builder::encrypt` |
//! | `metrics` | counters and histograms through the `metrics` facade |
//! | `utoipa` | the module `openapi` |
//! | `testing` | the module `testing`, for your own tests of handlers |
//! | `store-suite` | `store::suite`, the tests for a store of your own |
//! | `cli` | the command `idempotent` |

#![warn(missing_docs, missing_debug_implementations)]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(
    not(any(feature = "actix", feature = "axum")),
    allow(dead_code, unused_imports, reason = "most of `http`, and some of the engine, serve only the web front ends")
)]

#[cfg(feature = "actix")]
mod actix;
#[cfg(feature = "axum")]
pub mod axum;
#[cfg(feature = "cli")]
mod cli;
mod digest;
mod engine;
#[cfg(fuzzing)]
pub mod fuzzing;
mod handler;
mod http;
mod key;
mod machine;
mod once;
#[cfg(feature = "utoipa")]
pub mod openapi;
mod operator;
mod record;
mod rejection;
mod setup;
mod sharded;
pub mod store;
mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;
mod throttle;

/// Its options are in the [crate's documentation](crate#options).
///
#[cfg(feature = "actix")]
#[doc(inline)]
pub use idempotent_macros::idempotent;
#[doc(no_inline)]
pub use uuid::Uuid;

#[cfg(feature = "actix")]
pub use crate::actix::outlive_client;
pub use crate::handler::{Attempt, Step, StepFuture, Steps};
pub use crate::key::{Scope, StorageKey};
pub use crate::machine::Outcome;
pub use crate::once::{Once, OnceError, OnceStep, Scoped, Unscoped};
pub use crate::operator::{AttemptDetails, Inspection, KeyState, ResolutionDetails, ResolveError, StepDetails};
pub use crate::rejection::Rejection;
pub use crate::setup::{Builder, Idempotency, Resolution, Resolving};
#[cfg(feature = "redis")]
pub use crate::store::RedisStore;
pub use crate::store::{MemoryStore, Store, StoreError};
#[cfg(feature = "postgres")]
pub use crate::store::{PostgresStore, SqlTransaction};

/// For generated code and the command. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use idempotent_macros::{idempotent as idempotent_actix, idempotent_axum, idempotent_last};

    #[cfg(feature = "cli")]
    pub use crate::cli::run as run_cli;
    pub use crate::http::{KeyPart, OptionalKeyPart, Policy, ScopeSource, Values};
    pub use crate::machine::Times;

    #[cfg(feature = "actix")]
    pub mod actix {
        pub use crate::actix::call::{Call, Gate, HttpResponse, Served, is_extractor};
    }

    #[cfg(feature = "axum")]
    pub mod axum {
        pub use crate::axum::call::{AnyOutput, Call, Gate, Response, ResultOutput, Served, respond};
    }
}
