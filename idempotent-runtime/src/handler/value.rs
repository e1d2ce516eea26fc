//! Every run sees the same value: what is recorded is read back at once, and the first run goes on with that.

use std::mem::discriminant;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The value as a later run would get it, and its JSON. If it would get another, or none, this gives
/// the live value and no JSON.
pub(crate) fn read_back<T: Serialize + DeserializeOwned>(value: T) -> (T, Option<Bytes>) {
    let Ok(json) = serde_json::to_string(&value) else { return (value, None) };
    // Two variants of an untagged enum can have the same JSON.
    let is_same = |read: &T| {
        discriminant(read) == discriminant(&value)
            && serde_json::to_string(read).is_ok_and(|again| again == json || differ_only_in_order(&again, &json))
            && (!json.contains("null") || byte_counts(read) == byte_counts(&value))
    };
    match serde_json::from_str(&json).ok().filter(is_same) {
        Some(read) => (read, Some(json.into())),
        None => (value, None),
    }
}

/// Names the type and never the cause, which may quote the value.
pub(crate) fn complaint<T>(of: std::fmt::Arguments<'_>) -> String {
    format!(
        "{of}, of type `{}`, does not come back from JSON as it went in, so no retry can get it; look for an \
         untagged enum, a NaN, a `Some` that is written as null, or a map whose keys are not strings",
        std::any::type_name::<T>()
    )
}

/// JSON writes `None`, `Some(())` and `Some(NaN)` alike, and a binary form does not. Its order may differ.
fn byte_counts(value: &impl Serialize) -> Option<[usize; 256]> {
    struct Counts([usize; 256]);

    impl postcard::ser_flavors::Flavor for Counts {
        type Output = [usize; 256];

        fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
            self.0[usize::from(byte)] += 1;
            Ok(())
        }

        fn finalize(self) -> postcard::Result<Self::Output> {
            Ok(self.0)
        }
    }
    postcard::serialize_with_flavor(value, Counts([0; 256])).ok()
}

/// A map or a set is written in any order. A list that is read back keeps its own.
fn differ_only_in_order(left: &str, right: &str) -> bool {
    let sorted = |json| serde_json::from_str(json).ok().map(sorted_text);
    left.len() == right.len() && sorted(left).is_some_and(|left| Some(left) == sorted(right))
}

fn sorted_text(value: Value) -> String {
    let (open, mut parts, close): (_, Vec<_>, _) = match value {
        Value::Array(items) => ('[', items.into_iter().map(sorted_text).collect(), ']'),
        Value::Object(members) => {
            ('{', members.into_iter().map(|(name, value)| format!("{name:?}:{}", sorted_text(value))).collect(), '}')
        }
        scalar => return scalar.to_string(),
    };
    parts.sort_unstable();
    format!("{open}{}{close}", parts.join(","))
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use serde::Deserialize;

    use super::*;

    fn is_kept<T: Serialize + DeserializeOwned>(value: T) -> bool {
        read_back(value).1.is_some()
    }

    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Reply {
        Paid { id: u8 },
        Refused { id: u8, reason: String },
        Pending { id: u8 },
    }

    #[test]
    fn a_value_that_would_come_back_as_another_is_not_kept() {
        assert!(is_kept(Reply::Paid { id: 1 }));
        assert!(!is_kept(Reply::Pending { id: 1 }));
        assert!(!is_kept(vec![Reply::Refused { id: 1, reason: "no".into() }]));
        assert!(!is_kept(f64::NAN) && !is_kept(Some(f64::INFINITY)) && !is_kept(Some(())));
        assert!(!is_kept(HashMap::from([((), 1)])));
        assert!(!is_kept(Ok::<_, ()>(Some(()))) && !is_kept(vec![Some(f64::NAN)]) && !is_kept([Some(Value::Null)]));
    }

    #[test]
    fn the_order_of_maps_and_sets_does_not_count() {
        let sets: HashMap<u8, HashSet<u128>> =
            (0..50).map(|key| (key, (u128::MAX - 50..u128::MAX).collect())).collect();
        assert!(is_kept(sets) && is_kept(0.1 + 0.2) && is_kept(()) && is_kept(None::<u8>));
        assert!(is_kept((0..50).map(|key| (key, (key > 9).then_some(key))).collect::<HashMap<u8, _>>()));
        assert!(is_kept(serde_json::json!({"fee": null, "rate": 1.0, "cents": [-1, 42, u64::MAX]})));
    }

    #[test]
    fn the_first_run_goes_on_with_what_was_read() {
        #[derive(Serialize, Deserialize)]
        struct Receipt {
            #[serde(skip)]
            is_fresh: bool,
        }
        assert!(!read_back(Receipt { is_fresh: true }).0.is_fresh);
    }
}
