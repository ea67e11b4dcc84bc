//! A tree whose entries come in the order of a walk, as those of a clone do.

use parking_lot::Mutex;

use super::{directory::TargetDirectory, name_check::NameCheck, prune::prune, target::TreeTarget};
use crate::{
    error::Result,
    target::{
        parts::{Due, out_of_order},
        shape::SourceQuestions,
        space::{Fit, LeftOver},
    },
    volume::{
        job::Item,
        marker::has_directory_marker,
        tree::{Losses, Node},
    },
};

pub(crate) struct WalkTarget {
    pub(crate) tree: TreeTarget,
    names: Mutex<NameCheck>,
    /// The tree will leave next to no space.
    pub(crate) is_tight: bool,
}

impl WalkTarget {
    pub(crate) fn open(
        directory: TargetDirectory,
        fit: Fit,
        source: &dyn SourceQuestions,
    ) -> Result<Self> {
        directory.marker.fit_into(fit.left_over);
        if has_directory_marker(&directory.root.path) {
            directory.remove_set_aside()?;
        }
        if !directory.was_empty && source.can_outline() {
            prune(&directory, fit.free_first, source)?;
        }
        let is_tight = fit.left_over != LeftOver::Plenty;
        Ok(Self { tree: TreeTarget::open(directory)?, names: Mutex::default(), is_tight })
    }

    /// Prepares for another round of a cut-over, which is always possible.
    pub(crate) fn next_round(&self) -> bool {
        *self.names.lock() = NameCheck::default();
        self.tree.next_round();
        true
    }

    /// As [`TreeTarget::commit`], for directories too.
    pub(crate) fn commit(&self, due: &Due<'_>, is_kept: bool) -> Result<Losses> {
        let Self { tree, names, .. } = self;
        let Item::Entry { entry, .. } = due.item else {
            return tree.commit(due, is_kept);
        };
        let batches = names.lock().add(entry, is_kept).ok_or_else(out_of_order)?;
        let losses = tree.commit(due, is_kept)?;
        let is_directory = entry.node == Node::Directory;
        let directory =
            is_directory.then(|| tree.directory.make_directory(&entry.path)).transpose()?;
        for batch in batches {
            if batch.check_present(&tree.directory)? {
                batch.find_extras(&tree.directory, |extra| tree.deal_with_extra(extra))?;
            }
        }
        if let Some(directory) = directory {
            tree.directory.names.forget(&entry.path);
            tree.finish_directory(&directory, &entry.path, &entry.metadata)?;
        }
        Ok(losses)
    }

    /// Follows the last job.
    pub(crate) fn complete(&self) -> Result<()> {
        let is_whole = self.names.lock().is_complete() && !self.tree.is_inside_file();
        if !is_whole {
            return Err(out_of_order());
        }
        let directory = &self.tree.directory;
        directory.incremental().map_or(Ok(()), |_| directory.remove_set_aside())
    }
}
