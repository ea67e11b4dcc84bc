//! What extended headers say about the next member, and the maps of sparse files.

use std::{io::Read, ops::Range};

use super::{
    fill_exactly, malformed,
    number::decimal,
    records::{self, Records},
};
use crate::error::Result;

/// Two million runs, in 32 MiB.
const MAX_MAP_NUMBERS: usize = 4 << 20;

#[derive(Default, PartialEq)]
pub(super) struct Extensions {
    /// GNU's long names are here too, as `path` and `linkpath`.
    pub(super) records: Records,
    /// The content of each Solaris ACL member.
    pub(super) solaris_acls: Vec<Vec<u8>>,
    pub(super) sparse_path: Option<Vec<u8>>,
    pub(super) sparse_size: Option<u64>,
    pub(super) map: SparseMap,
    pub(super) map_in_content: bool,
}

impl Extensions {
    pub(super) fn add_records(&mut self, header: &[u8]) -> Result<()> {
        records::for_each(header, |keyword, value| self.add(keyword, value))
    }

    fn add(&mut self, keyword: &[u8], value: &[u8]) -> Result<()> {
        self.records.set(keyword, value)?;
        match keyword {
            _ if value.is_empty() => {}
            b"GNU.sparse.name" => self.sparse_path = Some(value.to_vec()),
            b"GNU.sparse.size" | b"GNU.sparse.realsize" => self.sparse_size = Some(decimal(value)?),
            b"GNU.sparse.major" if decimal(value)? > 1 => {
                return Err(malformed("a sparse file has an unknown format"));
            }
            b"GNU.sparse.major" => self.map_in_content = value == b"1",
            b"GNU.sparse.offset" | b"GNU.sparse.numbytes" | b"GNU.sparse.map" => {
                value
                    .split(|&byte| byte == b',')
                    .try_for_each(|digits| self.map.push(decimal(digits)?))?;
            }
            _ => {}
        }
        Ok(())
    }
}

/// Offsets and lengths, in turn.
#[derive(Default, PartialEq)]
pub(super) struct SparseMap(Vec<u64>);

impl SparseMap {
    pub(super) fn push(&mut self, number: u64) -> Result<()> {
        if self.0.len() == MAX_MAP_NUMBERS {
            return Err(malformed("a sparse file has over two million pieces"));
        }
        self.0.push(number);
        Ok(())
    }

    /// A count of pairs and then the pairs, a number to a line, padded to whole records.
    pub(super) fn read_from(&mut self, content: &mut dyn Read) -> Result<()> {
        let mut record = [0; 512];
        let mut digits = Vec::new();
        let mut wanted = None;
        loop {
            fill_exactly(content, &mut record)?;
            for byte in record {
                if byte != b'\n' && digits.len() <= 20 {
                    digits.push(byte);
                    continue;
                }
                match (wanted, decimal(&std::mem::take(&mut digits))?) {
                    (None, pairs) => wanted = Some(pairs.saturating_mul(2)),
                    (Some(_), number) => self.push(number)?,
                }
                if wanted == Some(self.0.len() as u64) {
                    return Ok(());
                }
            }
        }
    }

    pub(super) fn into_runs(self, size: u64, stored: u64) -> Result<Vec<Range<u64>>> {
        let wrong = || malformed("a sparse map does not fit its file");
        let (pairs, odd) = self.0.as_chunks();
        let mut runs = Vec::new();
        let mut reached = 0;
        let mut total = 0;
        for &[offset, length] in pairs {
            reached = offset
                .checked_add(length)
                .filter(|&end| reached <= offset && end <= size)
                .ok_or_else(wrong)?;
            total += length;
            runs.extend((length > 0).then_some(offset..reached));
        }
        (odd.is_empty() && total == stored && i64::try_from(size).is_ok())
            .then_some(runs)
            .ok_or_else(wrong)
    }
}
