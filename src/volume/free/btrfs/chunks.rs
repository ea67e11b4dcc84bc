//! The chunks, which map logical bytes to the device.

use std::ops::Range;

use super::super::doubt::{Checked, doubt, ensure};
use super::super::fields::{Fields, index};
use super::super::ranges::sort_disjoint;
use super::super::window::Window;
use super::CHECK;
use super::superblock::Superblock;
use super::tree::{KEY_BYTES, Key, Trees};

const CHUNK_ITEM: u64 = 228;
const HEADER_BYTES: usize = 48;
const STRIPE_BYTES: usize = 32;
/// The bits of a chunk's type that say what it holds. The others are its profile.
const CONTENT_BITS: u64 = 0b111;
const DUP: u64 = 0x20;
const MAX_CHUNKS: usize = 32_768;

#[derive(PartialEq)]
pub(super) struct Chunk {
    pub logical: u64,
    pub length: u64,
    /// Where it starts on the device. With the profile DUP it is there twice.
    start: u64,
    second_start: Option<u64>,
}

#[derive(Default)]
pub(super) struct Chunks {
    /// In their logical order.
    pub all: Vec<Chunk>,
    /// What they take of the device, in its order.
    allocated: Vec<Range<u64>>,
}

impl Chunks {
    pub fn read(window: &Window, sb: &Superblock) -> Checked<Self> {
        let system = Self::in_superblock(sb)?;
        let mut chunks = Self::default();
        Trees { window, sb, chunks: &system }.walk(
            sb.chunk_tree,
            &mut |key, item| match key.kind {
                CHUNK_ITEM => chunks.add(Chunk::parse(key, item, sb)?),
                _ => Ok(()),
            },
        )?;
        let copies = |chunk: &Chunk| {
            let length = chunk.length;
            chunk.copies().map(move |start| start..start + length)
        };
        chunks.allocated = chunks.all.iter().flat_map(copies).collect();
        let is_disjoint = sort_disjoint(&mut chunks.allocated);
        ensure!(
            is_disjoint && system.all.iter().all(|chunk| chunks.all.contains(chunk)),
            "the chunks overlap, or disagree with the superblock; {CHECK}"
        );
        ensure!(
            chunks.allocated.iter().map(|it| it.end - it.start).sum::<u64>() == sb.allocated_bytes,
            "the superblock and the chunks disagree on the count of allocated bytes; {CHECK}"
        );
        Ok(chunks)
    }

    /// The number of the one chunk that holds these logical bytes, and how far into it they start.
    pub fn find(&self, logical: u64, length: u64) -> Checked<(usize, u64)> {
        let number = self.all.partition_point(|chunk| chunk.logical <= logical).checked_sub(1);
        let found = number.map(|number| (number, logical - self.all[number].logical));
        match found {
            Some((number, start)) if start.saturating_add(length) <= self.all[number].length => {
                Ok((number, start))
            }
            _ => doubt(format!("no chunk holds the logical address {logical}; {CHECK}")),
        }
    }

    /// Where the first copy of these logical bytes is on the device.
    pub fn locate(&self, logical: u64, length: u64) -> Checked<u64> {
        self.find(logical, length).map(|(number, start)| self.all[number].start + start)
    }

    pub fn unallocated(&self, device_bytes: u64) -> impl Iterator<Item = Range<u64>> {
        let starts = std::iter::once(0).chain(self.allocated.iter().map(|taken| taken.end));
        let ends = self.allocated.iter().map(|taken| taken.start).chain([device_bytes]);
        starts.zip(ends).map(|(start, end)| start..end)
    }

    fn in_superblock(sb: &Superblock) -> Checked<Self> {
        let mut found = Vec::new();
        let mut rest = &sb.system_chunks[..];
        while !rest.is_empty() {
            let item = rest.tail(KEY_BYTES);
            found.push(Chunk::parse(Key::parse(rest), item, sb)?);
            rest = item.tail(HEADER_BYTES + index(item.le16(44)) * STRIPE_BYTES);
        }
        found.sort_unstable_by_key(|chunk| chunk.logical);
        let mut chunks = Self::default();
        found.into_iter().try_for_each(|chunk| chunks.add(chunk)).map(|()| chunks)
    }

    fn add(&mut self, chunk: Chunk) -> Checked<()> {
        ensure!(self.all.len() < MAX_CHUNKS, "the filesystem has over {MAX_CHUNKS} chunks");
        ensure!(
            self.all.last().is_none_or(|last| last.logical + last.length <= chunk.logical),
            "two chunks overlap; {CHECK}"
        );
        self.all.push(chunk);
        Ok(())
    }
}

impl Chunk {
    /// Where each copy starts on the device.
    pub fn copies(&self) -> impl Iterator<Item = u64> + use<> {
        std::iter::once(self.start).chain(self.second_start)
    }

    fn parse(key: Key, item: &[u8], sb: &Superblock) -> Checked<Self> {
        let length = item.le64(0);
        let count = match (item.le64(24) & !CONTENT_BITS, item.le16(44)) {
            (0, 1) => 1,
            (DUP, 2) => 2,
            _ => return doubt("a chunk has another profile than single or DUP"),
        };
        let start_of = |number: usize| {
            let stripe = item.field(HEADER_BYTES + number * STRIPE_BYTES, STRIPE_BYTES);
            ensure!(stripe.le64(0) == sb.device_id, "the filesystem has several devices");
            ensure!(
                stripe.le64(8).saturating_add(length) <= sb.device_bytes,
                "a chunk runs past the end of the device; {CHECK}"
            );
            Ok(stripe.le64(8))
        };
        ensure!(key.offset.checked_add(length).is_some(), "a chunk has an impossible address");
        let second_start = (count == 2).then(|| start_of(1)).transpose()?;
        Ok(Self { logical: key.offset, length, start: start_of(0)?, second_start })
    }
}
