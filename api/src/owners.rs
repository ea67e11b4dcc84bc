//! Who owns a directory's entries, which decides the user that can copy them.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

/// The owners of the entries that an agent could see.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Owners {
    /// The first few users. The root directory's counts only if it shuts the agent out.
    pub users: BTreeSet<u32>,
    /// The first few groups.
    pub groups: BTreeSet<u32>,
    /// The agent could list every directory, and may read every file.
    pub is_readable: bool,
    /// Those of the root directory.
    pub root: Permissions,
}

/// A directory's owner and mode.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Permissions {
    /// Its UID.
    pub user: u32,
    /// Its GID.
    pub group: u32,
    /// Without the bits for its type.
    pub mode: u32,
}

impl Owners {
    /// So many users, and so many groups, are listed. A full list may be incomplete.
    pub const MAX_LISTED: usize = 16;
}

impl Permissions {
    /// Whether its group, or everyone else, may do something that they may not do in `source`.
    pub fn is_more_open_than(self, source: Self) -> bool {
        let for_others = source.mode & 0o7;
        let for_group =
            if self.group == source.group { source.mode >> 3 & 0o7 } else { for_others };
        self.mode & 0o77 & !(for_group << 3 | for_others) != 0
    }
}

impl fmt::Display for Permissions {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "mode {:04o} and owner {}:{}", self.mode, self.user, self.group)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_is_more_open_if_anyone_but_its_owner_gains_a_right() {
        let directory = |(mode, group)| Permissions { user: 0, group, mode };
        for (copy, source, is_more_open) in [
            ((0o2775, 9), (0o2775, 9), false),
            ((0o2775, 9), (0o777, 0), false),
            ((0o755, 0), (0o755, 9), false),
            ((0o700, 0), (0o750, 9), false),
            ((0o2775, 9), (0o700, 9), true),
            ((0o2775, 9), (0o755, 9), true),
            ((0o2775, 9), (0o2775, 8), true),
            ((0o777, 0), (0o2775, 0), true),
        ] {
            let found = directory(copy).is_more_open_than(directory(source));
            assert_eq!(found, is_more_open, "{copy:?} {source:?}");
        }
    }
}
