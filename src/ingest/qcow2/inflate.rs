//! Expands compressed clusters.

use flate2::{Decompress, FlushDecompress};
use zstd::zstd_safe::{DCtx, find_frame_compressed_size};

use crate::volume::signature::fields::index;

pub(super) enum Inflater {
    Deflate(Decompress),
    Zstd(DCtx<'static>),
}

impl Inflater {
    pub(super) fn new(is_zstd: bool) -> Self {
        if is_zstd { Self::Zstd(DCtx::create()) } else { Self::Deflate(Decompress::new(false)) }
    }

    /// Fills all of `cluster`, and says how much of `packed` that took. The rest is another's.
    pub(super) fn expand(&mut self, packed: &[u8], cluster: &mut [u8]) -> Option<usize> {
        match self {
            Self::Deflate(state) => {
                state.reset(false);
                state.decompress(packed, cluster, FlushDecompress::Finish).ok()?;
                (index(state.total_out()) == cluster.len()).then(|| index(state.total_in()))
            }
            Self::Zstd(state) => {
                let mut used = 0;
                let mut filled = 0;
                while filled < cluster.len() {
                    let frame_bytes = find_frame_compressed_size(&packed[used..]).ok()?;
                    let frame = packed[used..].get(..frame_bytes)?;
                    filled += state.decompress(&mut cluster[filled..], frame).ok()?;
                    used += frame_bytes;
                }
                Some(used)
            }
        }
    }
}
