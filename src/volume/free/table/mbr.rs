//! The master boot record and its chain of logical partitions.

use std::ops::Range;

use super::super::ReadAt;
use super::super::contents::{Contents, read_head};
use super::super::doubt::{Checked, Stop, doubt, ensure, settle};
use super::super::fields::{Fields, index};
use super::super::window::Window;
use super::{MAX_PARTITIONS, Partition, SECTOR_SIZES, check_layout};
use crate::volume::signature;

const RECORD_BYTES: u64 = 512;
const FIRST_LOGICAL: u32 = 5;

/// A slot in use in a boot record.
pub(super) struct Entry {
    slot: u32,
    kind: u64,
    first_sector: u64,
    sectors: u64,
}

impl Entry {
    pub fn protects_gpt(&self) -> bool {
        self.kind == 0xee
    }

    pub fn is_plausible(&self) -> bool {
        self.kind != 0 && (self.protects_gpt() || self.sectors > 1)
    }

    fn is_extended(&self) -> bool {
        matches!(self.kind, 0x05 | 0x0f | 0x85)
    }

    fn bytes(&self, base_bytes: u64, sector_bytes: u64) -> Range<u64> {
        let start = base_bytes + self.first_sector * sector_bytes;
        start..start + self.sectors * sector_bytes
    }
}

/// The slots in use, or `None` if `record` is no boot record. As in Linux, a bad boot flag marks
/// a boot sector whose code runs through the slots, and a slot is in use if it has a length.
pub(super) fn entries(record: &[u8]) -> Option<Vec<Entry>> {
    let slots = record.field(446, 64).chunks_exact(16);
    let flags_valid = slots.clone().all(|slot| matches!(slot.byte(0), 0 | 0x80));
    let entries = slots.zip(1..).map(|(bytes, slot)| Entry {
        slot,
        kind: bytes.byte(4),
        first_sector: bytes.le32(8),
        sectors: bytes.le32(12),
    });
    let entries: Vec<_> = entries.filter(|entry| entry.sectors > 0).collect();
    // Linux looks for a GPT's protective entry before it looks at the flags.
    let is_table = flags_valid || entries.iter().any(Entry::protects_gpt);
    (record.holds(510, b"\x55\xaa") && is_table).then_some(entries)
}

/// The one sector size at which the partitions fit the disk and one starts with a signature. An MBR
/// does not record it. Without a signature, a table that only fits small sectors is made for those.
pub(super) fn sector_bytes(disk: &impl ReadAt, size: u64, head: &[u8]) -> Option<u64> {
    const SAMPLE_BYTES: u64 = 128 << 10;
    let primaries = entries(head)?;
    let partitions = |sector: u64| primaries.iter().map(move |entry| entry.bytes(0, sector));
    let has_signature = |bytes: Range<u64>| {
        let mut sample = vec![0; index(SAMPLE_BYTES.min(bytes.end - bytes.start))];
        disk.read_exact_at(&mut sample, bytes.start).is_ok()
            && signature::recognise_in_head(&sample).is_some()
    };
    let mut sizes = SECTOR_SIZES.to_vec();
    sizes.retain(|&sector| partitions(sector).all(|bytes| bytes.end <= size));
    if sizes.len() > 1 {
        sizes.retain(|&sector| partitions(sector).any(has_signature));
    }
    sizes.first().copied().filter(|_| sizes.len() == 1)
}

/// Takes the sector size at which the table is valid and leads to a known signature.
pub(super) fn read(disk: &Window, head: &[u8]) -> Checked<Vec<Partition>> {
    let primaries = entries(head).unwrap_or_default();
    let mut chosen = None;
    let mut fallback = None;
    for sector_bytes in SECTOR_SIZES {
        match settle(read_as(disk, &primaries, sector_bytes)).map_err(Stop::Read)? {
            Ok(partitions) if any_signature(disk, &partitions)? => {
                ensure!(
                    chosen.replace(partitions).is_none(),
                    "the MBR makes sense with both 512-byte and 4096-byte sectors"
                );
            }
            other => fallback = fallback.or(Some(other)),
        }
    }
    (chosen.map(Ok).or(fallback)).unwrap_or(Ok(Vec::new())).map_err(Stop::Doubt)
}

fn any_signature(disk: &Window, partitions: &[Partition]) -> Checked<bool> {
    for partition in partitions {
        let head = read_head(&disk.narrow(&partition.bytes)?)?;
        if !Contents::of(&head).is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn read_as(disk: &Window, primaries: &[Entry], sector_bytes: u64) -> Checked<Vec<Partition>> {
    let (extended, plain): (Vec<_>, Vec<_>) = primaries.iter().partition(|e| e.is_extended());
    let mut partitions: Vec<_> = (plain.iter())
        .map(|entry| Partition { number: Some(entry.slot), bytes: entry.bytes(0, sector_bytes) })
        .collect();
    let mut own: Vec<_> = (extended.iter().map(|entry| entry.bytes(0, sector_bytes))).collect();
    let container = own.first().cloned();
    ensure!(own.len() <= 1, "the MBR has several extended partitions");
    own.push(0..sector_bytes);
    check_layout(disk, &partitions, own)?;
    if let Some(container) = container {
        partitions.extend(logical(disk, &container, sector_bytes)?);
    }
    ensure!(
        partitions.len() <= MAX_PARTITIONS,
        "the disk has more than {MAX_PARTITIONS} partitions"
    );
    Ok(partitions)
}

/// Follows the chain. A partition is placed from its own record, a link from the container.
fn logical(disk: &Window, container: &Range<u64>, sector_bytes: u64) -> Checked<Vec<Partition>> {
    let mut partitions = Vec::new();
    let mut records = Vec::new();
    let mut number = FIRST_LOGICAL;
    let mut next = Some(container.start);
    while let Some(at) = next {
        let record = at..at + sector_bytes;
        ensure!(
            record.end <= container.end
                && records.len() < MAX_PARTITIONS
                && !records.contains(&record),
            "the chain of logical partitions loops, strays or is too long"
        );
        records.push(record);
        let Some(entries) = entries(&disk.read(at, RECORD_BYTES)?) else {
            return doubt("the chain of logical partitions is broken");
        };
        let (links, data): (Vec<_>, Vec<_>) = entries.iter().partition(|e| e.is_extended());
        ensure!(
            links.len() <= 1 && data.len() <= 1,
            "a logical partition's record has too many entries"
        );
        if let Some(entry) = data.first() {
            let bytes = entry.bytes(at, sector_bytes);
            ensure!(
                bytes.end <= container.end,
                "partition {number} runs past the end of the extended partition"
            );
            partitions.push(Partition { number: Some(number), bytes });
            number += 1;
        }
        next = (links.first()).map(|link| link.bytes(container.start, sector_bytes).start);
    }
    check_layout(disk, &partitions, records)?;
    Ok(partitions)
}
