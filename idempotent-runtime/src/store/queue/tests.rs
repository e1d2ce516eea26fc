use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::*;

const BATCH_SIZE: usize = 32;

/// Answers each operation at once, with what the function gives.
struct Answering<F>(F);

impl<F: Fn(&Operation) -> Result<Reply, StoreError> + Send + Sync + 'static> Transport for Answering<F> {
    fn capacity(&self) -> Capacity {
        Capacity { batch_size: BATCH_SIZE, batches: 8 }
    }

    async fn send(&self, batch: &[(StorageKey, Operation)], _: Instant) -> Vec<Result<Reply, StoreError>> {
        batch.iter().map(|(_, operation)| self.0(operation)).collect()
    }
}

fn refusing() -> impl Transport {
    Answering(|_: &Operation| Err(StoreError::refused("no")))
}

#[tokio::test]
async fn what_follows_one_batch_is_sent_before_the_next_batch_gets_its_replies() {
    let events = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&events);
    let store = Answering(move |operation: &Operation| match operation {
        Operation::Swap(_) => {
            log.lock().push("swap sent");
            Ok(Reply::Swapped(true))
        }
        _ => Ok(Reply::Read(None)),
    });
    let queue = Queue::spawn(&Handle::current(), store, refusing());
    let callers = (0..2 * BATCH_SIZE).map(async |_| {
        queue.read(StorageKey::random()).await.unwrap();
        events.lock().push("read answered");
        queue.swap(StorageKey::random(), Swap::exact("old".into(), None)).await.unwrap();
    });
    join_all(callers).await;
    events.lock().dedup();
    assert_eq!(*events.lock(), ["read answered", "swap sent", "read answered", "swap sent"]);
}

#[tokio::test]
async fn an_insert_takes_a_key_whose_large_record_expires_before_it_is_read() {
    let replies = Mutex::new(vec![Reply::Inserted(Inserted::Written), Reply::Large]);
    let small = Answering(move |_: &Operation| Ok(replies.lock().pop().unwrap()));
    let queue = Queue::spawn(&Handle::current(), small, Answering(|_: &Operation| Ok(Reply::Read(None))));
    let inserted = queue.insert(StorageKey::random(), Entry { value: "claim".into(), life: LONGEST_WAIT }).await;
    assert!(inserted.unwrap() == Inserted::Written);
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn a_blocked_operation_that_is_then_refused_keeps_the_doubt_of_its_batch() {
    for may_have_written in [false, true] {
        let blocking = Answering(move |operation: &Operation| {
            Ok(Reply::Blocked(Box::new(Blocked { operation: operation.clone(), may_have_written })))
        });
        let runtime = Handle::current();
        let queue = Queue::spawn(&runtime, blocking, refusing()).with_blocked(&runtime, refusing());
        let error = queue.swap(StorageKey::random(), Swap::exact("old".into(), None)).await.unwrap_err();
        assert_eq!((error.to_string(), error.may_have_written()), ("no".into(), may_have_written));
    }
}

#[cfg(feature = "postgres")]
#[tokio::test(start_paused = true)]
async fn a_locked_row_is_named_also_when_a_pause_ends_late() {
    let blocking = || {
        Answering(|operation: &Operation| {
            Ok(Reply::Blocked(Box::new(Blocked { operation: operation.clone(), may_have_written: false })))
        })
    };
    let runtime = Handle::current();
    let queue = Queue::spawn(&runtime, blocking(), refusing()).with_blocked(&runtime, blocking());
    let stall = async {
        sleep(FIRST_PAUSE / 2).await;
        tokio::time::advance(LONGEST_WAIT).await;
    };
    let (swapped, ()) = tokio::join!(queue.swap(StorageKey::random(), Swap::exact("old".into(), None)), stall);
    let error = swapped.unwrap_err();
    assert!(error.to_string().contains("row locked") && !error.may_have_written(), "{error}");
}
