//! Works out a member's metadata from its header and its extended headers.

use ::tar::Header;

use super::{
    acl::{self, PosixAcl},
    extensions::Extensions,
    malformed, number,
    records::{Records, SCHILY_ACL},
    xattrs::{self, Xattrs},
};
use crate::{
    error::Result,
    volume::tree::{InodeFlags, MAX_XATTRS, Metadata, Time},
};

const ACCESS_ACL: &[u8] = b"system.posix_acl_access";
const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";
/// Where the two fields of a device's number start in a header.
const MAJOR_OFFSET: usize = 329;
const MINOR_OFFSET: usize = 337;

/// Gives the metadata, and whether the member has an ACL that is not in it.
pub(super) fn read(
    header: &Header,
    extensions: &Extensions,
    flag_bits: u32,
) -> Result<(Metadata, bool)> {
    let records = &extensions.records;
    let fields = header.as_old();
    let mut mode = header.mode().map_err(|_| malformed("a mode is not a number"))? & 0o7777;
    let mut xattrs = xattrs::collect(records)?;
    let has_lost_acl = !convert_acls(records, &mut mode, &mut xattrs)
        || !extensions.solaris_acls.iter().all(|content| acl::solaris_mirrors(content, mode));
    if xattrs.len() > MAX_XATTRS {
        return Err(malformed("a member has too many xattrs"));
    }
    let modified = match time(records, "mtime")? {
        Some(time) => time,
        None => (field(&fields.mtime, "a time")?, 0),
    };
    let metadata = Metadata {
        mode,
        user: owner(records.number("uid")?, &fields.uid)?,
        group: owner(records.number("gid")?, &fields.gid)?,
        accessed: time(records, "atime")?.or_else(|| gnu_accessed(header)).unwrap_or(modified),
        modified,
        xattrs: xattrs.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
        flags: InodeFlags { bits: flag_bits, project: 0 },
    };
    Ok((metadata, has_lost_acl))
}

/// The major and minor numbers of a device node.
pub(super) fn device(header: &Header, records: &Records) -> Result<(u32, u32)> {
    let part = |name: &str, offset: usize| {
        let star = records.number(&format!("SCHILY.{name}"))?;
        let number = match star.or(records.number(&format!("SUN.{name}"))?) {
            Some(number) => number.try_into(),
            None => field(&header.as_bytes()[offset..][..8], "a device")?.try_into(),
        };
        number.map_err(|_| malformed("a device's number is out of range"))
    };
    Ok((part("devmajor", MAJOR_OFFSET)?, part("devminor", MINOR_OFFSET)?))
}

/// Turns the ACLs in text form into xattrs. False if that leaves any out.
fn convert_acls(records: &Records, mode: &mut u32, xattrs: &mut Xattrs) -> bool {
    let mut is_complete = true;
    for (kind, text) in records.family(SCHILY_ACL).filter(|(_, text)| !text.is_empty()) {
        is_complete &= match (kind, PosixAcl::parse(text)) {
            // With --xattrs, GNU tar also stores the binary form, which has every id.
            (b"access", _) if xattrs.contains_key(ACCESS_ACL) => true,
            (b"default", _) if xattrs.contains_key(DEFAULT_ACL) => true,
            (b"access", Some(acl)) => {
                // In a header from libarchive, the group bits are not the ACL's mask. Setting that
                // mode would change the mask.
                *mode = *mode & !0o777 | acl.mode();
                if !acl.is_minimal() {
                    xattrs.insert(ACCESS_ACL.to_vec(), acl.to_xattr());
                }
                true
            }
            (b"default", Some(acl)) => {
                xattrs.insert(DEFAULT_ACL.to_vec(), acl.to_xattr());
                true
            }
            (b"ace", _) => acl::nfs4_mirrors(text, *mode),
            // star names the kind of ACL that the other records hold.
            (b"type", _) => true,
            _ => false,
        };
    }
    is_complete
}

/// An id that Linux cannot hold becomes `u32::MAX`, which the target counts as an owner not kept.
fn owner(extended: Option<u64>, bytes: &[u8]) -> Result<u32> {
    let id = match extended {
        Some(id) => id.try_into(),
        None => field(bytes, "an owner")?.try_into(),
    };
    Ok(id.unwrap_or(u32::MAX))
}

fn time(records: &Records, keyword: &str) -> Result<Option<Time>> {
    let parse = |text| number::time(text).ok_or_else(|| malformed("a time is not a number"));
    records.get(keyword).map(parse).transpose()
}

/// GNU tar fills this field only in incremental archives, and old versions of Go put part of the
/// path in it.
fn gnu_accessed(header: &Header) -> Option<Time> {
    let seconds = number::field(&header.as_gnu()?.atime)?;
    (seconds != 0).then_some((seconds, 0))
}

fn field(bytes: &[u8], what: &str) -> Result<i64> {
    number::field(bytes).ok_or_else(|| malformed(&format!("{what} is not a number")))
}
