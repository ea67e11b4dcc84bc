//! Takes gzip, xz and zstd off a stream.

use std::{
    io::{self, BufReader, Read},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use flate2::bufread::MultiGzDecoder;
use liblzma::{bufread::XzDecoder, stream as xz};

use super::stream::{Stream, fault, peek, wrap};
use crate::{
    error::{Result, bail, failure},
    monitor::Monitor,
};

const MAX_LAYERS: usize = 3;
/// 128 MiB: enough for `xz -9`, `zstd --ultra -22` and `zstd --long`.
const WINDOW_LOG: u32 = 27;
const BUFFER_BYTES: usize = 128 << 10;

/// How far each layer may expand. What is skipped never reaches the target, whose size alone
/// would therefore not stop a decompression bomb.
#[derive(Clone)]
pub(super) struct Allowance {
    bytes: Arc<AtomicU64>,
    monitor: Monitor,
}

impl Allowance {
    const MARGIN_BYTES: u64 = 1 << 30;

    pub(super) fn new(monitor: &Monitor) -> Self {
        Self { bytes: Arc::new(Self::MARGIN_BYTES.into()), monitor: monitor.clone() }
    }

    pub(super) fn fit(&self, capacity: u64) {
        self.bytes.store(capacity.saturating_mul(2).saturating_add(Self::MARGIN_BYTES), Relaxed);
    }
}

struct Capped<'a> {
    layer: Stream<'a>,
    expanded: u64,
    allowance: Allowance,
}

impl Read for Capped<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.allowance.monitor.check().map_err(io::Error::other)?;
        let most = self.allowance.bytes.load(Relaxed);
        if self.expanded > most {
            return Err(io::Error::other(failure!(
                NoSpace,
                "the stream expands to over {most} bytes, far more than the target holds; check what was sent"
            )));
        }
        self.layer.read(into).inspect(|&count| self.expanded += count as u64)
    }
}

/// Gives the number of layers.
pub(super) fn unpack(stream: &mut Stream<'_>, allowance: &Allowance) -> Result<usize> {
    for layers in 0..=MAX_LAYERS {
        let buffered = |inner| BufReader::with_capacity(BUFFER_BYTES, inner);
        match peek(stream)?[..] {
            [0x1f, 0x8b, 8, ..] => wrap(stream, |inner| MultiGzDecoder::new(buffered(inner))),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
                let state =
                    xz::Stream::new_stream_decoder((1 << WINDOW_LOG) + (1 << 20), xz::CONCATENATED);
                let state = state.map_err(|cause| fault(cause.into()))?;
                wrap(stream, |inner| XzDecoder::new_stream(buffered(inner), state));
            }
            // pzstd starts with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                let mut state = zstd::stream::raw::Decoder::new().map_err(fault)?;
                state
                    .set_parameter(zstd::zstd_safe::DParameter::WindowLogMax(WINDOW_LOG))
                    .map_err(fault)?;
                wrap(stream, |inner| zstd::stream::zio::Reader::new(buffered(inner), state));
            }
            _ => return Ok(layers),
        }
        wrap(stream, |layer| Capped { layer, expanded: 0, allowance: allowance.clone() });
    }
    bail!(Refused, "the stream is compressed over {MAX_LAYERS} times; compress it once")
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::{
        ingest::stream::fill,
        testing::{mutations, noise},
    };

    fn packed(plain: &[u8]) -> [Vec<u8>; 3] {
        let mut gzip = Vec::new();
        let mut xz = Vec::new();
        flate2::read::GzEncoder::new(plain, Default::default()).read_to_end(&mut gzip).unwrap();
        liblzma::read::XzEncoder::new(plain, 0).read_to_end(&mut xz).unwrap();
        let mut zstd = zstd::Encoder::new(Vec::new(), 1).unwrap();
        zstd.include_checksum(true).unwrap();
        zstd.write_all(plain).unwrap();
        [gzip, xz, zstd.finish().unwrap()]
    }

    /// None if it is not compressed at all.
    fn expanded(bytes: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut stream: Stream<'_> = Box::new(bytes);
        let mut plain = vec![0; 1 << 16];
        let layers = unpack(&mut stream, &Allowance::new(&Monitor::default()))?;
        let length = fill(&mut stream, &mut plain)?;
        Ok((layers > 0).then(|| plain[..length].to_vec()))
    }

    #[test]
    fn a_cut_or_damaged_stream_never_expands_to_something_else() {
        let plain = noise(1, 100).repeat(30);
        for valid in packed(&plain) {
            assert_eq!(expanded(&valid.repeat(2)).unwrap(), Some(plain.repeat(2)));
            assert!((6..valid.len()).all(|length| expanded(&valid[..length]).is_err()));
            for bytes in mutations(&valid).take(1000) {
                assert!(expanded(&bytes).ok().flatten().is_none_or(|found| found == plain));
            }
        }
    }

    #[test]
    fn an_inner_layer_that_yields_nothing_is_stopped_by_the_allowance() {
        let empty_frames = zstd::encode_all(&b""[..], 1).unwrap().repeat(100_000);
        let bomb = zstd::encode_all(&empty_frames[..], 1).unwrap();
        let allowance = Allowance::new(&Monitor::default());
        allowance.bytes.store(1000, Relaxed);
        let error = unpack(&mut (Box::new(&bomb[..]) as Stream<'_>), &allowance).unwrap_err();
        assert_eq!(error.kind(), crate::ErrorKind::NoSpace);
    }

    #[test]
    fn layers_are_bounded() {
        let layered =
            |count: usize| (0..count).fold(b"x".to_vec(), |bytes, n| packed(&bytes)[n % 3].clone());
        assert_eq!(expanded(&layered(MAX_LAYERS)).unwrap().unwrap(), b"x");
        assert!(expanded(&layered(MAX_LAYERS + 1)).is_err());
    }
}
