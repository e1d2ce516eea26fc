//! Reading an answer's body, and putting it back.

use std::error::Error;
use std::future::ready;
use std::pin::Pin;
use std::task::{Context, Poll};

use actix_web::HttpResponse;
use actix_web::body::{BodySize, BoxBody, MessageBody};
use bytes::Bytes;
use futures_util::future::Either;
use futures_util::stream;

use crate::http::response_body::{Bounds, Start, collect};

/// Only a streamed body has to be waited for.
pub(super) fn read(response: HttpResponse, bounds: Bounds) -> impl Future<Output = (HttpResponse, Option<Bytes>)> {
    let size = response.body().size();
    if size == BodySize::None {
        return Either::Left(ready((response, Some(Bytes::new()))));
    }
    let (head, body) = response.into_parts();
    match body.try_into_bytes() {
        Ok(whole) => Either::Left(ready((head.set_body(whole.clone().boxed()), Some(whole)))),
        Err(mut rest) => Either::Right(Box::pin(async move {
            match collect(stream::poll_fn(|context| rest.as_pin_mut().poll_next(context)), bounds).await {
                Ok(whole) => (head.set_body(whole.clone().boxed()), Some(whole)),
                Err(start) => (head.set_body(Resumed { size, start, rest }.boxed()), None),
            }
        })),
    }
}

/// A body that was partly read: first what was read, then the rest.
struct Resumed {
    size: BodySize,
    start: Start<Box<dyn Error>>,
    rest: BoxBody,
}

impl MessageBody for Resumed {
    type Error = Box<dyn Error>;

    fn size(&self) -> BodySize {
        self.size
    }

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Bytes, Self::Error>>> {
        let Self { start, rest, .. } = &mut *self;
        start.poll_next(context).unwrap_or_else(|| rest.as_pin_mut().poll_next(context))
    }
}
