//! The free space of NTFS, from its cluster bitmap.
//!
//! That bitmap has no checksum and no count to vouch for it. So every file record is read too, and
//! none may own a cluster that would be skipped.

mod boot;
mod log;
mod mft;
mod record;

use std::ops::Range;

use super::bitmap::clear_runs;
use super::doubt::{Checked, doubt, ensure};
use super::fields::Fields;
use super::ranges::{FreeRanges, Longest};
use super::window::{MAX_READ_BYTES, Window};
use boot::Geometry;
use mft::Mft;
use record::{Attribute, Record};

const LOG_FILE: u64 = 2;
const VOLUME: u64 = 3;
const ROOT_DIRECTORY: u64 = 5;
const BITMAP: u64 = 6;

const DIRTY: u64 = 1;
/// Chores for the next mount, "no short names", and "chkdsk has run".
const HARMLESS_FLAGS: u64 = 0x80be;

/// The Volume Shadow Copy Service marks a volume with its GUID, and names its files with it.
const SHADOW_COPY_HEADER_AT: usize = 0x1e00;
const SHADOW_COPY_GUID: &[u8] = b"\x6b\x87\x08\x38\x76\xc1\x48\x4e\xb7\xae\x04\x04\x6e\x6c\xc7\x52";
const SHADOW_COPY_NAME: &str = "{3808876b-c176-4e48-b7ae-04046e6cc752}";

const SHUT_DOWN: &str = "start Windows, and shut it down with `shutdown /s /t 0`";
const CHECK: &str = "run `chkdsk /f` in Windows";

/// Pushes the free bytes in order. They may be used only if the result is `Ok`.
pub(super) fn read_free(window: &Window, head: &[u8], free: &mut FreeRanges) -> Checked<()> {
    let geometry = Geometry::read(window, head)?;
    if may_have_shadow_copies(head.tail(SHADOW_COPY_HEADER_AT)) {
        return has_shadow_copies();
    }
    let mft = Mft::open(window, geometry)?;
    check_state(&mft.record(VOLUME)?)?;
    log::check_clean(&mft.content(&mft.record(LOG_FILE)?)?)?;
    let clusters = free_clusters(&mft.content(&mft.record(BITMAP)?)?, geometry.clusters)?;
    mft.for_each(|number, record| {
        for attribute in record.attributes() {
            let attribute = attribute?;
            check_in_use(&attribute, geometry, &clusters, number)?;
            check_name(&attribute, record, &mft)?;
        }
        Ok(())
    })?;
    let byte_of = |cluster: u32| u64::from(cluster) * geometry.cluster_bytes;
    clusters.iter().for_each(|run| free.push(byte_of(run.start)..byte_of(run.end)));
    Ok(())
}

fn check_state(volume: &Record) -> Checked<()> {
    let information = volume.unnamed(record::VOLUME_INFORMATION)?.value();
    let (major, minor) = (information.byte(8), information.byte(9));
    ensure!(major == 3 && minor <= 1, "NTFS version {major}.{minor} is not supported");
    let flags = information.le16(10);
    ensure!(flags & DIRTY == 0, "the volume is marked as dirty; {CHECK}");
    ensure!(flags & !HARMLESS_FLAGS == 0, "the volume has the flags {flags:#x}; {CHECK}");
    Ok(())
}

/// The longest runs, in order. NTFS counts clusters in 32 bits.
fn free_clusters(bitmap: &Window, clusters: u64) -> Checked<Vec<Range<u32>>> {
    const BITS_PER_READ: u64 = MAX_READ_BYTES * 8;
    let narrow = |cluster: u64| u32::try_from(cluster).unwrap_or(u32::MAX);
    let mut longest = Longest::default();
    let mut open = 0..0;
    for first in (0..clusters.div_ceil(BITS_PER_READ)).map(|nth| nth * BITS_PER_READ) {
        let count = BITS_PER_READ.min(clusters - first);
        let mut bytes = bitmap.read(first / 8, count.div_ceil(8))?;
        bytes.resize(bytes.len().next_multiple_of(8), 0xff);
        for run in clear_runs(&bytes, 0..count) {
            let run = narrow(first + run.start)..narrow(first + run.end);
            if run.start == open.end {
                open.end = run.end;
            } else {
                longest.push(std::mem::replace(&mut open, run));
            }
        }
    }
    longest.push(open);
    let mut runs = longest.into_sorted();
    runs.retain(|run| !run.is_empty());
    ensure!(runs.first().is_none_or(|run| run.start > 0), "the bitmap calls the boot sector free");
    Ok(runs)
}

fn check_in_use(
    attribute: &Attribute,
    geometry: Geometry,
    free: &[Range<u32>],
    record: u64,
) -> Checked<()> {
    for run in attribute.runs(geometry.clusters) {
        let Some(owned) = run? else { continue };
        let next = free.get(free.partition_point(|free| u64::from(free.end) <= owned.start));
        ensure!(
            next.is_none_or(|free| u64::from(free.start) >= owned.end),
            "the bitmap calls a cluster of file record {record} free; {CHECK}"
        );
    }
    Ok(())
}

/// Looks for the files that show the bitmap not to be the whole truth.
fn check_name(attribute: &Attribute, record: &Record, mft: &Mft) -> Checked<()> {
    let Some((directory, name)) = attribute.file_name() else {
        return Ok(());
    };
    if ends_with(name, SHADOW_COPY_NAME) {
        return has_shadow_copies();
    }
    let hibernation = "hiberfil.sys";
    if directory == ROOT_DIRECTORY
        && name.len() == 2 * hibernation.len()
        && ends_with(name, hibernation)
    {
        check_awake(record, mft)?;
    }
    Ok(())
}

/// A hibernated Windows, and one that uses fast startup, holds its own idea of the volume.
fn check_awake(file: &Record, mft: &Mft) -> Checked<()> {
    const HEADER_BYTES: u64 = 4096;
    let Ok(data) = file.unnamed(record::DATA) else {
        return doubt("hiberfil.sys is in too many pieces; remove it with `powercfg /h off`");
    };
    let header = match data.is_resident() {
        true => data.value().to_vec(),
        false => {
            let start = mft.start_of(&data)?;
            let length = HEADER_BYTES.min(data.written_bytes());
            start.read(0, length)?
        }
    };
    ensure!(
        header.field(0, 4).eq_ignore_ascii_case(b"wake") || header.iter().all(|&byte| byte == 0),
        "Windows is hibernated, or uses fast startup; {SHUT_DOWN}"
    );
    Ok(())
}

/// The header stays when the last shadow copy is deleted, and then says that there is no catalog.
fn may_have_shadow_copies(header: &[u8]) -> bool {
    let is_understood = header.le32(20) == 1 && header.le64(24) == SHADOW_COPY_HEADER_AT as u64;
    let catalog_offset = header.le64(48);
    header.starts_with(SHADOW_COPY_GUID) && (!is_understood || catalog_offset != 0)
}

fn has_shadow_copies() -> Checked<()> {
    doubt(
        "the volume may have shadow copies, which depend on clusters that are called free; \
         delete them in Windows with `vssadmin delete shadows /all`",
    )
}

/// Whether a name in UTF-16 ends with some ASCII, in either case.
fn ends_with(name: &[u8], ending: &str) -> bool {
    let mut units = name.as_chunks::<2>().0.iter().rev();
    ending.bytes().rev().all(|wanted| {
        units.next().is_some_and(|&[low, high]| high == 0 && low.eq_ignore_ascii_case(&wanted))
    })
}
