//! Reads the parts of a device where signatures lie, and finds the signatures in them.

use std::ops::Range;

use super::{
    fields::{Fields, index},
    formats::FORMATS,
    mark::{Format, Mark, Proof, Record},
};

/// Nearly all formats have a signature within so many bytes of the start.
const HEAD_BYTES: u64 = 256 << 10;
/// The checks of records past the head look no further into them.
const RECORD_BYTES: u64 = 1024;
/// On slow storage, reading through a gap this small costs less than another request.
const MAX_GAP_BYTES: u64 = 160 << 10;
const MAX_READ_BYTES: u64 = 512 << 10;

/// A format's signature, found on a device.
pub(in crate::volume) struct Signature {
    pub format: &'static Format,
    pub offset: u64,
    /// False if it could just as well be part of a file in some other filesystem.
    pub is_conclusive: bool,
}

/// Parts of a device. All of them together take at most ten reads and 1.5 MiB.
pub(in crate::volume) struct Sample {
    device_bytes: Option<u64>,
    head: Vec<u8>,
    /// The other parts with their offsets, in order.
    rest: Vec<(u64, Vec<u8>)>,
}

impl Sample {
    /// Takes the first bytes of a device whose size is unknown.
    pub(super) fn of_head(head: &[u8]) -> Self {
        Self { device_bytes: None, head: head.to_vec(), rest: Vec::new() }
    }

    /// Makes one request. `read` takes an offset and a length.
    pub fn read_head<E>(
        device_bytes: u64,
        read: impl FnOnce(u64, u64) -> Result<Vec<u8>, E>,
    ) -> Result<Self, E> {
        let head = read(0, device_bytes.min(HEAD_BYTES))?;
        Ok(Self { device_bytes: Some(device_bytes), head, rest: Vec::new() })
    }

    /// Adds every other place where a signature can lie.
    pub fn read_rest<E>(
        &mut self,
        mut read: impl FnMut(u64, u64) -> Result<Vec<u8>, E>,
    ) -> Result<(), E> {
        for range in self.requests() {
            self.rest.push((range.start, read(range.start, range.end - range.start)?));
        }
        Ok(())
    }

    pub fn head(&self) -> &[u8] {
        &self.head
    }

    /// The signatures in what has been read, in the order of the table.
    pub fn signatures(&self) -> Vec<Signature> {
        let mut found = Vec::new();
        for format in FORMATS {
            for mark in format.marks {
                let records = self.matching_records(mark);
                found.extend(records.iter().map(|record| Signature {
                    format,
                    offset: record.offset,
                    is_conclusive: match mark.proof {
                        Proof::Match => true,
                        Proof::Passes(check) => check(record),
                        Proof::Count(least) => records.len() >= least,
                        Proof::Impossible => false,
                    },
                }));
            }
        }
        found
    }

    fn matching_records(&self, mark: &Mark) -> Vec<Record<'_>> {
        let device_bytes = self.device_bytes;
        (mark.places(device_bytes))
            .map(|offset| Record { bytes: self.bytes_from(offset), offset, device_bytes })
            .filter(|record| mark.matches(record))
            .collect()
    }

    /// Parts can overlap. Of those that hold `offset`, the last reaches farthest.
    fn bytes_from(&self, offset: u64) -> &[u8] {
        match self.rest.iter().rfind(|(start, _)| *start <= offset) {
            Some((start, bytes)) => bytes.tail(index(offset - start)),
            None => self.head.tail(index(offset)),
        }
    }

    fn requests(&self) -> Vec<Range<u64>> {
        let size = self.device_bytes.unwrap_or(0);
        let mut records: Vec<_> = (FORMATS.iter().flat_map(|format| format.marks))
            .flat_map(|mark| mark.places(self.device_bytes))
            .map(|offset| offset..offset.saturating_add(RECORD_BYTES).min(size))
            .filter(|record| !record.is_empty() && record.end > self.head.len() as u64)
            .collect();
        records.sort_unstable_by_key(|record| record.start);
        let mut requests: Vec<Range<u64>> = Vec::new();
        for record in records {
            match requests.last_mut() {
                Some(last)
                    if record.start.saturating_sub(last.end) <= MAX_GAP_BYTES
                        && record.end - last.start <= MAX_READ_BYTES =>
                {
                    last.end = record.end;
                }
                _ => requests.push(record),
            }
        }
        requests
    }
}
