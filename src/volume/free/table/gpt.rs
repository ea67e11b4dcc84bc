//! The GUID partition table. Both copies must be intact and agree.

use std::ops::Range;

use super::super::checksum::{blanked, crc32};
use super::super::doubt::{Checked, doubt, ensure};
use super::super::fields::{Fields, index};
use super::super::window::Window;
use super::{Partition, SECTOR_SIZES, check_layout, mbr};

const MAGIC: &[u8] = b"EFI PART";
const REVISION: u64 = 0x1_0000;

/// The sector sizes at which the second sector starts with a GPT signature.
pub(super) fn sector_sizes(head: &[u8]) -> Vec<u64> {
    (SECTOR_SIZES.into_iter()).filter(|&size| head.holds(index(size), MAGIC)).collect()
}

pub(super) fn read(disk: &Window, head: &[u8]) -> Checked<Vec<Partition>> {
    let sector_bytes = match sector_sizes(head)[..] {
        [size] => size,
        [] => return doubt("the primary GPT header is missing"),
        _ => return doubt("there are GPT headers for two sector sizes"),
    };
    ensure!(
        matches!(mbr::entries(head).as_deref(), Some([only]) if only.protects_gpt()),
        "the GPT's protective MBR is missing or lists partitions of its own"
    );
    let primary = Table::read(disk, sector_bytes, 1, "primary")?;
    // On a disk that has grown, the backup is still where the primary says, not at the end.
    let backup = Table::read(disk, sector_bytes, primary.other_lba, "backup")?;
    ensure!(
        backup.other_lba == 1
            && backup.usable == primary.usable
            && backup.entry_bytes == primary.entry_bytes
            && backup.entries == primary.entries,
        "the primary and backup GPT disagree"
    );

    let mut partitions = Vec::new();
    for (entry, number) in (primary.entries.chunks_exact(primary.entry_bytes)).zip(1..) {
        if entry.holds(0, &[0; 16]) {
            continue;
        }
        let sectors = entry.le64(32)..entry.le64(40).saturating_add(1);
        ensure!(
            !sectors.is_empty()
                && primary.usable.start <= sectors.start
                && sectors.end <= primary.usable.end,
            "partition {number} lies outside the GPT's usable sectors"
        );
        partitions.push(Partition {
            number: Some(number),
            bytes: sectors.start * sector_bytes..sectors.end * sector_bytes,
        });
    }
    let mut own = [primary.own, backup.own].concat();
    own.push(0..sector_bytes);
    check_layout(disk, &partitions, own)?;
    Ok(partitions)
}

/// One of the two copies.
struct Table {
    other_lba: u64,
    /// The sectors that partitions may use; they lie inside the disk.
    usable: Range<u64>,
    entry_bytes: usize,
    entries: Vec<u8>,
    /// The bytes of the header and of the entries.
    own: [Range<u64>; 2],
}

impl Table {
    fn read(disk: &Window, sector_bytes: u64, lba: u64, which: &str) -> Checked<Self> {
        let header_at = lba.saturating_mul(sector_bytes);
        let sector = disk.read(header_at, sector_bytes)?;
        ensure!(sector.holds(0, MAGIC), "the {which} GPT header is missing");
        let header = sector.field(0, index(sector.le32(12)));
        ensure!(
            header.len() >= 92 && crc32(&blanked(header, 16)) == header.le32(16),
            "the {which} GPT header has a bad checksum"
        );
        let usable = header.le64(40)..header.le64(48).saturating_add(1);
        let entry_bytes = header.le32(84);
        ensure!(
            header.le32(8) == REVISION
                && header.le64(24) == lba
                && usable.end <= disk.size_bytes() / sector_bytes
                && entry_bytes >= 128
                && entry_bytes.is_power_of_two(),
            "the {which} GPT header is invalid"
        );
        let entries_at = header.le64(72).saturating_mul(sector_bytes);
        let entries = disk.read(entries_at, header.le32(80) * entry_bytes)?;
        ensure!(
            crc32(&[&entries]) == header.le32(88),
            "the {which} GPT's entries have a bad checksum"
        );
        Ok(Self {
            other_lba: header.le64(32),
            usable,
            entry_bytes: index(entry_bytes),
            own: [
                header_at..header_at + sector_bytes,
                entries_at..entries_at + entries.len() as u64,
            ],
            entries,
        })
    }
}
