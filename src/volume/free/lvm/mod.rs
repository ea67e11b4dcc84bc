//! LVM2: the unallocated extents of each physical volume (PV), and the free space of whatever is in
//! the linear logical volumes (LVs) of its volume group.

mod group;
mod label;
mod text;

use std::io;
use std::ops::Range;

use super::contents::{Contents, read_head};
use super::doubt::{Checked, Stop, doubt, ensure, settle};
use super::layout::Layout;
use super::ranges::FreeRanges;
use super::window::{Disk, Window};
use super::{Region, gather_free, survey_region};
use group::{Extents, Group, Volume};
use label::Label;

const MAX_PHYSICAL_VOLUMES: usize = 64;
const MAX_GROUPS: usize = 8;
const CHECK: &str = "run `vgck --updatemetadata`";

/// The PVs of one disk.
#[derive(Default)]
pub(super) struct PhysicalVolumes {
    found: Vec<Physical>,
    /// Each different copy of metadata that they hold, with its hash.
    groups: Vec<(blake3::Hash, Group)>,
}

struct Physical {
    /// Its place among the survey's regions.
    region: usize,
    layout: Layout,
    label: Label,
    /// The hash of its metadata, unless it leaves that to the other PVs. Metadata that is in doubt
    /// may be the newest, so its reason holds for the whole group.
    copy: Result<Option<blake3::Hash>, String>,
}

/// A PV of a group that is on this disk.
struct Present<'a> {
    physical: &'a Physical,
    extents: Window<'a>,
}

impl PhysicalVolumes {
    pub fn add(&mut self, region: usize, window: &Window, head: &[u8]) -> Checked<()> {
        ensure!(
            self.found.len() < MAX_PHYSICAL_VOLUMES,
            "the disk has over {MAX_PHYSICAL_VOLUMES} physical volumes"
        );
        let label = Label::parse(head)?;
        let copy = settle(self.add_metadata(&label, window)).map_err(Stop::Read)?;
        self.found.push(Physical { region, layout: window.layout.clone(), label, copy });
        Ok(())
    }

    fn add_metadata(&mut self, label: &Label, window: &Window) -> Checked<Option<blake3::Hash>> {
        let text = label.read_metadata(window)?;
        let copy = text.as_deref().map(blake3::hash);
        if let Some((text, hash)) = text.zip(copy)
            && self.groups.iter().all(|(known, _)| *known != hash)
        {
            ensure!(self.groups.len() < MAX_GROUPS, "the disk has over {MAX_GROUPS} volume groups");
            self.groups.push((hash, Group::parse(&text)?));
        }
        Ok(copy)
    }

    /// Completes the regions that are PVs.
    pub fn survey(
        &self,
        disk: &Disk,
        regions: &mut [Region],
        free: &mut FreeRanges,
    ) -> io::Result<()> {
        for physical in &self.found {
            let unlisted = "no volume group on this disk lists the physical volume".to_owned();
            regions[physical.region].copied_whole_because =
                physical.copy.clone().err().or(Some(unlisted));
        }
        for (hash, group) in &self.groups {
            let present = settle(self.present(disk, hash, group))?;
            for physical in self.found.iter().filter(|it| group.lists(&it.label.uuid)) {
                let region = &mut regions[physical.region];
                region.name = Some(group.name.clone());
                region.copied_whole_because = present.as_ref().err().cloned();
            }
            if let Ok(present) = present {
                survey_group(disk, group, &present, regions, free)?;
            }
        }
        Ok(())
    }

    /// For each PV of the group, where it is if it is on this disk.
    fn present<'a>(
        &'a self,
        disk: &'a Disk,
        hash: &blake3::Hash,
        group: &Group,
    ) -> Checked<Vec<Option<Present<'a>>>> {
        let is_rival = |other: &Group| {
            other.id == group.id || other.members.iter().any(|member| group.lists(&member.uuid))
        };
        let is_consistent = self.groups.iter().all(|(other, it)| other == hash || !is_rival(it));
        let mut present = Vec::new();
        for member in &group.members {
            let mut found = self.found.iter().filter(|it| it.label.uuid == member.uuid);
            let Some(physical) = found.next() else {
                present.push(None);
                continue;
            };
            ensure!(found.next().is_none(), "two physical volumes have the same UUID");
            let copy = physical.copy.clone().map_err(Stop::Doubt)?;
            ensure!(
                !member.was_missing,
                "a physical volume is marked as missing; run `vgextend --restoremissing`"
            );
            ensure!(
                is_consistent && copy.is_none_or(|it| it == *hash),
                "the copies of the volume group's metadata disagree; {CHECK}"
            );
            let window = disk.window(physical.layout.clone());
            physical.label.check_extents(&member.extents, window.size_bytes())?;
            present.push(Some(Present { physical, extents: window.narrow(&member.extents)? }));
        }
        Ok(present)
    }
}

fn survey_group(
    disk: &Disk,
    group: &Group,
    present: &[Option<Present>],
    regions: &mut [Region],
    free: &mut FreeRanges,
) -> io::Result<()> {
    let locate = |extents: &Extents| {
        let here = present[extents.member].iter();
        here.flat_map(|it| it.extents.layout.locate(extents.bytes.clone()))
            .collect::<Vec<Range<u64>>>()
    };
    for volume in &group.volumes {
        let Some(first) = volume.extents.iter().find_map(|it| present[it.member].as_ref()) else {
            continue;
        };
        let window = disk.window(Layout::new(volume.extents.iter().flat_map(locate)));
        let is_all_here = volume.extents.iter().all(|it| present[it.member].is_some());
        let region = survey_volume(volume, &window, is_all_here, free)?;
        regions[first.physical.region].volumes.push(region);
    }
    for (member, present) in group.members.iter().zip(present) {
        let Some(Present { physical, extents }) = present else { continue };
        let unallocated = extents.join(&member.unallocated);
        let mut region = Region::new(&unallocated.layout);
        region.copied_whole_because = gather_free(&unallocated, free, |free| {
            check_no_rival(&disk.window(physical.layout.clone()), &unallocated.layout)?;
            free.push(0..unallocated.size_bytes());
            Ok(())
        })?;
        regions[physical.region].volumes.extend(Some(region).filter(|it| it.size_bytes > 0));
    }
    Ok(())
}

fn survey_volume(
    volume: &Volume,
    window: &Window,
    is_all_here: bool,
    free: &mut FreeRanges,
) -> io::Result<Region> {
    let elsewhere = (!is_all_here).then_some("it continues on another disk");
    let mut region = match volume.copied_whole_because.or(elsewhere) {
        Some(reason) => {
            let mut region = Region::new(&window.layout);
            region.copied_whole_because = Some(reason.into());
            region
        }
        None => survey_region(window, free, |_| doubt("it holds another physical volume"))?,
    };
    region.name = Some(volume.name.clone());
    Ok(region)
}

/// The label may be left over from before another format took the partition.
fn check_no_rival(physical: &Window, unallocated: &Layout) -> Checked<()> {
    let mut sample = read_head(physical)?;
    Contents::read(physical, &mut sample)?.check_none_is_in(physical, unallocated)
}
