//! The two restart pages of `$LogFile`, which say whether the volume was unmounted.

use super::super::doubt::{Checked, ensure};
use super::super::fields::{Fields, index};
use super::super::window::Window;
use super::SHUT_DOWN;
use super::record::undo_fixups;

/// mkntfs, ntfsfix and ntfs-3g leave the log filled with this.
const EMPTY: u8 = 0xff;
const NO_CLIENT: u64 = 0xffff;
const VOLUME_IS_CLEAN: u64 = 2;

struct Restart {
    sequence_number: u64,
    /// Windows 8 and later turn the log back to version 1 when they unmount.
    major_version: u64,
    is_clean: bool,
}

pub(super) fn check_clean(log: &Window) -> Checked<()> {
    let start = log.read(0, 8192)?;
    if start.iter().all(|&byte| byte == EMPTY) {
        return Ok(());
    }
    let page_bytes = start.le32(16);
    ensure!(
        page_bytes.is_power_of_two() && (512..=64 << 10).contains(&page_bytes),
        "the log has no valid restart page; {SHUT_DOWN}"
    );
    let first = Restart::parse(log.read(0, page_bytes)?)?;
    let second = Restart::parse(log.read(page_bytes, page_bytes)?)?;
    let newest = first.sequence_number.max(second.sequence_number);
    for restart in [first, second].iter().filter(|restart| restart.sequence_number == newest) {
        ensure!(
            restart.major_version == 1,
            "Windows is running, is hibernated or uses fast startup; {SHUT_DOWN}"
        );
        ensure!(restart.is_clean, "the log is not clean; {SHUT_DOWN}");
    }
    Ok(())
}

impl Restart {
    fn parse(mut page: Vec<u8>) -> Checked<Self> {
        // chkdsk may leave a page without fixups.
        let is_whole = (page.starts_with(b"CHKD") && page.le16(6) == 0) || undo_fixups(&mut page);
        let area = page.field(index(page.le16(24)), 16);
        ensure!(
            is_whole
                && (page.starts_with(b"RSTR") || page.starts_with(b"CHKD"))
                && !area.is_empty(),
            "a restart page of the log is damaged; {SHUT_DOWN}"
        );
        Ok(Self {
            sequence_number: area.le64(0),
            major_version: page.le16(28),
            is_clean: area.le16(12) == NO_CLIENT || area.le16(14) & VOLUME_IS_CLEAN != 0,
        })
    }
}
