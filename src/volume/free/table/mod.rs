//! Partition tables: which kind a disk has, and the disjoint partitions it lists.

mod gpt;
mod mbr;

use std::ops::Range;

use super::ReadAt;
use super::doubt::{Checked, ensure};
use super::ranges::sort_disjoint;
use super::window::Window;

/// Neither kind of table records the sector size, and a copied image does not know it.
const SECTOR_SIZES: [u64; 2] = [512, 4096];
const MAX_PARTITIONS: usize = 256;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Gpt,
    Mbr,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gpt => "gpt",
            Self::Mbr => "mbr",
        }
    }
}

pub(super) struct Partition {
    pub number: Option<u32>,
    pub bytes: Range<u64>,
}

impl Partition {
    /// Stands for a disk without a table.
    pub fn whole(size_bytes: u64) -> Self {
        Self { number: None, bytes: 0..size_bytes }
    }
}

pub(super) fn detect(head: &[u8]) -> Option<Kind> {
    let entries = mbr::entries(head).unwrap_or_default();
    if !gpt::sector_sizes(head).is_empty() || entries.iter().any(mbr::Entry::protects_gpt) {
        return Some(Kind::Gpt);
    }
    (!entries.is_empty()).then_some(Kind::Mbr)
}

/// Whether the first sector lists a partition. A GPT has such an entry too.
pub(crate) fn has_partition_table(head: &[u8]) -> bool {
    mbr::entries(head).is_some_and(|entries| entries.iter().any(mbr::Entry::is_plausible))
}

/// The sector size that a disk's partition table was made for, if it has a table that tells.
pub(crate) fn table_sector_bytes(disk: &impl ReadAt, size: u64, head: &[u8]) -> Option<u64> {
    match (detect(head)?, &gpt::sector_sizes(head)[..]) {
        (Kind::Gpt, &[sector_bytes]) => Some(sector_bytes),
        (Kind::Gpt, _) => None,
        (Kind::Mbr, _) => mbr::sector_bytes(disk, size, head),
    }
}

/// The partitions in disk order. They lie inside the disk and overlap nothing, the table included.
pub(super) fn read(kind: Kind, disk: &Window, head: &[u8]) -> Checked<Vec<Partition>> {
    let mut partitions = match kind {
        Kind::Gpt => gpt::read(disk, head)?,
        Kind::Mbr => mbr::read(disk, head)?,
    };
    ensure!(!partitions.is_empty(), "the partition table is empty");
    partitions.sort_unstable_by_key(|partition| partition.bytes.start);
    Ok(partitions)
}

/// Checks `partitions` against each other and the bytes that the table itself occupies.
fn check_layout(disk: &Window, partitions: &[Partition], mut own: Vec<Range<u64>>) -> Checked<()> {
    ensure!(
        partitions.len() <= MAX_PARTITIONS,
        "the disk has more than {MAX_PARTITIONS} partitions"
    );
    own.extend(partitions.iter().map(|partition| partition.bytes.clone()));
    ensure!(
        own.iter().all(|bytes| bytes.end <= disk.size_bytes()),
        "a partition runs past the end of the disk"
    );
    ensure!(sort_disjoint(&mut own), "partitions overlap each other or the partition table");
    Ok(())
}
