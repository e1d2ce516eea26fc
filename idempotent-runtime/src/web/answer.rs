//! Between an actix-web response and a stored answer.

use actix_web::HttpResponse;
use actix_web::body::MessageBody;
use actix_web::dev::ResponseHead;
use actix_web::http::StatusCode;
use actix_web::http::header::{CONNECTION, HeaderName, HeaderValue};
use bytes::Bytes;

use crate::record::{Answer, Blob, Record};
use crate::rejection::Refusal;

const REPLAY_HEADERS: [(HeaderName, HeaderValue); 2] = [
    (HeaderName::from_static("idempotent-replayed"), HeaderValue::from_static("true")),
    (HeaderName::from_static("x-cache-lookup"), HeaderValue::from_static("HIT-IDEMPOTENT")),
];

pub(super) fn to_store<'a>(head: &'a ResponseHead, body: &'a [u8]) -> Answer<'a> {
    let mut headers = Vec::with_capacity(head.headers.len());
    headers.extend(head.headers.iter().map(|(name, value)| (name.as_str(), Blob(value.as_bytes()))));
    for listed in head.headers.get_all(CONNECTION).flat_map(|list| list.as_bytes().split(|&byte| byte == b',')) {
        headers.retain(|(name, _)| !listed.trim_ascii().eq_ignore_ascii_case(name.as_bytes()));
    }
    headers.retain(|(name, _)| !belongs_to_one_exchange(name));
    Answer { status: head.status.as_u16(), headers, body: Blob(body) }
}

fn belongs_to_one_exchange(name: &str) -> bool {
    matches!(
        name,
        "set-cookie"
            | "date"
            | "content-length"
            | "connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
    )
}

pub(super) fn replay(record: &Bytes) -> Result<HttpResponse, Refusal> {
    rebuild(record).ok_or_else(|| {
        tracing::error!("a stored answer has an invalid status or header");
        Refusal::RecordUnreadable
    })
}

fn rebuild(record: &Bytes) -> Option<HttpResponse> {
    let Ok(Record::Answered { answer, .. }) = Record::decode(record) else { return None };
    let status = StatusCode::from_u16(answer.status).ok()?;
    let mut response = HttpResponse::with_body(status, record.slice_ref(answer.body.0).boxed());
    let headers = response.headers_mut();
    for (name, Blob(value)) in answer.headers {
        headers.append(name.parse().ok()?, HeaderValue::from_maybe_shared(record.slice_ref(value)).ok()?);
    }
    for (name, value) in REPLAY_HEADERS {
        headers.insert(name, value);
    }
    Some(response)
}
