//! The custom resources. Their doc comments become the schema's descriptions.

#![expect(
    clippy::duplicated_attributes,
    reason = "it takes the type of each printer column for a repeat"
)]

pub(crate) mod clone;
pub(crate) mod clone_status;
pub(crate) mod devices;
pub(crate) mod finalizer;
pub(crate) mod keys;
pub(crate) mod options;
#[cfg(test)]
pub(crate) mod released;
pub(crate) mod schema;
pub(crate) mod sources;

pub(crate) const GROUP: &str = "pvclone.io";
