//! Decides whether a file's inode, size, mtime and ctime will show any later change of it.

use std::{
    fs::File,
    time::{Duration, Instant, SystemTime},
};

use rustix::fs::{Stat, fstat};

use crate::volume::{
    storage::Storage,
    sys,
    tree::{FileIdentity, Time},
};

/// A file that changed more recently may change again with the same ctime, since the kernel's clock
/// moves in ticks. A write also sets the ctime before its data has arrived.
pub(crate) const SETTLING_TIME: Duration =
    Duration::from_millis(if cfg!(test) { 25 } else { 1000 });
/// The coarsest step in which a local filesystem keeps times: ext4 with small inodes.
const COARSE_STEP: Duration = Duration::from_secs(1);

/// Must be asked before the file is read. `seen` is what the walk saw under its name.
pub(super) fn will_show_changes(file: &File, seen: &Stat, storage: &Storage) -> bool {
    let now = SystemTime::now();
    let identity = FileIdentity::of(seen);
    has_settled(identity.changed(), now)
        && is_same_file(file, seen)
        && storage.disk.filesystem(file).keeps_own_times()
        // A store to a shared mapping sets the ctime only if its page was clean. tmpfs never
        // cleans a page, and refuses this call.
        && sys::write_back_quietly(file).is_ok()
}

pub(super) fn is_same_file(file: &File, seen: &Stat) -> bool {
    fstat(file).is_ok_and(|now| FileIdentity::of(&now) == FileIdentity::of(seen))
}

fn has_settled((seconds, nanoseconds): Time, now: SystemTime) -> bool {
    let step = if nanoseconds == 0 { COARSE_STEP } else { Duration::ZERO };
    let changed = Duration::new(seconds.try_into().unwrap_or(0), nanoseconds);
    now.duration_since(SystemTime::UNIX_EPOCH)
        .is_ok_and(|now| now.saturating_sub(changed) >= SETTLING_TIME + step)
}

/// Notices when the system's clock is set back, after which an old ctime can come again.
pub(super) struct ClockWatch {
    wall: SystemTime,
    steady: Instant,
}

impl ClockWatch {
    pub(super) fn new() -> Self {
        Self { wall: SystemTime::now(), steady: Instant::now() }
    }

    /// Since the last call.
    pub(super) fn has_stepped_back(&mut self) -> bool {
        let earlier = std::mem::replace(self, Self::new());
        let expected = earlier.wall + (self.steady - earlier.steady);
        expected.duration_since(self.wall).is_ok_and(|step| step > SETTLING_TIME / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ctime_must_lie_well_in_the_past() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_millis(100_500);
        for (changed, settled) in [
            ((99, 1), true),
            ((100, 490_000_000), false),
            ((100, 0), false),
            ((98, 0), true),
            ((200, 1), false),
        ] {
            assert_eq!(has_settled(changed, now), settled, "{changed:?}");
        }
    }

    #[test]
    fn a_clock_that_was_set_back_is_noticed_once() {
        let mut watch = ClockWatch::new();
        watch.wall += Duration::from_secs(5);
        assert_eq!([watch.has_stepped_back(), watch.has_stepped_back()], [true, false]);
    }
}
