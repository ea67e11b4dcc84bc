//! Builds a small ext filesystem with 1 KiB blocks and a random layout.

use super::super::checksum::{ONES, crc16, crc32c};
use super::super::fields::{Fields, narrow};
use super::*;

pub const SUPERBLOCK: u64 = 1024;
pub const DESCRIPTORS: u64 = 2048;
pub const GROUP_BLOCKS: u64 = 256;
const JOURNAL_BLOCKS: u64 = 8;
const TABLE_BLOCKS: u64 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Sums {
    None,
    Crc16,
    Crc32,
}

pub struct ExtImage {
    pub bytes: Vec<u8>,
    pub free: Vec<Range<u64>>,
    /// The bytes that the decoder interprets.
    pub structures: Vec<Range<u64>>,
    /// For each group, the block of its block bitmap; the inode bitmap and table follow.
    pub bitmaps: Vec<u64>,
    pub journal_at: u64,
    pub journal_inode_at: u64,
    descriptor_bytes: u64,
    sums: Sums,
}

impl ExtImage {
    pub fn new(rng: &mut Rng) -> Self {
        let sums = rng.choice([Sums::None, Sums::Crc16, Sums::Crc32]).unwrap();
        Self::with(sums, rng)
    }

    pub fn with(sums: Sums, rng: &mut Rng) -> Self {
        let groups = rng.u64(4..11);
        let blocks = 1 + groups * GROUP_BLOCKS - rng.u64(..100);
        let mut used = vec![false; index(blocks)];
        used[0] = true;
        let start_of = |group: u64| 1 + group * GROUP_BLOCKS;
        for group in [0, 1, 3, 5, 7, 9].into_iter().filter(|&g| g < groups) {
            used[index(start_of(group))..][..2].fill(true);
        }
        let mut allocate = |group, count| {
            let first = (start_of(group)..).find(|&block| !used[index(block)]).unwrap();
            used[index(first)..][..index(count)].fill(true);
            first
        };
        // As `flex_bg` allows, a group's metadata lands in any group, uninitialised or not.
        let bitmaps: Vec<_> =
            (0..groups).map(|_| allocate(rng.u64(..groups), 2 + TABLE_BLOCKS)).collect();
        let journal = allocate(0, JOURNAL_BLOCKS);
        let mut image = Self {
            bytes: vec![0; index(blocks * 1024)],
            free: Vec::new(),
            structures: Vec::new(),
            journal_at: journal * 1024,
            journal_inode_at: (bitmaps[0] + 2) * 1024 + 7 * 256,
            bitmaps,
            descriptor_bytes: if rng.bool() { 32 } else { 64 },
            sums,
        };
        for (group, used) in (0..).zip(used[1..].chunks_mut(index(GROUP_BLOCKS))) {
            let uninitialised = sums != Sums::None && group > 0 && rng.bool();
            if !uninitialised {
                scatter(used, rng);
            }
            image.write_group(group, used, uninitialised);
        }
        let runs = unused_runs(&used);
        image.write_superblock(blocks, total(&runs), rng);
        image.write_journal(journal, rng.bool());
        image.free = (runs.iter().map(|run| run.start * 1024..run.end * 1024)).collect();
        image.seal();
        image
    }

    /// Whether byte `at` says where a group's bitmaps or inode table lie.
    pub fn is_location(&self, at: u64) -> bool {
        (DESCRIPTORS..DESCRIPTORS + 1024).contains(&at) && at % self.descriptor_bytes < 12
    }

    /// Recomputes every checksum, so that a change reaches the checks behind them.
    pub fn seal(&mut self) {
        let bytes = &mut self.bytes[..];
        let uuid: [u8; 16] = bytes.array(1024 + 0x68);
        let seed = match bytes.le32(1024 + 0x60) & 0x2000 {
            0 => crc32c(ONES, &[&uuid]),
            _ => bytes.le32(1024 + 0x270),
        };
        for (group, &bitmap) in (0..).zip(&self.bitmaps) {
            let at = DESCRIPTORS + group * self.descriptor_bytes;
            let sum = crc32c(seed, &[bytes.field(index(bitmap * 1024), 32)]);
            bytes.put_le(at + 0x18, 2, sum);
            if self.descriptor_bytes == 64 {
                bytes.put_le(at + 0x38, 2, sum >> 16);
            }
            bytes.put_le(at + 0x1e, 2, 0);
            let raw = bytes.field(index(at), index(self.descriptor_bytes));
            let salt = narrow(group).to_le_bytes();
            let sum = match self.sums {
                Sums::Crc32 => crc32c(seed, &[&salt, raw]),
                _ => crc16(&[&uuid, &salt, &raw[..0x1e], &raw[0x20..]]),
            };
            bytes.put_le(at + 0x1e, 2, sum);
        }
        bytes.put_le(self.journal_inode_at + 0x7c, 2, 0);
        let inode = bytes.field(index(self.journal_inode_at), 256);
        let sum = crc32c(seed, &[&[8, 0, 0, 0], inode.field(0x64, 4), inode]);
        bytes.put_le(self.journal_inode_at + 0x7c, 2, sum);
        let sum = crc32c(ONES, &[bytes.field(1024, 0x3fc)]);
        bytes.put_le(SUPERBLOCK + 0x3fc, 4, sum);
    }

    fn write_group(&mut self, group: u64, used: &[bool], uninitialised: bool) {
        let at = DESCRIPTORS + group * self.descriptor_bytes;
        let bitmap = self.bitmaps[index(group)];
        for nth in 0..3 {
            self.bytes.put_le(at + 4 * nth, 4, bitmap + nth);
        }
        self.bytes.put_le(at + 0x0c, 2, total(&unused_runs(used)));
        self.bytes.put_le(at + 0x12, 2, 2 * u64::from(uninitialised));
        self.structures.push(at..at + self.descriptor_bytes);
        if uninitialised {
            return;
        }
        for bit in (0..index(GROUP_BLOCKS)).filter(|&bit| used.get(bit) != Some(&false)) {
            self.bytes[index(bitmap * 1024) + bit / 8] |= 1 << (bit % 8);
        }
        self.structures.push(bitmap * 1024..bitmap * 1024 + 32);
    }

    fn write_superblock(&mut self, blocks: u64, free_blocks: u64, rng: &mut Rng) {
        let wide = if self.descriptor_bytes == 64 { 0x80 } else { 0 };
        let (ro, seeded) = match self.sums {
            Sums::None => (0, 0),
            Sums::Crc16 => (0x10, 0),
            Sums::Crc32 => (0x400, 0x2000 * rng.u64(..2)),
        };
        for (at, len, value) in [
            (0x00, 4, 16 * self.bitmaps.len() as u64),
            (0x04, 4, blocks),
            (0x0c, 4, free_blocks),
            (0x14, 4, 1),
            (0x20, 4, GROUP_BLOCKS),
            (0x24, 4, GROUP_BLOCKS),
            (0x28, 4, 16),
            (0x38, 2, 0xef53),
            (0x3a, 2, 1),
            (0x4c, 4, 1),
            (0x58, 2, 256),
            (0x5c, 4, 0x4),
            (0x60, 4, 0x242 | wide | seeded),
            (0x64, 4, 0x1 | ro),
            (0x68, 8, rng.u64(..)),
            (0xe0, 4, 8),
            (0xfe, 2, self.descriptor_bytes),
            (0x175, 1, 1),
            (0x270, 4, rng.u64(..)),
        ] {
            self.bytes.put_le(SUPERBLOCK + at, len, value);
        }
        let parts = [0..0x30, 0..0x68, 0x4c..0x68, 0xcc..0x178];
        (self.structures).extend(parts.map(|part| SUPERBLOCK + part.start..SUPERBLOCK + part.end));
    }

    fn write_journal(&mut self, first: u64, has_extents: bool) {
        let inode = self.journal_inode_at;
        let words = if has_extents {
            self.bytes.put_le(inode + 0x20, 4, 0x8_0000);
            vec![0x1_f30a, 4, 0, 0, JOURNAL_BLOCKS, first]
        } else {
            (first..first + JOURNAL_BLOCKS).collect()
        };
        for (nth, word) in (0..).zip(words) {
            self.bytes.put_le(inode + 0x28 + 4 * nth, 4, word);
        }
        self.bytes.put_be(self.journal_at, 8, 0xc03b_3998_0000_0004);
        self.structures.push(inode + 0x20..inode + 0x68);
        (self.structures).push(self.journal_at..self.journal_at + 0x30);
    }
}
