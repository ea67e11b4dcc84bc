//! PAX records: keywords and values that override or add to a header's fields.

use std::collections::BTreeMap;

use super::{malformed, number::decimal};
use crate::{error::Result, volume::tree::MAX_XATTRS};

pub(super) const SCHILY_XATTR: &[u8] = b"SCHILY.xattr.";
pub(super) const LIBARCHIVE_XATTR: &[u8] = b"LIBARCHIVE.xattr.";
pub(super) const SCHILY_ACL: &[u8] = b"SCHILY.acl.";
/// The other keywords that matter. Those left out are comments, the names of owners whose ids are
/// there too, and what no program can set, such as `ctime` and inode numbers.
const KEYWORDS: &[&[u8]] = &[
    b"path",
    b"linkpath",
    b"size",
    b"uid",
    b"gid",
    b"mtime",
    b"atime",
    b"SCHILY.devmajor",
    b"SCHILY.devminor",
    b"SUN.devmajor",
    b"SUN.devminor",
    b"SCHILY.fflags",
    b"RHT.security.selinux",
];
/// libarchive writes each xattr twice.
const MAX_RECORDS: usize = 2 * MAX_XATTRS + 32;

/// The latest value of each keyword that matters.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Records(BTreeMap<Vec<u8>, Vec<u8>>);

impl Records {
    pub(super) fn set(&mut self, keyword: &[u8], value: &[u8]) -> Result<()> {
        let families = [SCHILY_XATTR, LIBARCHIVE_XATTR, SCHILY_ACL];
        if KEYWORDS.contains(&keyword) || families.iter().any(|family| keyword.starts_with(family))
        {
            self.0.insert(keyword.to_vec(), value.to_vec());
        }
        if self.0.len() > MAX_RECORDS {
            return Err(malformed("a member has too many xattrs"));
        }
        Ok(())
    }

    /// Adds the global records that a member's own do not override.
    pub(super) fn inherit(&mut self, global: &Self) {
        for (keyword, value) in &global.0 {
            self.0.entry(keyword.clone()).or_insert_with(|| value.clone());
        }
    }

    /// An empty value cancels a global record, so that the header's field counts again.
    pub(super) fn get(&self, keyword: &str) -> Option<&[u8]> {
        self.0.get(keyword.as_bytes()).map(Vec::as_slice).filter(|value| !value.is_empty())
    }

    pub(super) fn number(&self, keyword: &str) -> Result<Option<u64>> {
        self.get(keyword).map(decimal).transpose()
    }

    /// The rest of each keyword that starts with `prefix`, and its value.
    pub(super) fn family(&self, prefix: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0.iter().filter_map(move |(keyword, value)| {
            keyword.strip_prefix(prefix).map(|name| (name, value.as_slice()))
        })
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.0.iter().map(|(keyword, value)| keyword.len() + value.len()).sum()
    }
}

/// Splits an extended header. Each record is `LENGTH KEYWORD=VALUE\n`, and a value may hold any
/// byte.
pub(super) fn for_each(
    mut header: &[u8],
    mut take: impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<()> {
    let broken = || malformed("a PAX record is broken");
    while !header.is_empty() {
        let (record, rest) = first_record(header).ok_or_else(broken)?;
        let (keyword, value) = split_once(record, b'=').ok_or_else(broken)?;
        take(keyword, value)?;
        header = rest;
    }
    Ok(())
}

fn first_record(header: &[u8]) -> Option<(&[u8], &[u8])> {
    let (digits, _) = split_once(header, b' ')?;
    let (record, rest) = header.split_at_checked(decimal(digits).ok()?.try_into().ok()?)?;
    Some((record.get(digits.len() + 1..)?.strip_suffix(b"\n")?, rest))
}

fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = bytes.iter().position(|&byte| byte == separator)?;
    Some((&bytes[..at], &bytes[at + 1..]))
}
