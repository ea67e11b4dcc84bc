//! Works out what writing a source would change in a target, and changes nothing.

use std::{collections::HashSet, fs::File, path::Path, sync::Arc};

use rustix::fs::{FileType, OFlags, Stat};

use super::{
    image::ImagePlan,
    location::{Location, parent_of},
    parts::out_of_order,
    tree::{Admission, NameCheck, TargetDirectory, Verdict},
};
use crate::{
    digest::Checksum,
    dry_run::{Action, DryRun},
    error::{Error, Result},
    source::{SourceFile, digest_of_file},
    text::quoted,
    volume::{
        buffer::Workspace,
        handle::Handle,
        job::Item,
        outline::Outlined,
        tree::{
            Entry, FileIdentity, Inode, InodeFlags, Node, Root, TreePath, Walk,
            for_each_content_name, for_each_name, is_reserved, is_same_time, modified, size_bytes,
            storage_entry_notes, xattrs_hash,
        },
    },
};

/// Collects the changes to a tree.
pub(crate) struct Forecast<'a> {
    location: &'a Location,
    /// None if the target is missing.
    directory: Option<&'a TargetDirectory>,
    names: NameCheck,
    /// The keys of an archive's paths.
    members: HashSet<u64>,
    workspace: Workspace,
    result: DryRun,
}

impl<'a> Forecast<'a> {
    /// An image is not compared, so it counts as written whatever the target holds.
    pub(super) fn of_image(location: &Location, plan: &ImagePlan, size: u64) -> Result<DryRun> {
        let mut result = DryRun::default();
        let mut path = &location.path;
        if let ImagePlan::File(file, directory) = plan {
            path = &file.path;
            check_parent(path)?;
            if let Some(directory) = directory {
                directory
                    .for_each_extra(|extra| list_removal(&directory.root, extra, &mut result))?;
                result.notes = directory.notes();
            }
        }
        let action = if path.symlink_metadata().is_ok() { Action::Update } else { Action::Create };
        result.add(action, path, size);
        Ok(result)
    }

    pub(super) fn new(
        location: &'a Location,
        directory: Option<&'a TargetDirectory>,
    ) -> Result<Self> {
        check_parent(&location.path)?;
        Ok(Self {
            location,
            directory,
            names: NameCheck::default(),
            members: HashSet::new(),
            workspace: Workspace::new()?,
            result: DryRun::default(),
        })
    }

    /// Takes the next item of a source's outline.
    pub(super) fn add_walked(&mut self, outlined: &Outlined) -> Result<()> {
        let Item::Entry { entry, .. } = &outlined.item else {
            return Ok(());
        };
        self.add(entry, Some(outlined))?;
        let Some(directory) = self.directory else {
            return Ok(());
        };
        let result = &mut self.result;
        match self.names.add(entry, true) {
            Some(batches) => batches.iter().try_for_each(|batch| {
                batch
                    .find_extras_if_present(directory, |extra| list_extra(directory, extra, result))
            }),
            None => Err(out_of_order()),
        }
    }

    /// Takes the next member of an archive, which is written whatever the target holds.
    pub(crate) fn add_member(&mut self, entry: &Entry) -> Result<Admission> {
        let exclusions = &self.location.policy.exclusions;
        let is_reserved = |name: &[u8]| {
            is_reserved(name) || self.directory.is_some_and(|target| target.root.reserves(name))
        };
        if entry.path.names().next().is_some_and(is_reserved)
            || exclusions.cover(&entry.path, entry.node == Node::Directory)
        {
            return Ok(Admission::Skip);
        }
        if self.directory.is_some_and(|directory| !directory.was_empty) {
            self.members.extend(entry.path.and_above().map(|path| path.key()));
        }
        self.add(entry, None).map(|()| Admission::Write)
    }

    /// Adds what the target has and the archive does not.
    pub(crate) fn finish_archive(mut self) -> Result<DryRun> {
        if let Some(directory) = self.directory {
            directory.refuse_emptying_by_archive(self.members.len())?;
            let is_member = |path: &TreePath| self.members.contains(&path.key());
            directory.for_each_unnamed(is_member, |extra| {
                list_extra(directory, extra, &mut self.result)
            })?;
        }
        Ok(self.finish())
    }

    pub(super) fn finish(mut self) -> DryRun {
        self.result
            .notes
            .extend(self.directory.iter().flat_map(|target| storage_entry_notes(&target.root)));
        self.result
    }

    fn add(&mut self, entry: &Entry, outlined: Option<&Outlined>) -> Result<()> {
        if entry.path.is_root() {
            return Ok(());
        }
        let existing = self.directory.map(|directory| directory.find(&entry.path)).transpose()?;
        let action = match (self.directory, existing.flatten()) {
            (Some(directory), Some((parent, stat))) => {
                self.difference(directory, &parent, &stat, entry, outlined)?
            }
            _ => Some(Action::Create),
        };
        let size = match (&entry.node, action) {
            (Node::File { size }, Some(Action::Create | Action::Update)) => *size,
            _ => 0,
        };
        action.inspect(|action| {
            self.result.add(*action, &self.location.path.join(&entry.path), size)
        });
        Ok(())
    }

    /// None if the target's entry is the same as the source's.
    fn difference(
        &mut self,
        directory: &TargetDirectory,
        parent: &File,
        stat: &Stat,
        entry: &Entry,
        outlined: Option<&Outlined>,
    ) -> Result<Option<Action>> {
        let root = &directory.root;
        let kind = FileType::from_raw_mode(stat.st_mode);
        if kind.is_dir() && entry.node != Node::Directory {
            if root.exclusions.matches(&entry.path, || true) || holds_excluded(root, &entry.path) {
                return Err(directory.protected(&entry.path));
            }
            let is_inside = |inner: &TreePath| *inner != entry.path;
            let mut walk = Walk::new(root, entry.path.clone(), true)?;
            while let Some(found) = walk.next()?.filter(|found| is_inside(&found.path)) {
                if directory.verdict_on_extra(&found.path)? != Verdict::Remove {
                    return Err(directory.extra_entry(&found.path));
                }
                if holds_excluded(root, &found.path) {
                    return Err(directory.protected(&entry.path));
                }
                self.result.add(Action::Delete, &root.locate(&found.path), 0);
            }
        }
        let name = entry.path.split().1;
        let has_same_type = entry.node.file_type() == Some((kind, stat.st_rdev));
        let is_same = match (&entry.node, outlined) {
            (Node::Directory, _) => kind.is_dir(),
            (_, None) => false,
            (Node::HardLink { first, .. }, _) => {
                let first = directory.find(first)?.map(|(_, first)| FileIdentity::of(&first));
                return Ok((first != Some(FileIdentity::of(stat))).then_some(Action::Update));
            }
            (Node::File { size }, Some(outlined)) if has_same_type && *size == size_bytes(stat) => {
                self.content_hash(root, parent, entry, stat).ok() == outlined.content_hash
            }
            (Node::File { .. }, _) => false,
            (Node::Symlink { target }, _) => rustix::fs::readlinkat(parent, name, [])
                .is_ok_and(|found| found.as_bytes() == &target[..]),
            _ => has_same_type,
        };
        root.storage.monitor.check()?;
        if !is_same {
            return Ok(Some(Action::Update));
        }
        let wanted_xattrs =
            outlined.map_or(xattrs_hash(&entry.metadata.xattrs), |known| known.xattrs_hash);
        let has_metadata = has_same_metadata(root, parent, stat, entry, wanted_xattrs);
        Ok((has_metadata != Some(true)).then_some(Action::Metadata))
    }

    fn content_hash(
        &mut self,
        root: &Root,
        parent: &File,
        entry: &Entry,
        stat: &Stat,
    ) -> Result<[u8; 32]> {
        let opened = root.open_in(parent, entry.path.split().1, OFlags::NONBLOCK);
        let file = opened.map_err(|cause| root.error("read", &entry.path, cause))?;
        rustix::fs::fcntl_setfl(&file, OFlags::NOATIME).ok();
        let file =
            SourceFile::of_file(Handle::new(file, root.locate(&entry.path), &root.storage)?, stat);
        Ok(digest_of_file(&file, Checksum::Xxh3, self.workspace.split().0)?.hash)
    }
}

/// None if the entry cannot be read.
fn has_same_metadata(
    root: &Root,
    parent: &File,
    stat: &Stat,
    entry: &Entry,
    xattrs: u64,
) -> Option<bool> {
    let wanted = &entry.metadata;
    let can_open = matches!(entry.node, Node::File { .. } | Node::Directory);
    let flags = if can_open { OFlags::NONBLOCK } else { OFlags::PATH };
    let file = root.open_in(parent, entry.path.split().1, flags).ok()?;
    let inode = if can_open { Inode::Open(&file) } else { Inode::Special(&file) };
    let inode_flags = InodeFlags::read(&file).ok().flatten().unwrap_or_default();
    Some(
        (stat.st_uid, stat.st_gid, stat.st_mode & 0o7777)
            == (wanted.user, wanted.group, wanted.mode)
            && is_same_time(wanted.modified, modified(stat))
            && wanted.flags.are_copied_in(inode_flags)
            && xattrs_hash(&inode.read_xattrs(&root.path).ok()?) == xattrs,
    )
}

fn list_extra(directory: &TargetDirectory, extra: &TreePath, result: &mut DryRun) -> Result<()> {
    match directory.verdict_on_extra(extra)? {
        Verdict::Remove => list_removal(&directory.root, extra, result),
        Verdict::Keep => Ok(()),
        Verdict::Refuse => Err(directory.extra_entry(extra)),
    }
}

/// Lists an entry and all that is in it.
fn list_removal(root: &Arc<Root>, path: &TreePath, result: &mut DryRun) -> Result<()> {
    if root.open_directory(path).is_err() {
        result.add(Action::Delete, &root.locate(path), 0);
        return Ok(());
    }
    let mut walk = Walk::new(root, path.clone(), true)?;
    // The directories that hold something that stays. Each comes after all that is in it.
    let mut spared = HashSet::new();
    while let Some(found) = walk.next()? {
        root.storage.monitor.check()?;
        if spared.remove(&found.path) || holds_excluded(root, &found.path) {
            spared.insert(found.path.split().0);
        } else {
            result.add(Action::Delete, &root.locate(&found.path), 0);
        }
    }
    Ok(())
}

/// Whether this is a directory in which `--exclude` protects a name.
fn holds_excluded(root: &Root, path: &TreePath) -> bool {
    let mut all = 0_u64;
    let mut content = 0_u64;
    !root.exclusions.patterns().is_empty()
        && root.open_directory(path).and_then(|open| for_each_name(&open, |_| all += 1)).is_ok()
        && for_each_content_name(root, path, |_| content += 1).is_ok()
        && content < all
}

/// A real run would find this out when it creates the target.
fn check_parent(path: &Path) -> Result<()> {
    let fail = |cause| Error::storage(format_args!("write to the target {}", quoted(path)), cause);
    parent_of(path).metadata().map(drop).map_err(fail)
}
