//! The messages with which the ends find out what a target holds of a job.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::job::{WirePages, decode_job, decode_list, encode};
use crate::{
    error::{Result, bail},
    volume::{job::Job, pages::Pages},
};

/// The start of a keyed BLAKE3 hash.
pub(crate) type Hash = [u8; 16];

/// What the target holds of one piece: the pages that are not zero, and a hash of each.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "JsonHashes", try_from = "JsonHashes")]
pub(crate) struct PageHashes {
    pub(crate) pages: Pages,
    pub(crate) hashes: Vec<u8>,
}

/// The same in a control message, whose texts must be short.
#[derive(Serialize, Deserialize)]
struct JsonHashes {
    pages: WirePages,
    hashes: Vec<String>,
}

impl From<PageHashes> for JsonHashes {
    fn from(PageHashes { pages, hashes }: PageHashes) -> Self {
        Self {
            pages: pages.words(),
            hashes: hashes.chunks(size_of::<Hash>()).map(hex::encode).collect(),
        }
    }
}

impl TryFrom<JsonHashes> for PageHashes {
    type Error = hex::FromHexError;

    fn try_from(
        JsonHashes { pages, hashes }: JsonHashes,
    ) -> std::result::Result<Self, Self::Error> {
        Ok(Self { pages: Pages::from_words(pages), hashes: hex::decode(hashes.concat())? })
    }
}

/// A job of which only some data is sent.
#[derive(Debug, PartialEq)]
pub(crate) struct Delta {
    pub(crate) job: Job,
    /// For each piece: the data pages that follow, and one hash of all its other data pages.
    pub(crate) sent: Vec<Pages>,
    pub(crate) rest: Vec<Hash>,
}

pub(crate) fn encode_hashes(answer: &[PageHashes]) -> Result<Vec<u8>> {
    let as_sent = |held: &PageHashes| (held.pages.words(), ByteBuf::from(&held.hashes[..]));
    encode(&answer.iter().map(as_sent).collect::<Vec<(WirePages, ByteBuf)>>())
}

pub(crate) fn decode_hashes(message: &[u8]) -> Result<Vec<PageHashes>> {
    let (answer, _) = decode_list::<(WirePages, ByteBuf)>(message)?;
    let read = |(pages, hashes): (WirePages, ByteBuf)| PageHashes {
        pages: Pages::from_words(pages),
        hashes: hashes.into_vec(),
    };
    Ok(answer.into_iter().map(read).collect())
}

/// A patch says which data pages of each piece of a probed job follow.
pub(crate) fn encode_patch(sent: &[Pages]) -> Result<Vec<u8>> {
    encode(&sent.iter().map(|pages| pages.words()).collect::<Vec<WirePages>>())
}

pub(crate) fn decode_patch(message: &[u8], job: &Job) -> Result<Vec<Pages>> {
    checked_pages(decode_list(message)?.0, job)
}

/// `job` is encoded already.
pub(crate) fn encode_delta(job: &[u8], sent: &[Pages], rest: &[Hash]) -> Result<Vec<u8>> {
    Ok([&encode_patch(sent)?, &encode(&rest)?, job].concat())
}

pub(crate) fn decode_delta(message: &[u8]) -> Result<Delta> {
    let (sent, message) = decode_list(message)?;
    let (rest, message) = decode_list::<Hash>(message)?;
    let job = decode_job(message)?;
    if rest.len() != sent.len() {
        bail!(Protocol, "the sender left a hash out of a delta; upgrade it");
    }
    Ok(Delta { sent: checked_pages(sent, &job)?, rest, job })
}

fn checked_pages(sent: Vec<WirePages>, job: &Job) -> Result<Vec<Pages>> {
    let sent: Vec<Pages> = sent.into_iter().map(Pages::from_words).collect();
    let data = job.data();
    if sent.len() != data.len()
        || sent.iter().zip(data).any(|(sent, data)| !(*sent - data).is_empty())
    {
        bail!(Protocol, "the sender patched pages that its job does not have; upgrade it");
    }
    Ok(sent)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        testing::mutations,
        volume::{job::Item, piece::Piece, tree::TreePath},
        wire::{Revision, job::encode_job},
    };

    fn job() -> Job {
        let piece = Piece { data: Pages::covering(0..8192), ..Piece::at(0, 20_000) };
        let items = vec![Item::Part { path: TreePath::default(), size: 20_000, piece }];
        Job::new(3, items, false)
    }

    #[test]
    fn an_accepted_patch_names_only_data_pages() {
        let job = job();
        let bytes = encode_patch(&job.data()).unwrap();
        for sent in mutations(&bytes).filter_map(|bytes| decode_patch(&bytes, &job).ok()) {
            assert!(job.runs(&sent).iter().all(|run| run.end <= 8192));
        }
    }

    #[test]
    fn an_accepted_delta_has_a_hash_for_each_piece_and_sends_only_its_data() {
        let valid = Delta { job: job(), sent: vec![Pages::covering(0..1)], rest: vec![[7; 16]] };
        let job = encode_job(&valid.job, Revision::OURS).unwrap();
        let bytes = encode_delta(&job, &valid.sent, &valid.rest).unwrap();
        assert_eq!(decode_delta(&bytes).unwrap(), valid);
        for delta in mutations(&bytes).filter_map(|bytes| decode_delta(&bytes).ok()) {
            let data = delta.job.data();
            assert_eq!((delta.sent.len(), delta.rest.len()), (data.len(), data.len()));
            assert!(delta.sent.iter().zip(data).all(|(sent, data)| (*sent - data).is_empty()));
        }
    }
}
