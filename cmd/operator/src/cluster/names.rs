//! The names and labels of what the operator makes.

use std::collections::BTreeMap;

use kube::{Resource, api::ObjectMeta};
use sha2::{Digest, Sha256};

use crate::{api::keys, meta::Meta};

/// Labels, annotations or a selector.
pub type Strings = BTreeMap<String, String>;

/// What an object does for its owner. It ends the object's name, and is one of its labels.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    Source,
    Target,
    /// A clone's temporary PVC, its snapshot, and the pod that binds it.
    Volume,
    Scratch,
    Device,
    /// The PVC that a populator's clone fills.
    Temporary,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Target => "target",
            Self::Volume => "volume",
            Self::Scratch => "scratch",
            Self::Device => "device",
            Self::Temporary => "temporary",
        }
    }
}

/// The name of an object that serves `owner`.
pub fn name_for(owner: &impl Resource, role: Role) -> String {
    format!("pvclone-{}-{}", owner.uid(), role.as_str())
}

/// The metadata of that object. An owner in another namespace cannot be referred to.
pub fn metadata_for<K: Resource<DynamicType = ()>>(
    owner: &K,
    role: Role,
    namespace: &str,
) -> ObjectMeta {
    let may_own = owner.namespace().is_empty() || owner.namespace() == namespace;
    ObjectMeta {
        name: Some(name_for(owner, role)),
        namespace: Some(namespace.to_owned()),
        labels: Some(labels_for(owner, role)),
        owner_references: owner.owner_ref(&()).filter(|_| may_own).map(|owner| vec![owner]),
        ..ObjectMeta::default()
    }
}

pub fn labels_for(owner: &impl Resource, role: Role) -> Strings {
    strings([
        ("app.kubernetes.io/managed-by", "pvclone"),
        (keys::OWNER_UID, owner.uid()),
        (keys::ROLE, role.as_str()),
    ])
}

pub fn strings<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Strings {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// Sixteen hex digits that stand for these parts.
pub fn fingerprint(parts: &[&str]) -> String {
    hex::encode(&Sha256::digest(parts.join("\0"))[..8])
}

/// Whether a text that no schema has checked can be an object's name.
pub fn is_name(text: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    text.len() <= 253 && text.split('.').all(is_label)
}

/// The start of a name, to which a dash and more may be added.
pub fn shortened(name: &str, most_bytes: usize) -> &str {
    name[..name.floor_char_boundary(most_bytes)].trim_end_matches(['.', '-'])
}
