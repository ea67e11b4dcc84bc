//! The digest of a tree: a fold of its names, types, link targets and contents.

use std::collections::HashMap;

use sha2::{Digest as _, Sha256};

use super::{Checksum, Digest, algorithm};
use crate::{
    error::{Result, failure},
    text::quoted,
    volume::{
        marker::IMAGE_NAME,
        tree::{Entry, Node, TreePath},
    },
};

#[derive(Clone)]
pub(crate) struct TreeFold {
    /// Every entry of the source.
    all: Records,
    /// Those that the target has: device nodes need privileges.
    kept: Records,
    /// Entries that hard links will refer to.
    linked: HashMap<TreePath, Described>,
}

#[derive(Clone, Copy)]
struct Described {
    hash: [u8; 32],
    content: Option<Digest>,
    kept: bool,
}

#[derive(Clone)]
struct Records {
    checksum: Checksum,
    hasher: Sha256,
    count: u64,
    content_bytes: u64,
    image: Option<Digest>,
}

impl TreeFold {
    pub(crate) fn new(checksum: Checksum) -> Self {
        let hasher = Sha256::new_with_prefix(format!("pv1:{}\n", algorithm(checksum, true)));
        let all = Records { checksum, hasher, count: 0, content_bytes: 0, image: None };
        Self { kept: all.clone(), all, linked: HashMap::new() }
    }

    /// Takes the next entry of a walk, with its content's digest if it is a file.
    /// Says whether the target has it, which for a hard link follows from its first name.
    pub(crate) fn add(
        &mut self,
        entry: &Entry,
        content: Option<Digest>,
        kept: bool,
    ) -> Result<bool> {
        let hash = match &entry.node {
            Node::Directory if entry.path.is_root() => return Ok(true),
            Node::HardLink { first, last } => {
                let known =
                    if *last { self.linked.remove(first) } else { self.linked.get(first).copied() };
                let described = known.ok_or_else(|| {
                    failure!(
                        Protocol,
                        "the hard link {} refers to no earlier entry",
                        quoted(&entry.path)
                    )
                })?;
                return Ok(self.record(&entry.path, described));
            }
            node => describe(node, content.map(|content| content.hash)),
        };
        let described = Described { hash, content, kept };
        if entry.linked {
            self.linked.insert(entry.path.clone(), described);
        }
        Ok(self.record(&entry.path, described))
    }

    /// The digests of the source and of the target.
    pub(crate) fn finish(&self) -> (Digest, Digest) {
        (self.all.finish(), self.kept.finish())
    }

    fn record(&mut self, path: &TreePath, described: Described) -> bool {
        self.all.add(path, &described);
        if described.kept {
            self.kept.add(path, &described);
        }
        described.kept
    }
}

impl Records {
    fn add(&mut self, path: &TreePath, described: &Described) {
        self.hasher.update((path.as_bytes().len() as u64).to_be_bytes());
        self.hasher.update(path.as_bytes());
        self.hasher.update(described.hash);
        self.count += 1;
        let length = described.content.map_or(0, |content| content.length);
        self.content_bytes = self.content_bytes.saturating_add(length);
        if path.as_bytes() == IMAGE_NAME.as_bytes() {
            self.image = described.content;
        }
    }

    fn finish(&self) -> Digest {
        self.image.filter(|_| self.count == 1).unwrap_or_else(|| Digest {
            checksum: self.checksum,
            is_tree: true,
            length: self.content_bytes,
            hash: self.hasher.clone().finalize().into(),
        })
    }
}

/// The hash of an entry's type and content. A hard link has none of its own, and is described by
/// its first name.
pub(crate) fn describe(node: &Node, content_hash: Option<[u8; 32]>) -> [u8; 32] {
    let hash = |kind: &[u8], detail: &[u8]| Sha256::new_with_prefix(kind).chain_update(detail);
    let numbers = |major: u32, minor: u32| [major.to_be_bytes(), minor.to_be_bytes()].concat();
    let hasher = match node {
        Node::File { .. } | Node::HardLink { .. } => hash(b"f", &content_hash.unwrap_or_default()),
        Node::Directory => hash(b"d", b""),
        Node::Symlink { target } => hash(b"l", target),
        Node::Fifo => hash(b"p", b""),
        Node::Socket => hash(b"s", b""),
        Node::CharDevice { major, minor } => hash(b"c", &numbers(*major, *minor)),
        Node::BlockDevice { major, minor } => hash(b"b", &numbers(*major, *minor)),
    };
    hasher.finalize().into()
}
