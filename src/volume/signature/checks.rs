//! What must hold in a record besides its magic number.
//!
//! An unwritten volume under an encrypted layer reads as random bytes. With these checks, such
//! bytes pass for a format less than once in a million times. The exception is a boot sector, which
//! has nothing to check beyond its two bytes.

use crc_fast::{CrcAlgorithm, Digest};

use super::{
    fields::{Fields, index},
    mark::Record,
};

pub(super) const EXT_MAGIC: &[u8] = b"\x53\xef";
pub(super) const BOOT_MAGIC: &[u8] = b"\x55\xaa";
pub(super) const BITLOCKER_MAGIC: &[u8] = b"-FVE-FS-";

/// The logarithm of the block size is small, or else the checksum is right.
pub(super) fn ext(Record { bytes, .. }: &Record) -> bool {
    bytes.le32(24) < 256
        || crc(CrcAlgorithm::Crc32Iscsi, 0xffff_ffff, &[bytes.field(0, 1020)]) == bytes.le32(1020)
}

/// BitLocker's boot sector imitates that of FAT32.
pub(super) fn not_bitlocker(Record { bytes, .. }: &Record) -> bool {
    !bytes.holds(3, BITLOCKER_MAGIC)
}

/// The BIOS parameter block is sane. FAT need not name itself.
pub(super) fn fat(record: &Record) -> bool {
    let bytes = record.bytes;
    let sector_bytes = bytes.le16(11);
    let cluster_sectors = bytes.byte(13);
    let reserved_sectors = bytes.le16(14);
    let tables = bytes.byte(16);
    let medium = bytes.byte(21);
    matches!(sector_bytes, 512 | 1024 | 2048 | 4096)
        && cluster_sectors.is_power_of_two()
        && reserved_sectors > 0
        && tables > 0
        && matches!(medium, 0xf0 | 0xf8..)
        && not_bitlocker(record)
}

pub(super) fn hfs(Record { bytes, .. }: &Record) -> bool {
    let block_bytes = bytes.be32(20);
    block_bytes > 0 && block_bytes.is_multiple_of(512)
}

pub(super) fn hfs_plus(Record { bytes, .. }: &Record) -> bool {
    let block_bytes = bytes.be32(40);
    block_bytes >= 512 && block_bytes.is_power_of_two()
}

/// A zone is one block, and the state is known. Where Minix has its magic number, ext counts its
/// free inodes, so any ext filesystem matches that now and then.
pub(super) fn minix(Record { bytes, .. }: &Record) -> bool {
    bytes.le16(10) == 0 && bytes.le16(18).min(bytes.be16(18)) <= 3 && !bytes.holds(56, EXT_MAGIC)
}

/// Version 3 has no state, and its zone size lies elsewhere.
pub(super) fn minix3(Record { bytes, .. }: &Record) -> bool {
    bytes.le16(12) == 0 && !bytes.holds(56, EXT_MAGIC)
}

/// The checksum is right. The superblock states its own length and the checksum's seed.
pub(super) fn nilfs(Record { bytes, .. }: &Record) -> bool {
    let length = index(bytes.le16(8));
    let parts = [bytes.field(0, 16), &[0; 4], bytes.field(0, length).tail(20)];
    (20..=1024).contains(&length)
        && crc(CrcAlgorithm::Crc32IsoHdlc, bytes.le32(12), &parts) == bytes.le32(16)
}

/// The backup superblock states a device size that puts it where it is.
pub(super) fn nilfs_backup(record: &Record) -> bool {
    record.bytes.le64(32).abs_diff(record.offset) < 8192
}

pub(super) fn xfs_log(Record { bytes, .. }: &Record) -> bool {
    let version = bytes.be32(8);
    (1..=3).contains(&version)
}

/// A label's list of names and values starts with a pair that fits the label and has a name.
pub(super) fn zfs_label(Record { bytes, .. }: &Record) -> bool {
    let pair_bytes = bytes.be32(12);
    let name_bytes = bytes.be32(20);
    pair_bytes <= 112 << 10
        && (1..pair_bytes).contains(&name_bytes)
        && bytes.array::<1>(24)[0].is_ascii_graphic()
}

/// The second header states its own offset.
pub(super) fn luks_backup(record: &Record) -> bool {
    record.bytes.be64(256) == record.offset
}

/// The superblock states its own sector.
pub(super) fn bcachefs_backup(record: &Record) -> bool {
    record.bytes.le64(104) == record.offset / 512
}

/// The member's data ends before the superblock, which is in its writer's byte order.
pub(super) fn md_0_90(Record { bytes, offset, .. }: &Record) -> bool {
    let is_little_endian = bytes.byte(0) == 0xfc;
    let data_kib = if is_little_endian { bytes.le32(32) } else { bytes.be32(32) };
    let major_version = bytes.le32(4);
    major_version == 0 && data_kib << 10 <= *offset
}

/// The superblock is of version 1, and states its own sector.
pub(super) fn md_1_0(record: &Record) -> bool {
    record.bytes.le32(4) == 1 && record.bytes.le64(144) == record.offset / 512
}

/// The checksum is right. It is computed with ones in its own place.
pub(super) fn ddf(Record { bytes, .. }: &Record) -> bool {
    let parts = [bytes.field(0, 4), &[0xff; 4], bytes.field(8, 504)];
    crc(CrcAlgorithm::Crc32IsoHdlc, 0, &parts) == bytes.be32(4)
}

pub(super) fn drbd(Record { bytes, .. }: &Record) -> bool {
    let bytes_per_bitmap_bit = bytes.be32(80);
    bytes_per_bitmap_bit == 4096
}

/// The record has its second magic number too.
pub(super) fn adaptec(Record { bytes, .. }: &Record) -> bool {
    bytes.holds(256, b"DPTM")
}

/// The record states its length of 30 words, and they sum to zero.
pub(super) fn nvidia(Record { bytes, .. }: &Record) -> bool {
    let sum: u64 = (0..30).map(|word| bytes.le32(4 * word)).sum();
    bytes.le32(8) == 30 && sum.is_multiple_of(1 << 32)
}

pub(super) fn jmicron(Record { bytes, .. }: &Record) -> bool {
    sum_of_words(bytes, 64) <= 1
}

pub(super) fn silicon_image(Record { bytes, .. }: &Record) -> bool {
    sum_of_words(bytes, 160) == 0
}

/// The version is known, and a byte holds the sum of those before it.
pub(super) fn via(Record { bytes, .. }: &Record) -> bool {
    let sum: u64 = (0..50).map(|at| bytes.byte(at)).sum();
    bytes.byte(2) <= 2 && sum % 256 == bytes.byte(50)
}

/// The sector's 16-bit words cancel out.
pub(super) fn sun(Record { bytes, .. }: &Record) -> bool {
    (0..256).fold(0, |parity, word| parity ^ bytes.le16(2 * word)) == 0
}

/// The second block starts like an entry of the map.
pub(super) fn apple(Record { bytes, .. }: &Record) -> bool {
    let block_bytes = index(bytes.be16(2));
    block_bytes >= 128 && matches!(bytes.field(block_bytes, 2), b"PM" | b"TS")
}

/// Atari's table has no magic number, only sizes that fit the disk. On a disk of a terabyte, one
/// random sector in a few hundred has such sizes. A real table is told from those by its zero
/// bytes, of which a random sector has about two.
pub(super) fn atari(Record { bytes, device_bytes, .. }: &Record) -> bool {
    let sector = bytes.field(0, 512);
    let disk_sectors = sector.be32(450);
    let fits = |extent: &[u8]| {
        let first = extent.be32(0);
        let length = extent.be32(4);
        first > 0 && length > 0 && first + length <= disk_sectors
    };
    let is_type = |name: &[u8]| match device_bytes {
        Some(_) => name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte >= 0xc0),
        // Without a size to compare, too much else would pass.
        None => matches!(name, b"GEM" | b"BGM" | b"XGM" | b"LNX" | b"SWP" | b"RAW"),
    };
    let is_partition =
        |slot: &[u8]| slot.byte(0) & 1 == 1 && is_type(slot.field(1, 3)) && fits(slot.tail(4));
    let bad_sector_list = sector.field(502, 8);
    sector.field(454, 48).chunks_exact(12).any(is_partition)
        && device_bytes.is_none_or(|size| disk_sectors <= size / 512)
        && (bad_sector_list == [0; 8] || fits(bad_sector_list))
        && !sector.holds(510, BOOT_MAGIC)
        && sector.iter().filter(|&&byte| byte == 0).count() >= 12
}

/// Adds the first little-endian 16-bit words, and drops the carry.
fn sum_of_words(bytes: &[u8], count: usize) -> u64 {
    (0..count).map(|word| bytes.le16(2 * word)).sum::<u64>() & 0xffff
}

/// Continues a CRC from `state` with no final inversion, as the kernel's functions do.
pub(super) fn crc(algorithm: CrcAlgorithm, state: u64, parts: &[&[u8]]) -> u64 {
    let mut digest = Digest::new_with_init_state(algorithm, state);
    for part in parts {
        digest.update(part);
    }
    digest.get_state()
}
