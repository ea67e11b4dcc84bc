//! Reads ustar, GNU and PAX archives, member by member.
//!
//! The tar crate decodes the headers. Its own reader is not used: it takes a cut between members
//! for the end, has no bound on long names, and expands holes.

mod acl;
mod extensions;
mod flags;
mod metadata;
mod number;
mod records;
#[cfg(test)]
mod tests;
mod xattrs;

use std::{
    io::{self, Read},
    ops::Range,
};

use ::tar::{GnuExtSparseHeader, GnuSparseHeader, Header};

use self::{
    extensions::{Extensions, SparseMap},
    flags::Flags,
    records::Records,
};
use super::stream::{Stream, cut_short, fault, fill, fill_exactly};
use crate::{
    error::{Error, Result, failure},
    text::quoted,
    volume::tree::{Entry, Node, TreePath},
};

const RECORD_BYTES: u64 = 512;
/// For a long name, or one member's PAX records.
const MAX_EXTENSION_BYTES: u64 = 1 << 20;
/// Every member gets a copy of the global records, however small it is itself.
const MAX_GLOBAL_BYTES: usize = 64 << 10;
const MAX_EXTENSIONS: usize = 16;
const MAX_DEPTH: usize = 1024;
const MAX_PADDING_BYTES: usize = 64 << 20;

pub(super) struct Archive<'a> {
    stream: Stream<'a>,
    /// What is unread of the current member's content, and the padding after it.
    left: u64,
    padding: u64,
    /// The records of global headers, which apply to every later member.
    global: Records,
    /// No path of it is ever created, so one may start at the root.
    allows_absolute: bool,
}

pub(super) struct Member {
    pub(super) entry: Entry,
    /// Where a file's stored bytes belong: in order, within its size, and none empty.
    pub(super) runs: Vec<Range<u64>>,
    /// It has an ACL that is not restored. One that can be is among the entry's xattrs.
    pub(super) has_acl: bool,
    /// It has a file flag that Linux does not.
    pub(super) has_unknown_flags: bool,
}

/// The oldest dialect has no magic number, so the checksum and the numbers must do.
pub(super) fn looks_like_header(head: &[u8]) -> bool {
    head.get(..512).map(Header::from_byte_slice).is_some_and(|header| {
        has_checksum(header) && header.entry_size().is_ok() && !header.path_bytes().is_empty()
    })
}

impl<'a> Archive<'a> {
    pub(super) fn new(stream: Stream<'a>) -> Self {
        Self { stream, left: 0, padding: 0, global: Records::default(), allows_absolute: false }
    }

    /// For an archive from which only the content of a member is taken.
    pub(super) fn allowing_absolute_paths(self) -> Self {
        Self { allows_absolute: true, ..self }
    }

    /// None once the end mark and the stream's end have been read. A file's content is read from `self`.
    pub(super) fn next(&mut self) -> Result<Option<Member>> {
        let mut extensions = Extensions::default();
        for nth in 0..=MAX_EXTENSIONS {
            let Some(header) = self.next_header()? else {
                return if nth == 0 || extensions == Extensions::default() {
                    Ok(None)
                } else {
                    Err(cut_short())
                };
            };
            let size = header.entry_size().map_err(|_| malformed("a size is not a number"))?;
            match header.entry_type().as_byte() {
                b'L' => extensions.records.set(b"path", &until_nul(self.extension(size)?))?,
                b'K' => extensions.records.set(b"linkpath", &until_nul(self.extension(size)?))?,
                b'x' | b'X' => extensions.add_records(&self.extension(size)?)?,
                b'A' => extensions.solaris_acls.push(self.extension(size)?),
                b'g' => self.read_global(size)?,
                b'V' => drop(self.extension(size)?),
                _ => {
                    extensions.records.inherit(&self.global);
                    let stored = extensions.records.number("size")?.unwrap_or(size);
                    return self.member(&header, stored, extensions).map(Some);
                }
            }
        }
        Err(malformed("a member has too many extended headers"))
    }

    fn next_header(&mut self) -> Result<Option<Header>> {
        let unread = std::mem::take(&mut self.left) + std::mem::take(&mut self.padding);
        if io::copy(&mut (&mut self.stream).take(unread), &mut io::sink()).map_err(fault)? < unread
        {
            return Err(cut_short());
        }
        let mut header = Header::new_old();
        fill_exactly(&mut self.stream, header.as_mut_bytes())?;
        if header.as_bytes() == &[0; 512] {
            return self.finish().map(|()| None);
        }
        has_checksum(&header)
            .then_some(Some(header))
            .ok_or_else(|| malformed("a header's checksum is wrong"))
    }

    fn finish(&mut self) -> Result<()> {
        let mut rest = [0; 4096];
        for _ in 0..MAX_PADDING_BYTES / rest.len() {
            let count = fill(&mut self.stream, &mut rest)?;
            if rest != [0; 4096] {
                break;
            }
            if count < rest.len() {
                return Ok(());
            }
        }
        Err(malformed("more follows its end mark"))
    }

    fn begin_content(&mut self, size: u64) -> Result<()> {
        i64::try_from(size).map_err(|_| malformed("a member is impossibly large"))?;
        self.left = size;
        self.padding = size.next_multiple_of(RECORD_BYTES) - size;
        Ok(())
    }

    fn extension(&mut self, size: u64) -> Result<Vec<u8>> {
        if size > MAX_EXTENSION_BYTES {
            return Err(malformed("an extended header has over 1 MiB"));
        }
        self.begin_content(size)?;
        let mut bytes = Vec::new();
        self.read_to_end(&mut bytes).map(|_| bytes).map_err(fault)
    }

    fn read_global(&mut self, size: u64) -> Result<()> {
        let header = self.extension(size)?;
        records::for_each(&header, |keyword, value| {
            if keyword.starts_with(b"GNU.sparse.") {
                return Err(malformed("a global header describes a sparse file"));
            }
            self.global.set(keyword, value)
        })?;
        if self.global.size_bytes() > MAX_GLOBAL_BYTES {
            return Err(malformed("its global headers have over 64 KiB"));
        }
        Ok(())
    }

    fn member(
        &mut self,
        header: &Header,
        stored: u64,
        mut extensions: Extensions,
    ) -> Result<Member> {
        let record = |keyword| extensions.records.get(keyword).map(<[u8]>::to_vec);
        let name = extensions.sparse_path.take().or(record("path"));
        let name = name.unwrap_or_else(|| header.path_bytes().into_owned());
        let link =
            record("linkpath").or(header.link_name_bytes().map(Into::into)).unwrap_or_default();
        let mut runs = Vec::new();
        let node = match header.entry_type().as_byte() {
            b'0' | b'D' if name.ends_with(b"/") => {
                self.begin_content(stored).map(|()| Node::Directory)?
            }
            // star's sparse files have this type too, and another layout.
            b'S' if header.as_gnu().is_none() => {
                return Err(malformed("a sparse file has an unknown format"));
            }
            b'0' | b'7' | b'S' => {
                let size;
                (runs, size) = self.layout(header, stored, &mut extensions)?;
                Node::File { size }
            }
            b'1' => Node::HardLink { first: self.path(&link)?, last: false },
            b'2' if !link.is_empty() && !link.contains(&0) => Node::Symlink { target: link.into() },
            b'3' => metadata::device(header, &extensions.records)
                .map(|(major, minor)| Node::CharDevice { major, minor })?,
            b'4' => metadata::device(header, &extensions.records)
                .map(|(major, minor)| Node::BlockDevice { major, minor })?,
            b'5' => Node::Directory,
            b'6' => Node::Fifo,
            _ => return Err(malformed(&format!("{} is of an unknown type", shown(&name)))),
        };
        let flags = extensions.records.get("SCHILY.fflags").map(Flags::parse).unwrap_or_default();
        let (metadata, has_acl) = metadata::read(header, &extensions, flags.bits)?;
        let path = self.path(&name)?;
        if path.is_root() && node != Node::Directory {
            return Err(malformed("a member has no name"));
        }
        Ok(Member {
            entry: Entry { path, node, linked: false, metadata },
            runs,
            has_acl,
            has_unknown_flags: flags.has_unknown,
        })
    }

    fn path(&self, name: &[u8]) -> Result<TreePath> {
        inside(name.strip_prefix(b"/").filter(|_| self.allows_absolute).unwrap_or(name))
    }

    /// Reads a file's sparse map, in whichever of GNU's four forms. Gives its runs and its size.
    fn layout(
        &mut self,
        header: &Header,
        stored: u64,
        extensions: &mut Extensions,
    ) -> Result<(Vec<Range<u64>>, u64)> {
        let mut map = std::mem::take(&mut extensions.map);
        let mut size = extensions.sparse_size;
        if let Some(gnu) = header.as_gnu().filter(|_| header.entry_type().is_gnu_sparse()) {
            size = Some(gnu.real_size().map_err(|_| malformed("a size is not a number"))?);
            let mut more = gnu.is_extended();
            let mut block = GnuExtSparseHeader::new();
            add_pairs(&mut map, &gnu.sparse)?;
            while more {
                fill_exactly(&mut self.stream, block.as_mut_bytes())?;
                add_pairs(&mut map, block.sparse())?;
                more = block.is_extended() && !block.sparse()[0].is_empty();
            }
        }
        self.begin_content(stored)?;
        if extensions.map_in_content {
            map.read_from(self)?;
        }
        if size.is_none() {
            map.push(0)?;
            map.push(stored)?;
        }
        let size = size.unwrap_or(stored);
        Ok((map.into_runs(size, self.left)?, size))
    }
}

impl Read for Archive<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = (&mut self.stream).take(self.left).read(into)?;
        if count == 0 && self.left > 0 && !into.is_empty() {
            return Err(io::Error::other(cut_short()));
        }
        self.left -= count as u64;
        Ok(count)
    }
}

fn add_pairs(map: &mut SparseMap, pairs: &[GnuSparseHeader]) -> Result<()> {
    let numbers = pairs
        .iter()
        .take_while(|pair| !pair.is_empty())
        .flat_map(|pair| [pair.offset(), pair.length()]);
    numbers.into_iter().try_for_each(|number| {
        map.push(number.map_err(|_| malformed("a sparse map is not numbers"))?)
    })
}

fn has_checksum(header: &Header) -> bool {
    let mut again = header.clone();
    again.set_cksum();
    header.cksum().is_ok_and(|stated| again.cksum().is_ok_and(|sum| sum == stated))
}

pub(super) fn inside(name: &[u8]) -> Result<TreePath> {
    let names: Vec<_> =
        name.split(|&byte| byte == b'/').filter(|name| !matches!(name[..], [] | [b'.'])).collect();
    if name.starts_with(b"/") || names.contains(&&b".."[..]) {
        return Err(leaves_target(&shown(name), "its path leads outside"));
    }
    if names.len() > MAX_DEPTH {
        return Err(malformed(&format!("{} lies over {MAX_DEPTH} directories deep", shown(name))));
    }
    TreePath::new(names.join(&b'/'))
        .ok_or_else(|| malformed(&format!("{} is not a usable path", shown(name))))
}

fn until_nul(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
    bytes
}

fn shown(name: &[u8]) -> String {
    quoted(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(name))
}

pub(super) fn leaves_target(name: &str, how: &str) -> Error {
    failure!(
        Damaged,
        "the archive member {name} could leave the target: {how}; make the archive with plain relative paths"
    )
}

fn malformed(problem: &str) -> Error {
    failure!(
        Damaged,
        "the stream is not a whole tar archive: {problem}; check it with `tar -t`, and send it again"
    )
}
