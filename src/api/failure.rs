//! Describes a failure for the operator, which chooses its next attempt by it.

use std::{fs, path::Path};

use pvclone_api::{Failure, TargetState};

use super::owners::find_owners;
use crate::{
    error::{Error, ErrorKind},
    options::SharedOptions,
    volume::tree::LOST_AND_FOUND,
};

/// `source` and `target` are those that this end has. Reading them may wait for the storage.
pub fn describe_failure(
    error: &Error,
    source: Option<&Path>,
    target: Option<&Path>,
    options: &SharedOptions,
) -> Failure {
    let is_about_owners = matches!(error.kind(), ErrorKind::Denied | ErrorKind::Metadata);
    let source = source.filter(|_| is_about_owners);
    let target = target.filter(|_| !options.monitor.has_changed_target());
    Failure {
        error: error.to_string(),
        kind: error.kind(),
        at_peer: error.is_from_peer(),
        source_owners: source.and_then(|path| find_owners(path, options).ok()?),
        target: target.map(state_of_unchanged),
    }
}

fn state_of_unchanged(target: &Path) -> TargetState {
    let is_own = |entry: fs::DirEntry| entry.file_name().as_encoded_bytes() == LOST_AND_FOUND;
    match fs::read_dir(target).map(|mut entries| entries.all(|entry| entry.is_ok_and(is_own))) {
        Ok(true) => TargetState::Empty,
        _ => TargetState::Unchanged,
    }
}
