//! What can be relied on in each type of filesystem. An unknown type gets the safe answers.

use std::{fs::File, sync::LazyLock};

/// `syncfs` has reported failed writes only since this version of Linux.
const SYNCFS_REPORTS_ERRORS: (u32, u32) = (5, 8);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Filesystem {
    /// ext2, ext3, ext4 and tmpfs, where a file has blocks of its own.
    Plain,
    Xfs,
    /// Btrfs and F2FS, which pack small files and can be told to compress.
    Packing,
    /// ZFS and bcachefs, which often compress without being told.
    Compressing,
    /// overlayfs, SquashFS and EROFS, whose own size says little about their files.
    Layered,
    /// NFS, SMB, Ceph, FUSE and anything unknown: another machine or program has the data.
    Remote,
}

impl Filesystem {
    pub(crate) fn of(file: &File) -> Self {
        match type_number(file) {
            Ok(0xef53 | 0x0102_1994) => Self::Plain,
            Ok(0x5846_5342) => Self::Xfs,
            Ok(0x9123_683e | 0xf2f5_2010) => Self::Packing,
            Ok(0x2fc1_2fc1 | 0xca45_1a4e) => Self::Compressing,
            Ok(0x794c_7630 | 0x7371_7368 | 0xe0f5_e1e2) => Self::Layered,
            _ => Self::Remote,
        }
    }

    /// Whether one `syncfs` makes every file durable and reports every failed write. The kernel
    /// does not pass that call on to a FUSE daemon or an SMB server.
    pub(crate) fn syncs_as_a_whole(self) -> bool {
        static KERNEL: LazyLock<Option<(u32, u32)>> = LazyLock::new(|| {
            kernel_version(&nix::sys::utsname::uname().ok()?.release().to_string_lossy())
        });
        matches!(self, Self::Plain | Self::Xfs | Self::Packing)
            && *KERNEL >= Some(SYNCFS_REPORTS_ERRORS)
    }

    /// Whether this kernel sets its files' ctimes at every change, by its own clock.
    pub(crate) fn keeps_own_times(self) -> bool {
        matches!(self, Self::Plain | Self::Xfs | Self::Packing)
    }

    /// Whether each file takes whole blocks and one of a counted number of inodes.
    pub(crate) fn allocates_plainly(self) -> bool {
        matches!(self, Self::Plain | Self::Xfs)
    }

    /// Whether a copy of its files may take more space than it has in use.
    pub(crate) fn shares_or_compresses(self) -> bool {
        !matches!(self, Self::Plain | Self::Remote)
    }
}

pub(crate) fn is_smb(file: &File) -> bool {
    matches!(type_number(file), Ok(0xff53_4d42 | 0xfe53_4d42))
}

/// Only the low 32 bits count: the field is signed, and its width differs between CPUs.
fn type_number(file: &File) -> rustix::io::Result<i128> {
    rustix::fs::fstatfs(file).map(|found| i128::from(found.f_type) & 0xffff_ffff)
}

fn kernel_version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|character: char| !character.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kernel_known_to_be_new_enough_is_trusted_with_syncfs() {
        for (release, trusted) in [
            ("4.18.0-553.el8_10.x86_64", false),
            ("5.4.0", false),
            ("5.8-rc1", true),
            ("5.14.0-427.el9", true),
            ("10.1", true),
            ("custom", false),
        ] {
            assert_eq!(kernel_version(release) >= Some(SYNCFS_REPORTS_ERRORS), trusted);
        }
    }
}
