//! Finished files on their way to the disk. Many of them share one wait.

use std::{collections::VecDeque, sync::Arc};

use crate::{error::Result, volume::sink::Sink};

#[derive(Default)]
pub(crate) struct ClosedFiles {
    /// The oldest first.
    files: VecDeque<Arc<Sink>>,
    /// No later `syncfs` will make them durable.
    need_fsync: bool,
}

impl ClosedFiles {
    pub(super) fn add(&mut self, file: Arc<Sink>, needs_fsync: bool) -> Result<()> {
        self.need_fsync |= needs_fsync;
        if file.start_eviction()? || needs_fsync {
            self.files.push_back(file);
        }
        Ok(())
    }

    /// Whether a job with these files counts as written only once they are flushed.
    pub(crate) fn must_flush_before_commit(&self) -> bool {
        self.need_fsync
    }

    /// Writes all but the `newest` files out, and drops their pages, which count against a pod's
    /// memory limit.
    pub(crate) fn flush_all_but(&mut self, newest: usize) -> Result<()> {
        for file in self.files.drain(..self.files.len().saturating_sub(newest)) {
            if self.need_fsync {
                file.handle.sync()?;
                file.handle.drop_cache(0..0);
            } else {
                file.handle.evict(0..file.size())?;
            }
        }
        Ok(())
    }
}
