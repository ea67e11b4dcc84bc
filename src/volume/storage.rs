//! What all the files of one end share: how to reach them, and whether direct I/O worked.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use clap::ValueEnum;

use super::disk::{Disk, Kernel};
use crate::monitor::Monitor;

/// Whether to bypass the page cache with `O_DIRECT`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum Direct {
    /// Where the storage allows it
    #[default]
    Auto,
    /// Fail where the storage does not allow it
    Always,
    /// Use the cache, and flush and drop pages along the way
    Never,
}

pub(crate) struct Storage {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) monitor: Monitor,
    pub(crate) direct: Direct,
    pub(super) used_direct: AtomicBool,
    pub(super) fell_back: AtomicBool,
}

impl Storage {
    pub(crate) fn new(disk: &Arc<dyn Disk>, direct: Direct, monitor: &Monitor) -> Arc<Self> {
        Arc::new(Self {
            disk: Arc::clone(disk),
            monitor: monitor.clone(),
            direct,
            used_direct: AtomicBool::new(false),
            fell_back: AtomicBool::new(false),
        })
    }

    /// For work outside a clone.
    pub(crate) fn of_kernel(direct: Direct, monitor: &Monitor) -> Arc<Self> {
        Self::new(&(Arc::new(Kernel) as Arc<dyn Disk>), direct, monitor)
    }

    /// The same storage, for I/O that must not count in [`Self::mode_used`].
    pub(crate) fn uncounted(&self) -> Arc<Self> {
        Self::new(&self.disk, self.direct, &self.monitor)
    }

    /// The word for the summary.
    pub(crate) fn mode_used(&self) -> &'static str {
        match (self.used_direct.load(Relaxed), self.fell_back.load(Relaxed)) {
            (true, false) => "direct",
            (true, true) => "mixed",
            (false, _) => "buffered",
        }
    }
}
