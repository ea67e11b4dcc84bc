//! Before an update, removes from the target what the source's outline does not have.
//!
//! That frees the space for what is new. It also finds an extra entry that fails the clone while
//! the target is still as it was.

use rustix::fs::FileType;

use super::{directory::TargetDirectory, name_check::NameCheck};
use crate::{
    error::Result,
    target::{
        parts::{HolePuncher, out_of_order},
        shape::SourceQuestions,
    },
    volume::{
        handle::Handle,
        job::Item,
        outline::Detail,
        pages::BLOCK_BYTES,
        tree::{Entry, FileIdentity, Node, TreePath, size_bytes},
    },
};

/// An older copy of a large file, whose parts are passing.
struct Shrinking {
    /// None if the target has no such file that may be changed in place.
    file: Option<Handle>,
    puncher: HolePuncher,
}

/// With `free_first`, it also frees what the source's own entries no longer need.
pub(super) fn prune(
    target: &TargetDirectory,
    free_first: Option<Detail>,
    source: &dyn SourceQuestions,
) -> Result<()> {
    let mut names = NameCheck::default();
    let mut current: Option<Shrinking> = None;
    source.outline(true, free_first.unwrap_or(Detail::Names), &mut |outlined| {
        target.check_writable(outlined.item.path())?;
        let entry = match &outlined.item {
            Item::Part { path, size, piece } => {
                let mut shrinking =
                    current.take().map_or_else(|| shrink(target, path, *size), Ok)?;
                if let Some(file) = &shrinking.file {
                    shrinking.puncher.add(file, piece)?;
                }
                current = Some(shrinking);
                return Ok(());
            }
            Item::Entry { entry, .. } => entry,
        };
        let batches = names.add(entry, true).ok_or_else(out_of_order)?;
        if free_first.is_some() && !entry.path.is_root() {
            free_unneeded(target, entry, current.take())?;
        }
        batches.iter().try_for_each(|batch| {
            batch.find_extras_if_present(target, |extra| target.remove_extra(extra).map(drop))
        })
    })?;
    // Names have gone, and the numbers of their inodes will be used again.
    *target.unclaimed.lock() = None;
    Ok(())
}

/// `shrinking` is present if the entry's parts came before it.
fn free_unneeded(
    target: &TargetDirectory,
    entry: &Entry,
    shrinking: Option<Shrinking>,
) -> Result<()> {
    let path = &entry.path;
    if let Node::File { size } = entry.node {
        // A small file has no parts in an outline, whatever it holds.
        let had_parts = shrinking.is_some() || size > BLOCK_BYTES as u64;
        let Shrinking { file, puncher } =
            shrinking.map_or_else(|| shrink(target, path, size), Ok)?;
        if let Some(file) = file.filter(|_| had_parts) {
            puncher.finish(&file, size)?;
        }
    }
    let Some((_, stat)) = target.find(path)? else {
        return Ok(());
    };
    let kind = FileType::from_raw_mode(stat.st_mode);
    let is_needed = match &entry.node {
        Node::HardLink { first, .. } => target
            .find(first)?
            .is_some_and(|(_, first)| FileIdentity::of(&first) == FileIdentity::of(&stat)),
        // One that is still too long has names outside the target, and could not be cut.
        Node::File { size } => kind.is_file() && size_bytes(&stat) <= *size,
        node => node.file_type().is_some_and(|(wanted, _)| wanted == kind),
    };
    if is_needed { Ok(()) } else { target.clear(path) }
}

/// Cuts the target's file down to `size`, and opens it if it may have more to free.
fn shrink(target: &TargetDirectory, path: &TreePath, size: u64) -> Result<Shrinking> {
    let mut shrinking = Shrinking { file: None, puncher: HolePuncher::default() };
    let Some((parent, stat)) = target.find(path)? else {
        return Ok(shrinking);
    };
    if !FileType::from_raw_mode(stat.st_mode).is_file()
        || size_bytes(&stat) <= size.min(BLOCK_BYTES as u64)
        || (stat.st_nlink > 1 && !target.is_unclaimed(&stat)?)
    {
        return Ok(shrinking);
    }
    target.marker.place()?;
    if let Some((file, old_size)) = target.open_existing(&parent, path.split().1, &stat) {
        let file = Handle::buffered(file, target.root.locate(path), &target.root.storage);
        if old_size > size {
            file.set_length(size)?;
        }
        shrinking.file = Some(file).filter(|_| !target.policy.preallocate);
    }
    Ok(shrinking)
}
