//! Reads and applies the owner, mode, times, xattrs and flags of one inode.

use std::{fs::File, os::fd::AsRawFd, path::Path};

use rustix::{
    fs::{self, AtFlags, CWD, Gid, Mode, Timespec, Timestamps, Uid, XattrFlags},
    io::Errno,
};
use serde_bytes::ByteBuf;

use super::{
    entry::{MAX_XATTRS, Metadata, Time, modified},
    flags::InodeFlags,
    losses::{Loss, Losses, tolerate},
    xattrs::{NFS4_ACL, NFS4_OWNER_ONLY, is_bookkeeping, is_content, is_removable, loss_of},
};
use crate::{
    error::{Error, Result, errno, failure},
    text::quoted,
    volume::disk::{Call, Disk},
};

/// For all the names and values of one entry.
const MAX_XATTR_BYTES: usize = 256 << 10;
/// The kernel's limit for one value, and for the list of names.
const KERNEL_XATTR_BYTES: usize = 64 << 10;
/// So many bytes of xattrs fit in ext4's smallest block, beside a label.
const SURELY_FITS_BYTES: usize = 800;
const SET_USER: u32 = 0o4000;
const SET_GROUP: u32 = 0o2000;
/// The steps, in nanoseconds, in which filesystems keep times: SMB and NTFS; many FUSE daemons
/// (two); exFAT; ext4 with small inodes; and FAT.
const TIME_STEPS: [i128; 6] = [100, 1000, 1_000_000, 10_000_000, 1_000_000_000, 2_000_000_000];

/// An inode, held by a descriptor so that it cannot be swapped for a link.
#[derive(Clone, Copy)]
pub(crate) enum Inode<'a> {
    /// An open file or directory.
    Open(&'a File),
    /// An `O_PATH` descriptor of a FIFO, socket or device, which most calls reach through /proc.
    Special(&'a File),
    /// The same for a symbolic link, which has no mode.
    Symlink(&'a File),
}

/// What an inode may have before it is given its metadata.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Before {
    Anything,
    /// Neither an xattr nor a flag, so there is no need to look for any.
    Bare,
}

impl<'a> Inode<'a> {
    /// Whether an open directory has nothing that new entries could inherit.
    pub(crate) fn is_bare(self) -> bool {
        self.xattr_names().is_ok_and(|names| names.is_empty())
            && InodeFlags::read(self.file())
                .is_ok_and(|flags| flags.is_none_or(|own| own.bits == 0))
    }

    /// Those that a copy must have. `path` is for messages.
    pub(crate) fn read_xattrs(self, path: &Path) -> Result<Vec<(ByteBuf, ByteBuf)>> {
        let too_many = || {
            failure!(
                Refused,
                "{} has too many xattrs: the most is {MAX_XATTRS}, with {KERNEL_XATTR_BYTES} bytes \
                 of names and {MAX_XATTR_BYTES} in all; remove some, or leave it out with --exclude",
                quoted(path)
            )
        };
        let fail = |cause| match cause {
            Errno::TOOBIG | Errno::RANGE => too_many(),
            _ => Error::storage(format_args!("read the xattrs of {}", quoted(path)), cause),
        };
        let mut xattrs = Vec::new();
        let mut total = 0;
        for name in self.xattr_names().map_err(fail)? {
            match self.xattr(&name) {
                Ok(value) if is_content(&name, &value) => {
                    total += name.len() + value.len();
                    xattrs.push((name.into(), value.into()));
                }
                // NFS lists its ACLs even on kinds of file that cannot have one.
                Ok(_) | Err(Errno::NODATA | Errno::OPNOTSUPP) => {}
                Err(cause) => return Err(fail(cause)),
            }
            if total > MAX_XATTR_BYTES || xattrs.len() > MAX_XATTRS {
                return Err(too_many());
            }
        }
        Ok(xattrs)
    }

    /// Gives what could not be kept. `path` is for messages.
    pub(crate) fn apply(
        self,
        wanted: &Metadata,
        before: Before,
        disk: &dyn Disk,
        path: &Path,
    ) -> Result<Losses> {
        self.try_apply(wanted, before, disk).map_err(|cause| {
            Error::storage(format_args!("set the metadata of {}", quoted(path)), cause)
        })
    }

    pub(crate) fn set_mode(self, mode: u32) -> rustix::io::Result<()> {
        match self {
            Self::Open(file) => fs::fchmod(file, Mode::from_raw_mode(mode)),
            Self::Special(_) => fs::chmod(self.proc_path(), Mode::from_raw_mode(mode)),
            Self::Symlink(_) => Ok(()),
        }
    }

    /// The order matters: a new owner clears special bits, and xattrs need write permission.
    fn try_apply(
        self,
        wanted: &Metadata,
        before: Before,
        disk: &dyn Disk,
    ) -> rustix::io::Result<Losses> {
        let mut losses = Losses::new();
        let mut now = fs::fstat(self.file())?;
        if (now.st_uid, now.st_gid) != (wanted.user, wanted.group) {
            let both = self.set_owner(Some(wanted.user), wanted.group, disk);
            if !tolerate(both, Loss::Owner, &mut losses)? {
                tolerate(self.set_owner(None, wanted.group, disk), Loss::Owner, &mut losses)?;
            }
            now = fs::fstat(self.file())?;
        }
        let is_bare = before == Before::Bare;
        let stays_bare = is_bare && wanted.xattrs.is_empty();
        if !stays_bare && self.replace_xattrs(wanted, now.st_mode, disk, &mut losses)? {
            now = fs::fstat(self.file())?;
        }
        // A set-id bit under another owner would hand out that owner's rights.
        let mut mode = wanted.mode & 0o7777;
        if !fs::FileType::from_raw_mode(now.st_mode).is_dir() {
            mode &= if now.st_uid == wanted.user { !0 } else { !SET_USER };
            mode &= if now.st_gid == wanted.group { !0 } else { !SET_GROUP };
        }
        if now.st_mode & 0o7777 != mode {
            tolerate(self.set_mode(mode), Loss::Mode, &mut losses)?;
        }
        match self {
            Self::Open(file) if !is_bare || wanted.flags.bits != 0 => {
                wanted.flags.apply(file, &mut losses)?
            }
            _ => losses.extend(wanted.flags.losses(0)),
        }
        tolerate(self.set_times(wanted), Loss::Time, &mut losses)?;
        // Some filesystems accept a change and ignore it.
        let now = fs::fstat(self.file())?;
        let has_mode = !matches!(self, Self::Symlink(_));
        for (lost, loss) in [
            ((now.st_uid, now.st_gid) != (wanted.user, wanted.group), Loss::Owner),
            (has_mode && now.st_mode & 0o7777 != wanted.mode, Loss::Mode),
            (!is_same_time(wanted.modified, modified(&now)), Loss::Time),
        ] {
            if lost {
                losses.entry(loss).or_insert(Errno::OPNOTSUPP);
            }
        }
        Ok(losses)
    }

    /// True if any xattr was touched, which for an ACL also changes the mode.
    fn replace_xattrs(
        self,
        wanted: &Metadata,
        mode: u32,
        disk: &dyn Disk,
        losses: &mut Losses,
    ) -> rustix::io::Result<bool> {
        let xattrs = wanted.xattrs.iter().map(|(name, value)| (&name[..], &value[..]));
        let mut added: Vec<_> = xattrs.filter(|(name, value)| is_content(name, value)).collect();
        let mut removed = self.xattr_names()?;
        removed.retain(|name| added.iter().all(|(kept, _)| kept != name));
        // An NFSv4 ACL cannot be removed, only replaced.
        if removed.iter().any(|name| name == NFS4_ACL)
            && self.xattr(NFS4_ACL).is_ok_and(|acl| is_content(NFS4_ACL, &acl))
        {
            added.push((NFS4_ACL, NFS4_OWNER_ONLY));
        }
        removed.retain(|name| is_removable(name));
        if removed.is_empty() && added.is_empty() {
            return Ok(false);
        }
        if mode & 0o200 == 0 {
            tolerate(self.set_mode(mode & 0o7777 | 0o200), Loss::Mode, losses)?;
        }
        for name in removed {
            let outcome = match self {
                Self::Open(file) => fs::fremovexattr(file, &name[..]),
                _ => fs::removexattr(self.proc_path(), &name[..]),
            };
            tolerate(outcome, loss_of(&name), losses)?;
        }
        // An access ACL can take away the write permission that the others need.
        added.sort_by_key(|(name, _)| loss_of(name) == Loss::Acl);
        let stored_bytes: usize =
            added.iter().map(|(name, value)| 20 + name.len() + value.len()).sum();
        for (name, value) in added {
            let outcome = match self {
                Self::Open(file) => perform(disk, file, Call::SetXattr(name, value)),
                _ => fs::setxattr(self.proc_path(), name, value, XattrFlags::empty()),
            };
            // ext4 answers ENOSPC when one inode's xattrs outgrow a block.
            let outcome = outcome.map_err(|cause| match cause {
                Errno::NOSPC if stored_bytes > SURELY_FITS_BYTES && self.has_free_space() => {
                    Errno::TOOBIG
                }
                _ => cause,
            });
            tolerate(outcome, loss_of(name), losses)?;
        }
        Ok(true)
    }

    fn has_free_space(self) -> bool {
        fs::fstatvfs(self.file()).is_ok_and(|space| space.f_bavail > 256)
    }

    fn set_owner(self, user: Option<u32>, group: u32, disk: &dyn Disk) -> rustix::io::Result<()> {
        if user == Some(u32::MAX) || group == u32::MAX {
            return Err(Errno::INVAL);
        }
        if let Self::Open(file) = self {
            return perform(disk, file, Call::SetOwner(user, group));
        }
        let user = user.map(Uid::from_raw);
        fs::chownat(self.file(), "", user, Some(Gid::from_raw(group)), AtFlags::EMPTY_PATH)
    }

    fn set_times(self, wanted: &Metadata) -> rustix::io::Result<()> {
        let spec = |(tv_sec, nanoseconds): Time| Timespec { tv_sec, tv_nsec: nanoseconds.into() };
        let times = Timestamps {
            last_access: spec(wanted.accessed),
            last_modification: spec(wanted.modified),
        };
        match self {
            Self::Open(file) => fs::futimens(file, &times),
            _ => fs::utimensat(CWD, self.proc_path(), &times, AtFlags::empty()),
        }
    }

    fn xattr(self, name: &[u8]) -> rustix::io::Result<Vec<u8>> {
        sized(|buffer| match self {
            Self::Open(file) => fs::fgetxattr(file, name, buffer),
            _ => fs::getxattr(self.proc_path(), name, buffer),
        })
    }

    fn xattr_names(self) -> rustix::io::Result<Vec<Vec<u8>>> {
        let list = sized(|buffer| match self {
            Self::Open(file) => fs::flistxattr(file, buffer),
            _ => fs::listxattr(self.proc_path(), buffer),
        });
        let list = match list {
            Err(Errno::OPNOTSUPP | Errno::NOENT) => Vec::new(),
            list => list?,
        };
        let names = list.split(|&byte| byte == 0);
        let names = names.filter(|name| !name.is_empty() && !is_bookkeeping(name));
        Ok(names.map(<[u8]>::to_vec).collect())
    }

    fn file(self) -> &'a File {
        let (Self::Open(file) | Self::Special(file) | Self::Symlink(file)) = self;
        file
    }

    fn proc_path(self) -> String {
        format!("/proc/self/fd/{}", self.file().as_raw_fd())
    }
}

/// Whether `stored` is `wanted`, as nearly as a filesystem with coarser times can keep it.
pub(crate) fn is_same_time(wanted: Time, stored: Time) -> bool {
    let nanoseconds =
        |(seconds, fraction): Time| i128::from(seconds) * 1_000_000_000 + i128::from(fraction);
    let error = (nanoseconds(stored) - nanoseconds(wanted)).abs();
    error == 0 || TIME_STEPS.iter().any(|step| error < *step && nanoseconds(stored) % step == 0)
}

fn perform(disk: &dyn Disk, file: &File, call: Call<'_>) -> rustix::io::Result<()> {
    disk.perform(file, call).map(drop).map_err(|cause| errno(&cause))
}

/// Tries a small buffer, then the kernel's limit for a list or a value.
fn sized(call: impl Fn(&mut [u8]) -> rustix::io::Result<usize>) -> rustix::io::Result<Vec<u8>> {
    let read = |buffer: &mut [u8]| call(buffer).map(|length| buffer[..length].to_vec());
    match read(&mut [0; 512]) {
        Err(Errno::RANGE) => read(&mut vec![0; KERNEL_XATTR_BYTES]),
        outcome => outcome,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_may_be_rounded_to_a_filesystems_step_and_not_otherwise_changed() {
        let wanted = (1001, 123_456_789);
        for stored in [wanted, (1001, 123_456_700), (1001, 120_000_000), (1001, 0), (1002, 0)] {
            assert!(is_same_time(wanted, stored), "{stored:?}");
        }
        for stored in [(1001, 123_456_788), (1001, 123_456_600), (999, 0), (1004, 0), (0, 0)] {
            assert!(!is_same_time(wanted, stored), "{stored:?}");
        }
    }
}
