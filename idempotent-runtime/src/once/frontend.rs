//! A plain function's result, as the engine needs it.

use std::any::Any;
use std::marker::PhantomData;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::OnceError;
use crate::engine::{Advice, Frontend, Meaning, Recorded, Recorder, Tone};
use crate::record::{Answered, Blob, RETURNED_STATUS, Record};
use crate::rejection::Rejection;

pub(super) struct Plain<'a, T, E> {
    namespace: &'a str,
    max_result: usize,
    result: PhantomData<fn() -> Result<T, E>>,
}

pub(super) enum Ending<T, E> {
    Returned(Result<T, E>),
    Crashed(Option<Box<dyn Any + Send>>),
}

impl<'a, T, E> Plain<'a, T, E> {
    pub(super) fn new(namespace: &'a str, max_result: usize) -> Self {
        Self { namespace, max_result, result: PhantomData }
    }
}

impl<T, E> Ending<T, E> {
    pub(super) fn into_result(self) -> Result<T, OnceError<E>> {
        match self {
            Self::Returned(result) => result.map_err(OnceError::Failed),
            Self::Crashed(Some(panic)) => std::panic::resume_unwind(panic),
            Self::Crashed(None) => Err(OnceError::Rejected(Rejection::Unavailable)),
        }
    }
}

impl<T: Serialize + DeserializeOwned, E> Frontend for Plain<'_, T, E> {
    type Answer = Ending<T, E>;

    const MAY_BE_PARKED: bool = true;

    fn meaning(&self, ending: &Ending<T, E>, _: bool) -> Meaning {
        match ending {
            Ending::Returned(Ok(_)) => Meaning { tone: Tone::Success, advice: Advice::Final, classified: None },
            Ending::Returned(Err(_)) => Meaning { tone: Tone::Failure, advice: Advice::Retry, classified: None },
            Ending::Crashed(_) => Meaning::CRASH,
        }
    }

    async fn capture(&self, ending: Ending<T, E>, recorder: Recorder) -> (Ending<T, E>, Recorded) {
        let json = if let Ending::Returned(Ok(value)) = &ending { serde_json::to_vec(value).ok() } else { None };
        let recorded = match json.filter(|json| json.len() <= self.max_result) {
            Some(json) => recorder.returned(&json),
            None => recorder.status_only(RETURNED_STATUS),
        };
        (ending, recorded)
    }

    fn replay(&self, record: &Bytes) -> Result<Ending<T, E>, Rejection> {
        if let Ok(Record::Returned(Answered { answer: Blob(json), .. })) = Record::decode(record)
            && let Ok(value) = serde_json::from_slice(json)
        {
            return Ok(Ending::Returned(Ok(value)));
        }
        // The cause is left out, because it may quote the value.
        tracing::error!(route = self.namespace, "a stored result does not fit the type that it has now");
        Err(Rejection::RecordUnreadable)
    }

    fn crashed(&self, panic: Option<Box<dyn Any + Send>>) -> Ending<T, E> {
        Ending::Crashed(panic)
    }

    fn route(&self) -> String {
        self.namespace.into()
    }
}
