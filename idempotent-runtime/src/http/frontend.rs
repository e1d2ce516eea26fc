//! An HTTP answer, as the engine needs it.

use std::any::Any;

use bytes::Bytes;

use super::response_body::Bounds;
use super::upload::Breakage;
use super::{Hooks, Web, status, stored_answer};
use crate::engine::Frontend;
use crate::machine::{Outcome, Said};
use crate::record::{Answered, Record};
use crate::rejection::Rejection;

pub(super) struct Http<'a, W: Web> {
    pub(super) request: &'a W::Request,
    pub(super) hooks: &'a Hooks<W::Request, W::Response>,
    pub(super) bounds: Bounds,
    pub(super) has_derived_key: bool,
    /// Only of a body that streams to the handler.
    pub(super) breakage: Option<Breakage>,
}

impl<W: Web> Frontend for Http<'_, W> {
    type Answer = W::Response;

    fn said(&self, response: &W::Response, is_keyed: bool) -> (Said, Option<Outcome>) {
        let status = W::status(response);
        // The effect may be behind it.
        if status == 500 && W::is_unchosen(response) {
            return (Said::Crashed("its handler has ended in a 500 that it did not choose"), None);
        }
        let invites_retry =
            self.breakage.as_ref().is_some_and(Breakage::has_happened) || has_retry_after::<W>(response);
        let classified = self.hooks.classify.as_ref().filter(|_| is_keyed).and_then(|classify| classify(response));
        (status::said(status, invites_retry, self.has_derived_key), classified)
    }

    async fn capture(&self, response: W::Response, record: Answered<()>) -> (W::Response, Bytes) {
        let status = W::status(&response);
        let (response, body) =
            if is_endless::<W>(&response) { (response, None) } else { W::read_body(response, self.bounds).await };
        let error = W::error_text(&response);
        let fits = |body: &Bytes| body.len().max(error.as_ref().map_or(0, String::len)) <= self.bounds.bytes;
        let record = match body.filter(fits) {
            Some(body) => {
                let answer = stored_answer::to_store(status, W::response_headers(&response), &body, error.as_deref());
                Record::Answered(record.with(answer)).encode()
            }
            None => Record::NotStored(record.with(status)).encode(),
        };
        (response, record)
    }

    fn replay(&self, record: &Bytes) -> Result<W::Response, Rejection> {
        let mut response = stored_answer::replay::<W>(record)?;
        if let Some(hook) = &self.hooks.on_replay {
            hook(self.request, &mut response);
        }
        Ok(response)
    }

    fn crashed(&self, _: Option<Box<dyn Any + Send>>) -> W::Response {
        W::response(500, Vec::new())
    }

    fn route(&self) -> String {
        W::route(self.request)
    }
}

pub(super) fn has_retry_after<W: Web>(response: &W::Response) -> bool {
    W::status(response) >= 400 && W::response_headers(response).any(|(name, _)| name == "retry-after")
}

/// An upgraded connection or an event stream: its client waits for each piece.
fn is_endless<W: Web>(response: &W::Response) -> bool {
    const EVENTS: &[u8] = b"text/event-stream";
    let is_events = |value: &[u8]| value.get(..EVENTS.len()).is_some_and(|start| start.eq_ignore_ascii_case(EVENTS));
    W::status(response) < 200
        || W::response_headers(response).any(|(name, value)| name == "content-type" && is_events(value))
}
