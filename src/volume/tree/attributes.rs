//! Reads and applies owners, modes, times and xattrs, and counts what cannot be kept.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use nix::errno::Errno;
use rustix::fs::{self, AtFlags, CWD, Gid, Mode, Timespec, Timestamps, Uid, XattrFlags};
use serde_bytes::ByteBuf;

use super::entry::{MAX_XATTRS, Metadata, Time, modified};
use crate::{
    error::{Error, Result, bail, errno},
    text::quoted,
    volume::disk::{Call, Disk},
};

/// For all the names and values of one entry.
const MAX_XATTR_BYTES: usize = 256 << 10;
/// So many bytes of xattrs fit in ext4's smallest block, beside a label.
const SURELY_FITS_BYTES: usize = 800;
/// An SELinux label belongs to the mount and the node. The others are XFS's second names for an
/// ACL: on another filesystem they would go stale, and could later bring a removed ACL back.
const NOT_CONTENT: [&[u8]; 3] =
    [b"security.selinux", b"trusted.SGI_ACL_FILE", b"trusted.SGI_ACL_DEFAULT"];
const SET_USER: u32 = 0o4000;
const SET_GROUP: u32 = 0o2000;

/// A kind of metadata that a target could not take.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Loss {
    Owner,
    Mode,
    Time,
    Xattr,
    Acl,
    DeviceNode,
}

impl Loss {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Owner => "owner",
            Self::Mode => "mode",
            Self::Time => "time",
            Self::Xattr => "xattr",
            Self::Acl => "acl",
            Self::DeviceNode => "device_node",
        }
    }
}

/// What one entry lost, and the cause of each loss.
pub(crate) type Losses = BTreeMap<Loss, Errno>;

/// Adds one entry's losses to a summary's counts.
pub(crate) fn count_losses(counts: &mut BTreeMap<String, u64>, losses: &Losses) {
    for loss in losses.keys() {
        *counts.entry(loss.name().to_owned()).or_default() += 1;
    }
}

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

impl<'a> Inode<'a> {
    pub(crate) fn read_xattrs(self, path: impl Fn() -> PathBuf) -> Result<Vec<(ByteBuf, ByteBuf)>> {
        let fail =
            |cause| Error::storage(format_args!("read the xattrs of {}", quoted(path())), cause);
        let mut xattrs = Vec::new();
        let mut total = 0;
        for name in self.xattr_names().map_err(fail)? {
            let value = sized(|buffer| match self {
                Self::Open(file) => fs::fgetxattr(file, &name[..], buffer),
                _ => fs::getxattr(self.proc_path(), &name[..], buffer),
            });
            match value {
                Ok(value) => {
                    total += name.len() + value.len();
                    xattrs.push((name.into(), value.into()));
                }
                Err(rustix::io::Errno::NODATA) => {}
                Err(cause) => return Err(fail(cause)),
            }
            if total > MAX_XATTR_BYTES || xattrs.len() > MAX_XATTRS {
                let path = quoted(path());
                bail!(
                    Refused,
                    "{path} has over {MAX_XATTRS} xattrs or {MAX_XATTR_BYTES} bytes of them; remove some"
                );
            }
        }
        Ok(xattrs)
    }

    /// The order matters: a new owner clears special bits, and xattrs need write permission.
    pub(crate) fn apply(self, wanted: &Metadata, disk: &dyn Disk, path: &Path) -> Result<Losses> {
        self.try_apply(wanted, disk).map_err(|cause| {
            Error::storage(format_args!("set the metadata of {}", quoted(path)), cause)
        })
    }

    pub(super) fn set_mode(self, mode: u32) -> io::Result<()> {
        Ok(match self {
            Self::Open(file) => fs::fchmod(file, Mode::from_raw_mode(mode)),
            Self::Special(_) => fs::chmod(self.proc_path(), Mode::from_raw_mode(mode)),
            Self::Symlink(_) => Ok(()),
        }?)
    }

    fn try_apply(self, wanted: &Metadata, disk: &dyn Disk) -> io::Result<Losses> {
        let mut losses = Losses::new();
        let mut now = fs::fstat(self.file())?;
        if (now.st_uid, now.st_gid) != (wanted.user, wanted.group) {
            let both = self.set_owner(Some(wanted.user), wanted.group, disk);
            if !tolerate(both, Loss::Owner, &mut losses)? {
                tolerate(self.set_owner(None, wanted.group, disk), Loss::Owner, &mut losses)?;
            }
            now = fs::fstat(self.file())?;
        }
        let has_xattrs = self.replace_xattrs(wanted, now.st_mode, disk, &mut losses)?;
        // A set-id bit under another owner would hand out that owner's rights.
        let mut mode = wanted.mode & 0o7777;
        if !fs::FileType::from_raw_mode(now.st_mode).is_dir() {
            mode &= if now.st_uid == wanted.user { !0 } else { !SET_USER };
            mode &= if now.st_gid == wanted.group { !0 } else { !SET_GROUP };
        }
        if has_xattrs || now.st_mode & 0o7777 != mode {
            tolerate(self.set_mode(mode), Loss::Mode, &mut losses)?;
        }
        tolerate(self.set_times(wanted), Loss::Time, &mut losses)?;
        // Some filesystems accept a change and ignore it.
        let now = fs::fstat(self.file())?;
        let has_mode = !matches!(self, Self::Symlink(_));
        for (lost, loss) in [
            ((now.st_uid, now.st_gid) != (wanted.user, wanted.group), Loss::Owner),
            (has_mode && now.st_mode & 0o7777 != wanted.mode, Loss::Mode),
            (modified(&now) != wanted.modified, Loss::Time),
        ] {
            if lost {
                losses.entry(loss).or_insert(Errno::EOPNOTSUPP);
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
    ) -> io::Result<bool> {
        let present = self.xattr_names()?;
        if present.is_empty() && wanted.xattrs.is_empty() {
            return Ok(false);
        }
        if mode & 0o200 == 0 {
            tolerate(self.set_mode(mode & 0o7777 | 0o200), Loss::Mode, losses)?;
        }
        for name in
            present.iter().filter(|name| wanted.xattrs.iter().all(|(kept, _)| kept != *name))
        {
            let removed = match self {
                Self::Open(file) => fs::fremovexattr(file, &name[..]),
                _ => fs::removexattr(self.proc_path(), &name[..]),
            };
            tolerate(removed.map_err(Into::into), kind_of(name), losses)?;
        }
        // An access ACL can take away the write permission that the others need.
        let mut ordered: Vec<_> =
            wanted.xattrs.iter().filter(|(name, _)| !NOT_CONTENT.contains(&&name[..])).collect();
        ordered.sort_by_key(|(name, _)| kind_of(name));
        let stored_bytes: usize =
            ordered.iter().map(|(name, value)| 20 + name.len() + value.len()).sum();
        for (name, value) in ordered {
            let set = match self {
                Self::Open(file) => disk.perform(file, Call::SetXattr(name, value)).map(drop),
                _ => fs::setxattr(self.proc_path(), &name[..], value, XattrFlags::empty())
                    .map_err(Into::into),
            };
            // ext4 answers ENOSPC when one inode's xattrs outgrow a block.
            let set = set.map_err(|cause| match errno(&cause) {
                Errno::ENOSPC if stored_bytes > SURELY_FITS_BYTES && self.has_free_space() => {
                    Errno::E2BIG.into()
                }
                _ => cause,
            });
            tolerate(set, kind_of(name), losses)?;
        }
        Ok(true)
    }

    fn has_free_space(self) -> bool {
        fs::fstatvfs(self.file()).is_ok_and(|space| space.f_bavail > 256)
    }

    fn set_owner(self, user: Option<u32>, group: u32, disk: &dyn Disk) -> io::Result<()> {
        if user == Some(u32::MAX) || group == u32::MAX {
            return Err(Errno::EINVAL.into());
        }
        if let Self::Open(file) = self {
            return disk.perform(file, Call::SetOwner(user, group)).map(drop);
        }
        let user = user.map(Uid::from_raw);
        let group = Some(Gid::from_raw(group));
        Ok(fs::chownat(self.file(), "", user, group, AtFlags::EMPTY_PATH)?)
    }

    fn set_times(self, wanted: &Metadata) -> io::Result<()> {
        let spec = |(tv_sec, nanoseconds): Time| Timespec { tv_sec, tv_nsec: nanoseconds.into() };
        let times = Timestamps {
            last_access: spec(wanted.accessed),
            last_modification: spec(wanted.modified),
        };
        Ok(match self {
            Self::Open(file) => fs::futimens(file, &times),
            _ => fs::utimensat(CWD, self.proc_path(), &times, AtFlags::empty()),
        }?)
    }

    fn xattr_names(self) -> rustix::io::Result<Vec<Vec<u8>>> {
        let list = sized(|buffer| match self {
            Self::Open(file) => fs::flistxattr(file, buffer),
            _ => fs::listxattr(self.proc_path(), buffer),
        });
        let list = match list {
            Err(rustix::io::Errno::OPNOTSUPP | rustix::io::Errno::NOENT) => Vec::new(),
            list => list?,
        };
        let names = list
            .split(|&byte| byte == 0)
            .filter(|name| !name.is_empty() && !NOT_CONTENT.contains(name));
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

/// Tries a small buffer, then the kernel's limit for a list or a value.
fn sized(call: impl Fn(&mut [u8]) -> rustix::io::Result<usize>) -> rustix::io::Result<Vec<u8>> {
    let read = |buffer: &mut [u8]| call(buffer).map(|length| buffer[..length].to_vec());
    match read(&mut [0; 512]) {
        Err(rustix::io::Errno::RANGE) => read(&mut vec![0; 64 << 10]),
        outcome => outcome,
    }
}

pub(crate) fn kind_of(name: &[u8]) -> Loss {
    let is_acl = name.starts_with(b"system.posix_acl_") || name == b"system.nfs4_acl";
    if is_acl { Loss::Acl } else { Loss::Xattr }
}

/// Turns "not allowed here" into a loss. A failure of the storage stays an error.
fn tolerate(outcome: io::Result<()>, loss: Loss, losses: &mut Losses) -> io::Result<bool> {
    use Errno::{E2BIG, EACCES, EINVAL, ENOENT, ENOSYS, EOPNOTSUPP, EPERM, ERANGE};
    match outcome.as_ref().map_err(errno) {
        Err(cause @ (EPERM | EACCES | EINVAL | EOPNOTSUPP | ENOSYS | E2BIG | ERANGE | ENOENT)) => {
            losses.entry(loss).or_insert(cause);
            Ok(false)
        }
        _ => outcome.map(|()| true),
    }
}
