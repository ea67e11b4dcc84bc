//! Compresses one job's share of the stream. Runs of zeros stay counts until they are sent.

use std::{ops::Range, sync::LazyLock};

use bytes::Bytes;

use super::layout::{Segment, padding, whole};
use crate::{
    cdi::snappy::{CHUNK_BYTES, STREAM_START, append_chunk},
    error::Result,
    source::changed,
    volume::{
        job::{Item, Job},
        pages::{Pages, within_block},
        piece::Piece,
        tree::Node,
    },
};

/// How many chunks of zeros go out at a time.
const ZERO_BATCH: usize = 64;
static ZEROS: [u8; CHUNK_BYTES] = [0; CHUNK_BYTES];
static ZERO_CHUNKS: LazyLock<Bytes> = LazyLock::new(|| {
    let mut chunk = Vec::new();
    append_chunk(&mut snap::raw::Encoder::new(), &ZEROS, &mut chunk);
    chunk.repeat(ZERO_BATCH).into()
});

pub(super) struct Frames {
    /// Chunks, each followed by so many full chunks of zeros.
    done: Vec<(Vec<u8>, u64)>,
    chunks: Vec<u8>,
    /// Less than a chunk, not yet compressed.
    pending: Vec<u8>,
    encoder: snap::raw::Encoder,
}

impl Default for Frames {
    fn default() -> Self {
        Self {
            done: Vec::new(),
            chunks: Vec::new(),
            pending: Vec::new(),
            encoder: snap::raw::Encoder::new(),
        }
    }
}

impl Frames {
    pub(super) fn start() -> Self {
        Self { chunks: STREAM_START.to_vec(), ..Self::default() }
    }

    pub(super) fn render(
        segments: &[Segment],
        job: &Job,
        block: &mut [u8],
        live: bool,
    ) -> Result<Self> {
        let pieces: Vec<_> =
            job.items.iter().filter(|item| item.piece().is_some()).zip(job.slots()).collect();
        for (_, (piece, slot)) in &pieces {
            let unread = Pages::covering(0..piece.length) - piece.mapped;
            unread.byte_runs(piece.length).for_each(|run| block[slot.clone()][run].fill(0));
        }
        let mut frames = Self::default();
        let mut sent = Pages::default();
        for segment in segments {
            match (segment, pieces.first()) {
                (Segment::Bytes(bytes), _) => frames.add(bytes),
                (Segment::Zeros(count), _) => frames.zeros(*count),
                (Segment::Content(range), Some((_, (piece, _)))) => {
                    // CDI punches a hole for each chunk of zeros, which must start on a sector.
                    frames.flush();
                    frames.add(&block[inside(piece, range)]);
                    sent = sent | Pages::covering(inside(piece, range));
                }
                (Segment::Content(range), None) => frames.zeros(range.end - range.start),
                (Segment::Small(member), _) => {
                    // It may have vanished from a live source.
                    let Some((_, (piece, slot))) =
                        pieces.iter().find(|(item, _)| *item.path() == member.path)
                    else {
                        continue;
                    };
                    let size = if let Node::File { size } = member.node { size } else { 0 };
                    let mapped = piece.mapped.byte_runs(piece.length).map(|run| piece.locate(run));
                    let runs = if member.sparse {
                        mapped.collect()
                    } else {
                        whole(size.min(piece.length as u64))
                    };
                    frames.add(&member.header(&runs));
                    runs.iter()
                        .for_each(|run| frames.add(&block[slot.clone()][inside(piece, run)]));
                    frames.zeros(padding(&runs));
                }
            }
        }
        match job.items.first() {
            // The header has already called it a hole.
            Some(Item::Part { path, piece, .. }) if !live && !(piece.data - sent).is_empty() => {
                Err(changed(path.as_ref()))
            }
            _ => {
                frames.flush();
                Ok(frames)
            }
        }
    }

    pub(super) fn zeros(&mut self, count: u64) {
        self.zero_chunks(count / CHUNK_BYTES as u64);
        self.add(&ZEROS[..within_block(count % CHUNK_BYTES as u64)]);
    }

    pub(super) fn into_bytes(mut self) -> impl Iterator<Item = Bytes> {
        self.flush();
        self.done.push((self.chunks, 0));
        let parts = self.done.into_iter().flat_map(|(chunks, zeros)| {
            let batch = move |sent: u64| {
                ZERO_CHUNKS.slice(
                    ..within_block(zeros - sent).min(ZERO_BATCH) * (ZERO_CHUNKS.len() / ZERO_BATCH),
                )
            };
            std::iter::once(chunks.into()).chain((0..zeros).step_by(ZERO_BATCH).map(batch))
        });
        parts.filter(|bytes: &Bytes| !bytes.is_empty())
    }

    fn add(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let now;
            (now, bytes) = bytes.split_at(bytes.len().min(CHUNK_BYTES - self.pending.len()));
            if now == ZEROS {
                self.zero_chunks(1);
            } else if now.len() == CHUNK_BYTES {
                append_chunk(&mut self.encoder, now, &mut self.chunks);
            } else {
                self.pending.extend_from_slice(now);
            }
            if self.pending.len() == CHUNK_BYTES {
                self.flush();
            }
        }
    }

    fn zero_chunks(&mut self, count: u64) {
        if count == 0 {
            return;
        }
        self.flush();
        match self.done.last_mut() {
            Some((_, zeros)) if self.chunks.is_empty() => *zeros += count,
            _ => self.done.push((std::mem::take(&mut self.chunks), count)),
        }
    }

    fn flush(&mut self) {
        if !self.pending.is_empty() {
            append_chunk(&mut self.encoder, &self.pending, &mut self.chunks);
            self.pending.clear();
        }
    }
}

fn inside(piece: &Piece, range: &Range<u64>) -> Range<usize> {
    within_block(range.start - piece.offset)..within_block(range.end - piece.offset)
}
