//! The custom resources. Their doc comments become the schema's descriptions.

#![expect(
    clippy::duplicated_attributes,
    reason = "it takes the type of each printer column for a repeat"
)]

pub mod clone;
pub mod clone_stage;
pub mod clone_status;
mod clone_upgrade;
pub mod devices;
pub mod finalizer;
pub mod keys;
pub mod move_stage;
pub mod options;
pub mod reason;
pub mod schema;
pub mod sources;
pub mod volume_move;

pub const GROUP: &str = "pvclone.io";
