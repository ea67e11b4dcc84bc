//! The label of a physical volume, and the areas in which it keeps its volume group's metadata.

use std::ops::Range;

use super::super::checksum::lvm_crc;
use super::super::doubt::{Checked, doubt, ensure};
use super::super::fields::{Fields, index};
use super::super::window::{MAX_READ_BYTES, Window};
use super::CHECK;

const SECTOR_BYTES: u64 = 512;
/// The label is in one of the first sectors.
const LABEL_SECTORS: u64 = 4;
const AREA_MAGIC: &[u8] = b" LVM2 x[5A%r0N*>\x01\0\0\0";
const IGNORED: u64 = 1;

pub(super) struct Label {
    pub uuid: Vec<u8>,
    extents_offset: u64,
    metadata_areas: Vec<Range<u64>>,
    boot_loader_areas: Vec<Range<u64>>,
}

impl Label {
    pub fn parse(head: &[u8]) -> Checked<Self> {
        let sectors = (0..LABEL_SECTORS).zip(head.chunks_exact(index(SECTOR_BYTES)));
        let mut labels = sectors.filter(|(_, sector)| sector.starts_with(b"LABELONE"));
        let (Some((number, sector)), None) = (labels.next(), labels.next()) else {
            return doubt("the physical volume is of LVM1, or has two labels");
        };
        let header = sector.tail(index(sector.le32(20)));
        let (data_areas, rest) = areas(header.tail(40));
        let (metadata_areas, extension) = areas(rest);
        ensure!(
            sector.le64(8) == number
                && sector.le32(16) == lvm_crc(sector.tail(20))
                && sector.holds(24, b"LVM2 001")
                && data_areas.len() == 1,
            "the label of the physical volume is damaged; run `pvck`"
        );
        let has_extension = extension.le32(0) != 0;
        Ok(Self {
            uuid: header.field(0, 32).to_vec(),
            extents_offset: data_areas[0].start,
            metadata_areas,
            boot_loader_areas: if has_extension { areas(extension.tail(8)).0 } else { Vec::new() },
        })
    }

    /// The current text, on which all of its areas agree. None if it keeps none.
    pub fn read_metadata(&self, window: &Window) -> Checked<Option<Vec<u8>>> {
        let mut agreed = None;
        for area in &self.metadata_areas {
            let Some(text) = read_area(window, area)? else { continue };
            ensure!(
                *agreed.get_or_insert_with(|| text.clone()) == text,
                "the copies of the volume group's metadata disagree; {CHECK}"
            );
        }
        Ok(agreed)
    }

    /// `extents` are the bytes that the volume group says to be this one's.
    pub fn check_extents(&self, extents: &Range<u64>, size_bytes: u64) -> Checked<()> {
        ensure!(extents.end <= size_bytes, "the physical volume is larger than its partition");
        let mut own = self.metadata_areas.iter().chain(&self.boot_loader_areas);
        ensure!(
            extents.start == self.extents_offset
                && extents.start >= LABEL_SECTORS * SECTOR_BYTES
                && own.all(|area| area.end <= extents.start || area.start >= extents.end),
            "the label and the metadata disagree on where the extents are; run `pvck`"
        );
        Ok(())
    }
}

/// A list of offsets and lengths that ends with an offset of 0, and what follows it.
fn areas(bytes: &[u8]) -> (Vec<Range<u64>>, &[u8]) {
    let entries = bytes.chunks_exact(16).take_while(|entry| entry.le64(0) != 0);
    let areas: Vec<Range<u64>> =
        entries.map(|entry| entry.le64(0)..entry.le64(0).saturating_add(entry.le64(8))).collect();
    let rest = bytes.tail(16 * (areas.len() + 1));
    (areas, rest)
}

/// An area is a header, and then a ring of texts. None if LVM ignores it.
fn read_area(window: &Window, area: &Range<u64>) -> Checked<Option<Vec<u8>>> {
    let header = window.read(area.start, SECTOR_BYTES)?;
    let area_bytes = header.le64(32);
    ensure!(
        header.le32(0) == lvm_crc(header.tail(4))
            && header.holds(4, AREA_MAGIC)
            && header.le64(24) == area.start
            && area_bytes == area.end - area.start
            && area.end <= window.size_bytes(),
        "the header of a metadata area is damaged; run `pvck`"
    );
    let (offset, length, checksum) = (header.le64(40), header.le64(48), header.le32(56));
    if header.le32(60) & IGNORED != 0 {
        return Ok(None);
    }
    ensure!(header.le64(64) == 0, "a change to the volume group is under way; {CHECK}");
    ensure!(length > 0, "the physical volume is in no volume group");
    ensure!(length <= MAX_READ_BYTES, "the volume group's metadata is longer than 512 KiB");
    ensure!(offset < area_bytes, "the header of a metadata area is damaged; run `pvck`");
    let before_wrap = length.min(area_bytes - offset);
    let mut text = window.read(area.start + offset, before_wrap)?;
    text.extend(window.read(area.start + SECTOR_BYTES, length - before_wrap)?);
    ensure!(
        lvm_crc(&text) == checksum,
        "the volume group's metadata has a bad checksum; run `pvck`"
    );
    Ok(Some(text))
}
