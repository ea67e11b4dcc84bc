//! Decides which format owns a region, from the signatures in it.
//!
//! Formats that are never decoded matter too. Some leave the first sectors alone, so a
//! filesystem's superblock can outlive the filesystem and describe their data as free. But a file
//! can hold any bytes, so a signature that is not conclusive counts only where no file can be.

use super::super::signature::{Kind, Sample, Signature};
use super::doubt::{Checked, doubt};
use super::ext;
use super::layout::Layout;
use super::ranges::{FreeRanges, overlap_bytes};
use super::table::Partition;
use super::window::Window;

/// The signatures in a region, except those of GPT and MBR, which `table` looks for.
pub(super) struct Contents<'a> {
    head: &'a [u8],
    /// The conclusive ones come first, and among those the filesystems that can be decoded.
    signatures: Vec<Signature>,
}

pub(super) fn read_head(window: &Window) -> Checked<Sample> {
    Sample::read_head(window.size_bytes(), |offset, len| window.read(offset, len))
}

impl<'a> Contents<'a> {
    /// Looks only at what has been read.
    pub fn of(sample: &'a Sample) -> Self {
        let mut signatures = sample.signatures();
        signatures.retain(|found| found.format.kind != Kind::GptOrMbr);
        signatures.sort_by_key(|found| (!found.is_conclusive, found.format.kind));
        Self { head: sample.head(), signatures }
    }

    /// Adds the rest of the region's places to a sample of its head, and looks at them all.
    pub fn read(window: &Window, sample: &'a mut Sample) -> Checked<Self> {
        sample.read_rest(|offset, len| window.read(offset, len))?;
        Ok(Self::of(sample))
    }

    pub fn head(&self) -> &[u8] {
        self.head
    }

    pub fn is_empty(&self) -> bool {
        self.signatures.is_empty()
    }

    /// The kind and the name of the one format that claims the region.
    pub fn owner(&self) -> Checked<(Kind, &'static str)> {
        let Some(owner) = self.signatures.first() else {
            return doubt("no known filesystem was found");
        };
        self.refuse_rival(|rival| rival.is_conclusive)?;
        Ok((owner.format.kind, self.name(owner)))
    }

    /// Doubts a filesystem that lists the place of another format's signature as free.
    pub fn check_none_is_free(&self, free: &FreeRanges) -> Checked<()> {
        let rivals = self.rivals().map(|rival| rival.offset).collect();
        let offset = free.find_free(rivals);
        self.refuse_rival(|rival| Some(rival.offset) == offset)
    }

    /// The same, for a part of the disk that would be skipped whole.
    pub fn check_none_is_in(&self, region: &Window, skipped: &Layout) -> Checked<()> {
        let skipped = skipped.sorted();
        self.refuse_rival(|rival| {
            let mut place = region.layout.locate(rival.offset..rival.offset + 1);
            place.any(|place| overlap_bytes(&skipped, &place) > 0)
        })
    }

    /// Doubts a partition table that may be left over from before a format took the whole disk.
    pub fn check_all_are_within(&self, disk: &Window, partitions: &[Partition]) -> Checked<()> {
        for found in &self.signatures {
            let holder =
                partitions.iter().find(|partition| partition.bytes.contains(&found.offset));
            let is_explained = match holder {
                Some(partition) => !found.is_conclusive || belongs_to(disk, partition, found)?,
                None => false,
            };
            if !is_explained {
                let name = self.name(found);
                return doubt(format!(
                    "the disk has both a partition table and a signature of {name}"
                ));
            }
        }
        Ok(())
    }

    /// The signatures of formats other than the first.
    fn rivals(&self) -> impl Iterator<Item = &Signature> {
        let owner = self.signatures.first().map(|owner| owner.format.name);
        self.signatures.iter().filter(move |found| Some(found.format.name) != owner)
    }

    /// Of two formats, one is left over from an earlier life, and its "free" space is the other's
    /// data.
    fn refuse_rival(&self, counts: impl Fn(&Signature) -> bool) -> Checked<()> {
        let rival = self.rivals().find(|rival| counts(rival));
        let Some((owner, rival)) = self.signatures.first().zip(rival) else {
            return Ok(());
        };
        doubt(format!("there are signatures of both {} and {}", self.name(owner), self.name(rival)))
    }

    fn name(&self, found: &Signature) -> &'static str {
        match found.format.kind {
            Kind::Ext => ext::name(self.head),
            _ => found.format.name,
        }
    }
}

/// Says whether a signature of the disk is also one of the partition. A RAID member in the last
/// partition has its signature at the end of both.
fn belongs_to(disk: &Window, partition: &Partition, found: &Signature) -> Checked<bool> {
    let window = disk.narrow(&partition.bytes)?;
    let mut sample = read_head(&window)?;
    Ok(Contents::read(&window, &mut sample)?.signatures.iter().any(|own| {
        own.is_conclusive
            && own.format.name == found.format.name
            && partition.bytes.start + own.offset == found.offset
    }))
}
