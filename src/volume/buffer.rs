//! Page-aligned memory, as direct I/O needs it.

use memmap2::{Advice, MmapMut};

use super::pages::{BLOCK_BYTES, PAGE_BYTES};
use crate::error::{Result, failure};

/// Zeroed memory of at least `bytes`, in whole pages.
pub(crate) fn aligned(bytes: usize) -> Result<MmapMut> {
    MmapMut::map_anon(bytes.max(1).next_multiple_of(PAGE_BYTES)).map_err(|cause| {
        failure!(Storage, "cannot allocate a buffer: {cause}; allow more memory or lower --streams")
    })
}

/// One stream's share of the pool: a block, and as much scratch space.
pub(crate) struct Workspace(MmapMut);

impl Workspace {
    pub(crate) fn new() -> Result<Self> {
        let memory = aligned(2 * BLOCK_BYTES)?;
        // One huge page is pinned for direct I/O far faster than 256 small ones. Only a hint.
        memory.advise(Advice::HugePage).ok();
        Ok(Self(memory))
    }

    pub(crate) fn split(&mut self) -> (&mut [u8], &mut [u8]) {
        self.0.split_at_mut(BLOCK_BYTES)
    }
}
