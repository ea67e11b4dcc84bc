//! The boot sector of NTFS.

use std::ops::Range;

use super::super::doubt::{Checked, ensure};
use super::super::fields::Fields;
use super::super::window::Window;
use super::CHECK;

const MAX_CLUSTER_BYTES: u64 = 2 << 20;
/// The part of the boot sector that describes the volume.
const PARAMETERS_BYTES: u64 = 80;
/// The disk's geometry and the partition's start, which virt-v2v and virt-resize correct in the
/// first boot sector alone.
const PLACE_ON_DISK: Range<usize> = 24..32;

#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub cluster_bytes: u64,
    pub clusters: u64,
    pub record_bytes: u64,
    /// Where the master file table starts, and its mirror.
    pub mft_offset: u64,
    pub mirror_offset: u64,
}

impl Geometry {
    pub fn read(window: &Window, head: &[u8]) -> Checked<Self> {
        let sector_bytes = head.le16(11);
        let cluster_bytes = sector_bytes.saturating_mul(count_or_power(head.byte(13), 1));
        let record_bytes = count_or_power(head.byte(64), cluster_bytes);
        let is_size =
            |bytes: u64, most: u64| bytes.is_power_of_two() && (512..=most).contains(&bytes);
        ensure!(
            head.holds(510, b"\x55\xaa")
                && sector_bytes.is_power_of_two()
                && (256..=4096).contains(&sector_bytes)
                && (cluster_bytes == 256 || is_size(cluster_bytes, MAX_CLUSTER_BYTES))
                && is_size(record_bytes, 4096),
            "the boot sector has an impossible sector, cluster or record size"
        );
        let volume_bytes = head.le64(40).saturating_mul(sector_bytes);
        ensure!(volume_bytes < window.size_bytes(), "the filesystem is larger than its volume");
        // The copy ends with the sector after the volume, and has at least 512 bytes.
        let copy_offset = (volume_bytes + sector_bytes).saturating_sub(sector_bytes.max(512));
        // ntfsresize rounds the volume down to clusters, and puts the copy in the last sector.
        let last_sector = window.size_bytes().saturating_sub(sector_bytes.max(512));
        let is_rounded = last_sector.saturating_sub(copy_offset) < cluster_bytes;
        // This also finds a volume of a dynamic disk that goes on elsewhere.
        ensure!(
            has_copy(window, copy_offset, head)?
                || (is_rounded && has_copy(window, last_sector, head)?),
            "the boot sector differs from its copy at the end of the volume; {CHECK}"
        );
        let clusters = copy_offset / cluster_bytes;
        ensure!(clusters <= u32::MAX.into(), "the volume has more clusters than Windows allows");
        Ok(Self {
            cluster_bytes,
            clusters,
            record_bytes,
            mft_offset: head.le64(48).saturating_mul(cluster_bytes),
            mirror_offset: head.le64(56).saturating_mul(cluster_bytes),
        })
    }
}

fn has_copy(window: &Window, offset: u64, head: &[u8]) -> Checked<bool> {
    let copy = window.read(offset, PARAMETERS_BYTES)?;
    let mut pairs = copy.iter().zip(head).enumerate();
    Ok(pairs.all(|(at, (copied, own))| copied == own || PLACE_ON_DISK.contains(&at)))
}

/// A byte counts units, or if it is negative gives a power of two.
fn count_or_power(byte: u64, unit: u64) -> u64 {
    match byte {
        ..=128 => byte.saturating_mul(unit),
        _ => 1 << (256 - byte).min(63),
    }
}
