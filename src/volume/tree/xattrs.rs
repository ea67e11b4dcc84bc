//! Tells the xattrs that are part of a file from those that its storage keeps for itself.

use serde_bytes::ByteBuf;
use twox_hash::XxHash3_64;

use super::losses::Loss;

/// Names, or starts of names, that are neither read nor written. An SELinux label belongs to the
/// mount and the node. `SGI_ACL` is XFS's second name for an ACL: on another filesystem it would
/// go stale, and could later bring a removed ACL back. The rest identify a file to its servers.
const BOOKKEEPING: [&[u8]; 9] = [
    b"security.selinux",
    b"trusted.SGI_ACL_",
    b"bcachefs_effective.",
    b"trusted.glusterfs.",
    b"trusted.gfid",
    b"trusted.afr.",
    b"trusted.lma",
    b"trusted.link",
    b"trusted.lov",
];
/// Namespaces that tell one type of filesystem how to store a file.
const TUNING: [&[u8]; 5] = [b"btrfs.", b"bcachefs.", b"ceph.", b"lustre.", b"system.advise"];
/// NFSv4 lists these on every file, and they cannot be removed.
const NFS4_ACLS: &[u8] = b"system.nfs4_";
/// The flags of an NFSv4 entry that pass it on to new files and directories.
const NFS4_INHERITED: u32 = 0x1 | 0x2 | 0x8;
const NFS4_ALLOW: u32 = 0;
const NFS4_DENY: u32 = 1;
/// The right to delete the file, which no mode can deny.
const NFS4_DELETE: u32 = 0x1_0000;
pub(super) const NFS4_ACL: &[u8] = b"system.nfs4_acl";
/// One entry, which lets the owner read and write. Setting a mode afterwards adds the rest.
pub(super) const NFS4_OWNER_ONLY: &[u8] =
    b"\0\0\0\x01\0\0\0\0\0\0\0\0\0\x16\x01\x87\0\0\0\x06OWNER@\0\0";

pub(super) fn is_bookkeeping(name: &[u8]) -> bool {
    BOOKKEEPING.iter().any(|start| name.starts_with(start))
}

/// Whether a copy without this xattr lacks anything.
pub(crate) fn is_content(name: &[u8], value: &[u8]) -> bool {
    let only_mirrors_mode = match name.strip_prefix(NFS4_ACLS) {
        Some(b"acl") => nfs4_acl_mirrors_mode(value),
        // The other two start with a word of flags.
        Some(_) => value.get(4..).is_none_or(nfs4_acl_mirrors_mode),
        None => false,
    };
    !only_mirrors_mode && !is_bookkeeping(name)
}

/// Whether a target must lose this xattr if the source does not have it.
pub(super) fn is_removable(name: &[u8]) -> bool {
    !name.starts_with(NFS4_ACLS) && loss_of(name) != Loss::Tuning
}

/// What it counts as when it cannot be kept.
pub(crate) fn loss_of(name: &[u8]) -> Loss {
    if name.starts_with(b"system.posix_acl_") || name.starts_with(NFS4_ACLS) {
        Loss::Acl
    } else if TUNING.iter().any(|start| name.starts_with(start)) {
        Loss::Tuning
    } else {
        Loss::Xattr
    }
}

/// Equal for equal sets of xattrs, in any order and whatever their tuning.
pub(crate) fn xattrs_hash(xattrs: &[(ByteBuf, ByteBuf)]) -> u64 {
    let counted = xattrs
        .iter()
        .filter(|(name, value)| is_content(name, value) && loss_of(name) != Loss::Tuning);
    counted.fold(0, |hash, (name, value)| {
        hash ^ XxHash3_64::oneshot_with_seed(XxHash3_64::oneshot(name), value)
    })
}

/// True if the ACL only allows or denies something to the owner, the group and everyone. It is in
/// the XDR of RFC 7530: a count, and for each entry a type, flags, a mask and a padded name.
fn nfs4_acl_mirrors_mode(mut acl: &[u8]) -> bool {
    fn word(bytes: &mut &[u8]) -> Option<u32> {
        Some(u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?))
    }
    let is_plain = |acl: &mut &[u8]| {
        let [kind, flags, mask, length] = [word(acl)?, word(acl)?, word(acl)?, word(acl)?];
        let padded = acl.split_off(..usize::try_from(length.checked_next_multiple_of(4)?).ok()?)?;
        let name = &padded[..usize::try_from(length).ok()?];
        let is_special = matches!(name, b"OWNER@" | b"GROUP@" | b"EVERYONE@");
        let is_ordinary = kind == NFS4_ALLOW || (kind == NFS4_DENY && mask & NFS4_DELETE == 0);
        Some(is_special && is_ordinary && flags & NFS4_INHERITED == 0)
    };
    let count = word(&mut acl).unwrap_or(0);
    (0..count).all(|_| is_plain(&mut acl) == Some(true)) && acl.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mutations;

    fn nfs4_acl(entries: &[(u32, &str)]) -> Vec<u8> {
        let mut acl = u32::try_from(entries.len()).unwrap().to_be_bytes().to_vec();
        for (flags, name) in entries {
            let words = [0, *flags, 0x0012_0081, name.len().try_into().unwrap()];
            acl.extend(words.into_iter().flat_map(u32::to_be_bytes).chain(name.bytes()));
            acl.resize(acl.len().next_multiple_of(4), 0);
        }
        acl
    }

    #[test]
    fn an_nfs4_acl_is_content_only_if_it_says_more_than_the_mode() {
        let plain = nfs4_acl(&[(0, "OWNER@"), (0x40, "GROUP@"), (0, "EVERYONE@")]);
        assert!(!is_content(b"system.nfs4_acl", &plain));
        assert!(!is_content(b"system.nfs4_dacl", &[&[0; 4], &plain[..]].concat()));
        assert!(is_content(b"user.acl", &plain));
        assert!(!is_content(NFS4_ACL, NFS4_OWNER_ONLY));
        let mut denies_deleting = NFS4_OWNER_ONLY.to_vec();
        denies_deleting[7] = 1;
        denies_deleting[13] = 1;
        assert!(is_content(NFS4_ACL, &denies_deleting));
        assert!(is_content(b"system.nfs4_acl", &nfs4_acl(&[(0x3, "OWNER@")])));
        let named = nfs4_acl(&[(0, "OWNER@"), (0, "1001"), (0, "EVERYONE@")]);
        for acl in mutations(&named).filter(|acl| memchr::memmem::find(acl, b"1001").is_some()) {
            assert!(is_content(b"system.nfs4_acl", &acl), "{acl:?}");
        }
    }
}
