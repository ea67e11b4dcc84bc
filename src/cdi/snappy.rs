//! Snappy's framing format, as CDI's cloner and server use it.
//!
//! Most of a thin disk is chunks of zeros. The decoder here decodes a chunk that repeats only once,
//! which snap's own reader cannot do. `cargo bench snappy` compares the two.

use std::io::{self, BufReader, Read};

use crc_fast::CrcAlgorithm;

use crate::{
    error::{Error, Result, failure},
    ingest::stream::{Stream, cut_short, fill, fill_exactly, wrap},
};

pub(crate) const STREAM_START: &[u8] = b"\xff\x06\x00\x00sNaPpY";
/// The most that one chunk expands to.
pub(crate) const CHUNK_BYTES: usize = 64 << 10;
/// A checksum, and the worst that compression does to a full chunk.
const MAX_BODY_BYTES: usize = 76_494;
const COMPRESSED: u8 = 0;
const STORED: u8 = 1;

/// Appends `plain`, of at most [`CHUNK_BYTES`], as one chunk.
pub(crate) fn append_chunk(encoder: &mut snap::raw::Encoder, plain: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + 8 + snap::raw::max_compress_len(plain.len()), 0);
    let (head, body) = out[start..].split_at_mut(8);
    let (kind, length) = match encoder.compress(plain, body) {
        Ok(length) if length < plain.len() - plain.len() / 8 => (COMPRESSED, length),
        _ => {
            body[..plain.len()].copy_from_slice(plain);
            (STORED, plain.len())
        }
    };
    head[0] = kind;
    head[1..4].copy_from_slice(&(length + 4).to_le_bytes()[..3]);
    head[4..].copy_from_slice(&checksum(plain));
    out.truncate(start + 8 + length);
}

/// Puts a decoder over a stream.
pub fn unframe(stream: &mut Stream<'_>) {
    wrap(stream, |inner| Decoder {
        inner: BufReader::new(inner),
        started: false,
        chunk: Vec::new(),
        previous: Vec::new(),
        plain: Vec::new(),
        taken: 0,
    });
}

struct Decoder<'a> {
    inner: BufReader<Stream<'a>>,
    started: bool,
    chunk: Vec<u8>,
    /// The chunk that `plain` came from. A run of zeros repeats it, and needs no decoding.
    previous: Vec<u8>,
    plain: Vec<u8>,
    taken: usize,
}

impl Decoder<'_> {
    /// False at the end.
    fn next_chunk(&mut self) -> Result<bool> {
        let mut head = [0; 4];
        match fill(&mut self.inner, &mut head)? {
            0 => return Ok(false),
            4 => {}
            _ => return Err(cut_short()),
        }
        let length = u32::from_le_bytes(head) as usize >> 8;
        if !self.started && head != STREAM_START[..4] || length > MAX_BODY_BYTES {
            return Err(corrupt("it is not framed Snappy"));
        }
        self.chunk.resize(4 + length, 0);
        self.chunk[..4].copy_from_slice(&head);
        fill_exactly(&mut self.inner, &mut self.chunk[4..])?;
        match head[0] {
            0xff if self.chunk == STREAM_START => self.started = true,
            0x80..=0xfe => {}
            COMPRESSED | STORED if self.chunk == self.previous => self.taken = 0,
            COMPRESSED | STORED => self.decode()?,
            _ => return Err(corrupt("a chunk is of an unknown kind")),
        }
        Ok(true)
    }

    fn decode(&mut self) -> Result<()> {
        let (sum, body) =
            self.chunk[4..].split_at_checked(4).ok_or_else(|| corrupt("a chunk is too short"))?;
        let length =
            if self.chunk[0] == STORED { Ok(body.len()) } else { snap::raw::decompress_len(body) };
        let length = length.ok().filter(|&length| length <= CHUNK_BYTES);
        self.plain.resize(length.ok_or_else(|| corrupt("a chunk is too long"))?, 0);
        self.taken = self.plain.len();
        if self.chunk[0] == STORED {
            self.plain.copy_from_slice(body);
        } else if snap::raw::Decoder::new().decompress(body, &mut self.plain).is_err() {
            return Err(corrupt("a chunk does not expand"));
        }
        if checksum(&self.plain) != sum {
            return Err(corrupt("a chunk's checksum is wrong"));
        }
        std::mem::swap(&mut self.chunk, &mut self.previous);
        self.taken = 0;
        Ok(())
    }
}

impl Read for Decoder<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.taken == self.plain.len() && self.next_chunk().map_err(io::Error::other)? {}
        let count = (&self.plain[self.taken..]).read(into)?;
        self.taken += count;
        Ok(count)
    }
}

fn checksum(plain: &[u8]) -> [u8; 4] {
    let crc = u32::try_from(crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, plain)).unwrap_or(0);
    crc.rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

fn corrupt(cause: &str) -> Error {
    failure!(Damaged, "the clone's stream is corrupt: {cause}; start the cloner again")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{mutations, noise};

    fn decoded(bytes: &[u8]) -> io::Result<Vec<u8>> {
        let mut stream: Stream<'_> = Box::new(bytes);
        let mut plain = Vec::new();
        unframe(&mut stream);
        stream.read_to_end(&mut plain).map(|_| plain)
    }

    #[test]
    fn both_directions_agree_with_another_implementation() {
        let plain = [noise(1, 70_000), vec![0; 300_000], b"text".repeat(9000)].concat();
        let mut ours = STREAM_START.to_vec();
        let mut theirs = Vec::new();
        let mut back = Vec::new();
        plain
            .chunks(CHUNK_BYTES)
            .for_each(|chunk| append_chunk(&mut snap::raw::Encoder::new(), chunk, &mut ours));
        snap::read::FrameDecoder::new(&ours[..]).read_to_end(&mut back).unwrap();
        snap::read::FrameEncoder::new(&plain[..]).read_to_end(&mut theirs).unwrap();
        let padded = [&theirs[..], b"\xfe\x02\x00\x00..", STREAM_START].concat();
        assert!(back == plain && decoded(&padded).unwrap() == plain);
    }

    #[test]
    fn a_cut_or_damaged_chunk_gives_no_wrong_bytes() {
        let plain = noise(2, 20).repeat(9);
        let mut valid = STREAM_START.to_vec();
        append_chunk(&mut snap::raw::Encoder::new(), &plain, &mut valid);
        assert!(
            (STREAM_START.len() + 1..valid.len()).all(|length| decoded(&valid[..length]).is_err())
        );
        for found in mutations(&valid).filter_map(|bytes| decoded(&bytes).ok()) {
            assert!(found == plain || found.is_empty());
        }
    }
}
