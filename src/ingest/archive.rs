//! Extracts an archive into a directory, by turning its members into jobs.

use rustix::io::Errno;

use super::{
    capacity::Capacity,
    jobs::{AwaitEarlier, write_jobs},
    pieces::Pieces,
    tar::{Archive, Member},
};
use crate::{
    dry_run::DryRun,
    error::Result,
    monitor::Monitor,
    summary::Summary,
    target::{Admission, ArchivePlan, ArchiveTarget, WrittenBy},
    volume::{
        job::{Item, MAX_ITEMS},
        pages::{BLOCK_BYTES, Pages},
        piece::Piece,
        tree::{Entry, Loss, Node},
    },
};

/// What an entry takes on any filesystem. It bounds the number of members.
const ENTRY_BYTES: u64 = 128;
/// A job takes no further member once its paths and xattrs are this large.
const JOB_DESCRIPTION_BYTES: usize = 256 << 10;

struct Extraction<'a> {
    archive: Archive<'a>,
    target: &'a ArchiveTarget,
    position: Position,
    capacity: &'a Capacity,
    /// What the members so far take, at the least.
    taken_bytes: u64,
}

/// Where in the archive the next job starts.
enum Position {
    /// At a member whose header is read.
    AtMember(Member),
    /// Inside a file that comes in parts.
    InFile(Entry, Pieces),
    AtEnd,
}

pub(super) fn extract(
    plan: ArchivePlan,
    capacity: &Capacity,
    mut archive: Archive<'_>,
    monitor: &Monitor,
) -> Result<Summary> {
    // What is no archive should leave the target unmarked.
    let position = Position::next_in(&mut archive)?;
    let (target, members) = plan.open()?;
    let mut extraction =
        Extraction { archive, target: &members, position, capacity, taken_bytes: 0 };
    write_jobs(&target, monitor, |block, await_earlier| extraction.next_job(block, await_earlier))?;
    target.finish(WrittenBy::Jobs, || Ok(()))
}

pub(super) fn dry_run(
    plan: &ArchivePlan,
    capacity: &Capacity,
    mut archive: Archive<'_>,
) -> Result<DryRun> {
    let mut forecast = plan.forecast()?;
    let mut taken_bytes = 0;
    while let Some(member) = archive.next()? {
        let admission = forecast.add_member(&member.entry)?;
        take_space(&mut taken_bytes, &member, &admission, capacity)?;
    }
    forecast.finish_archive()
}

impl Position {
    fn next_in(archive: &mut Archive<'_>) -> Result<Self> {
        Ok(archive.next()?.map_or(Self::AtEnd, Self::AtMember))
    }
}

impl Extraction<'_> {
    fn next_job(&mut self, block: &mut [u8], await_earlier: AwaitEarlier<'_>) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        loop {
            match std::mem::replace(&mut self.position, Position::AtEnd) {
                Position::AtEnd => return Ok(items),
                Position::InFile(entry, mut pieces) => {
                    if let Some(piece) = pieces.next(&mut self.archive, block)? {
                        let part =
                            Item::Part { path: entry.path.clone(), size: pieces.size, piece };
                        self.position = Position::InFile(entry, pieces);
                        return Ok(vec![part]);
                    }
                    items.push(Item::Entry { entry, content: None });
                }
                Position::AtMember(member) => match self.admit(&member, &items, await_earlier)? {
                    Admission::Wait => {
                        self.position = Position::AtMember(member);
                        return Ok(items);
                    }
                    Admission::Skip => {}
                    Admission::Write => match member.entry.node {
                        Node::File { size } if size > BLOCK_BYTES as u64 => {
                            self.position =
                                Position::InFile(member.entry, Pieces::known(member.runs, size));
                            continue;
                        }
                        _ => {
                            items.push(self.whole_item(member, &mut block[filled_bytes(&items)..])?)
                        }
                    },
                },
            }
            self.position = Position::next_in(&mut self.archive)?;
        }
    }

    /// [`Admission::Wait`] if the member cannot join a job that has these items.
    fn admit(
        &mut self,
        member: &Member,
        items: &[Item],
        await_earlier: AwaitEarlier<'_>,
    ) -> Result<Admission> {
        let size = if let Node::File { size } = member.entry.node { size } else { 0 };
        let has_room = items.len() < MAX_ITEMS
            && size <= (BLOCK_BYTES - filled_bytes(items)) as u64
            && items.iter().map(Item::memory_bytes).sum::<usize>() < JOB_DESCRIPTION_BYTES;
        if !has_room && !items.is_empty() {
            return Ok(Admission::Wait);
        }
        let mut admission = self.target.admit(&member.entry, stored_bytes(member), false)?;
        if admission == Admission::Wait && items.is_empty() {
            await_earlier()?;
            admission = self.target.admit(&member.entry, stored_bytes(member), true)?;
        }
        take_space(&mut self.taken_bytes, member, &admission, self.capacity)?;
        if admission == Admission::Write {
            let lost = [(member.has_acl, Loss::Acl), (member.has_unknown_flags, Loss::Flags)];
            let losses = lost.into_iter().filter(|(is_lost, _)| *is_lost);
            let losses = losses.map(|(_, loss)| (loss, Errno::OPNOTSUPP)).collect();
            self.target.add_losses(&member.entry.path, losses)?;
        }
        Ok(admission)
    }

    /// Reads the content of a small file into `slot`.
    fn whole_item(&mut self, Member { entry, runs, .. }: Member, slot: &mut [u8]) -> Result<Item> {
        let Node::File { size } = entry.node else {
            return Ok(Item::Entry { entry, content: None });
        };
        let all_holes = Piece { mapped: Pages::default(), ..Piece::at(0, size) };
        let piece = Pieces::known(runs, size).next(&mut self.archive, slot)?;
        Ok(Item::Entry { entry, content: Some(piece.unwrap_or(all_holes)) })
    }
}

/// How much of a job's block these items take.
fn filled_bytes(items: &[Item]) -> usize {
    items.iter().filter_map(Item::piece).map(Piece::slot_bytes).sum()
}

fn stored_bytes(member: &Member) -> u64 {
    member.runs.iter().map(|run| run.end - run.start).sum()
}

fn take_space(
    taken_bytes: &mut u64,
    member: &Member,
    admission: &Admission,
    capacity: &Capacity,
) -> Result<()> {
    *taken_bytes = taken_bytes.saturating_add(match admission {
        Admission::Write => stored_bytes(member).saturating_add(ENTRY_BYTES),
        Admission::Skip => ENTRY_BYTES,
        Admission::Wait => 0,
    });
    if *taken_bytes > capacity.bytes { Err(capacity.overflow(capacity.bytes)) } else { Ok(()) }
}
