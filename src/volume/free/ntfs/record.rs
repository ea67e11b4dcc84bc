//! A file record, its attributes, and the runs of clusters that those own.

use std::borrow::Cow;
use std::ops::Range;

use super::super::doubt::{Checked, doubt, ensure};
use super::super::fields::{Fields, index};
use super::CHECK;

const FILE_NAME: u64 = 0x30;
pub(super) const VOLUME_INFORMATION: u64 = 0x70;
pub(super) const DATA: u64 = 0x80;
const END: u64 = 0xffff_ffff;
const IN_USE: u64 = 1;
/// A reference to a record has a sequence number above this.
const NUMBER_MASK: u64 = (1 << 48) - 1;
/// Whatever the sector size.
const FIXUP_STRIDE: usize = 512;

/// One that is in use.
pub(super) struct Record<'a> {
    number: u64,
    bytes: Cow<'a, [u8]>,
}

pub(super) struct Attribute<'a> {
    record: u64,
    bytes: &'a [u8],
}

/// The last two bytes of each stride hold a counter, which shows a torn write. This puts the real
/// ones back, and is false if a counter is wrong.
pub(super) fn undo_fixups(bytes: &mut [u8]) -> bool {
    let strides = bytes.len() / FIXUP_STRIDE;
    let fixups = bytes.field(index(bytes.le16(4)), 2 * (strides + 1)).to_vec();
    let Some((counter, originals)) = fixups.as_chunks::<2>().0.split_first() else {
        return false;
    };
    index(bytes.le16(6)) == strides + 1
        && bytes.chunks_exact_mut(FIXUP_STRIDE).zip(originals).all(|(stride, original)| {
            let end = &mut stride[FIXUP_STRIDE - 2..];
            let is_whole = end == counter;
            end.copy_from_slice(original);
            is_whole
        })
}

impl<'a> Record<'a> {
    /// None if the record is unused.
    pub fn parse(number: u64, bytes: &'a mut [u8]) -> Checked<Option<Self>> {
        let has_magic = bytes.starts_with(b"FILE");
        if bytes.le32(0) == 0 || (has_magic && bytes.le16(22) & IN_USE == 0) {
            return Ok(None);
        }
        if !has_magic || !undo_fixups(bytes) {
            return damaged(number);
        }
        let used = bytes.field(0, index(bytes.le32(24)));
        Ok(Some(Self { number, bytes: used.into() }))
    }

    pub fn into_owned(self) -> Record<'static> {
        Record { number: self.number, bytes: self.bytes.into_owned().into() }
    }

    /// Whether it holds attributes for which the record of the MFT itself has no room.
    pub fn extends_mft(&self) -> bool {
        let base = self.bytes.le64(32);
        base != 0 && base & NUMBER_MASK == 0
    }

    pub fn is_same_as(&self, other: &Record) -> bool {
        let first = index(self.bytes.le16(20));
        self.bytes.tail(first) == other.bytes.tail(first)
    }

    pub fn attributes(&self) -> impl Iterator<Item = Checked<Attribute<'_>>> {
        let mut rest = Some(self.bytes.tail(index(self.bytes.le16(20))));
        std::iter::from_fn(move || {
            let bytes = rest.take().filter(|bytes| bytes.le32(0) != END)?;
            let attribute =
                Attribute { record: self.number, bytes: bytes.field(0, index(bytes.le32(4))) };
            if attribute.bytes.len() < if attribute.is_resident() { 24 } else { 64 } {
                return Some(damaged(self.number));
            }
            rest = Some(bytes.tail(attribute.bytes.len()));
            Some(Ok(attribute))
        })
    }

    pub fn find_unnamed(&self, kind: u64) -> Checked<Option<Attribute<'_>>> {
        let is_other = |it: &Attribute| it.bytes.le32(0) != kind || it.bytes.byte(9) != 0;
        self.attributes().find(|found| !found.as_ref().is_ok_and(is_other)).transpose()
    }

    /// The attribute of this kind that has no name, or the first part of it.
    pub fn unnamed(&self, kind: u64) -> Checked<Attribute<'_>> {
        match self.find_unnamed(kind)? {
            Some(found) if found.is_resident() || found.first_cluster() == 0 => Ok(found),
            _ => doubt(format!("file record {} is in too many pieces; {CHECK}", self.number)),
        }
    }
}

impl<'a> Attribute<'a> {
    /// Whether its content is in the record itself.
    pub fn is_resident(&self) -> bool {
        self.bytes.byte(8) == 0
    }

    /// The content of a resident one.
    pub fn value(&self) -> &'a [u8] {
        let length = if self.is_resident() { self.bytes.le32(16) } else { 0 };
        self.bytes.field(index(self.bytes.le16(20)), index(length))
    }

    /// Which cluster of the content this part of it starts with.
    pub fn first_cluster(&self) -> u64 {
        self.bytes.le64(16)
    }

    /// The rest of the content reads as zeros, whatever its clusters hold.
    pub fn written_bytes(&self) -> u64 {
        self.bytes.le64(56)
    }

    /// Whether its clusters hold its content as it is: not compressed, encrypted or sparse.
    pub fn is_plain(&self) -> bool {
        !self.is_resident() && self.bytes.le16(12) == 0
    }

    /// The record of the directory, and the name in UTF-16.
    pub fn file_name(&self) -> Option<(u64, &'a [u8])> {
        let value = Some(self.value()).filter(|_| self.bytes.le32(0) == FILE_NAME)?;
        Some((value.le64(0) & NUMBER_MASK, value.field(66, 2 * index(value.byte(64)))))
    }

    /// The clusters of each run, which lie within the volume's `clusters`. None for a hole.
    pub fn runs(&self, clusters: u64) -> impl Iterator<Item = Checked<Option<Range<u64>>>> {
        let encoded = self.bytes.tail(index(self.bytes.le16(32)));
        let mut rest = Some(encoded).filter(|_| !self.is_resident());
        let mut start: u64 = 0;
        std::iter::from_fn(move || {
            let bytes = rest.take().filter(|bytes| bytes.first() != Some(&0))?;
            Some(next_run(bytes, &mut start, clusters, self.record).map(|(run, later)| {
                rest = Some(later);
                run
            }))
        })
    }
}

/// A byte with two widths, a length, and the distance from the start of the run before.
fn next_run<'a>(
    bytes: &'a [u8],
    start: &mut u64,
    clusters: u64,
    record: u64,
) -> Checked<(Option<Range<u64>>, &'a [u8])> {
    let length_width = index(bytes.byte(0) % 16);
    let distance_width = index(bytes.byte(0) / 16);
    let total = 1 + length_width + distance_width;
    if !(1..=8).contains(&length_width) || distance_width > 8 || bytes.len() < total {
        return damaged(record);
    }
    let (length, distance) = bytes[1..total].split_at(length_width);
    if distance.is_empty() {
        return Ok((None, &bytes[total..]));
    }
    *start = start.wrapping_add_signed(signed(distance));
    let end = start.saturating_add(signed(length).cast_unsigned());
    ensure!(
        *start < end && end <= clusters,
        "file record {record} lies outside the volume; {CHECK}"
    );
    Ok((Some(*start..end), &bytes[total..]))
}

/// A little-endian number of one to eight bytes.
fn signed(bytes: &[u8]) -> i64 {
    let mut wide = [0; 8];
    wide[8 - bytes.len()..].copy_from_slice(bytes);
    i64::from_le_bytes(wide) >> (64 - 8 * bytes.len())
}

fn damaged<T>(record: u64) -> Checked<T> {
    doubt(format!("file record {record} is damaged; {CHECK}"))
}
