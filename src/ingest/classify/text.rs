//! Tells text, such as the page that a server sends in place of a download, from a disk.

use std::collections::BTreeSet;

/// Fewer than this, with no space among them, are a pattern that fills a test disk.
const MIN_DISTINCT_CHARACTERS: usize = 16;
const ESCAPE: u16 = 0x1b;

/// What kind of text it is, if it is text in any encoding.
pub(super) fn describe(head: &[u8]) -> Option<&'static str> {
    let pairs = |order: fn([u8; 2]) -> u16| head[2..].as_chunks().0.iter().copied().map(order);
    let units: Box<dyn Iterator<Item = u16>> = match head {
        [0xff, 0xfe, ..] => Box::new(pairs(u16::from_le_bytes)),
        [0xfe, 0xff, ..] => Box::new(pairs(u16::from_be_bytes)),
        _ => Box::new(head.iter().copied().map(u16::from)),
    };
    let mut ascii = Vec::new();
    for unit in units {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii_graphic() || byte.is_ascii_whitespace() => ascii.push(byte),
            _ if unit < 0x20 && unit != ESCAPE => return None,
            _ => {}
        }
    }
    let distinct: BTreeSet<u8> = ascii.iter().copied().collect();
    if distinct.len() < MIN_DISTINCT_CHARACTERS && !distinct.iter().any(u8::is_ascii_whitespace) {
        return None;
    }
    ascii.make_ascii_lowercase();
    let has = |tag: &[u8]| memchr::memmem::find(&ascii, tag).is_some();
    Some(match ascii.trim_ascii_start().first() {
        Some(b'<') if has(b"<html") || has(b"<!doctype html") => "a web page (HTML text)",
        Some(b'<') => "XML or HTML text",
        Some(b'{' | b'[') => "JSON or similar text",
        _ => "text",
    })
}
