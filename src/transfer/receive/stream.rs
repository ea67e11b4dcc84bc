//! One of the receiver's streams: takes a job off its connection and writes it.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use super::{
    ledger::{Written, out_of_order},
    session::Session,
    target::Target,
};
use crate::{
    digest::{self, LEAF_BYTES},
    error::{Result, bail},
    net::link::{Link, LinkGroup, micros},
    transfer::{compare::PageHasher, connections::DataConnection},
    volume::{
        buffer::Workspace,
        pages::Pages,
        piece::Piece,
        sink::Sink,
        tree::{Cursor, Entry, Losses, Node},
    },
    wire::{
        codec::{Codec, Unpacker},
        frame::{Header, Kind},
        job::{self, Held, Item, Job},
    },
};

pub(super) struct Stream<'a> {
    session: &'a Session,
    connection: &'a DataConnection,
    group: &'a LinkGroup,
    hasher: &'a PageHasher,
    cursor: Cursor,
    unpacker: Unpacker,
    /// Small files on their way to the disk, whose pages are still in the cache.
    cached: Vec<Arc<Sink>>,
}

/// Where one piece of a job goes, and which of its pages to write there.
struct Placement {
    sink: Arc<Sink>,
    pages: Pages,
}

impl<'a> Stream<'a> {
    pub(super) fn new(
        session: &'a Session,
        connection: &'a DataConnection,
        group: &'a LinkGroup,
        hasher: &'a PageHasher,
    ) -> Self {
        let cursor = Default::default();
        let unpacker = Default::default();
        let cached = Default::default();
        Self { session, connection, group, hasher, cursor, unpacker, cached }
    }

    pub(super) fn run(mut self) -> Result<()> {
        let mut workspace = Workspace::new()?;
        let mut serve = || {
            while self.await_job()? {
                let written = self.take_job(&mut workspace)?;
                self.session.ledger.enter(&self.session.target, written, || self.group.check())?;
            }
            Ok(())
        };
        let outcome = serve();
        evict(self.cached).and(outcome)
    }

    /// False once the volume is complete, after which the sender hangs up.
    fn await_job(&self) -> Result<bool> {
        let mut link = self.connection.hold()?;
        loop {
            let start = Instant::now();
            let arrived = link.has_frame(Duration::from_millis(100));
            self.group.starved_micros.fetch_add(micros(start.elapsed()), Relaxed);
            match arrived {
                Ok(true) => return Ok(true),
                _ if self.session.ledger.is_complete() => return Ok(false),
                Ok(false) => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn take_job(&mut self, workspace: &mut Workspace) -> Result<Written> {
        let connection = self.connection;
        let (block, scratch) = workspace.split();
        let mut link = connection.hold()?;
        let (header, message) = link.receive()?;
        if !matches!(header.kind, Kind::Job | Kind::Probe) {
            return Err(out_of_order());
        }
        let mut job = Job::decode(&message)?;
        let repeated = self.session.ledger.admit(job.sequence)?;
        if header.kind == Kind::Job {
            self.read_payload(&mut link, &header, &job, &job.data(), block, scratch)?;
        }
        drop(link);
        let mut placements = self.place(&job)?;
        let reused_bytes = match header.kind {
            Kind::Probe => self.patch(&job, &mut placements, repeated, block, scratch)?,
            _ => 0,
        };
        let earlier = std::mem::take(&mut self.cached);
        let outcomes = self.write(&mut job, placements, block);
        evict(earlier)?;
        Ok(Written { job, outcomes: outcomes?, reused_bytes, message_bytes: message.len() })
    }

    /// Opens the file of each piece.
    fn place(&mut self, job: &Job) -> Result<Vec<Placement>> {
        let Session { target, ledger, .. } = self.session;
        if let Target::Tree(tree) = target {
            let entries = job.items.iter().filter(|item| matches!(item, Item::Entry { .. }));
            tree.announce(&mut self.cursor, &entries.map(Item::path).collect::<Vec<_>>())?;
        }
        let mut placements = Vec::new();
        for item in &job.items {
            let (sink, piece) = match (item, target) {
                (Item::Part { path, size, piece }, Target::Tree(tree)) if !path.is_root() => {
                    (ledger.files.open(tree, path, *size)?, piece)
                }
                (Item::Part { path, size, piece }, _) => {
                    let image = target.image().filter(|sink| path.is_root() && sink.size == *size);
                    (Arc::clone(image.ok_or_else(out_of_order)?), piece)
                }
                (Item::Entry { entry, .. }, _)
                    if entry.path.is_root() && entry.node != Node::Directory =>
                {
                    return Err(out_of_order());
                }
                (Item::Entry { entry, content: Some(piece) }, Target::Tree(tree)) => {
                    let size = piece.length as u64;
                    (Arc::new(tree.open_file(&mut self.cursor, &entry.path, size, false)?), piece)
                }
                (Item::Entry { .. }, Target::Tree(_)) => continue,
                (Item::Entry { .. }, _) => return Err(out_of_order()),
            };
            placements.push(Placement { pages: sink.covered(piece), sink });
        }
        Ok(placements)
    }

    /// Tells the sender what the target holds, and takes the rest. Gives the bytes that it saved.
    fn patch(
        &mut self,
        job: &Job,
        placements: &mut [Placement],
        repeated: bool,
        block: &mut [u8],
        scratch: &mut [u8],
    ) -> Result<u64> {
        let mut found = Vec::new();
        let mut answer = Vec::<Held>::new();
        for ((piece, slot), Placement { sink, .. }) in job.slots().zip(&*placements) {
            let slot = &mut block[slot];
            let held = if sink.is_clean() && !repeated {
                Pages::default()
            } else {
                sink.fetch(piece, slot)?
            };
            answer.push(self.hasher.describe(piece, held & piece.data, slot));
            found.push(held);
        }
        let mut link = self.connection.hold()?;
        link.send_message(Kind::Hashes, &job::encode(&answer)?)?;
        let (header, message) = link.receive()?;
        if header.kind != Kind::Patch {
            return Err(out_of_order());
        }
        let sent = job.decode_patch(&message)?;
        self.read_payload(&mut link, &header, job, &sent, block, scratch)?;
        let mut reused_bytes = 0;
        for ((((piece, _), placement), sent), held) in
            job.slots().zip(placements).zip(sent).zip(found)
        {
            let reused = piece.data - sent;
            if !(reused - held).is_empty() {
                bail!(
                    Protocol,
                    "the sender left out data that the target does not hold; upgrade it"
                );
            }
            reused_bytes += reused.byte_count(piece.length) as u64;
            placement.pages = placement.sink.outdated(piece, sent, held);
        }
        Ok(reused_bytes)
    }

    /// Puts `pages` of each piece in their places in the block.
    fn read_payload(
        &mut self,
        link: &mut Link,
        header: &Header,
        job: &Job,
        pages: &[Pages],
        block: &mut [u8],
        scratch: &mut [u8],
    ) -> Result<()> {
        let runs = job.runs(pages);
        let length: usize = runs.iter().map(ExactSizeIterator::len).sum();
        if header.codec == Codec::Raw {
            if header.payload_bytes != length {
                bail!(Protocol, "the sender's data is not as long as it said; upgrade it");
            }
            return runs.into_iter().try_for_each(|run| link.read_exact(&mut block[run]));
        }
        link.read_exact(self.unpacker.room(header.payload_bytes))?;
        if let [only] = &runs[..] {
            return self.unpacker.unpack(header.codec, &mut block[only.clone()]);
        }
        self.unpacker.unpack(header.codec, &mut scratch[..length])?;
        let mut rest = &scratch[..length];
        for run in runs {
            let part;
            (part, rest) = rest.split_at(run.len());
            block[run].copy_from_slice(part);
        }
        Ok(())
    }

    fn write(
        &mut self,
        job: &mut Job,
        placements: Vec<Placement>,
        mut block: &mut [u8],
    ) -> Result<Vec<(Vec<digest::Leaf>, Losses)>> {
        let mut placements = placements.into_iter();
        let mut outcomes = Vec::new();
        for item in &mut job.items {
            let mut leaves = Vec::new();
            let mut written = None;
            if let Some(&piece) = item.piece() {
                let Placement { sink, pages } = placements.next().ok_or_else(out_of_order)?;
                let slot;
                (slot, block) = block.split_at_mut(piece.slot_bytes());
                piece.clear_around_data(slot, LEAF_BYTES);
                leaves = digest::leaves(self.session.options.shared.checksum, &piece, slot);
                sink.write_pages(&piece, pages, slot)?;
                written = Some((sink, piece));
            }
            let losses = match item {
                Item::Entry { entry, .. } => self.finish_entry(entry, written)?,
                Item::Part { .. } => Losses::new(),
            };
            outcomes.push((leaves, losses));
        }
        Ok(outcomes)
    }

    /// Completes an entry that depends on no other. The ledger does the rest.
    fn finish_entry(
        &mut self,
        entry: &mut Entry,
        content: Option<(Arc<Sink>, Piece)>,
    ) -> Result<Losses> {
        let Target::Tree(tree) = &self.session.target else {
            return Err(out_of_order());
        };
        let losses = match (content, &entry.node) {
            (Some((sink, piece)), _) => {
                let losses = tree.finish_small_file(&sink, &piece, entry)?;
                if sink.start_eviction()? {
                    self.cached.push(sink);
                }
                losses
            }
            (None, Node::File { .. } | Node::Directory | Node::HardLink { .. }) => {
                return Ok(Losses::new());
            }
            (None, _) => tree.make_special(&mut self.cursor, entry)?,
        };
        entry.metadata.xattrs = Vec::new();
        Ok(losses)
    }
}

fn evict(sinks: Vec<Arc<Sink>>) -> Result<()> {
    sinks.into_iter().try_for_each(|sink| sink.handle.evict(0..sink.size))
}
