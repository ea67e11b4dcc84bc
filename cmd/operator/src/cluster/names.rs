//! The names and labels of what the operator makes.

use kube::Resource;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Meta;
use crate::api::keys;

/// The name of an object that serves `owner`. No user can know it beforehand.
pub(crate) fn name_for(owner: &impl Resource, role: &str) -> String {
    format!("pvclone-{}-{role}", owner.id())
}

/// The metadata of that object. An owner in another namespace cannot be referred to.
pub(crate) fn metadata_for<K: Resource<DynamicType = ()>>(
    owner: &K,
    role: &str,
    namespace: &str,
) -> Value {
    let may_own = owner.ns().is_empty() || owner.ns() == namespace;
    json!({
        "name": name_for(owner, role),
        "labels": labels_for(owner, role),
        "ownerReferences": owner.owner_ref(&()).filter(|_| may_own).map(|owner| [owner]),
    })
}

pub(crate) fn labels_for(owner: &impl Resource, role: &str) -> Value {
    json!({"app.kubernetes.io/managed-by": "pvclone", keys::OWNER_UID: owner.id(), keys::ROLE: role})
}

/// Sixteen hex digits that stand for these parts.
pub(crate) fn fingerprint(parts: &[&str]) -> String {
    hex::encode(&Sha256::digest(parts.join("\0"))[..8])
}

/// Whether a text that no schema has checked can be an object's name.
pub(crate) fn is_name(text: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    text.len() <= 253 && text.split('.').all(is_label)
}

/// The start of a name, to which a dash and more may be added.
pub(crate) fn shortened(name: &str, most_bytes: usize) -> &str {
    name[..name.floor_char_boundary(most_bytes)].trim_end_matches(['.', '-'])
}
