//! Tells which names of a source lead to one inode.

use std::collections::HashMap;

use crate::volume::tree::{FileIdentity, Found, Node, Root, TreePath, link_count};

/// How often two names are compared anew, since their inode may change between the two looks.
const COMPARISONS: usize = 3;

#[derive(Default)]
pub(super) struct HardLinks {
    /// For each inode with several names: its first, and how many more may come.
    firsts: HashMap<FileIdentity, (TreePath, u64)>,
    /// The last of those with each device and inode number.
    by_number: HashMap<(u64, u64), FileIdentity>,
}

impl HardLinks {
    pub(super) fn remember(&mut self, found: &Found) {
        let identity = FileIdentity::of(&found.stat);
        self.by_number.insert((found.stat.st_dev, found.stat.st_ino), identity);
        self.firsts.insert(identity, (found.path.clone(), link_count(&found.stat) - 1));
    }

    /// The hard link that this name is, if its inode has come before.
    pub(super) fn find(&mut self, root: &Root, found: &Found) -> Option<Node> {
        let number = (found.stat.st_dev, found.stat.st_ino);
        let mut identity = FileIdentity::of(&found.stat);
        if !self.firsts.contains_key(&identity) {
            // Either another file has the same number, or this one has changed, as by a chmod.
            identity = *self.by_number.get(&number)?;
            let (first, _) = self.firsts.get(&identity)?;
            (0..COMPARISONS).find(|_| are_one_inode(root, first, &found.path))?;
        }
        let (first, left) = self.firsts.get_mut(&identity)?;
        *left -= 1;
        let last = *left == 0;
        let first = first.clone();
        if last {
            self.firsts.remove(&identity);
            if self.by_number.get(&number) == Some(&identity) {
                self.by_number.remove(&number);
            }
        }
        Some(Node::HardLink { first, last })
    }
}

fn are_one_inode(root: &Root, first: &TreePath, second: &TreePath) -> bool {
    let identity = |path: &TreePath| {
        let (parent, name) = path.split();
        let stat = root.open_directory(&parent).and_then(|parent| root.stat_in(&parent, name));
        stat.ok().map(|stat| FileIdentity::of(&stat))
    };
    identity(first).is_some_and(|first| identity(second) == Some(first))
}
