//! The header of a qcow2 image.

use std::ops::Range;

use super::invalid;
use crate::{
    error::{Result, bail},
    ingest::classify::Foreign,
    volume::signature::fields::Fields,
};

const CORRUPT: u64 = 1 << 1;
const DATA_FILE: u64 = 1 << 2;
const OTHER_COMPRESSION: u64 = 1 << 3;
const SUBCLUSTERS: u64 = 1 << 4;
/// Bit 0 says only that reference counts may be stale, and those are not read.
const KNOWN_FEATURES: u64 = 0b1_1111;
/// QEMU's own limit.
const MAX_L1_BYTES: u64 = 32 << 20;
const MIN_CLUSTER_BITS_FOR_SUBCLUSTERS: u64 = 14;

#[derive(Clone, Copy)]
pub(in crate::ingest) struct Header {
    pub(in crate::ingest) disk_bytes: u64,
    pub(super) cluster_bits: u64,
    pub(super) has_zero_flag: bool,
    pub(super) has_subclusters: bool,
    pub(super) is_zstd: bool,
    l1_offset: u64,
    refcount_table: (u64, u64),
}

pub(in crate::ingest) fn looks_like_header(head: &[u8]) -> bool {
    head.starts_with(b"QFI\xfb") && matches!((head.be32(4), head.be32(20)), (2 | 3, 9..=21))
}

impl Header {
    /// `head` must look like a header. `name` is for messages.
    pub(in crate::ingest) fn parse(head: &[u8], name: &str) -> Result<Self> {
        let is_version_3 = head.be32(4) == 3;
        let features = if is_version_3 { head.be64(72) } else { 0 };
        let compression = if features & OTHER_COMPRESSION == 0 { 0 } else { head.byte(104) };
        if head.be64(8) != 0 {
            return Err(Foreign::referring_to("a backing file").refusal(name));
        }
        if features & DATA_FILE != 0 {
            return Err(Foreign::referring_to("a data file").refusal(name));
        }
        if head.be32(32) != 0 {
            bail!(Refused, "the image is encrypted; decrypt it with `qemu-img convert`");
        }
        if features & CORRUPT != 0 {
            return Err(invalid("QEMU has marked it as corrupt"));
        }
        if features & !KNOWN_FEATURES != 0 || compression > 1 {
            bail!(
                Refused,
                "the qcow2 image uses a feature that is not supported; convert it with \
                 `qemu-img convert -O qcow2`"
            );
        }
        let header = Self {
            // QEMU counts whole sectors.
            disk_bytes: head.be64(24) / 512 * 512,
            cluster_bits: head.be32(20),
            has_zero_flag: is_version_3 && features & SUBCLUSTERS == 0,
            has_subclusters: features & SUBCLUSTERS != 0,
            is_zstd: compression == 1,
            l1_offset: head.be64(40),
            refcount_table: (head.be64(48), head.be32(56)),
        };
        header.check(head.be32(36)).map(|()| header)
    }

    pub(super) fn cluster_bytes(&self) -> u64 {
        1 << self.cluster_bits
    }

    pub(super) fn entry_bytes(&self) -> u64 {
        if self.has_subclusters { 16 } else { 8 }
    }

    /// How much of the disk one L2 table maps.
    pub(super) fn bytes_per_table(&self) -> u64 {
        self.cluster_bytes() / self.entry_bytes() * self.cluster_bytes()
    }

    /// The entries that map the disk. The table may have more.
    pub(super) fn l1_table(&self) -> Range<u64> {
        self.l1_offset..self.l1_offset.saturating_add(self.l1_entries() * 8)
    }

    pub(super) fn refcount_table(&self) -> Range<u64> {
        let (offset, clusters) = self.refcount_table;
        offset..offset.saturating_add(clusters << self.cluster_bits)
    }

    fn l1_entries(&self) -> u64 {
        self.disk_bytes.div_ceil(self.bytes_per_table())
    }

    fn check(&self, stated_l1_entries: u64) -> Result<()> {
        if self.disk_bytes == 0 {
            Err(invalid("it has no size"))
        } else if self.l1_entries() > stated_l1_entries.min(MAX_L1_BYTES / 8) {
            Err(invalid("its L1 table cannot map a disk of its size"))
        } else if !self.l1_offset.is_multiple_of(self.cluster_bytes()) {
            Err(invalid("its L1 table does not start at a cluster"))
        } else if self.has_subclusters && self.cluster_bits < MIN_CLUSTER_BITS_FOR_SUBCLUSTERS {
            Err(invalid("its clusters are too small to have subclusters"))
        } else {
            Ok(())
        }
    }
}
