//! The directory that a tree is written into: what it holds, and what may be replaced or removed.

use std::{
    collections::HashSet,
    fs::File,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use rustix::{
    fs::{OFlags, Stat},
    io::Errno,
};

use super::{
    exact_names::ExactNames,
    marker::Marker,
    removal::{await_hidden_files, is_hidden_file, remove, unlock},
};
use crate::{
    error::{Error, Result, bail, failure},
    target::{
        history::TargetHistory,
        location::Location,
        lock::lock_directory,
        policy::{Extras, Policy},
    },
    text::quoted,
    volume::{
        filesystem::is_smb,
        marker::{PARTIAL_IMAGE_NAME, has_directory_marker},
        tree::{Inode, Mounts, Root, TreePath, Walk, first_name_except},
    },
};

pub(crate) struct TargetDirectory {
    pub(crate) root: Arc<Root>,
    pub(crate) marker: Marker,
    /// It held nothing when it was opened, so there is nothing to compare with.
    pub(crate) was_empty: bool,
    /// It was empty, on a local filesystem, and had no xattr or flag to pass on.
    pub(super) was_bare: bool,
    pub(super) is_on_smb: bool,
    pub(super) policy: Policy,
    pub(super) order: EntryOrder,
    pub(super) names: ExactNames,
    /// Some name may come a second time, so an entry that has it already may be our own.
    pub(super) names_may_repeat: AtomicBool,
    /// Files with several names, all inside the target, that no entry has taken as its base yet.
    pub(super) unclaimed: Mutex<Option<HashSet<(u64, u64)>>>,
    pub(super) history: Option<Arc<TargetHistory>>,

    /// Held while a file that an earlier round wrote gets another name.
    pub(super) moving: Mutex<()>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EntryOrder {
    /// Names are sorted, and a directory comes after what it holds.
    Walk,
    /// Any. A name may come twice, and a directory not at all.
    Archive,
}

/// What happens to an entry that the source does not have.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verdict {
    Remove,
    Keep,
    Refuse,
}

impl EntryOrder {
    /// The mode of a directory until it gets its own, which in an archive may be never.
    pub(crate) fn new_directory_mode(self) -> u32 {
        if self == Self::Archive { 0o777 } else { 0o700 }
    }
}

impl TargetDirectory {
    /// Locks and checks the directory, and writes nothing.
    pub(crate) fn open(location: &Location, order: EntryOrder) -> Result<Self> {
        let Location { path, policy, storage, .. } = location;
        let root = Arc::new(Root::open(path, Mounts::Stop, &policy.exclusions, storage)?);
        lock_directory(&root.directory, path)?;
        // A partial image alone is an unfinished clone. Among other files it is just a stray.
        let holds_more = first_name_except(&root, &[PARTIAL_IMAGE_NAME.as_bytes()])?.is_some();
        if holds_more && !policy.overwrite && !has_directory_marker(path) {
            let name = quoted(path);
            bail!(Refused, "the target {name} is not empty; add --overwrite to update it in place");
        }
        let was_empty = !holds_more && first_name_except(&root, &[])?.is_none();
        let is_local = root.filesystem.allocates_plainly();
        Ok(Self {
            was_empty,
            is_on_smb: is_smb(&root.directory),
            was_bare: was_empty && is_local && Inode::Open(&root.directory).is_bare(),
            marker: Marker::new(&root),
            root,
            policy: policy.clone(),
            order,
            names: ExactNames::default(),
            names_may_repeat: AtomicBool::new(false),
            unclaimed: Mutex::new(None),
            history: location.history.clone(),

            moving: Mutex::new(()),
        })
    }

    /// The directory that has exactly this path, if there is one.
    pub(super) fn find_directory(&self, path: &TreePath) -> Result<Option<File>> {
        let (known, rest) = path.split_after_last(&mut |above| self.names.knows_directory(above));
        let mut directory = self.root.open_directory(&known).ok();
        for inner in rest {
            let open =
                |parent: File| self.root.open_in(&parent, inner.split().1, OFlags::DIRECTORY);
            directory = directory.and_then(|parent| open(parent).ok());
            if directory.is_none() || !self.names.is_listed(&self.root, &inner)? {
                return Ok(None);
            }
            self.names.remember_directory(&inner);
        }
        Ok(directory)
    }

    /// The entry that has exactly this path, with its open parent, if there is one.
    pub(crate) fn find(&self, path: &TreePath) -> Result<Option<(File, Stat)>> {
        let (parent, name) = path.split();
        let found = self.find_directory(&parent)?.and_then(|parent| {
            let stat = self.root.stat_in(&parent, name).ok()?;
            Some((parent, stat))
        });
        Ok(if found.is_some() && self.names.is_listed(&self.root, path)? { found } else { None })
    }

    /// For a name that is taken: fails unless it is by an entry of exactly that name.
    pub(super) fn check_exact(&self, path: &TreePath) -> Result<()> {
        if !self.names.is_listed(&self.root, path)? {
            bail!(
                Refused,
                "cannot create {}: the target's filesystem takes that name for another that it \
                 holds, such as one that differs only in case; rename one of them, leave it out \
                 with --exclude, or use another filesystem",
                quoted(self.root.locate(path))
            );
        }
        Ok(())
    }

    /// For a name that is taken: fails unless what has it may be written over.
    pub(super) fn check_replaceable(&self, path: &TreePath) -> Result<()> {
        let (parent, name) = path.split();
        let stat = || self.root.open_directory(&parent).and_then(|at| self.root.stat_in(&at, name));
        match self.check_exact(path) {
            // Another thread has taken a renamed file away meanwhile.
            Err(_) if self.incremental().is_some() && stat().err() == Some(Errno::NOENT) => {
                return Ok(());
            }
            outcome => outcome?,
        }
        if !self.was_empty || self.policy.overwrite || self.wrote_earlier(path) {
            return Ok(());
        }
        let may_be_ours = self.names_may_repeat.load(Relaxed)
            && (self.order == EntryOrder::Archive
                || !self.marker.is_recording()
                || self.marker.was_created_earlier(path)?);
        if !may_be_ours {
            bail!(
                Refused,
                "{} appeared during the clone: another program made it, or the target's filesystem \
                 gave another file that name; move it away if you need it and run again, or leave \
                 that name out with --exclude",
                quoted(self.root.locate(path))
            );
        }
        Ok(())
    }

    pub(crate) fn verdict_on_extra(&self, path: &TreePath) -> Result<Verdict> {
        let is_ours = || {
            let is_partial_image = path.as_bytes() == PARTIAL_IMAGE_NAME.as_bytes();
            let is_known = is_partial_image || self.wrote_earlier(path);
            Ok::<bool, Error>(is_known || self.marker.was_created_earlier(path)?)
        };
        Ok(match self.policy.extras {
            Extras::Delete => Verdict::Remove,
            _ if is_ours()? => Verdict::Remove,
            Extras::Keep => Verdict::Keep,
            Extras::Refuse => Verdict::Refuse,
        })
    }

    /// Deals with an entry that the source does not have. False if it stays.
    pub(super) fn remove_extra(&self, path: &TreePath) -> Result<bool> {
        let (parent, name) = path.split();
        if is_hidden_file(&self.root, name) {
            await_hidden_files(&self.root, &parent);
            if self.find(path)?.is_none() {
                return Ok(true);
            }
        }
        let may_remove = |path: &TreePath| match self.verdict_on_extra(path)? {
            Verdict::Refuse => Err(self.extra_entry(path)),
            verdict => Ok(verdict == Verdict::Remove),
        };
        Ok(may_remove(path)? && self.remove(path, may_remove)?)
    }

    /// Removes whatever has this name, to make room for the source's entry. What a directory
    /// holds counts as extra.
    pub(super) fn clear(&self, path: &TreePath) -> Result<()> {
        let may_remove = |inner: &TreePath| {
            let is_allowed = inner == path || self.verdict_on_extra(inner)? == Verdict::Remove;
            if is_allowed { Ok(true) } else { Err(self.extra_entry(inner)) }
        };
        if self.remove(path, may_remove)? { Ok(()) } else { Err(self.protected(path)) }
    }

    pub(crate) fn protected(&self, path: &TreePath) -> Error {
        failure!(
            Refused,
            "cannot replace the directory {}: --exclude protects it, or entries in it; move them \
             away",
            quoted(self.root.locate(path))
        )
    }

    /// Removes an entry, as far as `may_remove` allows for each path. False if it stays.
    pub(super) fn remove(
        &self,
        path: &TreePath,
        mut may_remove: impl FnMut(&TreePath) -> Result<bool>,
    ) -> Result<bool> {
        self.marker.place()?;
        if let Ok(parent) = self.root.open_directory(&path.split().0) {
            unlock(&self.root, &parent, b".", 0o700);
        }
        remove(&self.root, path, |inner| {
            self.names.forget(inner);
            let may_remove = may_remove(inner)?;
            if may_remove {
                self.set_aside(inner)?;
            }
            Ok(may_remove)
        })
    }

    /// Visits each entry that is not named, but not what is inside such an entry.
    pub(crate) fn for_each_unnamed(
        &self,
        is_named: impl Fn(&TreePath) -> bool,
        mut visit: impl FnMut(&TreePath) -> Result<()>,
    ) -> Result<()> {
        let mut walk = Walk::new(&self.root, TreePath::default(), true)?;
        while let Some(found) = walk.next_entering(|directory| is_named(&directory.path))? {
            self.root.storage.monitor.check()?;
            if !found.path.is_root() && !is_named(&found.path) {
                visit(&found.path)?;
            }
        }
        Ok(())
    }

    pub(crate) fn refuse_emptying_by_archive(&self, members: usize) -> Result<()> {
        if members == 0 && !self.was_empty && self.policy.extras == Extras::Delete {
            let name = quoted(&self.root.path);
            bail!(
                Refused,
                "the archive is empty, so extracting it would empty {name}; check the archive"
            );
        }
        Ok(())
    }

    pub(crate) fn extra_entry(&self, path: &TreePath) -> Error {
        failure!(
            Refused,
            "the target holds {}, which the source does not; remove it, or add --delete",
            quoted(self.root.locate(path))
        )
    }
}
