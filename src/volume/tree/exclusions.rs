//! The patterns of `--exclude`.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::path::TreePath;
use crate::{
    error::{Result, bail, failure},
    text::quoted,
};

/// For all the patterns of a clone, which must fit in one control message.
const MAX_PATTERN_BYTES: usize = 16 << 10;
const MAX_BYTES_EACH: usize = 1024;

#[derive(Clone, Default)]
pub(crate) struct Exclusions {
    patterns: Vec<String>,
    any_kind: GlobSet,
    directories: GlobSet,
}

impl Exclusions {
    /// As in rsync, a pattern matches the end of a path unless it starts with a slash, and only
    /// directories if it ends with one.
    pub(crate) fn new(patterns: &[String]) -> Result<Self> {
        if patterns.iter().map(|pattern| pattern.len() + 1).sum::<usize>() > MAX_PATTERN_BYTES {
            bail!(
                Usage,
                "the patterns of --exclude have over {MAX_PATTERN_BYTES} bytes; use fewer"
            );
        }
        let mut any_kind = GlobSetBuilder::new();
        let mut directories = GlobSetBuilder::new();
        for pattern in patterns {
            let wrong = |problem: &dyn std::fmt::Display| {
                failure!(
                    Usage,
                    "--exclude {} is not a pattern: {problem}; give one such as '*.log' or /cache",
                    quoted(pattern)
                )
            };
            let names: Vec<&str> =
                pattern.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
            if names.is_empty() || names.contains(&"..") {
                return Err(wrong(&"it names nothing inside the volume"));
            }
            if pattern.len() > MAX_BYTES_EACH {
                return Err(wrong(&format_args!("it has over {MAX_BYTES_EACH} bytes")));
            }
            let from_root = pattern.starts_with('/') || pattern.starts_with("./");
            let whole = [if from_root { "" } else { "**/" }, &names.join("/")].concat();
            let glob = GlobBuilder::new(&whole).literal_separator(true).build();
            let set = if pattern.ends_with('/') { &mut directories } else { &mut any_kind };
            set.add(glob.map_err(|cause| wrong(cause.kind()))?);
        }
        let build = |set: GlobSetBuilder| {
            set.build().map_err(|_| {
                failure!(Usage, "the patterns of --exclude are too complex; use fewer")
            })
        };
        Ok(Self {
            patterns: patterns.to_vec(),
            any_kind: build(any_kind)?,
            directories: build(directories)?,
        })
    }

    /// These patterns, and those of the other end.
    pub(crate) fn and(&self, others: &[String]) -> Result<Self> {
        let new = others.iter().filter(|pattern| !self.patterns.contains(pattern));
        Self::new(&self.patterns.iter().chain(new).cloned().collect::<Vec<_>>())
    }

    pub(crate) fn patterns(&self) -> &[String] {
        &self.patterns
    }

    /// What the result of a copy says if there are any.
    pub(crate) fn note(&self) -> Option<String> {
        let note = "what --exclude matches was left out; `pvclone digest` needs the same patterns";
        (!self.patterns.is_empty()).then(|| note.to_owned())
    }

    /// Whether a pattern matches the path or a directory above it.
    pub(crate) fn cover(&self, path: &TreePath, is_directory: bool) -> bool {
        !self.patterns.is_empty()
            && path.and_above().any(|above| self.matches(&above, || is_directory || above != *path))
    }

    /// Judges the path itself, and not the directories above it. `is_directory` may cost a system
    /// call, so it is asked only if the answer matters.
    pub(crate) fn matches(&self, path: &TreePath, is_directory: impl FnOnce() -> bool) -> bool {
        self.any_kind.is_match(path) || (self.directories.is_match(path) && is_directory())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mutations;

    fn matches(pattern: &str, path: &str) -> bool {
        let exclusions = Exclusions::new(&[pattern.to_owned()]).unwrap();
        let is_directory = path.ends_with('/');
        exclusions.matches(&TreePath::new(path.trim_end_matches('/')).unwrap(), || is_directory)
    }

    #[test]
    fn patterns_mean_what_they_do_in_rsync() {
        for (pattern, matched, unmatched) in [
            ("*.log", "a/b/.x.log", "a.log.1"),
            ("*.log", "new\nline/a\nb.log", "alog"),
            ("/cache", "cache/", "a/cache/"),
            ("./cache", "cache", "a/cache"),
            ("cache/", "a/cache/", "a/cache"),
            ("pg_wal/*", "data/pg_wal/0001", "data/pg_wal/"),
            ("/a/*/c", "a/b/c", "a/b/b/c"),
            ("/a/**/c", "a/b/b/c", "b/a/c"),
            ("file[0-9]", "file7", "file77"),
            ("größe \\*", "größe *", "größe 1"),
        ] {
            assert!(matches(pattern, matched) && !matches(pattern, unmatched), "{pattern}");
        }
    }

    #[test]
    fn any_text_is_a_pattern_or_a_usage_error() {
        let refused = |pattern: String| Exclusions::new(&[pattern]).err();
        for wrong in ["", "/", "../a", "a[", "{a"] {
            assert!(refused(wrong.to_owned()).unwrap().to_string().contains(wrong));
        }
        for bytes in mutations(b"/a/**/[b-c]*.{x,y}/").take(500) {
            let error = refused(String::from_utf8_lossy(&bytes).into_owned());
            assert!(error.is_none_or(|error| error.kind() == crate::ErrorKind::Usage));
        }
    }
}
