//! Finds what a target has and the source lacks, by listing the target in step with the entries.

use super::{Root, TreePath, listing::Listing};
use crate::error::Result;

/// One listing for each directory on the way to the last entry.
pub(crate) struct Extras {
    directory: TreePath,
    levels: Vec<Listing>,
}

impl Default for Extras {
    fn default() -> Self {
        Self { directory: TreePath::default(), levels: vec![Listing::default()] }
    }
}

impl Extras {
    /// Takes the source's next entry, which the target has by now, and reports what it passed over.
    /// Entries must be in the order of a walk.
    pub(crate) fn pass(
        &mut self,
        root: &Root,
        path: &TreePath,
        is_directory: bool,
        mut extra: impl FnMut(&TreePath) -> Result<()>,
    ) -> Result<()> {
        let mut names = path.names().skip(self.levels.len().saturating_sub(1)).peekable();
        while let Some(name) = names.next() {
            self.advance(root, Some(name), &mut extra)?;
            if is_directory || names.peek().is_some() {
                self.directory = self.directory.join(name).unwrap_or_default();
                self.levels.push(Listing::default());
            }
        }
        if is_directory {
            self.advance(root, None, &mut extra)?;
            self.levels.pop();
            self.directory = self.directory.split().0;
        }
        Ok(())
    }

    /// Consumes the current directory's names up to and including `until`, or all of them.
    fn advance(
        &mut self,
        root: &Root,
        until: Option<&[u8]>,
        extra: &mut impl FnMut(&TreePath) -> Result<()>,
    ) -> Result<()> {
        let (Some(listing), directory) = (self.levels.last_mut(), &self.directory) else {
            return Ok(());
        };
        let fail = |cause| root.error("list", directory, cause);
        let due = |name: &[u8]| until.is_none_or(|until| name <= until);
        while listing.peek(root, directory).map_err(fail)?.is_some_and(due) {
            let name = listing.next(root, directory).map_err(fail)?.unwrap_or_default();
            if until != Some(&name) {
                extra(&directory.join(&name).ok_or_else(|| fail(rustix::io::Errno::NAMETOOLONG))?)?;
            }
        }
        Ok(())
    }
}
