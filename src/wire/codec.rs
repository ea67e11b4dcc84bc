//! Compresses and expands one payload. The receiver knows the expanded size beforehand.

use std::str::FromStr;

use zstd::{
    bulk::{Compressor, Decompressor},
    zstd_safe::CParameter,
};

use crate::error::{Error, Result, bail, failure};

/// Smaller payloads gain less than a call costs.
const MIN_BYTES: usize = 512;
const SAMPLE_BYTES: usize = 1024;
const SAMPLE_EVERY_BYTES: usize = 64 << 10;

/// How data is compressed on the wire. Parses from `auto`, `off`, `lz4` and `zstd[:LEVEL]`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// As much as makes the clone faster, decided as it runs.
    #[default]
    Auto,
    /// None.
    Off,
    /// LZ4.
    Lz4,
    /// Zstandard at a level from -7 to 19.
    Zstd(i32),
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let level = text.strip_prefix("zstd:").and_then(|level| level.parse().ok());
        match (text, level) {
            ("auto", _) => Ok(Self::Auto),
            ("off", _) => Ok(Self::Off),
            ("lz4", _) => Ok(Self::Lz4),
            ("zstd", _) => Ok(Self::Zstd(1)),
            (_, Some(level @ -7..=19)) => Ok(Self::Zstd(level)),
            _ => Err(failure!(Usage, "use auto, off, lz4, zstd, or zstd:LEVEL with -7 to 19")),
        }
    }
}

/// How a payload is compressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    /// Not at all.
    Raw = 0,
    /// One LZ4 block.
    Lz4 = 1,
    /// One Zstandard frame.
    Zstd = 2,
}

#[derive(Default)]
pub(crate) struct Packer {
    zstd: Option<(i32, Compressor<'static>)>,
    packed: Vec<u8>,
}

impl Packer {
    /// None if compression is off, or would save under a sixteenth.
    pub(crate) fn pack(&mut self, setting: Compression, input: &[u8]) -> Option<(Codec, &[u8])> {
        if input.len() < MIN_BYTES || looks_random(input) {
            return None;
        }
        let room = lz4_flex::block::get_maximum_output_size(input.len());
        if self.packed.len() < room {
            // Fresh zero pages cost nothing until they are written.
            self.packed = vec![0; room.next_power_of_two()];
        }
        let (codec, length) = match setting {
            Compression::Auto | Compression::Off => return None,
            Compression::Lz4 => {
                (Codec::Lz4, lz4_flex::compress_into(input, &mut self.packed).ok()?)
            }
            Compression::Zstd(level) => {
                if self.zstd.as_ref().is_none_or(|(current, _)| *current != level) {
                    self.zstd = Some((level, compressor(level).ok()?));
                }
                let compressor = &mut self.zstd.as_mut()?.1;
                (Codec::Zstd, compressor.compress_to_buffer(input, &mut self.packed[..]).ok()?)
            }
        };
        (length < input.len() - input.len() / 16).then(|| (codec, &self.packed[..length]))
    }
}

/// High levels get smaller tables than they would choose, to stay within a stream's memory.
fn compressor(level: i32) -> std::io::Result<Compressor<'static>> {
    let mut compressor = Compressor::new(level)?;
    if level > 3 {
        compressor.set_parameter(CParameter::HashLog(17))?;
        compressor.set_parameter(CParameter::ChainLog(17))?;
    }
    Ok(compressor)
}

/// Whether every sample has bytes as evenly spread as those of encrypted or compressed data.
fn looks_random(input: &[u8]) -> bool {
    let mut samples =
        input.chunks(SAMPLE_EVERY_BYTES).filter_map(<[u8]>::last_chunk::<SAMPLE_BYTES>);
    let mut first = None;
    let even = samples.all(|sample| {
        let mut counts = [0_u32; 256];
        sample.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
        // Uniform bytes give a sum of squares of about 5,100; text gives over 40,000.
        let repeated = first.replace(sample) == Some(sample);
        !repeated && counts.iter().map(|count| count * count).sum::<u32>() < 6000
    });
    even && input.len() >= SAMPLE_EVERY_BYTES
}

#[derive(Default)]
pub(crate) struct Unpacker {
    zstd: Option<Decompressor<'static>>,
    packed: Vec<u8>,
    packed_bytes: usize,
}

impl Unpacker {
    /// Where the next payload goes. A frame's header has bounded its length.
    pub(crate) fn room(&mut self, bytes: usize) -> &mut [u8] {
        if self.packed.len() < bytes {
            self.packed = vec![0; bytes.next_power_of_two()];
        }
        self.packed_bytes = bytes;
        &mut self.packed[..bytes]
    }

    /// Fills `output` exactly, and never writes or allocates beyond it.
    pub(crate) fn unpack(&mut self, codec: Codec, output: &mut [u8]) -> Result<()> {
        let packed = &self.packed[..self.packed_bytes];
        let length = match codec {
            Codec::Raw => None,
            Codec::Lz4 => lz4_flex::decompress_into(packed, output).ok(),
            Codec::Zstd => {
                self.zstd.get_or_insert_default().decompress_to_buffer(packed, output).ok()
            }
        };
        if length != Some(output.len()) {
            bail!(Protocol, "the sender's compressed data is damaged; try --compress off");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{mutations, noise};

    const SETTINGS: [Compression; 4] =
        [Compression::Lz4, Compression::Zstd(-5), Compression::Zstd(1), Compression::Zstd(19)];

    #[test]
    fn payloads_expand_to_exactly_their_size_or_are_refused() {
        let text = "volumes are cloned block by block; ".repeat(200).into_bytes();
        let mut packer = Packer::default();
        let mut unpacker = Unpacker::default();
        for setting in SETTINGS {
            let (codec, packed) = packer.pack(setting, &text).unwrap();
            let mut output = vec![0; text.len() + 1];
            let mut unpack = |packed: &[u8], output: &mut [u8]| {
                unpacker.room(packed.len()).copy_from_slice(packed);
                unpacker.unpack(codec, output)
            };
            assert!(unpack(packed, &mut output).is_err());
            assert!(unpack(packed, &mut output[2..]).is_err());
            unpack(packed, &mut output[1..]).unwrap();
            assert_eq!(output[1..], text);
            let damaged =
                mutations(packed).filter(|bytes| unpack(bytes, &mut output[1..]).is_err());
            assert!(damaged.count() > 0);
        }
    }

    #[test]
    fn noise_is_recognised_without_compressing_it() {
        let mut block = noise(1, 1 << 20);
        assert!(looks_random(&block));
        block[300_000..400_000].fill(b'a');
        assert!(!looks_random(&block));
        assert!(!looks_random(&noise(2, 4096).repeat(256)));
    }
}
