//! The part named `file` of a multipart form, in bounded memory.

use std::io::{self, Read};

use memchr::memmem;

use super::stream::{Stream, cut_short, fault, skip};
use crate::error::{Error, Result, failure};

const MAX_PARTS: usize = 100;
const MAX_HEADER_BYTES: u64 = 16 << 10;
/// For each other part, and for what follows the file.
const MAX_SKIPPED_BYTES: u64 = 16 << 20;
const READ_BYTES: usize = 64 << 10;

pub(crate) struct FilePart<'a> {
    form: Form<'a>,
    ended: bool,
}

/// Reads up to a delimiter.
struct Form<'a> {
    stream: Stream<'a>,
    boundary: Vec<u8>,
    until: Vec<u8>,
    buffer: Vec<u8>,
    /// The bytes of the buffer that are known to come before the delimiter, and are not read yet.
    clear: std::ops::Range<usize>,
}

pub(crate) fn file_part<'a>(stream: Stream<'a>, content_type: &str) -> Result<FilePart<'a>> {
    let boundary =
        parameter(content_type, "boundary").filter(|found| (1..=200).contains(&found.len()));
    let boundary =
        format!("\r\n--{}", boundary.ok_or_else(|| bad_form("names no boundary"))?).into_bytes();
    // The first boundary may have no line before it.
    let mut form =
        Form { stream, until: boundary.clone(), boundary, buffer: b"\r\n".to_vec(), clear: 0..0 };
    for _ in 0..MAX_PARTS {
        skip(&mut form, MAX_SKIPPED_BYTES)?
            .ok_or_else(|| bad_form("has a large part that is not named file"))?;
        let Some(headers) = form.next_part()? else { break };
        let is_file = |line: &str| {
            line.to_ascii_lowercase().starts_with("content-disposition:")
                && parameter(line, "name") == Some("file")
        };
        if headers.lines().any(is_file) {
            return Ok(FilePart { form, ended: false });
        }
    }
    Err(bad_form("has no part named file"))
}

impl Form<'_> {
    /// Moves past a boundary, and gives the headers that follow it. None after the last.
    fn next_part(&mut self) -> Result<Option<String>> {
        self.pass(b"\r\n\r\n".to_vec());
        while self.buffer.len() < 2 {
            self.read_more()?;
        }
        if self.buffer.starts_with(b"--") {
            return Ok(None);
        }
        let mut headers = Vec::new();
        if self.take(MAX_HEADER_BYTES).read_to_end(&mut headers).map_err(fault)? as u64
            == MAX_HEADER_BYTES
        {
            return Err(bad_form("has a part with overlong headers"));
        }
        // Otherwise the boundary was only the start of a longer line, and so part of the content.
        if headers.iter().take_while(|&&byte| byte != b'\r').any(|byte| !b" \t".contains(byte)) {
            return Err(bad_form("holds its own boundary"));
        }
        self.pass(self.boundary.clone());
        Ok(Some(String::from_utf8_lossy(&headers).into_owned()))
    }

    /// Drops the delimiter that reading has reached.
    fn pass(&mut self, next: Vec<u8>) {
        self.buffer.drain(..self.clear.end + self.until.len());
        self.until = next;
        self.clear = 0..0;
    }

    fn read_more(&mut self) -> Result<()> {
        match (&mut self.stream)
            .take(READ_BYTES as u64)
            .read_to_end(&mut self.buffer)
            .map_err(fault)?
        {
            0 => Err(cut_short()),
            _ => Ok(()),
        }
    }

    /// Passes over the other parts, so that a form that was cut is noticed.
    fn finish(&mut self) -> Result<()> {
        let too_much = || bad_form("has too much after its file");
        for _ in 0..MAX_PARTS {
            if self.next_part()?.is_none() {
                return skip(&mut self.stream, MAX_SKIPPED_BYTES)?.map(drop).ok_or_else(too_much);
            }
            skip(self, MAX_SKIPPED_BYTES)?.ok_or_else(too_much)?;
        }
        Err(too_much())
    }
}

impl Read for Form<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.clear.is_empty() {
            self.buffer.drain(..self.clear.end);
            let found = memmem::find(&self.buffer, &self.until);
            self.clear = 0..found.unwrap_or(self.buffer.len().saturating_sub(self.until.len()));
            match found {
                Some(_) => break,
                None if self.clear.is_empty() => self.read_more().map_err(io::Error::other)?,
                None => {}
            }
        }
        let count = (&self.buffer[self.clear.clone()]).read(into)?;
        self.clear.start += count;
        Ok(count)
    }
}

impl Read for FilePart<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.ended || into.is_empty() {
            return Ok(0);
        }
        let count = self.form.read(into)?;
        if count == 0 {
            self.form.finish().map_err(io::Error::other)?;
            self.ended = true;
        }
        Ok(count)
    }
}

fn parameter<'a>(header: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = header.split(';').filter_map(|pair| pair.split_once('='));
    pairs
        .find(|(key, _)| key.trim().eq_ignore_ascii_case(name))
        .map(|(_, value)| value.trim().trim_matches('"'))
}

fn bad_form(problem: &str) -> Error {
    failure!(
        Refused,
        "the form {problem}; send the image as multipart/form-data, in a part named file"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{mutations, noise};

    fn form(content: &[u8]) -> Vec<u8> {
        let head = "--edge\r\nContent-Disposition: form-data; name=\"other\"; filename=\"file\"\r\n\r\nx\r\n\
            --edge\r\ncontent-disposition: form-data; name=file\r\nContent-Type: a/b\r\n\r\n";
        [head.as_bytes(), content, b"\r\n--edge\r\n\r\nlast\r\n--edge--"].concat()
    }

    fn file(bytes: &[u8]) -> Result<Vec<u8>> {
        let mut part = file_part(Box::new(bytes), "multipart/form-data; boundary=\"edge\"")?;
        let mut content = Vec::new();
        part.read_to_end(&mut content).map_err(fault).map(|_| content)
    }

    #[test]
    fn the_file_is_found_wherever_reads_divide_the_boundary() {
        for length in (0..20).chain(READ_BYTES - 200..READ_BYTES) {
            let content = [&noise(1, length), &b"\r\n--edg"[..]].concat();
            assert_eq!(file(&form(&content)).unwrap(), content);
        }
    }

    #[test]
    fn a_form_that_is_cut_or_ambiguous_is_refused() {
        let valid = form(b"content");
        assert!((0..valid.len()).all(|length| file(&valid[..length]).is_err()));
        assert!(file(&form(b"a\r\n--edgewise\r\n\r\nb")).is_err());
        for (bytes, content) in
            mutations(&valid).filter_map(|bytes| file(&bytes).ok().map(|content| (bytes, content)))
        {
            assert!(
                memmem::find(&bytes, &[b"\r\n\r\n", &content[..], b"\r\n--edge"].concat())
                    .is_some()
            );
        }
    }
}
