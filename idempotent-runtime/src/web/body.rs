//! Buffering the raw request body.

use actix_web::HttpRequest;
use actix_web::dev::Payload;
use actix_web::error::PayloadError;
use actix_web::http::header::CONTENT_LENGTH;
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;

use crate::engine::Permit;
use crate::rejection::Refusal;

/// Reads the body and puts it back, so that the handler's extractors apply their own limits to it.
/// The inner error is an upload that broke off.
pub(super) async fn buffer(
    request: &HttpRequest,
    payload: &mut Payload,
    limit: usize,
    permit: &mut Permit<'_>,
) -> Result<Result<Bytes, PayloadError>, Refusal> {
    let declared = request.headers().get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    let declared: usize = declared.unwrap_or_default();
    if declared > limit {
        return Err(Refusal::RequestTooLarge { limit });
    }
    permit.check_room(declared)?;

    // Most bodies come in one chunk, which is then never copied.
    let (mut first, mut joined) = (Bytes::new(), BytesMut::new());
    while let Some(chunk) = payload.next().await {
        let chunk = match chunk {
            Ok(chunk) => chunk,
            Err(error) => return Ok(Err(error)),
        };
        if first.len() + joined.len() + chunk.len() > limit {
            return Err(Refusal::RequestTooLarge { limit });
        }
        permit.check_room(chunk.len())?;
        permit.count(chunk.len());
        if first.is_empty() && joined.is_empty() {
            first = chunk;
        } else {
            joined.reserve(declared.saturating_sub(joined.len()));
            joined.extend_from_slice(&std::mem::take(&mut first));
            joined.extend_from_slice(&chunk);
        }
    }
    let body = if joined.is_empty() { first } else { joined.freeze() };
    if body.is_empty() && declared > 0 {
        // Every body would look the same, and another amount would get the first one's answer.
        return Err(Refusal::misconfigured(
            "a middleware took the body; have it put the body back, or set `fingerprint`",
        ));
    }
    *payload = Payload::from(body.clone());
    Ok(Ok(body))
}
