//! Metadata that a target could not keep, and what is done about it.

use std::{collections::BTreeMap, io, path::Path};

use clap::ValueEnum;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::{
    error::{Result, bail},
    text::quoted,
};

/// What to do about an owner, mode, time, xattr, flag or device node that the target cannot keep.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum MetadataPolicy {
    /// Go on, and count it in the summary
    #[default]
    BestEffort,
    /// Fail, and name the file
    Strict,
}

/// A kind of metadata that a target could not take.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Loss {
    Owner,
    Mode,
    Time,
    Xattr,
    Acl,
    DeviceNode,
    Flags,
    Project,
    /// A hint to one type of filesystem, such as to compress. It fails no clone.
    Tuning,
}

/// What one entry lost, and the cause of each loss.
pub(crate) type Losses = BTreeMap<Loss, Errno>;

/// How many entries lost each kind.
#[derive(Debug, Clone, Default)]
pub(crate) struct LossCounts(BTreeMap<Loss, u64>);

impl Loss {
    /// Its key in a summary.
    fn name(self) -> &'static str {
        match self {
            Self::Owner => "owner",
            Self::Mode => "mode",
            Self::Time => "time",
            Self::Xattr => "xattr",
            Self::Acl => "acl",
            Self::DeviceNode => "device_node",
            Self::Flags => "inode_flags",
            Self::Project => "project_id",
            Self::Tuning => "tuning",
        }
    }

    pub(crate) fn in_words(self) -> String {
        self.name().replace('_', " ")
    }
}

impl MetadataPolicy {
    /// The first loss that this policy does not accept.
    pub(crate) fn objection(self, losses: &Losses) -> Option<(Loss, Errno)> {
        let mut losses = losses.iter().map(|(loss, cause)| (*loss, *cause));
        losses.find(|(loss, _)| self == Self::Strict && *loss != Loss::Tuning)
    }

    pub(crate) fn check(self, path: &Path, losses: &Losses) -> Result<()> {
        let Some((loss, cause)) = self.objection(losses) else {
            return Ok(());
        };
        let kind = loss.in_words();
        let path = quoted(path);
        match (loss, cause) {
            (Loss::Flags | Loss::Project, Errno::CANCELED) => bail!(
                Metadata,
                "cannot keep the {kind} of {path}: pvclone never sets a project id, or a flag such \
                 as immutable; use --metadata best-effort, and set it with chattr afterwards"
            ),
            _ => bail!(
                Metadata,
                "cannot keep the {kind} of {path}: {}; run with the rights and on a filesystem \
                 that allow it, or use --metadata best-effort",
                io::Error::from(cause)
            ),
        }
    }
}

impl LossCounts {
    pub(crate) fn add(&mut self, losses: &Losses) {
        for loss in losses.keys() {
            *self.0.entry(*loss).or_default() += 1;
        }
    }

    /// The `not_kept` of a summary.
    pub(crate) fn by_name(&self) -> BTreeMap<String, u64> {
        let lost = self.0.iter().filter(|(loss, _)| **loss != Loss::Tuning);
        lost.map(|(loss, count)| (loss.name().to_owned(), *count)).collect()
    }

    pub(crate) fn tuning_note(&self) -> Option<String> {
        self.0.get(&Loss::Tuning).map(|count| {
            format!(
                "entries whose tuning flags or xattrs, such as no-COW or compression, were not \
                 kept: {count}"
            )
        })
    }
}

/// Turns "not allowed here" into a loss, and says whether the call worked. A failure of the
/// storage stays an error.
pub(super) fn tolerate(
    outcome: rustix::io::Result<()>,
    loss: Loss,
    losses: &mut Losses,
) -> rustix::io::Result<bool> {
    match outcome {
        Err(cause) if is_refusal(cause) => {
            losses.entry(loss).or_insert(cause);
            Ok(false)
        }
        _ => outcome.map(|()| true),
    }
}

pub(super) fn is_refusal(cause: Errno) -> bool {
    const REFUSALS: [Errno; 9] = [
        Errno::PERM,
        Errno::ACCESS,
        Errno::INVAL,
        Errno::OPNOTSUPP,
        Errno::NOSYS,
        Errno::NOTTY,
        Errno::TOOBIG,
        Errno::RANGE,
        Errno::NOENT,
    ];
    REFUSALS.contains(&cause)
}
