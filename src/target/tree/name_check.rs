//! Compares the names that a source has with those that the target lists.
//!
//! A name that only the target has is an extra entry. One that the target lacks after it was
//! written shows that its filesystem has changed the name, or that something removed the entry.

use super::directory::TargetDirectory;
use crate::{
    error::{Result, bail},
    text::quoted,
    volume::tree::{BATCH_NAMES, Entry, Listing, Node, TreePath, for_each_content_name},
};

/// Gathers the entries of a walk into batches.
#[derive(Default)]
pub(crate) struct NameCheck {
    last: Option<TreePath>,
    /// For each directory on the way to the last entry, outermost first: its unchecked names.
    levels: Vec<Level>,
}

#[derive(Default)]
struct Level {
    /// The last name that is checked already.
    after: Box<[u8]>,
    names: Vec<Box<[u8]>>,
}

/// All that the source has in one range of one directory's names.
pub(crate) struct Batch {
    directory: TreePath,
    after: Box<[u8]>,
    /// Sorted.
    names: Vec<Box<[u8]>>,
    /// The range goes on beyond the last name, to the end of the directory.
    is_last: bool,
}

impl NameCheck {
    /// Takes the next entry, and gives the batches that it completes. None if it is not in the
    /// order of a walk, on which the removal of extras relies. `is_expected` is false for an entry
    /// that the target cannot have.
    pub(crate) fn add(&mut self, entry: &Entry, is_expected: bool) -> Option<Vec<Batch>> {
        let path = &entry.path;
        let is_directory = entry.node == Node::Directory;
        if !may_follow(self.last.replace(path.clone()).as_ref(), path, is_directory) {
            return None;
        }
        let depth = path.names().count();
        let mut batches = Vec::new();
        if is_directory {
            let own = self.levels.get_mut(depth).map(std::mem::take);
            let Level { after, names } = own.unwrap_or_default();
            batches.push(Batch { directory: path.clone(), after, names, is_last: true });
        }
        self.levels.resize_with(depth, Level::default);
        let (parent, name) = path.split();
        if let Some(level) = self.levels.last_mut().filter(|_| is_expected) {
            level.names.push(name.into());
            if level.names.len() >= BATCH_NAMES {
                let Level { after, names } =
                    std::mem::replace(level, Level { after: name.into(), names: Vec::new() });
                batches.push(Batch { directory: parent, after, names, is_last: false });
            }
        }
        Some(batches)
    }

    /// Whether the root, which ends a walk, has come.
    pub(super) fn is_complete(&self) -> bool {
        self.last.as_ref().is_some_and(TreePath::is_root)
    }
}

impl Batch {
    /// For some names of a directory, in any order. Nothing can be said about its other names.
    pub(super) fn of_some_names(directory: TreePath, mut names: Vec<Box<[u8]>>) -> Self {
        names.sort_unstable();
        names.dedup();
        Self { directory, after: Box::default(), names, is_last: false }
    }

    /// Fails unless the target lists every name. Says whether it lists others in the range too.
    pub(super) fn check_present(&self, target: &TargetDirectory) -> Result<bool> {
        let root = &target.root;
        let mut is_listed = vec![false; self.names.len()];
        let mut has_extras = false;
        let listed =
            for_each_content_name(root, &self.directory, |name| match self.position(name) {
                Some(index) => is_listed[index] = true,
                None => has_extras |= self.covers(name),
            });
        listed.map_err(|cause| root.error("list", &self.directory, cause))?;
        if let Some((name, _)) = self.names.iter().zip(is_listed).find(|(_, is_listed)| !is_listed)
        {
            bail!(
                Refused,
                "{} was written, but the target does not list it: its filesystem has changed the \
                 name or takes it for another, or something has removed it; rename it in the \
                 source, leave it out with --exclude, or use another filesystem",
                quoted(root.locate(&self.directory.join(name).unwrap_or_default()))
            );
        }
        if has_extras && !self.directory.is_root() {
            // They may be those of a directory whose name the filesystem takes for the same.
            target.check_exact(&self.directory)?;
        }
        Ok(has_extras)
    }

    /// Visits each entry in the range that the source does not have.
    pub(super) fn find_extras(
        &self,
        target: &TargetDirectory,
        mut visit: impl FnMut(&TreePath) -> Result<()>,
    ) -> Result<()> {
        let root = &target.root;
        let fail = |cause| root.error("list", &self.directory, cause);
        let mut listing = Listing::after(&self.after);
        while let Some(name) = listing.next(root, &self.directory).map_err(fail)?
            && self.covers(&name)
        {
            if self.position(&name).is_none() {
                let extra = self.directory.join(&name);
                visit(&extra.ok_or_else(|| fail(rustix::io::Errno::NAMETOOLONG))?)?;
            }
        }
        Ok(())
    }

    /// The same before anything is written, when the target may lack the directory.
    pub(crate) fn find_extras_if_present(
        &self,
        target: &TargetDirectory,
        visit: impl FnMut(&TreePath) -> Result<()>,
    ) -> Result<()> {
        if target.find_directory(&self.directory)?.is_some() {
            self.find_extras(target, visit)?;
        }
        if self.is_last {
            target.names.forget(&self.directory);
        }
        Ok(())
    }

    fn position(&self, name: &[u8]) -> Option<usize> {
        self.names.binary_search_by(|known| (**known).cmp(name)).ok()
    }

    fn covers(&self, name: &[u8]) -> bool {
        *self.after < *name
            && (self.is_last || self.names.last().is_some_and(|last| *name <= **last))
    }
}

/// Whether `path` may come next: after its smaller siblings, and with no directory left open.
fn may_follow(last: Option<&TreePath>, path: &TreePath, is_directory: bool) -> bool {
    let follows = |last: &TreePath| {
        let mut old = last.names();
        let mut new = path.names();
        loop {
            match (old.next(), new.next()) {
                (Some(left), Some(right)) if left == right => {}
                (Some(left), Some(right)) => return left < right && old.next().is_none(),
                (Some(_), None) => return is_directory && old.next().is_none(),
                (None, _) => return false,
            }
        }
    };
    last.is_none_or(follows) && (is_directory || !path.is_root())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batches(walk: &[&str]) -> Option<Vec<Batch>> {
        let mut check = NameCheck::default();
        let add = |name: &&str| {
            let path = TreePath::new(name.trim_end_matches('/')).unwrap();
            let node = if name.ends_with('/') { Node::Directory } else { Node::Fifo };
            check.add(&Entry { path, node, linked: false, metadata: Default::default() }, true)
        };
        Some(walk.iter().map(add).collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
    }

    #[test]
    fn only_the_order_of_a_walk_is_admitted() {
        assert!(batches(&["a/b/c", "a/b/", "a/d", "a/", "a.b", "e/f/", "e/", "/"]).is_some());
        for wrong in [
            &["b", "a"][..],
            &["a", "a"],
            &["a/b", "c"],
            &["a/b", "a"],
            &["a", "a/b"],
            &["a/b", "/"],
            &["/", "a"],
            &[""],
        ] {
            assert!(batches(wrong).is_none(), "{wrong:?}");
        }
    }

    #[test]
    fn each_possible_name_of_a_directory_falls_in_exactly_one_batch() {
        let names: Vec<String> = (10..40).step_by(2).map(|number| format!("d/{number}")).collect();
        let walk: Vec<&str> = names.iter().map(String::as_str).chain(["d/", "/"]).collect();
        let mut batches = batches(&walk).unwrap();
        assert_eq!(batches.pop().unwrap().names, [b"d"[..].into()]);
        assert_eq!(batches.len(), 3);
        for number in 0..50 {
            let name = format!("{number:02}");
            let covering: Vec<_> =
                batches.iter().filter(|batch| batch.covers(name.as_bytes())).collect();
            assert_eq!(covering.len(), 1);
            let is_known = covering[0].position(name.as_bytes()).is_some();
            assert_eq!(is_known, names.contains(&format!("d/{name}")));
        }
    }
}
