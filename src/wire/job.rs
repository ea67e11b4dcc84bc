//! Jobs as they are sent. The types here are the protocol: postcard has no field names, so their
//! fields and variants can be neither reordered nor added to.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, DeserializeOwned},
};
use serde_bytes::ByteBuf;

use super::{
    Revision,
    tracked::{decode_tracked, encode_tracked},
};
use crate::{
    error::{Result, bail, failure},
    volume::{
        job::{Item, Job, MAX_ITEMS},
        pages::{BLOCK_BYTES, Pages},
        piece::Piece,
        tree::{Entry, InodeFlags, MAX_XATTRS, Metadata, Node, TreePath},
    },
};

/// Carries inode flags and a project id, for which the protocol has no field. Linux has no such
/// namespace, so a receiver that does not know the name fails to set it, and counts that as a loss.
const FLAGS_XATTR: &[u8] = b"pvclone.inode";

#[derive(Serialize, Deserialize)]
struct WireJob {
    sequence: u64,
    #[serde(deserialize_with = "bounded_list::<_, _, MAX_ITEMS>")]
    items: Vec<WireItem>,
    last: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) enum WireItem {
    Part { path: ByteBuf, size: u64, piece: WirePiece },
    Entry { entry: WireEntry, content: Option<WirePiece> },
}

#[derive(Serialize, Deserialize)]
pub(super) struct WirePiece {
    offset: u64,
    length: usize,
    mapped: WirePages,
    data: WirePages,
}

pub(super) type WirePages = [u64; 4];

#[derive(Serialize, Deserialize)]
pub(super) struct WireEntry {
    path: ByteBuf,
    node: WireNode,
    linked: bool,
    mode: u32,
    user: u32,
    group: u32,
    accessed: (i64, u32),
    modified: (i64, u32),
    #[serde(deserialize_with = "bounded_list::<_, _, { MAX_XATTRS + 1 }>")]
    xattrs: Vec<(ByteBuf, ByteBuf)>,
}

#[derive(Serialize, Deserialize)]
enum WireNode {
    File { size: u64 },
    Directory,
    Symlink { target: ByteBuf },
    HardLink { first: ByteBuf, last: bool },
    Fifo,
    Socket,
    CharDevice { major: u32, minor: u32 },
    BlockDevice { major: u32, minor: u32 },
}

pub(crate) fn encode_job(job: &Job, peer: Revision) -> Result<Vec<u8>> {
    let items = job.items.iter().map(|item| WireItem::new(item, peer)).collect();
    let mut message = encode(&WireJob { sequence: job.sequence, items, last: job.last })?;
    if !job.tracked.is_empty() {
        message.extend(encode_tracked(&job.tracked)?);
    }
    Ok(message)
}

pub(crate) fn decode_job(message: &[u8]) -> Result<Job> {
    let (WireJob { sequence, items, last }, rest) = decode_start(message)?;
    let items = items.into_iter().map(WireItem::checked).collect::<Result<Vec<_>>>()?;
    let tracked = if rest.is_empty() { Vec::new() } else { decode_tracked(rest, &items)? };
    let job = Job { sequence, items, last, tracked };
    let has_part = job.items.iter().any(|item| matches!(item, Item::Part { .. }));
    if (has_part && job.items.len() > 1) || job.slots().any(|(_, slot)| slot.end > BLOCK_BYTES) {
        bail!(Protocol, "the sender put more into a job than fits; upgrade it");
    }
    Ok(job)
}

impl WireItem {
    pub(super) fn new(item: &Item, peer: Revision) -> Self {
        match item {
            Item::Part { path, size, piece } => Self::Part {
                path: path.as_bytes().to_vec().into(),
                size: *size,
                piece: piece.into(),
            },
            Item::Entry { entry, content } => Self::Entry {
                entry: WireEntry::new(entry, peer),
                content: content.as_ref().map(Into::into),
            },
        }
    }

    /// Refuses a path that leaves the tree, and a piece that does not fit its file.
    pub(super) fn checked(self) -> Result<Item> {
        let item = match self {
            Self::Part { path, size, piece } => {
                Item::Part { path: checked_path(path)?, size, piece: piece.into() }
            }
            Self::Entry { entry, content } => {
                Item::Entry { entry: entry.checked()?, content: content.map(Into::into) }
            }
        };
        let fits = match &item {
            Item::Part { size, piece, .. } => i64::try_from(*size).is_ok() && piece.fits(*size),
            Item::Entry { entry, content } => match (&entry.node, content) {
                (Node::File { size }, Some(piece)) => {
                    piece.fits(*size) && piece.range() == (0..*size)
                }
                (Node::File { size }, None) => i64::try_from(*size).is_ok(),
                (_, content) => content.is_none(),
            },
        };
        if !fits {
            bail!(Protocol, "the sender described data that does not fit its file; upgrade it");
        }
        Ok(item)
    }
}

impl From<&Piece> for WirePiece {
    fn from(&Piece { offset, length, mapped, data }: &Piece) -> Self {
        Self { offset, length, mapped: mapped.words(), data: data.words() }
    }
}

impl From<WirePiece> for Piece {
    fn from(WirePiece { offset, length, mapped, data }: WirePiece) -> Self {
        Self { offset, length, mapped: Pages::from_words(mapped), data: Pages::from_words(data) }
    }
}

impl WireEntry {
    fn new(Entry { path, node, linked, metadata }: &Entry, peer: Revision) -> Self {
        let node = match *node {
            Node::File { size } => WireNode::File { size },
            Node::Directory => WireNode::Directory,
            Node::Symlink { ref target } => WireNode::Symlink { target: target.clone() },
            Node::HardLink { ref first, last } => {
                WireNode::HardLink { first: first.as_bytes().to_vec().into(), last }
            }
            Node::Fifo => WireNode::Fifo,
            Node::Socket => WireNode::Socket,
            Node::CharDevice { major, minor } => WireNode::CharDevice { major, minor },
            Node::BlockDevice { major, minor } => WireNode::BlockDevice { major, minor },
        };
        // An older receiver would fail a strict clone over flags that are no loss.
        let flags = if peer.is_first() { metadata.flags.without_tuning() } else { metadata.flags };
        let mut xattrs = metadata.xattrs.clone();
        if flags != InodeFlags::default() {
            let value = [flags.bits.to_be_bytes(), flags.project.to_be_bytes()].concat();
            xattrs.push((FLAGS_XATTR.to_vec().into(), value.into()));
        }
        let Metadata { mode, user, group, accessed, modified, .. } = *metadata;
        let path = path.as_bytes().to_vec().into();
        Self { path, node, linked: *linked, mode, user, group, accessed, modified, xattrs }
    }

    fn checked(self) -> Result<Entry> {
        let Self { path, node, linked, mode, user, group, accessed, modified, mut xattrs } = self;
        let node = match node {
            WireNode::File { size } => Node::File { size },
            WireNode::Directory => Node::Directory,
            WireNode::Symlink { target } => Node::Symlink { target },
            WireNode::HardLink { first, last } => {
                Node::HardLink { first: checked_path(first)?, last }
            }
            WireNode::Fifo => Node::Fifo,
            WireNode::Socket => Node::Socket,
            WireNode::CharDevice { major, minor } => Node::CharDevice { major, minor },
            WireNode::BlockDevice { major, minor } => Node::BlockDevice { major, minor },
        };
        let carrier = xattrs.pop_if(|(name, _)| name == FLAGS_XATTR);
        let flags = match carrier.as_ref().map(|(_, value)| value.as_chunks().0) {
            Some(&[bits, project, ..]) => {
                InodeFlags { bits: u32::from_be_bytes(bits), project: u32::from_be_bytes(project) }
            }
            _ => InodeFlags::default(),
        };
        let metadata = Metadata { mode, user, group, accessed, modified, xattrs, flags };
        Ok(Entry { path: checked_path(path)?, node, linked, metadata })
    }
}

fn checked_path(bytes: ByteBuf) -> Result<TreePath> {
    TreePath::new(bytes.into_vec()).ok_or_else(|| {
        failure!(Protocol, "the sender sent a path that is too long or leaves the tree; upgrade it")
    })
}

pub(super) fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(message)
        .map_err(|cause| failure!(Protocol, "cannot encode a message: {cause}"))
}

/// Reads a list with at most as many elements as a job has items.
pub(super) fn decode_list<T: DeserializeOwned>(message: &[u8]) -> Result<(Vec<T>, &[u8])> {
    if message.first().is_some_and(|&count| usize::from(count) > MAX_ITEMS) {
        bail!(Protocol, "the peer listed more than {MAX_ITEMS} items; upgrade it");
    }
    decode_start(message)
}

/// Also gives what follows.
pub(super) fn decode_start<T: DeserializeOwned>(message: &[u8]) -> Result<(T, &[u8])> {
    postcard::take_from_bytes(message).map_err(|cause| {
        failure!(Protocol, "the peer sent a malformed message ({cause}); upgrade it")
    })
}

/// Reads a list of at most `MAX` elements, so that a short message cannot take much memory.
fn bounded_list<'de, D: Deserializer<'de>, T: Deserialize<'de>, const MAX: usize>(
    input: D,
) -> std::result::Result<Vec<T>, D::Error> {
    struct List<T, const MAX: usize>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>, const MAX: usize> de::Visitor<'de> for List<T, MAX> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(formatter, "at most {MAX} elements")
        }

        fn visit_seq<A: de::SeqAccess<'de>>(
            self,
            mut elements: A,
        ) -> std::result::Result<Vec<T>, A::Error> {
            let mut list = Vec::new();
            while let Some(element) = elements.next_element()? {
                if list.len() == MAX {
                    return Err(de::Error::invalid_length(MAX + 1, &self));
                }
                list.push(element);
            }
            Ok(list)
        }
    }

    input.deserialize_seq(List::<T, MAX>(PhantomData))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mutations;

    fn small_file(name: &str, size: u64) -> Item {
        let xattrs = vec![(b"user.a".to_vec().into(), b"b".to_vec().into())];
        let flags = InodeFlags { bits: 0x40, project: 42 };
        let entry = Entry {
            path: TreePath::new(name).unwrap(),
            node: Node::File { size },
            linked: false,
            metadata: Metadata { xattrs, flags, ..Metadata::default() },
        };
        let piece = Piece::at(0, size);
        Item::Entry { entry, content: Some(Piece { data: piece.mapped, ..piece }) }
    }

    #[test]
    fn every_accepted_job_stays_inside_its_block_and_its_tree() {
        let size = 5 << 20;
        let part = Item::Part { path: TreePath::default(), size, piece: Piece::at(1 << 20, size) };
        for items in [vec![part], vec![small_file("a/b", 5000), small_file("a/c", 900_000)]] {
            let valid = Job::new(3, items, false);
            let bytes = encode_job(&valid, Revision::OURS).unwrap();
            assert_eq!(decode_job(&bytes).unwrap(), valid);
            for job in mutations(&bytes).filter_map(|bytes| decode_job(&bytes).ok()) {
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
            let job = Job::new(0, items, false);
            assert!(decode_job(&encode_job(&job, Revision::OURS).unwrap()).is_err());
        }
    }
}
