//! Inode flags, which `chattr` sets, and project ids, which quotas count by.

use std::fs::File;

use rustix::{
    fs::{IFlags, ioctl_getflags, ioctl_setflags},
    io::{Errno, Result},
};

use super::losses::{Loss, Losses, is_refusal, tolerate};
use crate::{error::errno, volume::sys};

/// Secure deletion, undeletable and no-dump: `s`, `u` and `d`.
const COPIED: u32 = 0x1 | 0x2 | 0x40;
/// Immutable, append-only, verity and case-folding: `i`, `a`, `V` and `F`. The first two would stop
/// a resume, an update and the deletion of the volume. The others cannot be set on what has content.
const NEVER_SET: u32 = 0x10 | 0x20 | 0x10_0000 | 0x4000_0000;
/// `c`, `S`, `A`, `m`, `j`, `t`, `D`, `T` and `C`, which say how to store a file and not what it is.
const TUNING: u32 = 0x4 | 0x8 | 0x80 | 0x400 | 0x4000 | 0x8000 | 0x1_0000 | 0x2_0000 | 0x80_0000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct InodeFlags {
    /// The kernel's `FS_*_FL` bits, without those that a filesystem sets for itself.
    pub(crate) bits: u32,
    /// 0 for none.
    pub(crate) project: u32,
}

impl InodeFlags {
    /// Of an open file or directory. None if its filesystem has no such thing.
    pub(crate) fn read(file: &File) -> Result<Option<Self>> {
        let Some(bits) = unless_refused(ioctl_getflags(file))? else {
            return Ok(None);
        };
        let project = unless_refused(sys::project_id(file).map_err(|cause| errno(&cause)))?;
        let bits = bits.bits() & (COPIED | NEVER_SET | TUNING);
        Ok(Some(Self { bits, project: project.unwrap_or(0) }))
    }

    pub(crate) fn without_tuning(self) -> Self {
        Self { bits: self.bits & !TUNING, ..self }
    }

    pub(crate) fn only_copied(self) -> Self {
        Self { bits: self.bits & COPIED, project: 0 }
    }

    /// Whether a copy that has `other` has all of these flags that a clone would set.
    pub(crate) fn are_copied_in(self, other: Self) -> bool {
        self.bits & COPIED == other.bits & COPIED
    }

    /// What is lost if a target has only the flags `kept`. A project id is never set: it belongs
    /// to the quotas of one filesystem, and on another it could be a neighbour's.
    pub(crate) fn losses(self, kept: u32) -> Losses {
        let missing = self.bits & !kept;
        let losses = [
            (missing & COPIED, Loss::Flags, Errno::OPNOTSUPP),
            (missing & !(COPIED | TUNING), Loss::Flags, Errno::CANCELED),
            (missing & TUNING, Loss::Tuning, Errno::OPNOTSUPP),
            (self.project, Loss::Project, Errno::CANCELED),
        ];
        let lost = losses.into_iter().filter(|(bits, ..)| *bits != 0);
        lost.map(|(_, loss, cause)| (loss, cause)).collect()
    }

    /// Tuning that the file has inherited from its directory stays.
    pub(super) fn apply(self, file: &File, losses: &mut Losses) -> Result<()> {
        let read = || unless_refused(ioctl_getflags(file)).map(|bits| bits.map(|bits| bits.bits()));
        let Some(mut now) = read()? else {
            losses.extend(self.losses(0));
            return Ok(());
        };
        let differing = ((now ^ self.bits) & COPIED) | (self.bits & !now & TUNING);
        // One at a time, since a filesystem refuses them all for one that it does not know.
        for bit in (0..32).map(|shift| 1 << shift).filter(|bit| differing & bit != 0) {
            let changed = ioctl_setflags(file, IFlags::from_bits_retain(now ^ bit));
            tolerate(changed, if bit & TUNING == 0 { Loss::Flags } else { Loss::Tuning }, losses)?;
            now = read()?.unwrap_or(now);
        }
        for (loss, cause) in self.losses(now) {
            losses.entry(loss).or_insert(cause);
        }
        Ok(())
    }
}

fn unless_refused<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(cause) if is_refusal(cause) => Ok(None),
        _ => outcome.map(Some),
    }
}
