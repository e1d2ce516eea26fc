//! Why the library answers in place of the handler.

use std::fmt;

/// Why the library answers in place of the handler, which it did not start or has stopped.
///
/// Its `Display` is a sentence for the client, and shows no internals. It gives its default answer as
/// actix-web's `ResponseError` and as axum's `IntoResponse`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rejection {
    /// The key belongs to a different request.
    KeyReused,
    /// The first request is still running, or its provider may not show its effect yet.
    InProgress,
    /// The effect may have happened, and no retry can find out.
    OutcomeUnknown,
    /// The request was answered, but the answer could not be stored or has been erased.
    #[non_exhaustive]
    ResponseNotStored {
        /// The status of that answer.
        status: u16,
    },
    /// An extractor refuses a request that has been answered before.
    #[non_exhaustive]
    AlreadyAnswered {
        /// The status of the first answer.
        status: u16,
    },
    /// The key's record is damaged, is sealed under a secret that this process lacks, or comes from a newer release.
    RecordUnreadable,
    /// Another request holds the route's `lock`.
    ResourceBusy,
    /// The route is `required`, and the request has no key.
    #[non_exhaustive]
    KeyMissing {
        /// Where the key belongs.
        header: &'static str,
    },
    /// The key is malformed.
    #[non_exhaustive]
    KeyInvalid {
        /// What is wrong with it, as a sentence.
        cause: &'static str,
    },
    /// The request has a key, but no caller.
    CallerUnknown,
    /// The body is larger than `max_request`.
    #[non_exhaustive]
    RequestTooLarge {
        /// In bytes.
        limit: usize,
    },
    /// The body stopped arriving.
    UploadStalled,
    /// The handler has passed its `timeout`.
    TimedOut,
    /// The handler's transaction cannot commit, for a reason that the log names.
    CommitFailed,
    /// The store is down, the process is at a limit or draining, or a step is in doubt. A retry may succeed.
    Unavailable,
    /// The application has a mistake, which the log names.
    Misconfigured,
}

impl Rejection {
    /// The `code` member of the default answer, such as `"key_reused"`.
    pub fn code(&self) -> &'static str {
        match self {
            Self::KeyReused => "key_reused",
            Self::InProgress => "in_progress",
            Self::OutcomeUnknown => "outcome_unknown",
            Self::ResponseNotStored { .. } => "response_not_stored",
            Self::AlreadyAnswered { .. } => "already_answered",
            Self::RecordUnreadable => "record_unreadable",
            Self::ResourceBusy => "resource_busy",
            Self::KeyMissing { .. } => "key_missing",
            Self::KeyInvalid { .. } => "key_invalid",
            Self::CallerUnknown => "caller_unknown",
            Self::RequestTooLarge { .. } => "request_too_large",
            Self::UploadStalled => "upload_stalled",
            Self::TimedOut => "timed_out",
            Self::CommitFailed => "commit_failed",
            Self::Unavailable => "unavailable",
            Self::Misconfigured => "misconfigured",
        }
    }

    /// Whether the same request may succeed in a moment. Over HTTP, these have `Retry-After`.
    pub fn is_temporary(&self) -> bool {
        matches!(self, Self::InProgress | Self::ResourceBusy | Self::UploadStalled | Self::Unavailable)
    }

    /// The cause is left out, because a `Serialize` implementation may quote the request.
    pub(crate) fn not_json(option: &str) -> Self {
        Self::misconfigured(format_args!("`{option}` must serialise as JSON; a map's keys must be strings or numbers"))
    }

    /// Logs the remedy, which the client does not see.
    pub(crate) fn misconfigured(remedy: impl fmt::Display) -> Self {
        tracing::error!("an idempotent route is misconfigured: {remedy}");
        Self::Misconfigured
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::KeyReused => "This idempotency key was already used for a different request.",
            Self::InProgress => "A request with this idempotency key is still running. Retry with the same key.",
            Self::OutcomeUnknown => {
                "An earlier request with this idempotency key may have taken effect. Check before you use a new key."
            }
            Self::RecordUnreadable => "The record of this idempotency key cannot be read.",
            Self::ResourceBusy => "Another request is working on this resource. Retry with the same key.",
            Self::KeyInvalid { cause } => cause,
            Self::CallerUnknown => "An idempotency key can only be used by a known caller.",
            Self::UploadStalled => "The request body stopped arriving. Retry with the same key.",
            Self::TimedOut => "The request took too long and was stopped. It may have taken effect.",
            Self::Unavailable => "The request cannot be handled safely right now. Retry with the same key.",
            Self::CommitFailed => "The server could not save this request's changes, and has rolled them back.",
            Self::AlreadyAnswered { status } => {
                return write!(
                    formatter,
                    "This request was already answered with status {status}. Do not send it under a new key."
                );
            }
            Self::Misconfigured => "The server is not set up to handle this request.",
            Self::KeyMissing { header } => return write!(formatter, "This request needs the header {header}."),
            Self::RequestTooLarge { limit } => {
                return write!(formatter, "The request body is larger than {limit} bytes.");
            }
            Self::ResponseNotStored { status } => {
                return write!(
                    formatter,
                    "This request was already answered with status {status}, but that answer was not stored."
                );
            }
        })
    }
}

impl std::error::Error for Rejection {}
