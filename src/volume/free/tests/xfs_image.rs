//! Builds a small XFS filesystem with 1 KiB blocks, deep trees and a log at a random point.

use super::super::checksum::{ONES, blanked, crc32c};
use super::super::fields::Fields;
use super::*;

pub const AGF: u64 = 512;
pub const AGI: u64 = 1024;
pub const AGFL: u64 = 1536;
pub const LOG_SECTORS: u64 = 1024;
const GROUP_BLOCKS: u64 = 1000;
const NULL: u64 = 0xffff_ffff;
const UUID: &[u8] = b"0123456789abcdef";
/// Every group keeps its free list, one inode chunk and its trees below this block.
const FIRST_DATA_BLOCK: u64 = 200;
const LOG_AT: u64 = (GROUP_BLOCKS + FIRST_DATA_BLOCK) * 1024;

pub struct XfsImage {
    pub bytes: Vec<u8>,
    pub free: Vec<Range<u64>>,
    /// The bytes that the decoder interprets.
    pub structures: Vec<Range<u64>>,
    /// The position of the log's head, in sectors over all laps.
    pub head: u64,
    /// Each checksummed structure, and where in it the checksum lies.
    pub sealed: Vec<(Range<u64>, u64)>,
    next_block: u64,
}

impl XfsImage {
    pub fn new(rng: &mut Rng) -> Self {
        let blocks = 2 * GROUP_BLOCKS + rng.u64(400..=GROUP_BLOCKS);
        let in_lap = [0, 1, 2, rng.u64(..LOG_SECTORS)];
        let mut image = Self {
            bytes: vec![0; index(blocks * 1024)],
            free: Vec::new(),
            structures: Vec::new(),
            head: (rng.u64(1..4) * LOG_SECTORS + rng.choice(in_lap).unwrap()).max(LOG_SECTORS + 2),
            sealed: Vec::new(),
            next_block: 0,
        };
        let spare: u64 = (0..3)
            .map(|group| {
                let len = GROUP_BLOCKS.min(blocks - group * GROUP_BLOCKS);
                image.write_group(group, len, rng)
            })
            .sum();
        image.structure(0..512, 224, 256, b"XFSB", 32);
        image.fields(
            0,
            &[
                (4, 4, 1024),
                (8, 8, blocks),
                (48, 8, 1 << 10 | FIRST_DATA_BLOCK),
                (84, 4, GROUP_BLOCKS),
                (88, 4, 3),
                (96, 4, LOG_SECTORS / 2),
                (100, 2, 0xb4a5),
                (102, 2, 512),
                (104, 2, 512),
                (120, 5, 0x0a_0909_010a),
                (144, 8, spare),
                (212, 4, 0x7),
                (216, 4, 0x3),
            ],
        );
        image.write_log();
        image.seal();
        image
    }

    /// Recomputes the checksums outside the log, so that a change reaches the checks behind them.
    pub fn seal(&mut self) {
        for (bytes, at) in &self.sealed {
            let raw = &self.bytes[index(bytes.start)..index(bytes.end)];
            let sum = crc32c(ONES, &blanked(raw, index(*at))) ^ ONES;
            self.bytes.put_le(bytes.start + at, 4, sum);
        }
    }

    pub fn log_offset(position: u64) -> u64 {
        LOG_AT + position % LOG_SECTORS * 512
    }

    fn write_log(&mut self) {
        for position in self.head - LOG_SECTORS..self.head {
            (self.bytes).put_be(Self::log_offset(position), 4, position / LOG_SECTORS);
        }
        let cycle = (self.head - 2) / LOG_SECTORS;
        let sector = (self.head - 2) % LOG_SECTORS;
        let header = Self::log_offset(sector);
        let body = Self::log_offset(sector + 1);
        self.fields(
            header,
            &[
                (0, 4, 0xfeed_babe),
                (4, 4, cycle),
                (8, 4, 2),
                (12, 4, 512),
                (16, 8, cycle << 32 | sector),
                (40, 4, 1),
                (320, 4, 32768),
            ],
        );
        self.bytes.put(header + 304, UUID);
        self.bytes.put(body + 8, &[0xaa, 0x20]);
        let parts = [self.bytes.field(index(header), 328), self.bytes.field(index(body), 512)];
        let sum = crc32c(ONES, &parts) ^ ONES;
        self.bytes.put_le(header + 32, 4, sum);
        let parts = [header..header + 48, header + 320..header + 324, body..body + 12];
        self.structures.extend(parts);
    }

    /// Returns the group's share of the superblock's free count.
    fn write_group(&mut self, group: u64, len: u64, rng: &mut Rng) -> u64 {
        let base = group * GROUP_BLOCKS * 1024;
        let mut used = vec![false; index(len)];
        scatter(&mut used, rng);
        let log_blocks = if group == 1 { LOG_SECTORS / 2 } else { 0 };
        used[..index(FIRST_DATA_BLOCK + log_blocks)].fill(true);
        let mut runs = unused_runs(&used);
        (self.free).extend((runs.iter()).map(|run| base + run.start * 1024..base + run.end * 1024));
        let record = |run: &Range<u64>| vec![run.start, run.end - run.start];

        // Blocks 2 to 5 are the free list, and 32 to 63 the inodes.
        self.next_block = 64;
        let by_block = self.tree(group, b"AB3B", 8, runs.iter().map(record).collect());
        runs.sort_by_key(|run| run.end - run.start);
        let by_size = self.tree(group, b"AB3C", 8, runs.iter().map(record).collect());
        let owned = (0..12).map(|nth| vec![nth, 1, 0, 0, 0, 0]).collect();
        let owners = self.tree(group, b"RMB3", 40, owned);
        let tree_blocks = self.next_block - 64 - 3;
        let holes = if rng.bool() { 0x00ff } else { 0 };
        let inodes = self.tree(group, b"IAB3", 4, vec![vec![64, holes << 16, 0, 0]]);
        let free_inodes = self.tree(group, b"FIB3", 4, Vec::new());
        let shared = self.tree(group, b"R3FC", 4, vec![vec![1 << 31 | 190, 2, 1]]);

        let first = rng.choice([0, 50, 117]).unwrap();
        let longest = runs.last().map_or(0, |run| run.end - run.start);
        self.bytes.put(base, b"XFSB");
        self.structure(base + AGF..base + AGI, 216, 96, b"XAGF", 64);
        self.words(base + AGF + 4, &[1, group, len, by_block[0], by_size[0], owners[0]]);
        self.words(base + AGF + 28, &[by_block[1], by_size[1], owners[1]]);
        self.words(base + AGF + 40, &[first, (first + 3) % 119, 4]);
        self.words(base + AGF + 52, &[total(&runs), longest, tree_blocks]);
        self.words(base + AGF + 88, &shared);
        self.structure(base + AGI..base + AGFL, 312, 48, b"XAGI", 296);
        let count = if holes == 0 { 64 } else { 32 };
        self.words(base + AGI + 4, &[1, group, len, count, inodes[0], inodes[1]]);
        self.words(base + AGI + 40, &[NULL; 64]);
        self.words(base + AGI + 328, &free_inodes);
        self.structure(base + AGFL..base + 2048, 32, 52, b"XAFL", 8);
        self.words(base + AGFL + 4, &[group]);
        for nth in 0..4 {
            self.words(base + AGFL + 36 + (first + nth) % 119 * 4, &[2 + nth]);
        }
        total(&runs) + 4 + tree_blocks
    }

    /// Writes records of 32-bit words five to a block. Returns the root and the count of levels.
    fn tree(&mut self, group: u64, magic: &[u8], key: u64, mut row: Vec<Vec<u64>>) -> [u64; 2] {
        for level in 0.. {
            let blocks = self.next_block..self.next_block + row.len().div_ceil(5).max(1) as u64;
            self.next_block = blocks.end;
            let mut chunks = row.chunks(5);
            for block in blocks.clone() {
                let at = (group * GROUP_BLOCKS + block) * 1024;
                let entries = chunks.next().unwrap_or_default();
                let sibling = |block| if blocks.contains(&block) { block } else { NULL };
                let shape = level << 16 | entries.len() as u64;
                self.structure(at..at + 1024, 52, 24, magic, 32);
                self.words(at + 4, &[shape, sibling(block - 1), sibling(block + 1), 0, at / 512]);
                self.words(at + 48, &[group]);
                let body = at + 56 + if level == 0 { 0 } else { 968 / (key + 4) * key };
                self.words(body, &entries.concat());
                self.structures.push(body..body + 24);
            }
            if blocks.end - blocks.start == 1 {
                return [blocks.start, level + 1];
            }
            row = blocks.map(|block| vec![block]).collect();
        }
        unreachable!()
    }

    fn structure(&mut self, bytes: Range<u64>, sum_at: u64, len: u64, magic: &[u8], uuid_at: u64) {
        self.bytes.put(bytes.start, magic);
        self.bytes.put(bytes.start + uuid_at, UUID);
        // Headers are few beside the blocks of trees, so they get more of the mutations.
        let weight = if bytes.end - bytes.start == 512 { 20 } else { 1 };
        (self.structures).extend(std::iter::repeat_n(bytes.start..bytes.start + len, weight));
        self.sealed.push((bytes, sum_at));
    }

    fn fields(&mut self, base: u64, fields: &[(u64, usize, u64)]) {
        for &(at, len, value) in fields {
            self.bytes.put_be(base + at, len, value);
        }
    }

    fn words(&mut self, at: u64, words: &[u64]) {
        for (nth, &word) in (0..).zip(words) {
            self.bytes.put_be(at + 4 * nth, 4, word);
        }
    }
}
