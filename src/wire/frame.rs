//! Frames: a fixed header, a message, and a payload of pages.

use super::codec::Codec;
use crate::{
    error::{Result, bail, failure},
    volume::pages::BLOCK_BYTES,
};

/// A keepalive: one byte, anywhere between frames.
pub(crate) const KEEPALIVE: u8 = 0;
pub(crate) const HEADER_BYTES: usize = 10;
/// Room for a full job in which every entry has the most xattrs.
pub(super) const MAX_MESSAGE_BYTES: usize = 9 << 20;
const MAX_CONTROL_BYTES: usize = 256 << 10;

/// What a frame's message is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// JSON, on the control connection.
    Control = 1,
    /// A job with all of its data.
    Job = 2,
    /// A job without its data: what does the target hold?
    Probe = 3,
    /// The answer to a probe.
    Hashes = 4,
    /// The pages of the probed job that the target lacks.
    Patch = 5,
    /// Part of an outline, on the control connection.
    Outline = 6,
    /// A job with some of its data, and a hash of the rest, which the target should hold.
    Delta = 7,
}

/// The start of every frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    /// What the message is.
    pub kind: Kind,
    /// How the payload is compressed.
    pub codec: Codec,
    /// The length of the message.
    pub message_bytes: usize,
    /// The length of the payload on the wire.
    pub payload_bytes: usize,
}

impl Header {
    /// The header as it is sent.
    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let length = |bytes: usize| u32::try_from(bytes).unwrap_or(u32::MAX).to_be_bytes();
        let mut header = [0; HEADER_BYTES];
        header[0] = self.kind as u8;
        header[1] = self.codec as u8;
        header[2..6].copy_from_slice(&length(self.message_bytes));
        header[6..].copy_from_slice(&length(self.payload_bytes));
        header
    }

    /// Checks every field, so that nothing is allocated on a peer's word alone.
    pub fn decode(bytes: [u8; HEADER_BYTES]) -> Result<Self> {
        let [kind, codec, m0, m1, m2, m3, p0, p1, p2, p3] = bytes;
        let unknown = |what| {
            failure!(Protocol, "the peer sent a frame with an unknown {what}; upgrade this end")
        };
        let kinds = [
            Kind::Control,
            Kind::Job,
            Kind::Probe,
            Kind::Hashes,
            Kind::Patch,
            Kind::Outline,
            Kind::Delta,
        ];
        let codecs = [Codec::Raw, Codec::Lz4, Codec::Zstd];
        let header = Self {
            kind: kinds
                .into_iter()
                .find(|known| *known as u8 == kind)
                .ok_or_else(|| unknown("kind"))?,
            codec: codecs
                .into_iter()
                .find(|known| *known as u8 == codec)
                .ok_or_else(|| unknown("codec"))?,
            message_bytes: u32::from_be_bytes([m0, m1, m2, m3]) as usize,
            payload_bytes: u32::from_be_bytes([p0, p1, p2, p3]) as usize,
        };
        let (max_message, max_payload) = match header.kind {
            Kind::Control | Kind::Hashes => (MAX_CONTROL_BYTES, 0),
            Kind::Probe | Kind::Outline => (MAX_MESSAGE_BYTES, 0),
            Kind::Job | Kind::Patch | Kind::Delta => (MAX_MESSAGE_BYTES, BLOCK_BYTES),
        };
        if header.message_bytes > max_message || header.payload_bytes > max_payload {
            bail!(
                Protocol,
                "the peer sent an oversized frame ({header:?}); check that it is pvclone"
            );
        }
        Ok(header)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mutations;

    #[test]
    fn accepted_headers_are_bounded_and_encode_to_the_same_bytes() {
        let valid =
            Header { kind: Kind::Job, codec: Codec::Lz4, message_bytes: 90, payload_bytes: 4096 };
        assert_eq!(Header::decode(valid.encode()).unwrap(), valid);
        for bytes in mutations(&valid.encode()).filter_map(|bytes| bytes.try_into().ok()) {
            if let Ok(header) = Header::decode(bytes) {
                assert!(
                    header.message_bytes <= MAX_MESSAGE_BYTES
                        && header.payload_bytes <= BLOCK_BYTES
                );
                assert_eq!(header.encode(), bytes);
            }
        }
    }
}
