//! Jobs: the numbered, self-contained units in which a volume travels.

use std::ops::Range;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    error::{Result, bail, failure},
    volume::{
        pages::{BLOCK_BYTES, Pages},
        piece::Piece,
        tree::{Entry, Node, TreePath, bounded_list},
    },
};

/// Each file of a job is open at once at the receiver, so this bounds descriptors too.
pub(crate) const MAX_ITEMS: usize = 32;
/// How far the sender may run ahead of the last acknowledgement.
pub(crate) const WINDOW_JOBS: u64 = 256;

/// One part of an image or a large file, or some entries of a tree.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) sequence: u64,
    #[serde(deserialize_with = "bounded_list::<_, _, MAX_ITEMS>")]
    pub(crate) items: Vec<Item>,
    /// No job follows.
    pub(crate) last: bool,
}

/// The order of the variants is part of the protocol.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Item {
    /// A piece of the image, whose path is empty, or of a file whose entry follows its parts.
    Part { path: TreePath, size: u64, piece: Piece },
    /// A small file brings its content along.
    Entry { entry: Entry, content: Option<Piece> },
}

/// What the target holds of one piece: the pages that are not zero, and a hash of each.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Held {
    pub(crate) pages: Pages,
    #[serde(with = "serde_bytes")]
    pub(crate) hashes: Vec<u8>,
}

impl Item {
    pub(crate) fn piece(&self) -> Option<&Piece> {
        match self {
            Self::Part { piece, .. } => Some(piece),
            Self::Entry { content, .. } => content.as_ref(),
        }
    }

    pub(crate) fn path(&self) -> &TreePath {
        match self {
            Self::Part { path, .. } => path,
            Self::Entry { entry, .. } => &entry.path,
        }
    }
}

impl Job {
    pub(crate) fn decode(message: &[u8]) -> Result<Self> {
        let job: Self = decode(message)?;
        let well_formed = |item: &Item| match item {
            Item::Part { size, piece, .. } => {
                job.items.len() == 1 && i64::try_from(*size).is_ok() && piece.fits(*size)
            }
            Item::Entry { entry, content } => match (&entry.node, content) {
                (Node::File { size }, Some(piece)) => {
                    piece.fits(*size) && piece.range() == (0..*size)
                }
                (Node::File { size }, None) => i64::try_from(*size).is_ok(),
                (_, content) => content.is_none(),
            },
        };
        if !job.items.iter().all(well_formed) || job.slots().any(|(_, slot)| slot.end > BLOCK_BYTES)
        {
            bail!(Protocol, "the sender described data that does not fit its file; upgrade it");
        }
        Ok(job)
    }

    /// Each piece, and the bytes of the block that hold it.
    pub(crate) fn slots(&self) -> impl Iterator<Item = (&Piece, Range<usize>)> {
        let mut end = 0;
        self.items.iter().filter_map(Item::piece).map(move |piece| {
            let start = end;
            end += piece.slot_bytes();
            (piece, start..end)
        })
    }

    /// The data pages of each piece.
    pub(crate) fn data(&self) -> Vec<Pages> {
        self.slots().map(|(piece, _)| piece.data).collect()
    }

    /// The bytes of the block that make up a payload of these pages, one set for each piece.
    pub(crate) fn runs(&self, pages: &[Pages]) -> Vec<Range<usize>> {
        let of_piece = |((piece, slot), pages): ((&Piece, Range<usize>), &Pages)| {
            pages
                .byte_runs(piece.length)
                .map(move |run| slot.start + run.start..slot.start + run.end)
        };
        self.slots().zip(pages).flat_map(of_piece).collect()
    }

    /// Reads the message of a patch: which data pages of each piece follow.
    pub(crate) fn decode_patch(&self, message: &[u8]) -> Result<Vec<Pages>> {
        let sent: Vec<Pages> = decode_bounded(message)?;
        let data = self.data();
        if sent.len() != data.len()
            || sent.iter().zip(data).any(|(sent, data)| !(*sent - data).is_empty())
        {
            bail!(Protocol, "the sender patched pages that its job does not have; upgrade it");
        }
        Ok(sent)
    }
}

pub(crate) fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(message)
        .map_err(|cause| failure!(Protocol, "cannot encode a message: {cause}"))
}

/// Reads a list with one element for each piece of a job.
pub(crate) fn decode_bounded<T: DeserializeOwned>(message: &[u8]) -> Result<Vec<T>> {
    if message.first().is_some_and(|&count| usize::from(count) > MAX_ITEMS) {
        bail!(Protocol, "the peer listed more than {MAX_ITEMS} pieces; upgrade it");
    }
    decode(message)
}

fn decode<T: DeserializeOwned>(message: &[u8]) -> Result<T> {
    postcard::from_bytes(message).map_err(|cause| {
        failure!(Protocol, "the peer sent a malformed message ({cause}); upgrade it")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{testing::mutations, volume::tree::Metadata};

    fn small_file(name: &str, size: u64) -> Item {
        let path = TreePath::new(name).unwrap();
        let node = Node::File { size };
        let xattrs = vec![(b"user.a".to_vec().into(), b"b".to_vec().into())];
        let entry = Entry {
            path,
            node,
            linked: false,
            metadata: Metadata { xattrs, ..Metadata::default() },
        };
        let piece = Piece::at(0, size);
        Item::Entry { entry, content: Some(Piece { data: piece.mapped, ..piece }) }
    }

    #[test]
    fn every_accepted_job_stays_inside_its_block_and_its_tree() {
        let size = 5 << 20;
        let part = Item::Part { path: TreePath::default(), size, piece: Piece::at(1 << 20, size) };
        for items in [vec![part], vec![small_file("a/b", 5000), small_file("a/c", 900_000)]] {
            let valid = Job { sequence: 3, items, last: false };
            let bytes = encode(&valid).unwrap();
            assert_eq!(Job::decode(&bytes).unwrap(), valid);
            for job in mutations(&bytes).filter_map(|bytes| Job::decode(&bytes).ok()) {
                assert!(job.runs(&job.data()).iter().all(|run| run.end <= BLOCK_BYTES));
                assert!(
                    job.items.iter().all(|item| TreePath::new(item.path().as_bytes()).is_some())
                );
            }
        }
    }

    #[test]
    fn jobs_that_overfill_a_block_are_refused() {
        for items in [vec![small_file("a", 600_000); 2], vec![small_file("a", 1); MAX_ITEMS + 1]] {
            assert!(
                Job::decode(&encode(&Job { sequence: 0, items, last: false }).unwrap()).is_err()
            );
        }
    }

    #[test]
    fn an_accepted_patch_names_only_data_pages() {
        let job = Job { sequence: 0, items: vec![small_file("a", 9000)], last: false };
        let bytes = encode(&job.data()).unwrap();
        for sent in mutations(&bytes).filter_map(|bytes| job.decode_patch(&bytes).ok()) {
            assert!(job.runs(&sent).iter().all(|run| run.end <= 9000));
        }
    }
}
