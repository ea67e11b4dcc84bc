//! The checksums that guard partition tables and filesystem metadata.

use crc_fast::{CrcAlgorithm, Digest};

use super::fields::Fields;

/// The initial state of CRC-32C, and the mask that turns a state into the standard result.
pub(super) const ONES: u64 = 0xffff_ffff;

/// Continues CRC-32C from `state` with no final inversion, as the kernel's `crc32c` does.
pub(super) fn crc32c(state: u64, parts: &[&[u8]]) -> u64 {
    feed(Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, state), parts).get_state()
}

/// The CRC-32 of GPT.
pub(super) fn crc32(parts: &[&[u8]]) -> u64 {
    feed(Digest::new(CrcAlgorithm::Crc32IsoHdlc), parts).finalize()
}

/// The same polynomial with LVM's initial state, and no final inversion.
pub(super) fn lvm_crc(bytes: &[u8]) -> u64 {
    feed(Digest::new_with_init_state(CrcAlgorithm::Crc32IsoHdlc, 0xf597_a6cf), &[bytes]).get_state()
}

/// The CRC-16 of ext4 group descriptors that predate `metadata_csum`.
pub(super) fn crc16(parts: &[&[u8]]) -> u64 {
    feed(Digest::new(CrcAlgorithm::Crc16Modbus), parts).finalize()
}

/// `bytes` in three parts, with zeros in place of the 32-bit checksum at `at`.
pub(super) fn blanked(bytes: &[u8], at: usize) -> [&[u8]; 3] {
    [bytes.field(0, at), &[0; 4], bytes.tail(at + 4)]
}

fn feed(mut digest: Digest, parts: &[&[u8]]) -> Digest {
    for part in parts {
        digest.update(part);
    }
    digest
}
