//! Runs of bits in a block bitmap, where the lowest bit of each byte comes first.

use std::ops::Range;

use super::fields::{Fields, index};

/// The runs of clear bits among `bits`. Bits past the end of `bitmap` count as set.
pub(super) fn clear_runs(bitmap: &[u8], bits: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let limit = bits.end.min(bitmap.len() as u64 / 8 * 64);
    let mut at = bits.start;
    std::iter::from_fn(move || {
        let start = find(bitmap, at..limit, false);
        at = find(bitmap, start..limit, true);
        (start < at).then_some(start..at)
    })
}

pub(super) fn set(bitmap: &mut [u8], bits: Range<u64>) {
    let mut at = bits.start;
    while at < bits.end {
        let count = (8 - at % 8).min(bits.end - at);
        let Some(byte) = bitmap.get_mut(index(at / 8)) else {
            return;
        };
        *byte |= (0xff >> (8 - count)) << (at % 8);
        at += count;
    }
}

/// The first of `bits` that has the `wanted` value, or their end.
fn find(bitmap: &[u8], bits: Range<u64>, wanted: bool) -> u64 {
    let mut at = bits.start;
    while at < bits.end {
        let word = bitmap.le64(index(at / 64 * 8));
        let matches = (if wanted { word } else { !word }) >> (at % 64);
        if matches != 0 {
            return bits.end.min(at + u64::from(matches.trailing_zeros()));
        }
        at += 64 - at % 64;
    }
    bits.end
}
