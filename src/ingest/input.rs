//! A stream whose compression is taken off, and whose start tells what it is.

use std::{
    collections::VecDeque,
    io::{self, Read},
    ops::Range,
    sync::Arc,
};

use super::{
    classify::{HEAD_BYTES, Kind},
    download::Ranges,
    expand::Expansion,
    stream::{Stream, cut_short, peek},
};
use crate::{
    error::{Result, bail},
    source::SourceFile,
    volume::signature::fields::index,
};

const MAX_LAYERS: usize = 3;

pub(super) struct Input<'a> {
    pub(super) stream: Stream<'a>,
    pub(super) layout: Layout,
    /// A second way to the same bytes.
    pub(super) random_access: Option<RandomAccess>,
    pub(super) head: Vec<u8>,
    pub(super) kind: Kind,
    /// How many layers of compression were taken off.
    pub(super) layers: usize,
    /// What messages call it, such as "the stream".
    pub(super) name: String,
    pub(super) is_member: bool,
}

pub(super) enum Layout {
    /// The stream has every byte. Its length may be known.
    Whole(Option<u64>),
    /// A sparse member of an archive. The stream has only the bytes of the runs.
    Sparse { size: u64, runs: Vec<Range<u64>> },
}

#[derive(Clone)]
pub(crate) enum RandomAccess {
    File(Arc<SourceFile>),
    Ranges(Ranges),
}

/// Gives a sparse member's holes as zeros.
struct Filled<'a> {
    stored: Stream<'a>,
    runs: VecDeque<Range<u64>>,
    position: u64,
    size: u64,
}

impl<'a> Input<'a> {
    /// Reads the start, and leaves it in the stream.
    pub(super) fn new(mut stream: Stream<'a>, layout: Layout, name: String) -> Result<Self> {
        let most = HEAD_BYTES as u64;
        let head = match &layout {
            Layout::Whole(_) => peek(&mut stream, most)?,
            Layout::Sparse { size, runs } => {
                let early = runs.iter().take_while(|run| run.start < most);
                let early: Vec<Range<u64>> =
                    early.map(|run| run.start..run.end.min(most)).collect();
                let stored = peek(&mut stream, early.iter().map(|run| run.end - run.start).sum())?;
                let size = most.min(*size);
                peek(
                    &mut with_holes(Box::new(&stored[..]), Layout::Sparse { size, runs: early }),
                    most,
                )?
            }
        };
        let kind = Kind::of(&head);
        Ok(Self {
            stream,
            layout,
            random_access: None,
            head,
            kind,
            layers: 0,
            name,
            is_member: false,
        })
    }

    pub(super) fn decompressed(mut self, expansion: &Expansion) -> Result<Self> {
        while let Kind::Compressed(compression) = self.kind {
            let Self { stream, layout, layers, name, is_member, .. } = self;
            if layers == MAX_LAYERS {
                bail!(Refused, "{name} is compressed over {MAX_LAYERS} times; compress it once");
            }
            let stream = expansion.expand(compression, with_holes(stream, layout))?;
            self = Self {
                layers: layers + 1,
                is_member,
                ..Self::new(stream, Layout::Whole(None), name)?
            };
        }
        Ok(self)
    }

    /// Refuses what is neither a disk nor unpacked.
    pub(super) fn check_usable(&self) -> Result<()> {
        let Some(foreign) = self.kind.foreign() else {
            return Ok(());
        };
        let first = if self.layers > 0 { "decompress it, and " } else { "" };
        let member = if self.is_member { " and name it with --member" } else { "" };
        bail!(
            Refused,
            "{}. To write it as it is, {first}use --content raw (in an upload, ?content=raw){member}",
            foreign.refusal(&self.name)
        )
    }

    pub(super) fn length(&self) -> Option<u64> {
        self.layout.length()
    }

    /// Every byte, holes too.
    pub(super) fn into_stream(self) -> Stream<'a> {
        with_holes(self.stream, self.layout)
    }
}

impl Layout {
    pub(super) fn length(&self) -> Option<u64> {
        match self {
            Self::Whole(length) => *length,
            Self::Sparse { size, .. } => Some(*size),
        }
    }
}

pub(super) fn with_holes(stored: Stream<'_>, layout: Layout) -> Stream<'_> {
    match layout {
        Layout::Whole(_) => stored,
        Layout::Sparse { size, runs } => {
            Box::new(Filled { stored, runs: runs.into(), position: 0, size })
        }
    }
}

impl Read for Filled<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.runs.pop_front_if(|run| run.end == self.position);
        let run = self.runs.front().cloned().unwrap_or(self.size..self.size);
        let is_hole = self.position < run.start;
        let end = if is_hole { run.start } else { run.end };
        let wanted = into.len().min(index(end - self.position));
        let count = match is_hole {
            true => io::repeat(0).read(&mut into[..wanted])?,
            false if wanted == 0 => 0,
            false => self.stored.read(&mut into[..wanted])?,
        };
        if count == 0 && wanted > 0 {
            return Err(io::Error::other(cut_short()));
        }
        self.position += count as u64;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::Monitor;

    #[test]
    fn layers_are_bounded() {
        let expanded = |count: usize| {
            let pack = |bytes: Vec<u8>, _| zstd::encode_all(&bytes[..], 1).unwrap();
            let bytes = io::Cursor::new((0..count).fold(b"x".to_vec(), pack));
            let input = Input::new(Box::new(bytes), Layout::Whole(None), String::new())?;
            input.decompressed(&Expansion::new(&Monitor::default())).map(|input| input.head)
        };
        assert_eq!(expanded(MAX_LAYERS).unwrap(), b"x");
        assert!(expanded(MAX_LAYERS + 1).is_err());
    }

    #[test]
    fn a_sparse_member_shows_its_holes_in_its_head_and_in_its_stream() {
        let far = HEAD_BYTES as u64;
        let layout = Layout::Sparse { size: far + 4, runs: vec![1..3, 3..4, far - 1..far + 1] };
        let input = Input::new(Box::new(&b"abcde"[..]), layout, String::new()).unwrap();
        assert!(input.head.starts_with(b"\0abc\0") && input.head.ends_with(b"\0d"));
        let whole = peek(&mut input.into_stream(), u64::MAX).unwrap();
        assert!(whole.len() == HEAD_BYTES + 4 && whole.ends_with(b"\0de\0\0\0"));
    }
}
