//! Rejections as problem details.

use serde::{Serialize, Serializer};

use super::Web;
use crate::rejection::Rejection;

pub(crate) const PROBLEM_JSON: &str = "application/problem+json";

/// A refusal, in the form of RFC 9457.
#[derive(Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
pub(crate) struct Problem<'a> {
    /// Always `about:blank`: `code` tells the problems apart.
    r#type: &'static str,
    /// The status's reason phrase.
    title: &'static str,
    /// The HTTP status.
    status: u16,
    /// What happened, for a person.
    #[serde(serialize_with = "as_text")]
    #[cfg_attr(feature = "utoipa", schema(value_type = String))]
    detail: &'a Rejection,
    /// What happened, for a program.
    code: &'static str,
}

/// The answer of the application's hook if it has one, and else the default.
pub(crate) fn answer<W: Web>(rejection: &Rejection, request: &W::Request) -> W::Response {
    match W::set_up(request).ok().and_then(|(_, hooks)| hooks.on_rejection.as_ref()) {
        Some(hook) => with_advice::<W>(rejection, hook(rejection, request)),
        None => default_answer::<W>(rejection),
    }
}

pub(crate) fn default_answer<W: Web>(rejection: &Rejection) -> W::Response {
    let problem = Problem::new(rejection);
    let mut response = W::response(problem.status, serde_json::to_vec(&problem).unwrap_or_default());
    W::set_header(&mut response, ("content-type", PROBLEM_JSON));
    with_advice::<W>(rejection, response)
}

fn with_advice<W: Web>(rejection: &Rejection, mut response: W::Response) -> W::Response {
    let advice = [
        (rejection.is_temporary(), ("retry-after", "1")),
        (W::status(&response) == 401, ("www-authenticate", "Bearer")),
    ];
    for (applies, header) in advice {
        if applies && W::response_headers(&response).all(|(name, _)| name != header.0) {
            W::set_header(&mut response, header);
        }
    }
    response
}

impl<'a> Problem<'a> {
    fn new(rejection: &'a Rejection) -> Self {
        let (status, title) = status_and_title(rejection);
        Self { r#type: "about:blank", title, status, detail: rejection, code: rejection.code() }
    }
}

/// The titles are those of RFC 9110.
pub(crate) fn status_and_title(rejection: &Rejection) -> (u16, &'static str) {
    match rejection {
        Rejection::KeyMissing { .. } | Rejection::KeyInvalid { .. } => (400, "Bad Request"),
        Rejection::CallerUnknown => (401, "Unauthorized"),
        Rejection::UploadStalled => (408, "Request Timeout"),
        Rejection::InProgress
        | Rejection::OutcomeUnknown
        | Rejection::ResponseNotStored { .. }
        | Rejection::AlreadyAnswered { .. } => (409, "Conflict"),
        Rejection::RequestTooLarge { .. } => (413, "Content Too Large"),
        Rejection::KeyReused => (422, "Unprocessable Content"),
        Rejection::ResourceBusy => (429, "Too Many Requests"),
        Rejection::RecordUnreadable | Rejection::CommitFailed | Rejection::Misconfigured => {
            (500, "Internal Server Error")
        }
        Rejection::Unavailable => (503, "Service Unavailable"),
        Rejection::TimedOut => (504, "Gateway Timeout"),
    }
}

fn as_text<S: Serializer>(rejection: &Rejection, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(rejection)
}
