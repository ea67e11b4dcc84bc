//! Reads a zip archive from its start, member by member.
//!
//! Zip readers begin at the directory, which comes last, or else refuse a member whose length
//! follows it. That is what any program writes into a pipe, and what macOS always does.

use std::io::{self, BufRead, Read};

use crc_fast::{CrcAlgorithm, Digest};
use deflate64::Deflate64Decoder;
use flate2::bufread::DeflateDecoder;

use super::{
    decoder::{Compression, Decoder, Packed, buffered},
    expand::Expansion,
    stream::{Stream, cut_short, fault, fill_exactly, skip},
};
use crate::{
    error::{Error, Result, bail, failure},
    volume::signature::fields::{Fields, index},
};

const LOCAL_HEADER: &[u8] = b"PK\x03\x04";
const DESCRIPTOR: &[u8] = b"PK\x07\x08";
const DIRECTORY_ENTRY: &[u8] = b"PK\x01\x02";
const END: &[u8] = b"PK\x05\x06";
const END_64: &[u8] = b"PK\x06\x06";
const ENCRYPTED: u64 = 1;
const HAS_DESCRIPTOR: u64 = 1 << 3;
const ZIP64_FIELD: u64 = 1;
const SEE_ZIP64: u64 = 0xffff_ffff;
/// The rest of the record that ends an archive, without its comment.
const END_BYTES: u64 = 18;
/// The records at the end, and a comment or a signature.
const MAX_END_BYTES: u64 = 1 << 20;

pub(super) struct Archive<'a> {
    state: State<'a>,
    members: u64,
    expanded_bytes: u64,
    expansion: Expansion,
}

pub(super) struct Member {
    pub(super) name: Vec<u8>,
    /// None if only the member's end tells.
    pub(super) size: Option<u64>,
}

enum State<'a> {
    BetweenMembers(Packed<'a>),
    InMember(Box<Content<'a>>),
    /// At the end, or after a failure.
    Over,
}

struct Content<'a> {
    decoder: Decoder<'a>,
    crc: Digest,
    bytes: u64,
    /// The CRC and the size. None if they follow the content.
    expected: Option<(u64, u64)>,
    is_zip64: bool,
}

pub(super) fn looks_like_header(head: &[u8]) -> bool {
    head.starts_with(LOCAL_HEADER)
}

impl<'a> Archive<'a> {
    pub(super) fn new(stream: Stream<'a>, expansion: &Expansion) -> Self {
        let state = State::BetweenMembers(buffered(stream));
        Self { state, members: 0, expanded_bytes: 0, expansion: expansion.clone() }
    }

    /// None once the directory and the stream's end have been read. Content is read from `self`.
    pub(super) fn next(&mut self) -> Result<Option<Member>> {
        skip(self, u64::MAX)?;
        let State::BetweenMembers(mut input) = std::mem::replace(&mut self.state, State::Over)
        else {
            return Ok(None);
        };
        let signature = read_bytes(&mut input, 4)?;
        if signature != LOCAL_HEADER {
            return self.check_directory(input, signature).map(|()| None);
        }
        let header = read_bytes(&mut input, 26)?;
        let name = read_bytes(&mut input, header.le16(22))?;
        let extra = read_bytes(&mut input, header.le16(24))?;
        let flags = header.le16(2);
        if flags & ENCRYPTED != 0 {
            bail!(Refused, "the zip archive is encrypted; unpack it with `unzip`");
        }
        let zip64 = extra_field(&extra, ZIP64_FIELD);
        let mut wide_sizes = zip64.unwrap_or_default().as_chunks().0.iter();
        let mut widened = |size: u64| match size {
            SEE_ZIP64 => wide_sizes.next().map_or(size, |bytes| u64::from_le_bytes(*bytes)),
            _ => size,
        };
        let size = widened(header.le32(18));
        let stored_bytes = widened(header.le32(14));
        let expected = (flags & HAS_DESCRIPTOR == 0).then_some((header.le32(10), size));
        let decoder = decoder_for(header.le16(4), stored_bytes, input)?;
        let crc = Digest::new(CrcAlgorithm::Crc32IsoHdlc);
        let content = Content { decoder, crc, bytes: 0, expected, is_zip64: zip64.is_some() };
        self.state = State::InMember(Box::new(content));
        self.members += 1;
        Ok(Some(Member { name, size: expected.map(|(_, size)| size) }))
    }

    /// The directory has the last word on what an archive holds, so it must list what we have met.
    fn check_directory(&self, mut input: Packed<'_>, mut signature: Vec<u8>) -> Result<()> {
        let mut listed = 0;
        while signature == DIRECTORY_ENTRY && listed <= self.members {
            let entry = read_bytes(&mut input, 42)?;
            read_bytes(&mut input, entry.le16(24) + entry.le16(26) + entry.le16(28))?;
            signature = read_bytes(&mut input, 4)?;
            listed += 1;
        }
        if listed != self.members || ![END, END_64].contains(&&signature[..]) {
            return Err(malformed("its directory does not list the members before it"));
        }
        match skip(&mut input, MAX_END_BYTES)? {
            Some(..END_BYTES) => Err(cut_short()),
            Some(_) => Ok(()),
            None => Err(malformed("more follows its end")),
        }
    }
}

impl Read for Archive<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.expansion.check(self.expanded_bytes).map_err(io::Error::other)?;
        let State::InMember(content) = &mut self.state else {
            return Ok(0);
        };
        let count = content.decoder.read(into)?;
        content.crc.update(&into[..count]);
        content.bytes += count as u64;
        self.expanded_bytes += count as u64;
        if count == 0
            && !into.is_empty()
            && let State::InMember(content) = std::mem::replace(&mut self.state, State::Over)
        {
            self.state = State::BetweenMembers(content.finish().map_err(io::Error::other)?);
        }
        Ok(count)
    }
}

impl<'a> Content<'a> {
    fn finish(self) -> Result<Packed<'a>> {
        let mut input = self.decoder.into_input();
        if input.fill_buf().map_err(fault)?.is_empty() {
            return Err(cut_short());
        }
        // Java writes wide sizes for a large member without announcing them.
        let is_wide = self.is_zip64 || self.bytes >= SEE_ZIP64;
        let expected = match self.expected {
            Some(expected) => expected,
            None => read_descriptor(&mut input, is_wide)?,
        };
        if expected != (self.crc.finalize(), self.bytes) {
            return Err(malformed("a member has the wrong checksum or length"));
        }
        Ok(input)
    }
}

fn decoder_for(method: u64, stored_bytes: u64, mut input: Packed<'_>) -> Result<Decoder<'_>> {
    match method {
        0 if stored_bytes == 0 && !starts_record(&mut input)? => Err(failure!(
            Refused,
            "the zip archive stores a member without compression and without its length, so it \
             cannot be read as a stream; unpack it with `unzip`"
        )),
        0 => Ok(Decoder::Stored(input.take(stored_bytes))),
        8 => Ok(Decoder::Deflate(DeflateDecoder::new(input))),
        9 => Ok(Decoder::Deflate64(Deflate64Decoder::with_buffer(input))),
        12 => Compression::Bzip2.decoder(input).map_err(fault),
        93 => Compression::Zstd.decoder(input).map_err(fault),
        95 => Compression::Xz.decoder(input).map_err(fault),
        _ => Err(failure!(
            Refused,
            "the zip archive uses compression method {method}, which is not supported; unpack it \
             with `7z x`"
        )),
    }
}

/// Whether a member that states no length may really be empty. Its checksum has the last word.
fn starts_record(input: &mut Packed<'_>) -> Result<bool> {
    Ok(input.fill_buf().map_err(fault)?.first().is_none_or(|&byte| byte == b'P'))
}

/// The CRC and the size.
fn read_descriptor(input: &mut Packed<'_>, is_wide: bool) -> Result<(u64, u64)> {
    let mut crc = read_bytes(input, 4)?;
    if crc == DESCRIPTOR {
        crc = read_bytes(input, 4)?;
    }
    let size = match is_wide {
        true => read_bytes(input, 16)?.le64(8),
        false => read_bytes(input, 8)?.le32(4),
    };
    Ok((crc.le32(0), size))
}

fn extra_field(mut fields: &[u8], wanted: u64) -> Option<&[u8]> {
    while fields.len() >= 4 {
        let length = index(fields.le16(2));
        if fields.le16(0) == wanted {
            return Some(fields.field(4, length));
        }
        fields = fields.tail(4 + length);
    }
    None
}

/// `count` comes from fields of 16 bits.
fn read_bytes(input: &mut Packed<'_>, count: u64) -> Result<Vec<u8>> {
    let mut bytes = vec![0; index(count)];
    fill_exactly(input, &mut bytes).map(|()| bytes)
}

fn malformed(problem: &str) -> Error {
    failure!(
        Damaged,
        "the stream is not a whole zip archive: {problem}; check it with `unzip -t`, and send it again"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        monitor::Monitor,
        testing::{mutations, noise},
    };

    /// Two members of the same content: one stored, and one deflated with a descriptor.
    fn archive(plain: &[u8]) -> Vec<u8> {
        let mut deflated = Vec::new();
        let mut encoder = flate2::read::DeflateEncoder::new(plain, Default::default());
        encoder.read_to_end(&mut deflated).unwrap();
        let sums = |stored: &[u8]| {
            let crc = crc_fast::checksum(CrcAlgorithm::Crc32IsoHdlc, plain);
            [crc, stored.len() as u64, plain.len() as u64].map(|n| n.to_le_bytes()[..4].to_vec())
        };
        let name = b"\x01\0\0\0a";
        let entry = [DIRECTORY_ENTRY, &[0; 42]].concat();
        let stored = [LOCAL_HEADER, &[0; 10], &sums(plain).concat(), name, plain].concat();
        let streamed = [LOCAL_HEADER, b"\0\0\x08\0\x08\0", &[0; 16], name, &deflated].concat();
        let descriptor = [DESCRIPTOR, &sums(&deflated).concat()].concat();
        [&stored, &streamed, &descriptor, &entry, &entry, END, &[0; 18]].concat()
    }

    fn contents(bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut archive = Archive::new(Box::new(bytes), &Expansion::new(&Monitor::default()));
        let mut all = Vec::new();
        while archive.next()?.is_some() {
            let mut content = Vec::new();
            archive.read_to_end(&mut content).map_err(fault)?;
            all.push(content);
        }
        Ok(all)
    }

    #[test]
    fn a_cut_or_damaged_archive_never_gives_other_content() {
        let plain = noise(1, 40).repeat(4);
        let valid = archive(&plain);
        let both = [plain.clone(), plain];
        assert_eq!(contents(&valid).unwrap(), both);
        assert!((0..valid.len()).all(|length| contents(&valid[..length]).is_err()));
        assert!(mutations(&valid).filter_map(|bytes| contents(&bytes).ok()).all(|all| all == both));
    }
}
