//! What a survey reports about one partition or logical volume.

use std::ops::Range;

use serde::Serialize;

use super::layout::Layout;
use super::ranges::overlap_bytes;

/// A partition, a whole disk that has no usable partition table, or an LVM logical volume.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Region {
    /// The partition's number, as Linux counts them.
    pub partition: Option<u32>,
    /// The name of a logical volume, or of a physical volume's volume group.
    pub name: Option<String>,
    /// Where the region starts on the disk.
    pub offset_bytes: u64,
    /// The length of the region.
    pub size_bytes: u64,
    /// The format whose signature the region bears, such as `ext4` or `xfs`.
    pub filesystem: Option<&'static str>,
    /// How much of the region is skipped.
    pub free_bytes: u64,
    /// The data in what is skipped, which is what skipping saves.
    pub deleted_bytes: u64,
    /// Why nothing in the region is skipped, if its allocation map went unused.
    pub copied_whole_because: Option<String>,
    /// Of a physical volume: the logical volumes that start in it, and then, without a name, its
    /// unallocated extents.
    pub volumes: Vec<Region>,
    #[serde(skip)]
    pub(super) holds_hibernation_image: bool,
    /// In the order of the disk.
    #[serde(skip)]
    on_disk: Vec<Range<u64>>,
}

impl Region {
    pub(super) fn new(layout: &Layout) -> Self {
        Self {
            partition: None,
            name: None,
            offset_bytes: layout.locate(0..1).next().map_or(0, |first| first.start),
            size_bytes: layout.size_bytes(),
            filesystem: None,
            free_bytes: 0,
            deleted_bytes: 0,
            copied_whole_because: None,
            volumes: Vec::new(),
            holds_hibernation_image: false,
            on_disk: layout.sorted(),
        }
    }

    pub(super) fn is_hibernated(&self) -> bool {
        self.holds_hibernation_image || self.volumes.iter().any(Self::is_hibernated)
    }

    pub(super) fn copy_whole(&mut self, reason: &str) {
        self.copied_whole_because = Some(reason.to_owned());
        self.volumes.clear();
    }

    /// `free` is sorted.
    pub(super) fn count_free(&mut self, free: &[Range<u64>]) {
        self.free_bytes = self.on_disk.iter().map(|range| overlap_bytes(free, range)).sum();
        self.volumes.iter_mut().for_each(|volume| volume.count_free(free));
    }

    /// Takes a free range of the disk that holds data.
    pub(crate) fn count_deleted(&mut self, deleted: &Range<u64>) {
        self.deleted_bytes += overlap_bytes(&self.on_disk, deleted);
        self.volumes.iter_mut().for_each(|volume| volume.count_deleted(deleted));
    }

    /// A line for each part of it that is copied whole.
    pub(crate) fn notes(&self) -> impl Iterator<Item = String> {
        let note = |name: String, region: &Self| {
            Some(format!("{name} was copied whole: {}", region.copied_whole_because.as_ref()?))
        };
        let own = self.partition.map_or("the disk".into(), |number| format!("partition {number}"));
        let inner = self.volumes.iter().filter_map(move |volume| {
            let group = self.name.as_ref()?;
            note(format!("the logical volume {group}/{}", volume.name.as_ref()?), volume)
        });
        note(own, self).into_iter().chain(inner)
    }
}
