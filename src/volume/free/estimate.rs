//! A quick guess at what `--skip-free` would save, for a clone that does not use it.

use super::fields::index;
use super::window::Budget;
use super::{ReadAt, survey_within};

/// Less is not worth a word.
const MIN_SAVING_BYTES: u64 = 256 << 20;
const SAMPLES: u64 = 32;
const SAMPLE_BYTES: u64 = 4096;

/// About how much deleted data the disk holds, if that is a quarter or more of what a clone sends.
/// `mapped_bytes` is what the clone reads. This reads under 1% of that, and a few MiB.
pub(crate) fn large_saving(disk: &dyn ReadAt, size_bytes: u64, mapped_bytes: u64) -> Option<u64> {
    if mapped_bytes < MIN_SAVING_BYTES {
        return None;
    }
    let budget =
        Budget { reads: 96 + (mapped_bytes >> 25), bytes: (12 << 20) + mapped_bytes / 128 };
    let free = survey_within(budget, disk, size_bytes).ok()?.free;
    let free_bytes: u64 = free.iter().map(|range| range.end - range.start).sum();
    if free_bytes < MIN_SAVING_BYTES {
        return None;
    }
    let step = free_bytes / SAMPLES / SAMPLE_BYTES * SAMPLE_BYTES;
    let mut sample = vec![0; index(SAMPLE_BYTES)];
    let mut deleted_bytes = 0;
    let mut to_pass = step / 2 / SAMPLE_BYTES * SAMPLE_BYTES;
    for mut range in free {
        while to_pass < range.end - range.start {
            range.start += std::mem::replace(&mut to_pass, step);
            disk.read_exact_at(&mut sample, range.start).ok()?;
            deleted_bytes += if sample.iter().any(|&byte| byte != 0) { step } else { 0 };
        }
        to_pass -= range.end - range.start;
    }
    let sent_bytes = mapped_bytes.min(size_bytes - free_bytes + deleted_bytes);
    Some(deleted_bytes).filter(|&bytes| bytes >= MIN_SAVING_BYTES.max(sent_bytes / 4))
}
