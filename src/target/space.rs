//! Decides whether a source fits on a filesystem, before anything is written.

use std::{fs::File, os::unix::fs::OpenOptionsExt, path::Path, sync::Arc};

use nix::libc;

use super::{
    location::Location,
    policy::{Policy, Sharing},
    shape::{DirectoryShape, ImageShape, SourceQuestions, Usage},
};
use crate::{
    error::{Error, Result, bail},
    text::quoted,
    volume::{
        filesystem::Filesystem,
        job::Item,
        mounts::MountTable,
        outline::{Detail, Outlined},
        tree::{Node, Root, TreePath, Walk, allocated_bytes, link_count},
    },
};

/// Space is ample if this much is left, and as much again for each thousand entries. That covers
/// directories, inodes and the marker's records.
const SPARE_BYTES: u64 = 1 << 20;
/// ext4 counts a fiftieth of itself as free, up to this much, and lets not even root use it.
const EXT4_HELD_BACK_BYTES: u64 = 16 << 20;
/// A file that takes less than the smallest block lies inside its inode, and so may its copy.
const SMALLEST_BLOCK_BYTES: u64 = 1024;

/// The filesystem that holds a target.
pub(super) struct Space {
    pub(super) free: Usage,
    pub(super) total_bytes: u64,
    /// What a file's length is rounded up to, or 1 where that is not known.
    block_bytes: u64,
    filesystem: Filesystem,
    compresses: bool,
}

/// What must be done for a source to fit.
#[derive(Clone, Copy)]
pub(super) struct Fit {
    /// Present if an update must first free what the source's outline, in this detail, lacks.
    pub(super) free_first: Option<Detail>,
    pub(super) left_over: LeftOver,
}

/// What a finished tree leaves for its marker.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LeftOver {
    Plenty,
    AnInode,
    Nothing,
}

/// The totals of a tree's outline.
#[derive(Default)]
struct Needs {
    usage: Usage,
    allocated_bytes: u64,
    shared_bytes: u64,
    /// Of the parts since the last entry.
    parts_bytes: u64,
}

impl Fit {
    pub(super) const AMPLE: Self = Self { free_first: None, left_over: LeftOver::Plenty };
}

impl Space {
    /// `path` need not exist.
    pub(super) fn at(path: &Path) -> Result<Self> {
        let existing = path.ancestors().find(|above| above.exists()).unwrap_or(path);
        let fail = |cause| Error::storage(format_args!("measure {}", quoted(existing)), cause);
        let file =
            File::options().read(true).custom_flags(libc::O_PATH).open(existing).map_err(fail)?;
        let found = rustix::fs::fstatvfs(&file).map_err(|cause| fail(cause.into()))?;
        let filesystem = Filesystem::of(&file);
        // Some FUSE filesystems report no size at all.
        let bytes = |blocks: u64| match found.f_blocks {
            0 => u64::MAX,
            _ => blocks.saturating_mul(found.f_frsize),
        };
        // Root may use the reserved blocks.
        let free_blocks =
            if nix::unistd::geteuid().is_root() { found.f_bfree } else { found.f_bavail };
        let is_plain = filesystem.allocates_plainly();
        let inodes = if is_plain && found.f_files > 0 { found.f_ffree } else { u64::MAX };
        let is_told_to_compress =
            || MountTable::read().holding(existing).is_some_and(|mount| mount.compresses);
        Ok(Self {
            free: Usage { bytes: bytes(free_blocks), inodes },
            total_bytes: bytes(found.f_blocks),
            block_bytes: if is_plain { found.f_frsize.max(1) } else { 1 },
            filesystem,
            compresses: filesystem == Filesystem::Compressing
                || (filesystem == Filesystem::Packing && is_told_to_compress()),
        })
    }

    /// `replaced` gives the space that the target takes now, and will give up.
    pub(super) fn fit_image(
        &self,
        location: &Location,
        image: &ImageShape,
        replaced: impl FnOnce() -> Result<Usage>,
        source: &dyn SourceQuestions,
    ) -> Result<Fit> {
        let preallocate = location.policy.preallocate;
        let mut needed = if preallocate { image.size } else { image.mapped_bytes };
        if needed <= self.free.bytes || location.policy.sharing == Sharing::WithSource {
            return Ok(Fit::AMPLE);
        }
        let room = self.free.bytes.saturating_add(replaced()?.bytes);
        let mut detail = Detail::Holes;
        if needed > room && (preallocate || !self.compresses) {
            detail = Detail::Content;
            needed = if preallocate { needed } else { source.measure_image()? };
            check_bytes(location, needed, room, 0)?;
        }
        Ok(Fit { free_first: Some(detail), ..Fit::AMPLE })
    }

    pub(super) fn fit_tree(
        &self,
        location: &Location,
        tree: &DirectoryShape,
        replaced: impl FnOnce() -> Result<Usage>,
        source: &dyn SourceQuestions,
    ) -> Result<Fit> {
        let preallocate = location.policy.preallocate;
        if !preallocate && tree.at_most.is_some_and(|most| self.leaves_plenty(most, self.free)) {
            return Ok(Fit::AMPLE);
        }
        if !source.can_outline() {
            let of_image = |image| self.fit_image(location, image, replaced, source);
            return tree.image.as_ref().map_or(Ok(Fit::AMPLE), of_image);
        }
        let mut detail = Detail::Holes;
        let mut needs = self.measure(source, detail, &location.policy)?;
        if self.leaves_plenty(needs.usage, self.free) {
            return Ok(Fit::AMPLE);
        }
        let room = self.free.and(replaced()?);
        check_inodes(location, needs.usage.inodes, room.inodes)?;
        // A server may compress as well as the source's did, and does not say so.
        let may_compress = self.compresses
            || (self.filesystem == Filesystem::Remote && needs.allocated_bytes <= room.bytes);
        if needs.usage.bytes > room.bytes && (preallocate || !may_compress) {
            if !preallocate {
                detail = Detail::Content;
                needs = self.measure(source, detail, &location.policy)?;
            }
            check_bytes(location, needs.usage.bytes, room.bytes, needs.shared_bytes)?;
        }
        let left_over = match self.leaves_plenty(needs.usage, room) {
            true => LeftOver::Plenty,
            false if needs.usage.inodes < room.inodes => LeftOver::AnInode,
            false => LeftOver::Nothing,
        };
        Ok(Fit { free_first: Some(detail), left_over })
    }

    fn leaves_plenty(&self, needed: Usage, room: Usage) -> bool {
        let held_back = (self.total_bytes / 50).min(EXT4_HELD_BACK_BYTES);
        let for_entries = needed.inodes.saturating_mul(SPARE_BYTES / 1000);
        let spare = for_entries.saturating_add(SPARE_BYTES + held_back);
        needed.bytes.saturating_add(spare) <= room.bytes && needed.inodes < room.inodes
    }

    /// The least that a tree can take, so that nothing that would fit is refused.
    fn measure(
        &self,
        source: &dyn SourceQuestions,
        detail: Detail,
        policy: &Policy,
    ) -> Result<Needs> {
        let mut needs = Needs::default();
        source.outline(true, detail, &mut |outlined| {
            needs.add(&outlined, self.block_bytes, policy);
            Ok(())
        })?;
        Ok(needs)
    }
}

impl Needs {
    fn add(&mut self, outlined: &Outlined, block_bytes: u64, policy: &Policy) {
        self.parts_bytes = self.parts_bytes.saturating_add(outlined.needed_bytes);
        let Item::Entry { entry, .. } = &outlined.item else {
            return;
        };
        let data_bytes = std::mem::take(&mut self.parts_bytes);
        let is_new_inode = !entry.path.is_root() && !matches!(entry.node, Node::HardLink { .. });
        self.usage.inodes += u64::from(is_new_inode);
        if let Node::File { size } = entry.node {
            let bytes = match policy.sharing {
                _ if policy.preallocate => size,
                Sharing::Never => data_bytes,
                Sharing::AmongFiles => data_bytes.saturating_sub(outlined.shared_bytes),
                Sharing::WithSource => 0,
            };
            let unit =
                if outlined.allocated_bytes < SMALLEST_BLOCK_BYTES { 1 } else { block_bytes };
            let rounded = bytes.checked_next_multiple_of(unit).unwrap_or(u64::MAX);
            self.usage.bytes = self.usage.bytes.saturating_add(rounded);
            self.allocated_bytes = self.allocated_bytes.saturating_add(outlined.allocated_bytes);
            if policy.sharing == Sharing::Never {
                self.shared_bytes = self.shared_bytes.saturating_add(outlined.shared_bytes);
            }
        }
    }
}

/// What the entries of a tree take. If they cannot all be seen, no limit is known.
pub(super) fn usage_of(root: &Arc<Root>) -> Result<Usage> {
    let count = || {
        let mut usage = Usage::default();
        let mut walk = Walk::new(root, TreePath::default(), true)?;
        while let Some(found) = walk.next()?.filter(|found| !found.path.is_root()) {
            root.storage.monitor.check()?;
            let names = if found.kind().is_dir() { 1 } else { link_count(&found.stat).max(1) };
            usage.bytes = usage.bytes.saturating_add(allocated_bytes(&found.stat).div_ceil(names));
            usage.inodes += 1;
        }
        Ok::<Usage, Error>(usage)
    };
    let usage = count().unwrap_or(Usage { bytes: u64::MAX, inodes: u64::MAX });
    root.storage.monitor.check().map(|()| usage)
}

fn check_bytes(location: &Location, needed: u64, room: u64, shared: u64) -> Result<()> {
    if needed <= room {
        return Ok(());
    }
    let cause = match shared {
        0 => String::new(),
        _ => format!(
            ". At the source, {shared} of those bytes are in shared extents (reflinks), which \
             this copy would store once for each file"
        ),
    };
    bail!(
        NoSpace,
        "the target {} is too small: the source needs {needed} bytes and it has {room} \
         free{cause}; use a larger volume",
        quoted(&location.path)
    )
}

fn check_inodes(location: &Location, needed: u64, room: u64) -> Result<()> {
    if needed > room {
        bail!(
            NoSpace,
            "the target {} is too small: the source needs {needed} inodes and it has {room} free; \
             use a larger volume",
            quoted(&location.path)
        );
    }
    Ok(())
}
