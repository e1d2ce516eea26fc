//! What is stored of an answer, and what a replay adds.

use bytes::Bytes;

use super::Web;
use crate::engine::Engine;
use crate::key::StorageKey;
use crate::machine::{Keyed, Seen, State};
use crate::record::{Answer, Answered, Blob, Record};
use crate::rejection::Rejection;

const REPLAYED: (&str, &str) = ("idempotent-replayed", "true");
const CACHE_LOOKUP: (&str, &str) = ("x-cache-lookup", "HIT-IDEMPOTENT");

/// Leaves out the headers that belong to one exchange. Names are in lower case.
pub(super) fn to_store<'a>(
    status: u16,
    headers: impl Iterator<Item = (&'a str, &'a [u8])>,
    body: &'a [u8],
    error: Option<&'a str>,
) -> Answer<'a> {
    let mut headers: Vec<_> = headers.map(|(name, value)| (name, Blob(value))).collect();
    let connection = headers.iter().filter(|(name, _)| *name == "connection");
    let listed: Vec<&[u8]> = connection.flat_map(|(_, Blob(list))| list.split(|&byte| byte == b',')).collect();
    let is_listed = |name: &str| listed.iter().any(|listed| listed.trim_ascii().eq_ignore_ascii_case(name.as_bytes()));
    headers.retain(|(name, _)| !belongs_to_one_exchange(name) && !is_listed(name));
    Answer { status, headers, body: Blob(body), error }
}

pub(super) fn replay<W: Web>(record: &Bytes) -> Result<W::Response, Rejection> {
    let rebuilt = match Record::decode(record) {
        Ok(Record::Answered(Answered { answer, .. })) => W::rebuild(answer, record),
        _ => None,
    };
    let mut response = rebuilt.ok_or_else(|| {
        tracing::error!("a stored answer has an invalid status or header");
        Rejection::RecordUnreadable
    })?;
    mark_as_replay::<W>(&mut response);
    Ok(response)
}

pub(crate) fn mark_as_replay<W: Web>(response: &mut W::Response) {
    W::set_header(response, REPLAYED);
    W::set_header(response, CACHE_LOOKUP);
}

/// A key's answer, for a route that only looks.
pub(crate) async fn look_up<W: Web>(engine: &Engine, key: StorageKey) -> Result<Option<W::Response>, Rejection> {
    let Some(seen) = look(engine, key).await? else { return Ok(None) };
    let mut response = match (seen.state(), &seen.opened) {
        (State::Answered(_), Ok(record)) => replay::<W>(record)?,
        (state, _) => return state.refusal().map_or(Ok(None), Err),
    };
    // Such a route answers GET, and a shared cache would show the answer to the next caller.
    W::set_header(&mut response, ("cache-control", "no-store"));
    Ok(Some(response))
}

/// Fails if this same request has run under its key, or if the store cannot tell.
pub(super) async fn ensure_unseen(engine: &Engine, keyed: &Keyed<'_>) -> Result<(), Rejection> {
    let Some(seen) = look(engine, keyed.key).await? else { return Ok(()) };
    let request = seen.record().ok().and_then(|record| record.request());
    match seen.state() {
        _ if request.is_some_and(|(fingerprint, _)| !(keyed.is_same)(&fingerprint)) => Ok(()),
        State::NotStored(status) => Err(Rejection::AlreadyAnswered { status }),
        state => state.refusal().map_or(Ok(()), Err),
    }
}

async fn look(engine: &Engine, key: StorageKey) -> Result<Option<Seen>, Rejection> {
    engine.records.look(key).await.map_err(|_| Rejection::Unavailable)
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
