//! Writes the headers of GNU tar, with a PAX record where only that can say something.

use std::ops::Range;

use tar::{EntryType, GnuExtSparseHeader, GnuSparseHeader, Header};

use crate::volume::tree::{Metadata, Node, TreePath};

pub(super) struct Member {
    pub(super) path: TreePath,
    pub(super) node: Node,
    pub(super) metadata: Metadata,
    /// CDI would take it for the disk image, which the source does not have.
    pub(super) is_decoy: bool,
    /// Its holes may be left out.
    pub(super) sparse: bool,
}

impl Member {
    /// All that comes before the content. `runs` are the parts of a file that follow.
    pub(super) fn header(&self, runs: &[Range<u64>]) -> Vec<u8> {
        let mut out = Vec::new();
        let stored = runs.iter().map(|run| run.end - run.start).sum();
        let (kind, link): (u8, &[u8]) = match &self.node {
            Node::File { size } if *size > stored => (b'S', b""),
            Node::File { .. } => (b'0', b""),
            Node::HardLink { first, .. } => (b'1', first.as_bytes()),
            Node::Symlink { target } => (b'2', target),
            Node::Directory => (b'5', b""),
            _ => (b'6', b""),
        };
        let name = [self.path.as_bytes(), if kind == b'5' { b"/" } else { b"" }].concat();
        extension(b'x', &self.records(), &mut out);
        let mut header = blank(kind, stored);
        let fields = header.as_old_mut();
        for (long, text, field) in
            [(b'K', link, &mut fields.linkname), (b'L', &name[..], &mut fields.name)]
        {
            let fits = text.len().min(field.len());
            field[..fits].copy_from_slice(&text[..fits]);
            if fits < text.len() {
                extension(long, &[text, b"\0"].concat(), &mut out);
            }
        }
        header.set_mode(self.metadata.mode);
        header.set_uid(self.metadata.user.into());
        header.set_gid(self.metadata.group.into());
        header.set_mtime(self.metadata.modified.0.try_into().unwrap_or(0));
        let mut more = Vec::new();
        if let (Node::File { size }, b'S', Some(gnu)) = (&self.node, kind, header.as_gnu_mut()) {
            // An empty last pair tells tar to extend the file to its size.
            let end = runs.last().is_none_or(|last| last.end < *size).then_some(*size..*size);
            let mut pairs = runs.iter().cloned().chain(end).peekable();
            gnu.set_real_size(*size);
            set_pairs(&mut gnu.sparse, &mut pairs);
            gnu.set_is_extended(pairs.peek().is_some());
            while pairs.peek().is_some() {
                let mut block = GnuExtSparseHeader::new();
                set_pairs(block.sparse_mut(), &mut pairs);
                block.set_is_extended(pairs.peek().is_some());
                more.extend(block.as_bytes());
            }
        }
        header.set_cksum();
        [&out, &header.as_bytes()[..], &more].concat()
    }

    fn records(&self) -> Vec<u8> {
        let time = match self.metadata.modified {
            (0.., 0) => None,
            (seconds @ ..0, nanoseconds @ 1..) => {
                Some(format!("mtime=-{}.{:09}", -(seconds + 1), 1_000_000_000 - nanoseconds))
            }
            (seconds, nanoseconds) => Some(format!("mtime={seconds}.{nanoseconds:09}")),
        };
        // GNU tar, which fills a directory, passes over this. Go's reader, which fills a device,
        // refuses it: the clone then fails, where it would have written the wrong file.
        let trap = self.is_decoy.then(|| "uname=\0".to_owned());
        // Each record starts with its own length, which here has two digits.
        time.into_iter()
            .chain(trap)
            .flat_map(|text| format!("{} {text}\n", text.len() + 4).into_bytes())
            .collect()
    }
}

fn blank(kind: u8, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(EntryType::new(kind));
    header.set_size(size);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header
}

fn extension(kind: u8, content: &[u8], out: &mut Vec<u8>) {
    if content.is_empty() {
        return;
    }
    let mut header = blank(kind, content.len() as u64);
    header.as_old_mut().name[..13].copy_from_slice(b"././@LongLink");
    header.set_cksum();
    out.extend(header.as_bytes().iter().chain(content));
    out.resize(out.len().next_multiple_of(512), 0);
}

fn set_pairs(fields: &mut [GnuSparseHeader], pairs: &mut impl Iterator<Item = Range<u64>>) {
    for (field, run) in fields.iter_mut().zip(pairs) {
        field.set_offset(run.start);
        field.set_length(run.end - run.start);
    }
}
