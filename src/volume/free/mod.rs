//! Finds the bytes of a disk that its filesystems do not use, for `--skip-free`.
//!
//! The disk is untrusted, and a range wrongly called free is lost data. So every decoder here
//! either proves its map consistent or gives a reason, and a region with a reason is copied whole.

mod bitmap;
mod btrfs;
mod checksum;
mod contents;
mod doubt;
mod estimate;
mod ext;
mod layout;
mod lvm;
mod ntfs;
mod ranges;
mod region;
mod swap;
mod table;
#[cfg(test)]
mod tests;
mod window;
mod xfs;

use std::io;
use std::ops::Range;

use super::signature::{Kind, fields};
use contents::{Contents, read_head};
use doubt::{Checked, doubt, ensure, settle};
pub(crate) use estimate::large_saving;
use layout::Layout;
use ranges::FreeRanges;
pub(crate) use ranges::overlaps;
pub use region::Region;
use table::Partition;
pub(crate) use table::{has_partition_table, table_sector_bytes};
use window::{Budget, Disk, Window};

/// A disk that can be read at any offset and alignment.
pub(crate) trait ReadAt {
    /// Fills `buf` with the bytes at `offset`.
    fn read_exact_at(&self, buf: &mut [u8], offset: u64) -> io::Result<()>;
}

/// What a disk holds, and which of its bytes need no copying.
#[derive(Debug)]
pub(crate) struct Survey {
    /// The kind of partition table, `gpt` or `mbr`, if there is one.
    pub table: Option<&'static str>,
    /// The partitions in disk order, or one region for the whole disk.
    pub regions: Vec<Region>,
    /// Sorted, merged ranges of whole 4096-byte units of the disk; at most 500,000.
    pub free: Vec<Range<u64>>,
}

/// Reads the allocation maps on `disk`. Fails only if a read does.
pub(crate) fn survey(disk: &dyn ReadAt, size_bytes: u64) -> io::Result<Survey> {
    survey_within(Budget::ample(size_bytes), disk, size_bytes)
}

fn survey_within(budget: Budget, disk: &dyn ReadAt, size_bytes: u64) -> io::Result<Survey> {
    let disk = Disk::new(disk, size_bytes, budget);
    let mut table = None;
    let mut free = FreeRanges::default();
    let mut regions = match settle(divide(&disk, &mut table))? {
        Ok(partitions) => survey_partitions(&disk, &partitions, &mut free)?,
        Err(reason) => {
            let mut whole = Region::new(&Layout::new(std::iter::once(0..size_bytes)));
            whole.copied_whole_because = Some(reason);
            vec![whole]
        }
    };
    let mut free = free.finish();
    // A hibernated system still has pages in its other swap areas, and its filesystems mounted.
    if regions.iter().any(Region::is_hibernated) {
        free.clear();
        regions.iter_mut().for_each(|region| region.copy_whole(swap::HIBERNATED));
    }
    regions.iter_mut().for_each(|region| region.count_free(&free));
    Ok(Survey { table, regions, free })
}

/// Splits the disk into disjoint regions, noting the kind of table even if it is unusable.
fn divide(disk: &Disk, table: &mut Option<&'static str>) -> Checked<Vec<Partition>> {
    let whole = disk.whole()?;
    let mut sample = read_head(&whole)?;
    let Some(kind) = table::detect(sample.head()) else {
        return Ok(vec![Partition::whole(whole.size_bytes())]);
    };
    *table = Some(kind.name());
    let partitions = table::read(kind, &whole, sample.head())?;
    Contents::read(&whole, &mut sample)?.check_all_are_within(&whole, &partitions)?;
    Ok(partitions)
}

/// Physical volumes come last, since a logical volume may lie in several.
fn survey_partitions(
    disk: &Disk,
    partitions: &[Partition],
    free: &mut FreeRanges,
) -> io::Result<Vec<Region>> {
    let mut regions = Vec::new();
    let mut physical_volumes = lvm::PhysicalVolumes::default();
    for partition in partitions {
        let window = disk.window(Layout::new([partition.bytes.clone()]));
        let mut region = survey_region(&window, free, |contents| {
            physical_volumes.add(regions.len(), &window, contents.head())
        })?;
        region.partition = partition.number;
        regions.push(region);
    }
    physical_volumes.survey(disk, &mut regions, free)?;
    Ok(regions)
}

/// `take_lvm` is called if the region is a physical volume.
fn survey_region(
    window: &Window,
    free: &mut FreeRanges,
    take_lvm: impl FnOnce(&Contents) -> Checked<()>,
) -> io::Result<Region> {
    let mut region = Region::new(&window.layout);
    region.copied_whole_because = gather_free(window, free, |free| {
        let mut sample = read_head(window)?;
        ensure!(table::detect(sample.head()).is_none(), "it holds another partition table");
        let contents = Contents::read(window, &mut sample)?;
        let (kind, name) = contents.owner()?;
        region.filesystem = Some(name);
        match kind {
            Kind::Ext => ext::read_free(window, contents.head(), free),
            Kind::Xfs => xfs::read_free(window, contents.head(), free),
            Kind::Btrfs => btrfs::read_free(window, contents.head(), free),
            Kind::Ntfs => ntfs::read_free(window, contents.head(), free),
            Kind::Swap if swap::holds_hibernation_image(contents.head()) => {
                region.holds_hibernation_image = true;
                doubt(swap::HIBERNATED)
            }
            Kind::Swap => swap::read_free(window, contents.head(), free),
            Kind::Lvm => take_lvm(&contents),
            _ if name == "bitlocker" => doubt(
                "BitLocker has encrypted it; decrypt it in Windows with `manage-bde -off DRIVE`",
            ),
            _ => doubt(format!("the allocation map of {name} is not supported")),
        }?;
        contents.check_none_is_free(free)
    })?;
    Ok(region)
}

/// Keeps the ranges that `read_map` pushes only if it succeeds. Otherwise gives its reason.
fn gather_free(
    window: &Window,
    free: &mut FreeRanges,
    read_map: impl FnOnce(&mut FreeRanges) -> Checked<()>,
) -> io::Result<Option<String>> {
    free.begin(&window.layout);
    let reason = settle(read_map(free))?.err();
    match reason {
        None => free.accept(),
        Some(_) => free.reject(),
    }
    Ok(reason)
}
