//! One frame of compressed data, after whose end the input can be read on.

use std::{
    fmt,
    io::{self, BufReader, Chain, Cursor, Read, Take},
};

use bzip2::bufread::BzDecoder;
use deflate64::Deflate64Decoder;
use flate2::bufread::{DeflateDecoder, GzDecoder};
use liblzma::{bufread::XzDecoder, stream as xz};
use lz4_flex::frame::FrameDecoder;
use zstd::zstd_safe::{get_error_name, zstd_sys::ZSTD_ErrorCode};

use super::stream::Stream;
use crate::error::failure;

/// 128 MiB: enough for `xz -9`, `zstd --ultra -22` and `zstd --long`.
const WINDOW_LOG: u32 = 27;
const BUFFER_BYTES: usize = 128 << 10;

/// Compressed input, behind any bytes that were looked at and put back.
pub(super) type Packed<'a> = Chain<Cursor<Vec<u8>>, BufReader<Stream<'a>>>;

/// A compressed format that marks its own start and end.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Compression {
    Gzip,
    Xz,
    Zstd,
    Bzip2,
    Lz4,
}

pub(super) enum Decoder<'a> {
    Gzip(GzDecoder<Packed<'a>>),
    Xz(XzDecoder<Packed<'a>>),
    Zstd(zstd::Decoder<'static, Packed<'a>>),
    Bzip2(BzDecoder<Packed<'a>>),
    Lz4(FrameDecoder<MustGoOn<'a>>),
    /// These three are found only in zip archives.
    Deflate(DeflateDecoder<Packed<'a>>),
    Deflate64(Deflate64Decoder<Packed<'a>>),
    Stored(Take<Packed<'a>>),
}

/// Fails at the end of its input, which `lz4_flex` would take for the end of a frame.
pub(super) struct MustGoOn<'a>(Packed<'a>);

pub(super) fn buffered(stream: Stream<'_>) -> Packed<'_> {
    Cursor::default().chain(BufReader::with_capacity(BUFFER_BYTES, stream))
}

impl Compression {
    pub(super) fn of(head: &[u8]) -> Option<Self> {
        Some(match head {
            // The top three flags are reserved.
            [0x1f, 0x8b, 8, ..0x20, ..] => Self::Gzip,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            // pzstd starts with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Self::Bzip2,
            [0x04, 0x22, 0x4d, 0x18, ..] => Self::Lz4,
            _ => return None,
        })
    }

    /// What every frame with data starts with.
    pub(super) fn magic(self) -> &'static [u8] {
        match self {
            Self::Gzip => b"\x1f\x8b\x08",
            Self::Xz => b"\xfd7zXZ",
            Self::Zstd => b"\x28\xb5\x2f\xfd",
            Self::Bzip2 => b"BZh",
            Self::Lz4 => b"\x04\x22\x4d\x18",
        }
    }

    pub(super) fn decoder(self, input: Packed<'_>) -> io::Result<Decoder<'_>> {
        Ok(match self {
            Self::Gzip => Decoder::Gzip(GzDecoder::new(input)),
            Self::Xz => {
                let state = xz::Stream::new_stream_decoder((1 << WINDOW_LOG) + (1 << 20), 0)?;
                Decoder::Xz(XzDecoder::new_stream(input, state))
            }
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?.single_frame();
                decoder.window_log_max(WINDOW_LOG)?;
                Decoder::Zstd(decoder)
            }
            Self::Bzip2 => Decoder::Bzip2(BzDecoder::new(input)),
            Self::Lz4 => Decoder::Lz4(FrameDecoder::new(MustGoOn(input))),
        })
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Gzip => "gzip",
            Self::Xz => "xz",
            Self::Zstd => "zstd",
            Self::Bzip2 => "bzip2",
            Self::Lz4 => "lz4",
        })
    }
}

impl<'a> Decoder<'a> {
    /// What follows the frame, once that has been read to its end.
    pub(super) fn into_input(self) -> Packed<'a> {
        match self {
            Self::Gzip(decoder) => decoder.into_inner(),
            Self::Xz(decoder) => decoder.into_inner(),
            Self::Zstd(decoder) => decoder.finish(),
            Self::Bzip2(decoder) => decoder.into_inner(),
            Self::Lz4(decoder) => decoder.into_inner().0,
            Self::Deflate(decoder) => decoder.into_inner(),
            Self::Deflate64(decoder) => decoder.into_inner(),
            Self::Stored(bytes) => bytes.into_inner(),
        }
    }
}

impl Read for Decoder<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Gzip(decoder) => decoder.read(into),
            Self::Xz(decoder) => decoder.read(into).map_err(explain_xz),
            Self::Zstd(decoder) => decoder.read(into).map_err(explain_zstd),
            Self::Bzip2(decoder) => decoder.read(into),
            Self::Lz4(decoder) => decoder.read(into),
            Self::Deflate(decoder) => decoder.read(into),
            Self::Deflate64(decoder) => decoder.read(into),
            Self::Stored(bytes) => bytes.read(into),
        }
    }
}

impl Read for MustGoOn<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match self.0.read(into)? {
            0 if !into.is_empty() => Err(io::Error::other(super::stream::cut_short())),
            count => Ok(count),
        }
    }
}

fn explain_xz(cause: io::Error) -> io::Error {
    match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(xz::Error::MemLimit) => window_too_large("xz", "`xz -9` or less"),
        _ => cause,
    }
}

/// The crate gives an error only as the library's name for it.
fn explain_zstd(cause: io::Error) -> io::Error {
    let code = (ZSTD_ErrorCode::ZSTD_error_frameParameter_windowTooLarge as usize).wrapping_neg();
    if cause.to_string() == get_error_name(code) {
        return window_too_large("zstd", "`zstd --long=27` or less");
    }
    cause
}

fn window_too_large(name: &str, command: &str) -> io::Error {
    io::Error::other(failure!(
        Refused,
        "the {name} stream needs a window of over 128 MiB, which is more memory than a pod is \
         given; decompress it first, or compress it again with {command}"
    ))
}
