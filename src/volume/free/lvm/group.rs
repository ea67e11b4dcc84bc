//! A volume group: which extents of which physical volumes each logical volume has.

use std::collections::BTreeMap;
use std::ops::Range;

use super::super::doubt::{Checked, doubt, ensure};
use super::text::{Section, Value, malformed};

const SECTOR_BYTES: u64 = 512;
const MAX_VOLUMES: usize = 1024;

pub(super) struct Group {
    pub name: String,
    pub id: Vec<u8>,
    /// Its physical volumes.
    pub members: Vec<Member>,
    pub volumes: Vec<Volume>,
}

pub(super) struct Member {
    /// Without dashes, as in its label.
    pub uuid: Vec<u8>,
    /// The bytes of the physical volume that are extents.
    pub extents: Range<u64>,
    /// The group has gone on without it, so its own copy of the metadata may be old.
    pub was_missing: bool,
    /// Counted from its first extent.
    pub unallocated: Vec<Range<u64>>,
}

pub(super) struct Volume {
    pub name: String,
    /// For a linear volume, in its own order.
    pub extents: Vec<Extents>,
    pub copied_whole_because: Option<&'static str>,
}

pub(super) struct Extents {
    /// The place of the physical volume among the members.
    pub member: usize,
    /// Counted from its first extent.
    pub bytes: Range<u64>,
}

/// Reads the logical volumes.
struct Reader<'a> {
    extent_bytes: u64,
    /// What the text calls each member.
    members: BTreeMap<&'a [u8], usize>,
    /// The volumes that others are built on, each with why it is copied whole.
    used_by_others: BTreeMap<&'a [u8], &'static str>,
}

impl Group {
    pub fn parse(text: &[u8]) -> Checked<Self> {
        let top = Section::parse(text)?;
        let mut sections = top.sections();
        let (Some((name, group)), None) = (sections.next(), sections.next()) else {
            return malformed();
        };
        ensure!(top.number("version")? == 1, "the volume group's metadata has an unknown version");
        let extent_bytes = times(group.number("extent_size")?, SECTOR_BYTES)?;
        let mut reader =
            Reader { extent_bytes, members: BTreeMap::new(), used_by_others: BTreeMap::new() };
        let mut members: Vec<Member> = Vec::new();
        for (name, member) in group.sections_of("physical_volumes") {
            reader.members.insert(name.as_bytes(), members.len());
            members.push(Member::parse(member, extent_bytes)?);
        }
        let mut volumes = Vec::new();
        for (name, volume) in group.sections_of("logical_volumes") {
            ensure!(
                volumes.len() < MAX_VOLUMES,
                "the group has over {MAX_VOLUMES} logical volumes"
            );
            volumes.push(reader.volume(name, volume)?);
        }
        for volume in &mut volumes {
            let in_use = reader.used_by_others.get(volume.name.as_bytes()).copied();
            volume.copied_whole_because = in_use.or(volume.copied_whole_because);
        }
        let mut group = Self { name: name.into(), id: group.text("id")?.into(), members, volumes };
        group.find_unallocated()?;
        Ok(group)
    }

    pub fn lists(&self, uuid: &[u8]) -> bool {
        self.members.iter().any(|member| member.uuid == uuid)
    }

    fn find_unallocated(&mut self) -> Checked<()> {
        let mut uuids: Vec<&[u8]> = self.members.iter().map(|member| &member.uuid[..]).collect();
        uuids.sort_unstable();
        ensure!(uuids.is_sorted_by(|a, b| a < b), "two physical volumes have the same UUID");
        let mut taken: Vec<&Extents> = self.volumes.iter().flat_map(|it| &it.extents).collect();
        taken.sort_unstable_by_key(|extents| (extents.member, extents.bytes.start));
        let mut taken = taken.into_iter().peekable();
        for (number, member) in self.members.iter_mut().enumerate() {
            let size_bytes = member.extents.end - member.extents.start;
            let mut end = 0;
            while let Some(Extents { bytes, .. }) = taken.next_if(|it| it.member == number) {
                ensure!(
                    end <= bytes.start && bytes.end <= size_bytes,
                    "logical volumes overlap, or run past their physical volume; run `vgck`"
                );
                member.unallocated.push(end..bytes.start);
                end = bytes.end;
            }
            member.unallocated.push(end..size_bytes);
        }
        Ok(())
    }
}

impl Member {
    fn parse(section: &Section, extent_bytes: u64) -> Checked<Self> {
        let start = times(section.number("pe_start")?, SECTOR_BYTES)?;
        Ok(Self {
            uuid: section.text("id")?.iter().copied().filter(|&byte| byte != b'-').collect(),
            extents: start..start + times(section.number("pe_count")?, extent_bytes)?,
            was_missing: section.has_flag("MISSING"),
            unallocated: Vec::new(),
        })
    }
}

impl<'a> Reader<'a> {
    fn volume(&mut self, name: &str, section: &Section<'a>) -> Checked<Volume> {
        ensure!(
            !section.has_flag("PVMOVE") && !section.has_flag("LOCKED"),
            "extents are being moved; run `pvmove` to finish that"
        );
        let is_visible = section.has_flag("VISIBLE");
        let mut reason = (!is_visible).then_some("LVM uses it for itself");
        let mut extents = Vec::new();
        let mut next_extent = 0;
        let mut count = 0;
        for (_, segment) in section.sections() {
            let length = segment.number("extent_count")?;
            if segment.number("start_extent")? != next_extent {
                return malformed();
            }
            next_extent = next_extent.saturating_add(length);
            count += 1;
            reason = self.segment(segment, length, &mut extents)?.or(reason);
        }
        if count != section.number("segment_count")? {
            return malformed();
        }
        Ok(Volume { name: name.into(), extents, copied_whole_because: reason })
    }

    /// Adds a segment's extents. Gives a reason unless it is linear.
    fn segment(
        &mut self,
        segment: &Section<'a>,
        length: u64,
        extents: &mut Vec<Extents>,
    ) -> Checked<Option<&'static str>> {
        let kind = segment.text("type")?;
        if kind == b"striped" {
            let count = self.stripes(segment, length, extents)?;
            return Ok((count > 1).then_some("it is striped"));
        }
        let reason = reason_for(kind)?;
        for name in segment.texts() {
            ensure!(!self.members.contains_key(name), "a volume has extents of an unknown layout");
            self.used_by_others.insert(name, reason);
        }
        Ok(Some(reason))
    }

    /// A linear segment has one stripe. Gives their number.
    fn stripes(&self, segment: &Section, length: u64, extents: &mut Vec<Extents>) -> Checked<u64> {
        let count = segment.number("stripe_count")?;
        let Some(Value::List(stripes)) = segment.get("stripes") else {
            return malformed();
        };
        if count == 0 || stripes.len() as u64 / 2 != count || !length.is_multiple_of(count) {
            return malformed();
        }
        for stripe in stripes.chunks(2) {
            let [Value::Text(name), first] = stripe else { return malformed() };
            let Some(&member) = self.members.get(name) else {
                return doubt("a volume lies on another volume in an unknown way");
            };
            let start = times(first.number()?, self.extent_bytes)?;
            let bytes = start..start + times(length / count, self.extent_bytes)?;
            extents.push(Extents { member, bytes });
        }
        Ok(count)
    }
}

/// These kinds of segment lie on other logical volumes. Flags may follow the kind, each after a `+`.
fn reason_for(kind: &[u8]) -> Checked<&'static str> {
    Ok(match kind.split(|&byte| byte == b'+').next().unwrap_or_default() {
        b"thin" | b"thin-pool" => "it is part of a thin pool, or the origin of a thin volume",
        b"snapshot" => "it is a snapshot, or has one",
        b"cache" | b"cache-pool" | b"writecache" => "it is cached, or part of a cache",
        b"vdo" | b"vdo-pool" => "it is part of a VDO pool",
        b"mirror" | b"integrity" | [b'r', b'a', b'i', b'd', ..] => {
            "it is part of a RAID or a mirror"
        }
        b"zero" | b"error" => "it has a segment without storage",
        _ => return doubt("the volume group has a segment of an unknown type"),
    })
}

/// The product leaves room to add another.
fn times(count: u64, unit: u64) -> Checked<u64> {
    count.checked_mul(unit).filter(|&bytes| bytes < 1 << 62).map_or_else(malformed, Ok)
}
