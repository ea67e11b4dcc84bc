//! Lays the jobs of a pass out as one sequence of bytes: a bare image, or the members of an archive.

use std::{collections::VecDeque, ops::Range};

use rustix::fs::{FileType, fstat};

use super::header::Member;
use crate::{
    error::Result,
    source::{ReadSettings, Source, SourceFile, Step},
    volume::{
        marker::IMAGE_NAME,
        tree::{Metadata, Node, Root, TreePath, unless_vanished},
    },
};

/// Go's tar reader takes a sparse map of up to 1 MiB. Beyond this, short holes are sent as zeros.
const MAX_RUNS: usize = 32_768;

pub(super) enum Segment {
    Bytes(Vec<u8>),
    Zeros(u64),
    /// Bytes of the file, which lie in the job's one piece.
    Content(Range<u64>),
    /// A file whose content comes with its entry, and whose holes are known once it is read.
    Small(Member),
}

pub(super) struct Layout<'a> {
    source: &'a Source,
    settings: ReadSettings,
    preallocate: bool,
    /// A walk gives a directory after its contents, and an archive before. Those above this are written.
    previous: TreePath,
    large: Option<Large>,
    segments: Vec<Segment>,
}

/// A file whose header is written.
struct Large {
    runs: VecDeque<Range<u64>>,
    padding: u64,
}

impl<'a> Layout<'a> {
    pub(super) fn new(
        source: &'a Source,
        settings: ReadSettings,
        preallocate: bool,
    ) -> Result<Self> {
        let mut layout = Self {
            source,
            settings,
            preallocate,
            previous: TreePath::default(),
            large: None,
            segments: Vec::new(),
        };
        match (settings.as_tree, source.root()) {
            (true, _) => {}
            (false, Some(_)) => layout.begin_content(
                &TreePath::new(IMAGE_NAME).unwrap_or_default(),
                source.require_image()?,
            )?,
            (false, None) => {
                layout.large =
                    Some(Large { runs: whole(source.require_image()?.size).into(), padding: 0 })
            }
        }
        Ok(layout)
    }

    /// Must see every job, in order. The last has no steps.
    pub(super) fn plan(&mut self, steps: &[Step]) -> Result<Vec<Segment>> {
        for step in steps {
            match step {
                Step::Part { file, path, piece, .. } => {
                    if self.large.is_none() {
                        self.enter(path, false)?;
                        self.begin_content(path, file)?;
                    }
                    self.advance(piece.offset, |run| Segment::Zeros(run.end - run.start));
                    self.advance(piece.range().end, Segment::Content);
                }
                Step::Entry { found, node, inline, .. } => {
                    self.enter(&found.path, *node == Node::Directory)?;
                    let member =
                        self.member(&found.path, node.clone(), Metadata::from_stat(&found.stat));
                    match (node, found.kind()) {
                        // CDI's server has no right to make these, and would fail at the very end.
                        (
                            _,
                            FileType::CharacterDevice | FileType::BlockDevice | FileType::Socket,
                        )
                        | (Node::Directory, _) => {}
                        (Node::File { .. }, _) if *inline => {
                            self.segments.push(Segment::Small(member))
                        }
                        (Node::File { size }, _) => {
                            if self.large.is_none() {
                                self.begin(
                                    &member,
                                    if self.preallocate { whole(*size) } else { Vec::new() },
                                );
                            }
                            self.end_large();
                        }
                        _ => self.segments.push(Segment::Bytes(member.header(&[]))),
                    }
                }
            }
        }
        if steps.is_empty() {
            self.end_large();
        }
        Ok(std::mem::take(&mut self.segments))
    }

    fn member(&self, path: &TreePath, node: Node, metadata: Metadata) -> Member {
        let has_name = memchr::memmem::find(path.as_bytes(), IMAGE_NAME.as_bytes()).is_some();
        Member {
            path: path.clone(),
            node,
            metadata,
            is_decoy: has_name && self.source.image().is_none(),
            sparse: !self.preallocate,
        }
    }

    /// Writes the directories on the way to `path` that are not written yet.
    fn enter(&mut self, path: &TreePath, is_directory: bool) -> Result<()> {
        let is_written = |directory: &TreePath| {
            self.previous
                .as_bytes()
                .strip_prefix(directory.as_bytes())
                .is_some_and(|rest| rest.starts_with(b"/"))
        };
        let new: Vec<_> = path
            .and_above()
            .skip((!is_directory).into())
            .take_while(|directory| !is_written(directory))
            .collect();
        for (directory, root) in new.iter().rev().zip(self.source.root().into_iter().cycle()) {
            if let Some(metadata) = directory_metadata(root, directory, self.settings.live)? {
                self.segments.push(Segment::Bytes(
                    self.member(directory, Node::Directory, metadata).header(&[]),
                ));
            }
        }
        self.previous = path.clone();
        Ok(())
    }

    fn begin_content(&mut self, path: &TreePath, content: &SourceFile) -> Result<()> {
        let stat =
            fstat(&content.handle.file).map_err(|cause| content.handle.error("read", cause))?;
        let member =
            self.member(path, Node::File { size: content.size }, Metadata::from_stat(&stat));
        let runs = if self.preallocate {
            whole(content.size)
        } else {
            mapped_runs(content, self.settings.ignore_holes)?
        };
        self.begin(&member, runs);
        Ok(())
    }

    fn begin(&mut self, member: &Member, runs: Vec<Range<u64>>) {
        self.segments.push(Segment::Bytes(member.header(&runs)));
        self.large = Some(Large { padding: padding(&runs), runs: runs.into() });
    }

    /// Lays out what the large file stores before `end`.
    fn advance(&mut self, end: u64, segment: fn(Range<u64>) -> Segment) {
        let Some(Large { runs, .. }) = &mut self.large else { return };
        while let Some(run) = runs.pop_front_if(|run| run.start < end) {
            self.segments.push(segment(run.start..run.end.min(end)));
            if run.end > end {
                runs.push_front(end..run.end);
            }
        }
    }

    fn end_large(&mut self) {
        self.advance(u64::MAX, |run| Segment::Zeros(run.end - run.start));
        self.segments.extend(self.large.take().map(|large| Segment::Zeros(large.padding)));
    }
}

pub(super) fn whole(size: u64) -> Vec<Range<u64>> {
    (size > 0).then_some(0..size).into_iter().collect()
}

pub(super) fn padding(runs: &[Range<u64>]) -> u64 {
    let stored: u64 = runs.iter().map(|run| run.end - run.start).sum();
    stored.next_multiple_of(512) - stored
}

fn directory_metadata(root: &Root, path: &TreePath, live: bool) -> Result<Option<Metadata>> {
    let stat = unless_vanished(root, root.open_directory(path).and_then(fstat), path, live)?;
    Ok(stat.as_ref().map(Metadata::from_stat))
}

fn mapped_runs(content: &SourceFile, ignore_holes: bool) -> Result<Vec<Range<u64>>> {
    let mut extents = content.extents(ignore_holes);
    let mut runs = Vec::<Range<u64>>::new();
    let mut bridged = 0;
    while let Some(piece) = extents.next_piece()? {
        for run in piece.mapped.byte_runs(piece.length).map(|run| piece.locate(run)) {
            match runs.last_mut() {
                Some(last) if run.start - last.end <= bridged => last.end = run.end,
                _ => runs.push(run),
            }
        }
        while runs.len() > MAX_RUNS {
            bridged = (2 * bridged).max(4096);
            runs.dedup_by(|next, last| {
                (next.start - last.end <= bridged).then(|| last.end = next.end).is_some()
            });
        }
    }
    Ok(runs)
}
