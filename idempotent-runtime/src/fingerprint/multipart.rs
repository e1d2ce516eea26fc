//! Multipart bodies: the digest of each part, without the boundary.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use mime::Mime;
use multer::Multipart;

use crate::digest::{Digest, Hasher, Kind};

pub(super) fn canonical(media_type: &Mime, body: &Bytes) -> Option<Vec<u8>> {
    let boundary = media_type.get_param(mime::BOUNDARY)?;
    let source = stream::iter([Ok::<_, Infallible>(body.clone())]);
    // The whole body is in hand, so the parser never waits.
    let mut parts = digests(Multipart::new(source, boundary.as_str())).now_or_never()?.ok()?;
    if media_type.subtype() == mime::FORM_DATA && parts.iter().all(|(name, _)| name.is_some()) {
        // Stable, because the order of same-named fields counts.
        parts.sort_by(|(left, _), (right, _)| left.cmp(right));
    }
    Some(parts.into_iter().flat_map(|(_, digest)| digest).collect())
}

async fn digests(mut multipart: Multipart<'_>) -> multer::Result<Vec<(Option<String>, Digest)>> {
    let mut parts = Vec::new();
    let mut hasher = Hasher::default();
    while let Some(part) = multipart.next_field().await? {
        let mut headers: Vec<_> = part.headers().iter().collect();
        headers.sort_by_key(|(name, _)| name.as_str());
        for (name, value) in headers {
            hasher.part(Kind::Name, name).part(Kind::Content, value);
        }
        let name = part.name().map(str::to_owned);
        parts.push((name, hasher.part(Kind::Bytes, part.bytes().await?).finish()));
    }
    Ok(parts)
}
