//! What extended headers say about the next member, and the maps of sparse files.

use std::{io::Read, ops::Range};

use serde_bytes::ByteBuf;

use super::{fill_exactly, malformed};
use crate::{
    error::Result,
    volume::tree::{MAX_XATTRS, Time},
};

/// Two million runs, in 32 MiB.
const MAX_MAP_NUMBERS: usize = 4 << 20;

#[derive(Default, PartialEq)]
pub(super) struct Extensions {
    pub(super) path: Option<Vec<u8>>,
    pub(super) link: Option<Vec<u8>>,
    pub(super) size: Option<u64>,
    pub(super) user: Option<u64>,
    pub(super) group: Option<u64>,
    pub(super) modified: Option<Time>,
    pub(super) xattrs: Vec<(ByteBuf, ByteBuf)>,
    pub(super) has_acl: bool,
    pub(super) sparse_path: Option<Vec<u8>>,
    pub(super) sparse_size: Option<u64>,
    pub(super) map: SparseMap,
    pub(super) map_in_content: bool,
}

impl Extensions {
    /// Each is `LENGTH KEY=VALUE\n`, and a value may hold any byte.
    pub(super) fn add_records(&mut self, mut records: &[u8]) -> Result<()> {
        while !records.is_empty() {
            let split = || {
                let (digits, _) = split_once(records, b' ')?;
                let (record, rest) =
                    records.split_at_checked(number(digits).ok()?.try_into().ok()?)?;
                Some((
                    split_once(record.get(digits.len() + 1..)?.strip_suffix(b"\n")?, b'=')?,
                    rest,
                ))
            };
            let ((key, value), rest) =
                split().ok_or_else(|| malformed("a PAX record is broken"))?;
            self.add(key, value)?;
            records = rest;
        }
        Ok(())
    }

    fn add(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        if let Some(name) = key.strip_prefix(b"SCHILY.xattr.") {
            if self.xattrs.len() == MAX_XATTRS {
                return Err(malformed("a member has too many xattrs"));
            }
            self.xattrs.push((name.to_vec().into(), value.to_vec().into()));
        }
        match key {
            _ if value.is_empty() => {}
            b"path" => self.path = Some(value.to_vec()),
            b"linkpath" => self.link = Some(value.to_vec()),
            b"size" => self.size = Some(number(value)?),
            b"uid" => self.user = Some(number(value)?),
            b"gid" => self.group = Some(number(value)?),
            b"mtime" => self.modified = time(value),
            b"SCHILY.acl.access" | b"SCHILY.acl.default" => self.has_acl = true,
            b"GNU.sparse.name" => self.sparse_path = Some(value.to_vec()),
            b"GNU.sparse.size" | b"GNU.sparse.realsize" => self.sparse_size = Some(number(value)?),
            b"GNU.sparse.major" if number(value)? > 1 => {
                return Err(malformed("a sparse file has an unknown format"));
            }
            b"GNU.sparse.major" => self.map_in_content = value == b"1",
            b"GNU.sparse.offset" | b"GNU.sparse.numbytes" | b"GNU.sparse.map" => {
                value
                    .split(|&byte| byte == b',')
                    .try_for_each(|digits| self.map.push(number(digits)?))?;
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
                match (wanted, number(&std::mem::take(&mut digits))?) {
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

fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = bytes.iter().position(|&byte| byte == separator)?;
    Some((&bytes[..at], &bytes[at + 1..]))
}

fn number(digits: &[u8]) -> Result<u64> {
    str::from_utf8(digits)
        .ok()
        .and_then(|digits| digits.parse().ok())
        .ok_or_else(|| malformed("an extended header has a bad number"))
}

fn time(text: &[u8]) -> Option<Time> {
    let text = str::from_utf8(text).ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let (seconds, nanoseconds): Time =
        (whole.parse().ok()?, format!("{fraction:0<9.9}").parse().ok()?);
    match whole.starts_with('-') && nanoseconds > 0 {
        true => Some((seconds.checked_sub(1)?, 1_000_000_000 - nanoseconds)),
        false => Some((seconds, nanoseconds)),
    }
}
