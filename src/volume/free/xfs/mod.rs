//! The free space of XFS version 5, from the B-trees of each allocation group.

mod btree;
mod group;
mod log;
mod superblock;

use super::checksum::{ONES, blanked, crc32c};
use super::doubt::{Checked, ensure};
use super::fields::Fields;
use super::ranges::FreeRanges;
use super::window::Window;
use superblock::Superblock;

/// The log sequence number of metadata that a tool wrote without the log.
const NO_LSN: u64 = u64::MAX;
/// The absent block or inode.
const NULL: u64 = 0xffff_ffff;

/// Pushes the free bytes in order. They may be used only if the result is `Ok`.
pub(super) fn read_free(window: &Window, head: &[u8], free: &mut FreeRanges) -> Checked<()> {
    let sb = Superblock::parse(head, window.size_bytes())?;
    let fs = Filesystem { window, log_head: log::clean_head(window, &sb)?, sb };
    ensure!(fs.log_covers(fs.sb.lsn), "the superblock is newer than the log");
    let mut spare_blocks = 0;
    for number in 0..fs.sb.groups {
        spare_blocks += group::read_free(&fs, number, free)?;
    }
    ensure!(
        spare_blocks == fs.sb.free_blocks,
        "the superblock and the allocation groups disagree on the count of free blocks"
    );
    Ok(())
}

/// A filesystem whose log is clean.
struct Filesystem<'a> {
    window: &'a Window<'a>,
    sb: Superblock,
    /// The sequence number of the next log record.
    log_head: u64,
}

/// Where a kind of structure keeps the fields that identify it.
struct Stamp {
    name: &'static str,
    magic: &'static [u8; 4],
    group_at: usize,
    uuid_at: usize,
    lsn_at: usize,
    checksum_at: usize,
}

impl Filesystem<'_> {
    /// Checks that `bytes` are an intact, settled structure of this filesystem and `group`.
    fn verify(&self, bytes: &[u8], stamp: &Stamp, group: u64) -> Checked<()> {
        let name = stamp.name;
        ensure!(
            bytes.holds(0, stamp.magic) && is_intact(bytes, stamp.checksum_at),
            "the {name} of allocation group {group} has a bad signature or checksum"
        );
        ensure!(
            bytes.be32(stamp.group_at) == group
                && bytes.holds(stamp.uuid_at, &self.sb.metadata_uuid),
            "the {name} of allocation group {group} belongs elsewhere"
        );
        ensure!(
            self.log_covers(bytes.be64(stamp.lsn_at)),
            "the {name} of allocation group {group} is newer than the log"
        );
        Ok(())
    }

    /// A change later than the unmount record means that the log does not tell the whole story.
    fn log_covers(&self, lsn: u64) -> bool {
        lsn == NO_LSN || lsn <= self.log_head
    }
}

/// XFS is big-endian, except for its checksums.
fn is_intact(bytes: &[u8], checksum_at: usize) -> bool {
    crc32c(ONES, &blanked(bytes, checksum_at)) ^ ONES == bytes.le32(checksum_at)
}
