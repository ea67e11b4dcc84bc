//! A tree whose entries come in the order of a walk, as those of a clone do.

use parking_lot::Mutex;

use super::{directory::TargetDirectory, name_check::NameCheck, prune::prune, target::TreeTarget};
use crate::{
    error::Result,
    target::{
        parts::out_of_order,
        shape::SourceQuestions,
        space::{Fit, LeftOver},
    },
    volume::{job::Item, tree::Node},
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
        if !directory.was_empty && source.can_outline() {
            prune(&directory, fit.free_first, source)?;
        }
        let is_tight = fit.left_over != LeftOver::Plenty;
        Ok(Self { tree: TreeTarget::open(directory)?, names: Mutex::default(), is_tight })
    }

    /// `is_kept` is false for a device node that the target lacks, and for a hard link to one.
    pub(crate) fn commit(&self, item: &Item, is_kept: bool, repeated: bool) -> Result<()> {
        let Self { tree, names, .. } = self;
        let Item::Entry { entry, .. } = item else {
            return tree.commit(item, is_kept, repeated);
        };
        let batches = names.lock().add(entry, is_kept).ok_or_else(out_of_order)?;
        tree.commit(item, is_kept, repeated)?;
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
        Ok(())
    }

    /// Follows the last job.
    pub(crate) fn complete(&self) -> Result<()> {
        let is_whole = self.names.lock().is_complete() && !self.tree.is_inside_file();
        if is_whole { Ok(()) } else { Err(out_of_order()) }
    }
}
