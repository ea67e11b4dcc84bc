//! What the unit tests share.

pub(crate) mod api_server;
mod manual;
pub(crate) mod released;

use serde::de::DeserializeOwned;
use serde_json::Value;

#[track_caller]
pub(crate) fn object<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// Applies a JSON merge patch.
pub(crate) fn patched(mut value: Value, patch: Value) -> Value {
    let Value::Object(fields) = patch else { return patch };
    for (key, patch) in fields {
        value[&key] = patched(value[&key].take(), patch);
    }
    crate::cluster::pruned(value)
}

/// Seeded variations of a valid text.
pub(crate) fn mutations(valid: &str) -> impl Iterator<Item = String> {
    let mut random = fastrand::Rng::with_seed(1);
    let valid: Vec<char> = valid.chars().collect();
    let spare: Vec<char> = "09-.e\"{}[]:,*&/ \n\0é".chars().collect();
    (0..500).map(move |_| {
        let mut text = valid.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..text.len());
            let removed = at..(at + random.usize(..3)).min(text.len() - 1);
            text.splice(removed, vec![spare[random.usize(..spare.len())]; random.usize(..3)]);
        }
        text.into_iter().collect()
    })
}
