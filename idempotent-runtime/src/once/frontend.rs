//! A plain function's result, as the engine needs it.

use std::any::Any;
use std::marker::PhantomData;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::OnceError;
use crate::engine::Frontend;
use crate::handler::{probe, value};
use crate::machine::{Outcome, Said};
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

    fn said(&self, ending: &Ending<T, E>, _: bool) -> (Said, Option<Outcome>) {
        (if matches!(ending, Ending::Returned(Ok(_))) { Said::Yes } else { Said::Erred }, None)
    }

    async fn capture(&self, mut ending: Ending<T, E>, record: Answered<()>) -> (Ending<T, E>, Bytes) {
        let mut json = None;
        if let Ending::Returned(Ok(live)) = ending {
            let read = value::read_back(live);
            (ending, json) = (Ending::Returned(Ok(read.0)), read.1);
        }
        if json.is_none() {
            probe::report(None, &value::complaint::<T>(format_args!("a result of {:?}", self.namespace)));
        }
        let record = match json.filter(|json| json.len() <= self.max_result) {
            Some(json) => Record::Returned(record.with(Blob(&json))).encode(),
            None => Record::NotStored(record.with(RETURNED_STATUS)).encode(),
        };
        (ending, record)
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
