//! Takes one layer of compression off a stream: all of its frames, and what may follow the last.

use std::{
    io::{self, BufRead, Read},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

use super::{
    decoder::{Compression, Decoder, Packed, buffered},
    stream::{Stream, cut_short, fault},
};
use crate::{
    error::{Result, bail, failure},
    monitor::Monitor,
};

/// bsdtar pads its output to a whole block, and a tape or a device to far more.
const MAX_PADDING_BYTES: usize = 64 << 20;
/// OpenWrt appends its metadata and a signature.
const MAX_TRAILER_BYTES: usize = 64 << 10;
const MAGIC_BYTES: u64 = 6;
const MAX_NOTES: usize = 16;

/// What all the layers of one stream share.
#[derive(Clone)]
pub(super) struct Expansion {
    /// How far each layer may expand. What is skipped never reaches the target, whose size alone
    /// would therefore not stop a decompression bomb.
    allowance_bytes: Arc<AtomicU64>,
    notes: Arc<Mutex<Vec<String>>>,
    monitor: Monitor,
}

struct Layer<'a> {
    compression: Compression,
    state: State<'a>,
    expanded_bytes: u64,
    expansion: Expansion,
}

enum State<'a> {
    InFrame(Box<Decoder<'a>>),
    Ended,
    Failed,
}

impl Expansion {
    const MARGIN_BYTES: u64 = 1 << 30;

    pub(super) fn new(monitor: &Monitor) -> Self {
        Self {
            allowance_bytes: Arc::new(Self::MARGIN_BYTES.into()),
            notes: Arc::default(),
            monitor: monitor.clone(),
        }
    }

    pub(super) fn fit(&self, capacity: u64) {
        let allowance = capacity.saturating_mul(2).saturating_add(Self::MARGIN_BYTES);
        self.allowance_bytes.store(allowance, Relaxed);
    }

    /// Fails if a layer that has given so many bytes may not go on.
    pub(super) fn check(&self, expanded_bytes: u64) -> Result<()> {
        let most = self.allowance_bytes.load(Relaxed);
        if expanded_bytes > most {
            bail!(
                NoSpace,
                "the stream expands to over {most} bytes, far more than the target holds; check \
                 what was sent"
            );
        }
        self.monitor.check()
    }

    /// For the summary, which gets each note once.
    pub(super) fn note(&self, note: String) {
        let mut notes = self.notes.lock();
        if notes.len() < MAX_NOTES && !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub(super) fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.notes.lock())
    }

    pub(super) fn expand<'a>(
        &self,
        compression: Compression,
        stream: Stream<'a>,
    ) -> Result<Stream<'a>> {
        let state = State::InFrame(compression.decoder(buffered(stream)).map_err(fault)?.into());
        Ok(Box::new(Layer { compression, state, expanded_bytes: 0, expansion: self.clone() }))
    }
}

impl Read for Layer<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            self.expansion.check(self.expanded_bytes).map_err(io::Error::other)?;
            match std::mem::replace(&mut self.state, State::Failed) {
                State::InFrame(mut decoder) => match decoder.read(into)? {
                    0 if !into.is_empty() => {
                        let next = self.after_frame(decoder.into_input());
                        self.state = next.map_err(io::Error::other)?;
                    }
                    count => {
                        self.state = State::InFrame(decoder);
                        self.expanded_bytes += count as u64;
                        return Ok(count);
                    }
                },
                State::Ended => {
                    self.state = State::Ended;
                    return Ok(0);
                }
                State::Failed => return Err(io::Error::other(cut_short())),
            }
        }
    }
}

impl<'a> Layer<'a> {
    fn after_frame(&self, mut input: Packed<'a>) -> Result<State<'a>> {
        let padding_bytes = skip_zeros(&mut input)?;
        let (next, mut input) = look_ahead(input)?;
        if next.is_empty() {
            return Ok(State::Ended);
        }
        // Only xz allows padding between frames. Elsewhere those zeros may be a lost frame.
        if Compression::of(&next) == Some(self.compression)
            && (padding_bytes == 0 || self.compression == Compression::Xz)
        {
            return Ok(State::InFrame(self.compression.decoder(input).map_err(fault)?.into()));
        }
        let mut trailer = Vec::new();
        input
            .by_ref()
            .take(MAX_TRAILER_BYTES as u64 + 1)
            .read_to_end(&mut trailer)
            .map_err(fault)?;
        let name = self.compression;
        // Its frames lack the disk's runs of zeros.
        if trailer.last_chunk::<512>().is_some_and(|footer| footer.starts_with(b"koly")) {
            bail!(Refused, "the stream is an Apple disk image (DMG); convert it with `dmg2img`");
        }
        // An empty block of lz4 looks like the end of a frame.
        if trailer.len() > MAX_TRAILER_BYTES
            || name == Compression::Lz4
            || may_be_frame(&trailer, name.magic())
            || (padding_bytes == 1 && trailer.starts_with(&name.magic()[1..]))
        {
            bail!(
                Damaged,
                "the {name} stream is followed by what is neither another frame nor a short \
                 signature; check it with `{name} -t`, and send it again"
            );
        }
        let count = trailer.len();
        self.expansion.note(format!(
            "{count} bytes after the end of the {name} stream, such as a signature, were ignored"
        ));
        Ok(State::Ended)
    }
}

fn skip_zeros(input: &mut Packed<'_>) -> Result<usize> {
    let mut skipped = 0;
    while skipped <= MAX_PADDING_BYTES {
        let zeros = input.fill_buf().map_err(fault)?.iter().take_while(|&&byte| byte == 0).count();
        if zeros == 0 {
            return Ok(skipped);
        }
        input.consume(zeros);
        skipped += zeros;
    }
    Err(failure!(
        Damaged,
        "the compressed stream is followed by over 64 MiB of zeros, as an unfinished download \
         is; check that the file is whole, and send it again"
    ))
}

/// Enough of the next bytes to hold a magic number. They stay in the input.
fn look_ahead(input: Packed<'_>) -> Result<(Vec<u8>, Packed<'_>)> {
    // Every frame is longer than what the last look-ahead put back.
    let (_, mut rest) = input.into_inner();
    let mut next = Vec::new();
    rest.by_ref().take(MAGIC_BYTES).read_to_end(&mut next).map_err(fault)?;
    Ok((next.clone(), io::Cursor::new(next).chain(rest)))
}

/// Whether a trailer could be a frame that is cut short, or whose start is damaged.
fn may_be_frame(trailer: &[u8], magic: &[u8]) -> bool {
    let alike = trailer.iter().zip(magic).filter(|(found, wanted)| found == wanted).count();
    alike + 1 >= magic.len()
        || alike == trailer.len()
        || memchr::memmem::find(trailer, magic).is_some()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::{
        ErrorKind,
        testing::{mutations, noise},
    };

    fn packed(plain: &[u8]) -> [(Compression, Vec<u8>); 5] {
        let read = |encoder: &mut dyn Read| {
            let mut bytes = Vec::new();
            encoder.read_to_end(&mut bytes).map(|_| bytes).unwrap()
        };
        let mut zstd = zstd::Encoder::new(Vec::new(), 1).unwrap();
        zstd.include_checksum(true).unwrap();
        zstd.write_all(plain).unwrap();
        let frame = lz4_flex::frame::FrameInfo::new().content_checksum(true);
        let mut lz4 = lz4_flex::frame::FrameEncoder::with_frame_info(frame, Vec::new());
        lz4.write_all(plain).unwrap();
        [
            (Compression::Gzip, read(&mut flate2::read::GzEncoder::new(plain, Default::default()))),
            (Compression::Xz, read(&mut liblzma::read::XzEncoder::new(plain, 0))),
            (Compression::Zstd, zstd.finish().unwrap()),
            (Compression::Bzip2, read(&mut bzip2::read::BzEncoder::new(plain, Default::default()))),
            (Compression::Lz4, lz4.finish().unwrap()),
        ]
    }

    fn expanded(compression: Compression, bytes: &[u8]) -> Result<Vec<u8>> {
        let mut stream =
            Expansion::new(&Monitor::default()).expand(compression, Box::new(bytes))?;
        let mut plain = Vec::new();
        stream.read_to_end(&mut plain).map(|_| plain).map_err(fault)
    }

    #[test]
    fn a_cut_or_damaged_stream_never_expands_to_something_else() {
        let plain = noise(1, 100).repeat(30);
        for (compression, frame) in packed(&plain) {
            let valid = frame.repeat(2);
            assert_eq!(Compression::of(&valid), Some(compression));
            assert_eq!(expanded(compression, &valid).unwrap(), plain.repeat(2));
            for length in (1..valid.len()).filter(|&length| length != frame.len()) {
                assert!(expanded(compression, &valid[..length]).is_err(), "{compression} {length}");
            }
            for at in frame.len()..frame.len() + 6 {
                for byte in [0, 0x77] {
                    let mut bytes = valid.clone();
                    bytes[at] = byte;
                    let found = expanded(compression, &bytes).ok();
                    assert!(found.is_none_or(|found| found.len() > plain.len()), "{compression}");
                }
            }
            for bytes in mutations(&frame).take(600).filter(|it| Compression::of(it).is_some()) {
                assert!(expanded(compression, &bytes).ok().is_none_or(|found| found == plain));
            }
        }
    }

    #[test]
    fn padding_or_a_short_signature_may_follow() {
        let plain = noise(1, 3000);
        let signature = [&[0; 8][..], b"{\"supported_devices\": []}FWx0"].concat();
        for (compression, frame) in packed(&plain) {
            let with = |more: &[u8]| expanded(compression, &[&frame, more].concat());
            assert_eq!(with(&[0; 10_001]).unwrap(), plain);
            assert_eq!(with(&signature).ok().is_some(), compression != Compression::Lz4);
            assert_eq!(with(&[7; 70_000]).unwrap_err().kind(), ErrorKind::Damaged);
            let as_in_a_dmg = with(&[&b"<plist/>koly"[..], &[1; 508]].concat());
            assert!(as_in_a_dmg.unwrap_err().to_string().contains("DMG"));
            let after_zeros = with(&[&[0; 512][..], &frame].concat());
            assert_eq!(after_zeros.ok(), (compression == Compression::Xz).then(|| plain.repeat(2)));
        }
    }

    #[test]
    fn a_window_that_is_too_large_is_not_called_damage() {
        let mut zstd = zstd::Encoder::new(Vec::new(), 1).unwrap();
        zstd.window_log(30).unwrap();
        zstd.write_all(b"x").and_then(|()| zstd.flush()).unwrap();
        let error = expanded(Compression::Zstd, &zstd.finish().unwrap()).unwrap_err();
        assert!(error.kind() == ErrorKind::Refused && error.to_string().contains("window"));
    }

    #[test]
    fn an_inner_layer_that_yields_nothing_is_stopped_by_the_allowance() {
        let empty_frames = zstd::encode_all(&b""[..], 1).unwrap().repeat(100_000);
        let bomb = zstd::encode_all(&empty_frames[..], 1).unwrap();
        let expansion = Expansion::new(&Monitor::default());
        expansion.allowance_bytes.store(1000, Relaxed);
        let outer = expansion.expand(Compression::Zstd, Box::new(&bomb[..])).unwrap();
        let cause = expansion.expand(Compression::Zstd, outer).unwrap().read(&mut [0]).unwrap_err();
        assert_eq!(fault(cause).kind(), ErrorKind::NoSpace);
    }
}
