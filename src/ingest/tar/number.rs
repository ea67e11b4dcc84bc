//! The numbers of tar: fixed fields in a header, and decimal text in PAX records.

use super::malformed;
use crate::{error::Result, volume::tree::Time};

/// Reads a header's field: octal digits, or signed base 256 if the first bit is set. A blank field
/// is zero, as it is to GNU tar, libarchive, Python and Go.
pub(super) fn field(bytes: &[u8]) -> Option<i64> {
    if let [first @ 0x80..=0xff, rest @ ..] = bytes {
        let top = i64::from(first & 0x3f) - i64::from(first & 0x40);
        return rest
            .iter()
            .try_fold(top, |sum, &byte| sum.checked_mul(256)?.checked_add(byte.into()));
    }
    let text = str::from_utf8(bytes).ok()?.trim_matches([' ', '\0']);
    match text.split('\0').next()?.trim_end() {
        "" => Some(0),
        digits => u64::from_str_radix(digits, 8).ok()?.try_into().ok(),
    }
}

pub(super) fn decimal(digits: &[u8]) -> Result<u64> {
    str::from_utf8(digits)
        .ok()
        .and_then(|digits| digits.parse().ok())
        .ok_or_else(|| malformed("an extended header has a bad number"))
}

/// Reads seconds since 1970, which may be negative and have a fraction.
pub(super) fn time(text: &[u8]) -> Option<Time> {
    let text = str::from_utf8(text).ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let seconds: i64 = whole.parse().ok()?;
    let nanoseconds: u32 = format!("{fraction:0<9.9}").parse().ok()?;
    match whole.starts_with('-') && nanoseconds > 0 {
        true => Some((seconds.checked_sub(1)?, 1_000_000_000 - nanoseconds)),
        false => Some((seconds, nanoseconds)),
    }
}
