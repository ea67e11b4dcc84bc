//! Sequential input, and how its failures become ours.

use std::io::{self, Read};

use super::download;
use crate::{
    error::{Error, Result, failure},
    monitor::{Counter, Monitor},
    text::printable,
};

/// It returns 0 only if it is complete, so it must be read that far before a success.
pub(crate) type Stream<'a> = Box<dyn Read + Send + 'a>;

/// Shows progress, and stops on request.
pub(crate) struct Counted<'a> {
    pub(super) stream: Stream<'a>,
    pub(super) monitor: Monitor,
    pub(super) is_remote: bool,
}

impl Read for Counted<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.monitor.check().map_err(io::Error::other)?;
        let count = self.stream.read(into).map_err(download::with_our_error)?;
        self.monitor.add(Counter::Done, count as u64);
        if self.is_remote {
            self.monitor.add(Counter::Wire, count as u64);
        }
        Ok(count)
    }
}

/// Puts a layer over a stream.
pub(crate) fn wrap<'a, R: Read + Send + 'a>(
    stream: &mut Stream<'a>,
    layer: impl FnOnce(Stream<'a>) -> R,
) {
    *stream = Box::new(layer(std::mem::replace(stream, Box::new(io::empty()))));
}

/// Up to `count` of the first bytes, which stay in the stream.
pub(crate) fn peek(stream: &mut Stream<'_>, count: u64) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    stream.take(count).read_to_end(&mut head).map_err(fault)?;
    wrap(stream, |rest| io::Cursor::new(head.clone()).chain(rest));
    Ok(head)
}

/// Reads less than it was asked for only at the end.
pub(crate) fn fill(stream: &mut dyn Read, into: &mut [u8]) -> Result<usize> {
    let mut filled = 0;
    while filled < into.len() {
        match stream.read(&mut into[filled..]).map_err(fault)? {
            0 => break,
            count => filled += count,
        }
    }
    Ok(filled)
}

pub(crate) fn fill_exactly(stream: &mut dyn Read, into: &mut [u8]) -> Result<()> {
    if fill(stream, into)? < into.len() { Err(cut_short()) } else { Ok(()) }
}

/// Reads to the end, and says how many bytes that took. None if there are more than `limit`.
pub(crate) fn skip(stream: &mut dyn Read, limit: u64) -> Result<Option<u64>> {
    let count =
        io::copy(&mut stream.take(limit.saturating_add(1)), &mut io::sink()).map_err(fault)?;
    Ok((count <= limit).then_some(count))
}

pub(crate) fn cut_short() -> Error {
    failure!(Damaged, "the stream is truncated; check that the file is whole, and send it again")
}

/// A layer passes on the failure of what is below it, or has one of its own.
pub(crate) fn fault(cause: io::Error) -> Error {
    match cause.downcast() {
        Ok(ours) => ours,
        Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => cut_short(),
        Err(cause) => failure!(
            Damaged,
            "cannot decompress the stream: {}; check that the file is whole, and send it again",
            printable(&cause.to_string())
        ),
    }
}
