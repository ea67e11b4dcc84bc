//! Which files of a container image's layer count, given the layers above it.

use crate::{
    error::{Result, bail},
    volume::tree::TreePath,
};

/// KubeVirt looks for the disk in this directory.
const DISK_DIRECTORY: &[u8] = b"disk";
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE_WHITEOUT: &[u8] = b".wh..wh..opq";
const MAX_HIDDEN: usize = 4096;

/// Layers are met from the top down.
#[derive(Default)]
pub(in crate::ingest) struct Layers {
    /// Paths that the layers above have removed or replaced, with all that is below them.
    hidden: Vec<Vec<Vec<u8>>>,
    /// How many of those apply to this layer. The rest are its own.
    from_above: usize,
}

impl Layers {
    pub(in crate::ingest) fn go_down(&mut self) {
        self.from_above = self.hidden.len();
    }

    /// Takes each member but directories. True if the container has it in `/disk`.
    pub(super) fn shows(&mut self, path: &TreePath) -> Result<bool> {
        let mut names: Vec<Vec<u8>> = path.names().map(<[u8]>::to_vec).collect();
        let is_hidden = self.hidden[..self.from_above].iter().any(|it| names.starts_with(it));
        let last = names.pop().unwrap_or_default();
        if last != OPAQUE_WHITEOUT {
            names.push(last.strip_prefix(WHITEOUT).unwrap_or(&last).to_vec());
        }
        if is_hidden || names.first().is_some_and(|first| first != DISK_DIRECTORY) {
            return Ok(false);
        }
        if self.hidden.len() == MAX_HIDDEN {
            bail!(
                Refused,
                "the image has over {MAX_HIDDEN} files in /disk; keep only the disk there"
            );
        }
        let is_inside = names.len() > 1;
        self.hidden.push(names);
        Ok(is_inside && !last.starts_with(WHITEOUT))
    }
}
