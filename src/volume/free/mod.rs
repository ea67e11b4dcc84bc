//! Finds the bytes of a disk that its filesystems do not use, for `--skip-free`.
//!
//! The disk is untrusted, and a range wrongly called free is lost data. So every decoder here
//! either proves its map consistent or gives a reason, and a region with a reason is copied whole.

mod checksum;
mod contents;
mod doubt;
mod ext;
mod ranges;
mod table;
#[cfg(test)]
mod tests;
mod window;
mod xfs;

use std::io;
use std::ops::Range;

use serde::Serialize;

use super::signature::{Kind, fields};
use contents::{Contents, read_head};
use doubt::{Checked, doubt, ensure, settle};
use ranges::FreeRanges;
use table::Partition;
pub(crate) use table::{has_partition_table, table_sector_bytes};
use window::{Disk, Window};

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

/// A partition, or a whole disk that has no usable partition table.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Region {
    /// The partition's number, as Linux counts them.
    pub partition: Option<u32>,
    /// Where the region starts on the disk.
    pub offset_bytes: u64,
    /// The length of the region.
    pub size_bytes: u64,
    /// The format whose signature the region bears, such as `ext4` or `xfs`.
    pub filesystem: Option<&'static str>,
    /// How much of the region is skipped.
    pub free_bytes: u64,
    /// Why nothing in the region is skipped, if its allocation map went unused.
    pub copied_whole_because: Option<String>,
}

/// Reads the allocation maps on `disk`. Fails only if a read does.
pub(crate) fn survey(disk: &dyn ReadAt, size_bytes: u64) -> io::Result<Survey> {
    let disk = Disk::new(disk, size_bytes);
    let mut table = None;
    let mut free = FreeRanges::default();
    let mut regions = Vec::new();
    match settle(divide(&disk, &mut table))? {
        Ok(partitions) => {
            for partition in &partitions {
                regions.push(survey_region(&disk, partition, &mut free)?);
            }
        }
        Err(reason) => regions.push(Region {
            copied_whole_because: Some(reason),
            ..Region::new(&Partition::whole(size_bytes))
        }),
    }
    let free = free.finish();
    for region in &mut regions {
        let first = free.partition_point(|range| range.start < region.offset_bytes);
        region.free_bytes = (free.iter().skip(first))
            .take_while(|range| range.start - region.offset_bytes < region.size_bytes)
            .map(|range| range.end - range.start)
            .sum();
    }
    Ok(Survey { table, regions, free })
}

impl Region {
    fn new(partition: &Partition) -> Self {
        Self {
            partition: partition.number,
            offset_bytes: partition.bytes.start,
            size_bytes: partition.bytes.end - partition.bytes.start,
            filesystem: None,
            free_bytes: 0,
            copied_whole_because: None,
        }
    }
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

fn survey_region(disk: &Disk, partition: &Partition, free: &mut FreeRanges) -> io::Result<Region> {
    let mut region = Region::new(partition);
    free.begin(region.offset_bytes);
    let outcome = (disk.whole())
        .and_then(|whole| whole.narrow(&partition.bytes))
        .and_then(|window| read_map(&window, &mut region.filesystem, free));
    match settle(outcome)? {
        Ok(()) => free.accept(),
        Err(reason) => {
            free.reject();
            region.copied_whole_because = Some(reason);
        }
    }
    Ok(region)
}

fn read_map(
    window: &Window,
    filesystem: &mut Option<&'static str>,
    free: &mut FreeRanges,
) -> Checked<()> {
    let mut sample = read_head(window)?;
    ensure!(table::detect(sample.head()).is_none(), "the partition holds another partition table");
    let contents = Contents::read(window, &mut sample)?;
    let (kind, name) = contents.owner()?;
    *filesystem = Some(name);
    match kind {
        Kind::Ext => ext::read_free(window, contents.head(), free)?,
        Kind::Xfs => xfs::read_free(window, contents.head(), free)?,
        _ => return doubt(format!("the allocation map of {name} is not supported")),
    }
    contents.check_none_is_free(free)
}
