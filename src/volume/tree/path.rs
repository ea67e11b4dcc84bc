//! A path that is known to stay below a tree's root.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use twox_hash::XxHash3_64;

/// Sixteen times PATH_MAX. It also bounds the depth of a tree.
pub(crate) const MAX_PATH_BYTES: usize = 64 << 10;

/// Names joined by slashes. None is empty, `.` or `..`. The root itself has no names.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TreePath(Vec<u8>);

impl TreePath {
    pub(crate) fn new(bytes: impl Into<Vec<u8>>) -> Option<Self> {
        let path = Self(bytes.into());
        let plain = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
        (path.0.len() <= MAX_PATH_BYTES && path.names().all(plain)).then_some(path)
    }

    /// Appends a name that a directory listed. None if that makes the path too long.
    pub(crate) fn join(&self, name: &[u8]) -> Option<Self> {
        let separator: &[u8] = if self.is_root() { b"" } else { b"/" };
        let joined = [&self.0, separator, name].concat();
        (joined.len() <= MAX_PATH_BYTES).then_some(Self(joined))
    }

    /// Stands for the path where many must be remembered. The marker of an unfinished tree stores it.
    pub(crate) fn key(&self) -> u64 {
        XxHash3_64::oneshot(&self.0)
    }

    pub(crate) fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &[u8]> {
        let limit = if self.is_root() { 0 } else { usize::MAX };
        self.0.split(|&byte| byte == b'/').take(limit)
    }

    /// This path and each directory above it, without the root.
    pub(crate) fn and_above(&self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self.clone()), |path| Some(path.split().0))
            .take_while(|path| !path.is_root())
    }

    /// Finds the longest of this path and those above it that `is_known`, or else the root. Also
    /// gives the paths that lead from there to this one.
    pub(crate) fn split_after_last<'a>(
        &'a self,
        is_known: &mut dyn FnMut(&Self) -> bool,
    ) -> (Self, impl Iterator<Item = Self> + use<'a>) {
        let known = self.and_above().find(|path| is_known(path)).unwrap_or_default();
        let is_end = |&at: &usize| self.0.get(at).is_none_or(|&byte| byte == b'/');
        let ends = (known.0.len() + 1..=self.0.len()).filter(is_end);
        (known, ends.map(|end| Self(self.0[..end].to_vec())))
    }

    /// The directory that holds this, and the name in it. The root gives itself and `.`.
    pub(crate) fn split(&self) -> (Self, &[u8]) {
        match self.0.iter().rposition(|&byte| byte == b'/') {
            Some(slash) => (Self(self.0[..slash].to_vec()), &self.0[slash + 1..]),
            None if self.is_root() => (Self::default(), b"."),
            None => (Self::default(), &self.0),
        }
    }
}

impl AsRef<Path> for TreePath {
    fn as_ref(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use std::path::Component;

    use super::*;

    #[test]
    fn every_accepted_path_is_plain_names_only() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let bytes: Vec<u8> =
                (0..random.usize(..8)).map(|_| b"a./\0"[random.usize(..4)]).collect();
            if let Some(path) = TreePath::new(bytes) {
                let components: Vec<_> = path.as_ref().components().collect();
                assert!(components.iter().all(|part| matches!(part, Component::Normal(_))));
                assert_eq!(components.len(), path.names().count());
                accepted += 1;
            }
        }
        assert!(accepted > 1000);
    }
}
