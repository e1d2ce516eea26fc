//! The tests that every [`Store`] must pass.
//!
//! ```
//! # actix_web::rt::System::new().block_on(async {
//! # let store = idempotent_runtime::MemoryStore::new();
//! idempotent_runtime::store::suite::run(&store).await;
//! # });
//! ```

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;

use super::{Bytes, Entry, Inserted, StorageKey, Store, Swap};

const HOUR: Duration = Duration::from_secs(3600);
const MOMENT: Duration = Duration::from_millis(50);

/// Runs all the checks, in a few seconds at most. It uses random keys, which expire within two hours.
///
/// # Panics
///
/// At the first rule that the store breaks, naming it.
pub async fn run(store: &dyn Store) {
    insert_writes_once(store).await;
    values_are_kept_whole(store).await;
    swap_follows_its_conditions(store).await;
    expired_entries_are_absent(store).await;
    one_of_many_wins(store).await;
    scan_finds_values_by_their_start(store).await;
}

fn entry(value: &'static str, life: Duration) -> Entry {
    Entry { value: value.into(), life }
}

/// A new key that holds `entry`.
async fn holding(store: &dyn Store, entry: Option<Entry>) -> StorageKey {
    let key = StorageKey::random();
    if let Some(Entry { value, life }) = entry {
        assert!(store.insert(key, value, life).await.unwrap() == Inserted::Written, "insert writes an absent key");
    }
    key
}

async fn assert_holds(store: &dyn Store, key: StorageKey, expected: Option<&Entry>, rule: &str) {
    let found = store.read(key).await.unwrap();
    assert!(
        found.as_ref().map(|found| &found.value) == expected.map(|expected| &expected.value),
        "{rule}: wrong value"
    );
    if let (Some(found), Some(expected)) = (found, expected) {
        let elapsed = expected.life.checked_sub(found.life);
        assert!(elapsed.is_some_and(|elapsed| elapsed < HOUR / 60), "{rule}: {found:?} in place of {expected:?}");
    }
}

async fn insert_writes_once(store: &dyn Store) {
    let first = entry("first", HOUR);
    let key = holding(store, Some(first.clone())).await;
    let Inserted::Found { value, life } = store.insert(key, "second".into(), 2 * HOUR).await.unwrap() else {
        panic!("insert must not write to a key that is taken");
    };
    assert!(
        value == first.value && life.is_none_or(|life| life <= HOUR && life > HOUR / 2),
        "insert returns what it found"
    );
    assert_holds(store, key, Some(&first), "a refused insert changes nothing").await;
}

async fn values_are_kept_whole(store: &dyn Store) {
    for length in [1, 256, 2 << 20] {
        let value: Bytes = (0..=u8::MAX).cycle().take(length).collect();
        let key = holding(store, Some(Entry { value: value.clone(), life: HOUR })).await;
        let new = Entry { value: value.iter().map(|byte| !byte).collect(), life: HOUR };
        assert!(store.swap(key, Swap::exact(value, Some(new.clone()))).await.unwrap(), "swap compares any bytes");
        assert_holds(store, key, Some(&new), "any bytes are kept").await;
    }
}

async fn swap_follows_its_conditions(store: &dyn Store) {
    for current in [None, Some(entry("mine", HOUR)), Some(entry("mine too", HOUR))] {
        for new in [None, Some(entry("mine", 2 * HOUR)), Some(entry("new", HOUR / 2))] {
            for (or_absent, max_life) in
                [false, true].into_iter().flat_map(|or| [None, Some(HOUR), Some(HOUR / 2)].map(|max| (or, max)))
            {
                let rule = format!("swap of {current:?} for {new:?}, or_absent {or_absent}, max_life {max_life:?}");
                let swap = Swap { expected: "mine".into(), or_absent, max_life, new: new.clone() };
                let applies = match &current {
                    None => or_absent,
                    Some(current) => current.value == "mine" && max_life != Some(HOUR / 2),
                };
                let key = holding(store, current.clone()).await;
                assert_eq!(store.swap(key, swap).await.unwrap(), applies, "{rule}");
                assert_holds(store, key, if applies { new.as_ref() } else { current.as_ref() }, &rule).await;
            }
        }
    }
}

async fn expired_entries_are_absent(store: &dyn Store) {
    let keys = join_all([(); 4].map(|()| holding(store, Some(entry("old", MOMENT))))).await;
    tokio::time::sleep(2 * MOMENT).await;
    let swap = |expected: &'static str| Swap::exact(expected.into(), Some(entry("new", HOUR)));
    assert_holds(store, keys[0], None, "an expired entry is not read").await;
    assert!(
        store.insert(keys[1], "new".into(), HOUR).await.unwrap() == Inserted::Written,
        "insert replaces an expired entry"
    );
    assert!(!store.swap(keys[2], swap("old")).await.unwrap(), "an expired value does not match");
    assert!(
        store.swap(keys[3], Swap { or_absent: true, ..swap("other") }).await.unwrap(),
        "an expired entry is absent"
    );
}

async fn one_of_many_wins(store: &dyn Store) {
    let contenders = || (0..50).map(|index| Bytes::from(format!("contender {index}")));
    let key = StorageKey::random();
    let inserts = join_all(contenders().map(|value| store.insert(key, value, HOUR))).await;
    let winners = inserts.into_iter().map(Result::unwrap).filter(|inserted| *inserted == Inserted::Written);
    assert_eq!(winners.count(), 1, "one of many simultaneous inserts writes");

    for (current, or_absent) in [(Some(entry("old", HOUR)), false), (None, true)] {
        let key = holding(store, current).await;
        let swap = |value| Swap { or_absent, ..Swap::exact("old".into(), Some(Entry { value, life: HOUR })) };
        let swaps = join_all(contenders().map(|value| store.swap(key, swap(value)))).await;
        assert_eq!(
            swaps.into_iter().map(Result::unwrap).filter(|&won| won).count(),
            1,
            "one of many simultaneous swaps writes"
        );
    }
}

async fn scan_finds_values_by_their_start(store: &dyn Store) {
    let prefix = StorageKey::random();
    let add = |start: &[u8], life| holding(store, Some(Entry { value: [start, b"rest"].concat().into(), life }));
    let mut wanted = join_all((0..100).map(|_| add(prefix.as_bytes(), HOUR))).await;
    add(&prefix.as_bytes()[1..], HOUR).await;
    add(prefix.as_bytes(), MOMENT).await;
    tokio::time::sleep(2 * MOMENT).await;

    let seen = AtomicU64::new(0);
    let mut found = store.scan(prefix.as_bytes(), &|more| _ = seen.fetch_add(more, Ordering::Relaxed)).await.unwrap();
    found.sort();
    found.dedup();
    wanted.sort();
    assert_eq!(found, wanted, "scan finds the live values that start with the prefix");
    assert!(seen.into_inner() > 100, "scan reports its progress");
}
