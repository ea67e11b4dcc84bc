//! A tar or a zip archive, as a row of members.

use std::io::{self, Read};

use crate::{
    error::Result,
    ingest::{
        classify::Kind,
        expand::Expansion,
        input::{Input, Layout},
        tar, zip,
    },
    volume::tree::{Node, TreePath},
};

/// A file's content is read from the archive itself.
pub(in crate::ingest) enum Members<'a> {
    Tar(tar::Archive<'a>),
    Zip(zip::Archive<'a>),
}

pub(super) struct Member {
    pub(super) path: TreePath,
    pub(super) content: Content,
}

pub(super) enum Content {
    File(Layout),
    Directory,
    /// A link, a device node or a FIFO.
    Special,
}

impl<'a> Members<'a> {
    /// What is no zip archive is read as a tar archive.
    pub(in crate::ingest) fn of(input: Input<'a>, expansion: &Expansion) -> Self {
        match input.kind {
            Kind::Zip => Self::Zip(zip::Archive::new(input.into_stream(), expansion)),
            _ => Self::Tar(tar::Archive::new(input.into_stream()).allowing_absolute_paths()),
        }
    }

    pub(super) fn words(&self) -> &'static str {
        match self {
            Self::Tar(_) => "the tar archive",
            Self::Zip(_) => "the zip archive",
        }
    }

    /// None once the archive and its stream have been read to their ends.
    pub(super) fn next(&mut self) -> Result<Option<Member>> {
        match self {
            Self::Tar(archive) => Ok(archive.next()?.map(Member::of_tar)),
            Self::Zip(archive) => archive.next()?.map(Member::of_zip).transpose(),
        }
    }
}

impl Read for Members<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Tar(archive) => archive.read(into),
            Self::Zip(archive) => archive.read(into),
        }
    }
}

impl Member {
    fn of_tar(tar::Member { entry, runs, .. }: tar::Member) -> Self {
        let stored_bytes: u64 = runs.iter().map(|run| run.end - run.start).sum();
        let content = match entry.node {
            Node::File { size } if size == stored_bytes => Content::File(Layout::Whole(Some(size))),
            Node::File { size } => Content::File(Layout::Sparse { size, runs }),
            Node::Directory => Content::Directory,
            _ => Content::Special,
        };
        Self { path: entry.path, content }
    }

    fn of_zip(zip::Member { name, size }: zip::Member) -> Result<Self> {
        let content = match name.last() {
            Some(b'/' | b'\\') => Content::Directory,
            _ => Content::File(Layout::Whole(size)),
        };
        Ok(Self { path: tar::inside(name.strip_prefix(b"/").unwrap_or(&name))?, content })
    }
}
