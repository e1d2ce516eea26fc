//! What a web framework must translate. It decides nothing.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;

use super::Hooks;
use super::response_body::Bounds;
use super::upload::Breakage;
use crate::engine::{Engine, Permit, Run};
use crate::record::Answer;
use crate::rejection::Rejection;

/// A request's line, as it was sent.
pub(crate) struct Target<'r> {
    pub(crate) method: &'r str,
    pub(crate) path: &'r str,
    pub(crate) query: &'r str,
}

type SetUp<'r, W> = (&'r Arc<Engine>, &'r Arc<Hooks<<W as Web>::Request, <W as Web>::Response>>);

/// Header names are in lower case, and the lines of one name are in their order.
pub(crate) trait Web: Sized + 'static {
    type Request;
    type Payload;
    type Response;
    /// What the `?` of an expression gives.
    type Error;
    /// The user's function without its types, and its future.
    type Handler;
    type Handling: Future<Output = Self::Response> + Unpin;

    /// What the application has registered. The error is the remedy.
    fn set_up(request: &Self::Request) -> Result<SetUp<'_, Self>, &'static str>;

    /// Puts the run where `Attempt`, `Steps` and `outlive_client` find it.
    fn attach(request: &mut Self::Request, run: &Arc<Run>);

    fn target(request: &Self::Request) -> Target<'_>;

    /// The pattern that has matched.
    fn route(request: &Self::Request) -> String;

    fn request_headers(request: &Self::Request) -> impl Iterator<Item = (&str, &[u8])>;

    fn header<'r>(request: &'r Self::Request, name: &'static str) -> impl Iterator<Item = &'r [u8]> {
        Self::request_headers(request).filter(move |(found, _)| *found == name).map(|(_, line)| line)
    }

    /// The error is the answer to an upload that has broken off.
    fn poll_chunk(
        payload: &mut Self::Payload,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, Self::Response>>>;

    fn payload(body: Bytes) -> Self::Payload;

    /// The same payload, which tells `breakage` if it fails.
    fn watched(payload: Self::Payload, breakage: Breakage) -> Self::Payload;

    /// The body as the framework's extractors undo its `Content-Encoding`, if they do.
    fn decode(
        request: &Self::Request,
        body: &Bytes,
        limit: usize,
        permit: &mut Permit,
    ) -> impl Future<Output = Result<Option<Bytes>, Rejection>>;

    /// Runs the extractors. The error is the answer of the one that refuses.
    fn extract(
        handler: Self::Handler,
        request: &mut Self::Request,
        payload: Self::Payload,
    ) -> impl Future<Output = Result<Self::Handling, Self::Response>> + Unpin;

    fn error_response(error: Self::Error) -> Self::Response;

    fn status(response: &Self::Response) -> u16;

    fn response_headers(response: &Self::Response) -> impl Iterator<Item = (&str, &[u8])>;

    fn set_header(response: &mut Self::Response, header: (&'static str, &'static str));

    /// The text of the error that the response was made from, where middleware can render that.
    fn error_text(response: &Self::Response) -> Option<String>;

    /// Whether a 500 comes from a panic on another thread, or from an answer that could not be built.
    fn is_unchosen(response: &Self::Response) -> bool;

    /// Gives the response back as its client must get it, with its whole body if that ends within the bounds.
    fn read_body(response: Self::Response, bounds: Bounds) -> impl Future<Output = (Self::Response, Option<Bytes>)>;

    fn response(status: u16, body: Vec<u8>) -> Self::Response;

    /// A stored answer, which borrows from `record`. `None` if its status or a header is invalid.
    fn rebuild(answer: Answer<'_>, record: &Bytes) -> Option<Self::Response>;
}
