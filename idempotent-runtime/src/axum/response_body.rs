//! Reading an answer's body, and putting it back.

use std::future::ready;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::future::Either;
use futures_util::stream;
use http_body::{Body as _, Frame, SizeHint};

use crate::http::response_body::{Bounds, Start, collect};

/// Trailers or an error, neither of which can be stored.
type Other = Result<Frame<Bytes>, axum::Error>;

/// Only a streamed body has to be waited for.
pub(super) fn read(response: Response, bounds: Bounds) -> impl Future<Output = (Response, Option<Bytes>)> {
    let (head, body) = response.into_parts();
    match at_hand(body) {
        Ok(whole) => Either::Left(ready((Response::from_parts(head, whole.clone().into()), Some(whole)))),
        Err(mut rest) => Either::Right(Box::pin(async move {
            match collect(stream::poll_fn(|context| poll_data(&mut rest, context)), bounds).await {
                Ok(whole) => (Response::from_parts(head, whole.clone().into()), Some(whole)),
                Err(start) => (Response::from_parts(head, Body::new(Resumed { start, rest })), None),
            }
        })),
    }
}

/// The bytes of a body that comes at once and in one piece. Any other is given back.
pub(super) fn at_hand(mut body: Body) -> Result<Bytes, Body> {
    if body.is_end_stream() {
        return Ok(Bytes::new());
    }
    if body.size_hint().exact().is_none() {
        return Err(body);
    }
    match poll_data(&mut body, &mut Context::from_waker(Waker::noop())) {
        Poll::Ready(None) => Ok(Bytes::new()),
        Poll::Ready(Some(Ok(data))) if body.is_end_stream() => Ok(data),
        Poll::Ready(Some(first)) => Err(Body::new(Resumed { start: Start::from(first), rest: body })),
        Poll::Pending => Err(body),
    }
}

fn poll_data(body: &mut Body, context: &mut Context<'_>) -> Poll<Option<Result<Bytes, Other>>> {
    let data = |frame: Other| frame.map_err(Err)?.into_data().map_err(Ok);
    Pin::new(body).poll_frame(context).map(|frame| frame.map(data))
}

/// A body that was partly read: first what was read, then the rest.
struct Resumed {
    start: Start<Other>,
    rest: Body,
}

impl http_body::Body for Resumed {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Other>> {
        match self.start.poll_next(context) {
            Some(read) => read.map(|read| read.map(|read| read.map(Frame::data).or_else(|other| other))),
            None => Pin::new(&mut self.rest).poll_frame(context),
        }
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.rest.size_hint().exact().map(|rest| rest.saturating_add(self.start.len() as u64));
        exact.map(SizeHint::with_exact).unwrap_or_default()
    }
}
