//! The result of a dry run, as JSON and as text.

use std::{fmt, path::Path};

use indicatif::BinaryBytes;
use serde::{Deserialize, Serialize};

use crate::text::unquoted;

/// Further changes are only counted.
pub(crate) const MAX_LISTED_CHANGES: usize = 100_000;

/// What a clone would write and delete.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DryRun {
    pub(crate) changes: Vec<Change>,
    /// How many changes there are beyond those listed.
    pub(crate) unlisted: u64,
    /// How many entries would be created or changed.
    pub(crate) written: u64,
    /// The length of the image or files among those. Only what differs would be sent.
    pub(crate) written_bytes: u64,
    pub(crate) deleted: u64,
    pub(crate) notes: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Change {
    action: Action,
    /// Escaped like any name in a message.
    path: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Action {
    Create,
    /// Only the owner, mode, time, xattrs or flags would change.
    Metadata,
    Delete,
    /// Also stands for actions from a newer peer.
    #[serde(other)]
    Update,
}

impl DryRun {
    pub(crate) fn add(&mut self, action: Action, path: &Path, bytes: u64) {
        *(if action == Action::Delete { &mut self.deleted } else { &mut self.written }) += 1;
        self.written_bytes = self.written_bytes.saturating_add(bytes);
        match self.changes.len() < MAX_LISTED_CHANGES {
            true => self.changes.push(Change { action, path: unquoted(path) }),
            false => self.unlisted += 1,
        }
    }
}

impl fmt::Display for DryRun {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Change { action, path } in &self.changes {
            let verb = match action {
                Action::Create => "create",
                Action::Update => "update",
                Action::Metadata => "metadata",
                Action::Delete => "delete",
            };
            writeln!(out, "{verb:8} {path}")?;
        }
        if self.unlisted > 0 {
            writeln!(out, "and {} more", self.unlisted)?;
        }
        let Self { written, deleted, .. } = self;
        let bytes = BinaryBytes(self.written_bytes);
        write!(
            out,
            "Dry run: {written} to write ({bytes}), {deleted} to delete. Nothing was changed"
        )?;
        self.notes.iter().try_for_each(|note| write!(out, "\n  note    {note}"))
    }
}
