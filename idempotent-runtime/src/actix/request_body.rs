//! Decoding a copy of the request body, for the fingerprint.

use std::time::Duration;

use actix_web::dev::Payload;
use actix_web::error::PayloadError;
use actix_web::http::header::CONTENT_ENCODING;
use actix_web::web::JsonBody;
use actix_web::{HttpMessage, HttpRequest};
use bytes::Bytes;
use futures_util::StreamExt;

use crate::engine::Permit;
use crate::http::upload::Upload;
use crate::rejection::Rejection;

/// The body as the application's extractors decode it, if they do.
pub(super) async fn decode(
    request: &HttpRequest,
    body: &Bytes,
    limit: usize,
    permit: &mut Permit,
) -> Result<Option<Bytes>, Rejection> {
    // actix-multipart decodes nothing, and actix-web only the first of several encodings.
    let is_multipart = request.content_type().to_ascii_lowercase().starts_with("multipart/");
    if is_multipart || request.headers().get_all(CONTENT_ENCODING).count() > 1 {
        return Ok(None);
    }
    // `dev::Decompress` exists only under a compression feature. This stream is one exactly then.
    let extractor = JsonBody::<()>::new(request, &mut Payload::from(body.clone()), None, false).limit(limit);
    let JsonBody::Body { payload: mut chunks, .. } = extractor else { return Ok(None) };

    let mut decoded = Upload::new(None, limit, Duration::ZERO, permit)?;
    while let Some(chunk) = chunks.next().await {
        match chunk {
            Ok(chunk) => decoded.add(chunk)?,
            Err(PayloadError::Overflow) => return Err(Rejection::RequestTooLarge { limit }),
            Err(_) => return Ok(None),
        }
    }
    // An encoding that actix-web does not know passes through unchanged.
    Ok(Some(decoded.finish()).filter(|decoded| decoded != body))
}
