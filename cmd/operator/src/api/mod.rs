//! The custom resources. Their doc comments become the schema's descriptions.

pub(crate) mod clone;
pub(crate) mod clone_status;
pub(crate) mod devices;
pub(crate) mod finalizer;
pub(crate) mod keys;
pub(crate) mod options;
pub(crate) mod schema;
pub(crate) mod sources;

pub(crate) const GROUP: &str = "pvclone.io";
