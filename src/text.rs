//! Makes names and peers' words safe to print: one line, no control characters, bounded.

use std::{os::unix::ffi::OsStrExt, path::Path};

pub(crate) use pvclone_api::printable;

const MAX_NAME_BYTES: usize = 600;

/// A path in quotes. Bytes that are not printable UTF-8 are escaped, and a long middle is cut.
pub(crate) fn quoted(path: impl AsRef<Path>) -> String {
    format!("\"{}\"", unquoted(path))
}

/// The same without the quotes, for where the path stands alone.
pub(crate) fn unquoted(path: impl AsRef<Path>) -> String {
    let bytes = path.as_ref().as_os_str().as_bytes();
    if bytes.len() <= MAX_NAME_BYTES {
        return escaped(bytes);
    }
    let head = &bytes[..MAX_NAME_BYTES / 2];
    let tail = &bytes[bytes.len() - MAX_NAME_BYTES / 2..];
    format!("{}...{}", escaped(head), escaped(tail))
}

fn escaped(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.extend(chunk.valid().escape_debug());
        text.push_str(&chunk.invalid().escape_ascii().to_string());
    }
    text
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;

    use super::*;

    #[test]
    fn names_cannot_forge_log_lines_or_drive_the_terminal() {
        let name = OsStr::from_bytes(b"a\n\x1b[2J\xff\xc3\xa9");
        assert_eq!(quoted(name), r#""a\n\u{1b}[2J\xffé""#);
        assert_eq!(printable("\"a\"\r\nb"), r#""a"\r\nb"#);
        assert!(quoted("x".repeat(70_000)).len() < 700);
    }
}
