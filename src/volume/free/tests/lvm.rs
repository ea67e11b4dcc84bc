//! Physical volumes with extents of 64 KiB, and metadata that is written by hand.

use super::super::checksum::lvm_crc;
use super::ext_image::ExtImage;
use super::swap::swap_area;
use super::table::gpt_disk;
use super::*;
use crate::testing::mutations;

const EXTENT: u64 = 64 << 10;
const EXTENTS: u64 = 48;
const AREA_BYTES: u64 = 32 << 10;
const AREAS: [u64; 2] = [4096, (EXTENTS + 1) * EXTENT];

/// Each segment is a count of extents, and the rest of its settings.
fn volume(name: &str, segments: &[(u64, String)]) -> String {
    let mut text = format!("{name} {{ status = [\"VISIBLE\"] segment_count = {}\n", segments.len());
    let mut start = 0;
    for (number, (count, rest)) in segments.iter().enumerate() {
        text += &format!(
            "segment{number} {{ start_extent = {start} extent_count = {count} {rest} }}\n"
        );
        start += count;
    }
    text + "}\n"
}

fn linear(member: u64, first: u64, count: u64) -> (u64, String) {
    (count, format!("type = \"striped\" stripe_count = 1 stripes = [\"pv{member}\", {first}]"))
}

fn group(volumes: &str) -> String {
    let member = |number: u8| {
        format!(
            "pv{number} {{ id = \"{number:016}-{number:016}\" pe_start = 128 pe_count = {EXTENTS} }}"
        )
    };
    format!(
        "vg {{ id = \"g\" extent_size = 128 # 64 \"KiB\n physical_volumes {{ {} {} }}
         logical_volumes {{ {volumes} }} }} version = 1 description = \"a \\\"b\\\" }}\"\n\0",
        member(0),
        member(1)
    )
}

fn physical_volume(number: u8, text: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0; index((EXTENTS + 2) * EXTENT)];
    bytes.put(512, b"LABELONE\x01");
    bytes.put(532, format!("\x20\0\0\0LVM2 001{number:016}{number:016}").as_bytes());
    for (nth, value) in (0..).zip([EXTENT, 0, 0, 0, AREAS[0], AREA_BYTES, AREAS[1], AREA_BYTES]) {
        bytes.put_le(584 + 8 * nth, 8, value);
    }
    AREAS.into_iter().for_each(|area| put_text(&mut bytes, area, text));
    bytes
}

/// The text wraps round the end of its area.
fn put_text(bytes: &mut [u8], area: u64, text: &[u8]) {
    let (first, rest) = text.split_at(text.len().min(100));
    bytes.put(area + AREA_BYTES - 100, first);
    bytes.put(area + 512, rest);
    bytes.put(area + 4, b" LVM2 x[5A%r0N*>\x01");
    let fields = [area, AREA_BYTES, AREA_BYTES - 100, text.len() as u64, lvm_crc(text)];
    (0..).zip(fields).for_each(|(nth, value)| bytes.put_le(area + 24 + 8 * nth, 8, value));
    seal(bytes);
}

fn seal(bytes: &mut [u8]) {
    bytes.put_le(528, 4, lvm_crc(&bytes[532..1024]));
    for area in AREAS {
        bytes.put_le(area, 4, lvm_crc(&bytes[index(area + 4)..index(area + 512)]));
    }
}

fn extents(range: Range<u64>) -> Range<u64> {
    (range.start + 1) * EXTENT..(range.end + 1) * EXTENT
}

#[test]
fn a_filesystem_is_surveyed_through_segments_in_any_order_and_in_two_partitions() {
    for_seeds(10, |rng| {
        let image = ExtImage::new(rng);
        let mut places: Vec<(u64, u64)> = (0..2 * EXTENTS).map(|nth| (nth % 2, nth / 2)).collect();
        rng.shuffle(&mut places);
        places.truncate(image.bytes.len().div_ceil(index(EXTENT)));
        let segments: Vec<_> = places.iter().map(|&(member, at)| linear(member, at, 1)).collect();
        let text = group(&volume("root", &segments));
        let mut members = [0, 1].map(|number| physical_volume(number, text.as_bytes()));
        for (&(member, at), bytes) in places.iter().zip(image.bytes.chunks(index(EXTENT))) {
            members[index(member)].put((at + 1) * EXTENT, bytes);
        }
        let (disk, starts) = gpt_disk(&members, 4096);
        let free = rounded(&image.free, 0);
        let mut used = vec![true; disk.len() / 4096];
        for (member, at) in (0..2 * EXTENTS).map(|nth| (nth % 2, nth / 2)) {
            let in_volume = places.iter().position(|place| *place == (member, at));
            for within in (0..EXTENT).step_by(4096) {
                used[index((starts[index(member)] + (at + 1) * EXTENT + within) / 4096)] =
                    in_volume.is_some_and(|nth| {
                        !free.iter().any(|range| range.contains(&(nth as u64 * EXTENT + within)))
                    });
            }
        }
        let expected: Vec<_> =
            unused_runs(&used).iter().map(|it| it.start * 4096..it.end * 4096).collect();
        let found = survey_of(&disk);
        assert_free(&found, &expected);
        let root = &found.regions[index(places[0].0)].volumes[0];
        assert_eq!((root.name.as_deref(), root.free_bytes), (Some("root"), total(&free)));
    });
}

#[test]
fn a_volume_that_is_not_plainly_linear_is_copied_whole() {
    let plain = volume("a", &[linear(0, 0, 4)]);
    let beside = |settings: &str| plain.clone() + &volume("b", &[(4, settings.to_owned())]);
    let striped = "type = \"striped\" stripe_count = 2 stripes = [\"pv0\", 0, \"pv0\", 2]";
    for (volumes, reason) in [
        (plain.clone(), ""),
        (beside("type = \"snapshot\" origin = \"a\" cow_store = \"c\""), "snapshot"),
        (beside("type = \"thin-pool\" pool = \"a\""), "thin pool"),
        (beside("type = \"thin\" external_origin = \"a\""), "thin"),
        (beside("type = \"raid1\" raids = [\"m\", \"a\"]"), "RAID"),
        (beside("type = \"cache+CACHE_USES_CACHEVOL\" origin = \"a\""), "cached"),
        (volume("a", &[(4, striped.to_owned())]), "striped"),
        (volume("a", &[linear(0, 0, 4), linear(1, 0, 4)]), "another disk"),
        (plain.replace("VISIBLE", "READ"), "for itself"),
    ] {
        let mut disk = physical_volume(0, group(&volumes).as_bytes());
        disk.put(EXTENT, &swap_area(4096, 64));
        let found = survey_of(&disk);
        let start = if reason.is_empty() { EXTENT + 4096 } else { extents(4..4).start };
        assert_free(&found, std::slice::from_ref(&(start..extents(0..EXTENTS).end)));
        let notes: Vec<String> = found.regions[0].notes().collect();
        assert!(notes.len() == usize::from(!reason.is_empty()), "{notes:?}");
        assert!(notes.iter().all(|note| note.contains("vg/a") && note.contains(reason)));
    }
}

#[test]
fn metadata_that_is_in_doubt_frees_nothing() {
    let plain = volume("a", &[linear(0, 0, 4)]);
    let valid = physical_volume(0, group(&plain).as_bytes());
    for (text, reason) in [
        (group(&(plain.clone() + &volume("b", &[linear(0, 3, 4)]))), "overlap"),
        (group(&volume("a", &[linear(0, EXTENTS, 1)])), "run past"),
        (group(&volume("a", &[(4, "type = \"new\"".into())])), "unknown type"),
        (group(&volume("a", &[(4, "type = \"mirror\" mirrors = [\"pv0\", 0]".into())])), "layout"),
        (group(&plain.replace("VISIBLE", "PVMOVE")), "being moved"),
        (group(&plain).replace("pe_start = 128", "pe_start = 8"), "where the extents are"),
        (group(&plain).replace("pe_start", "flags = [\"MISSING\"] pe_start"), "restoremissing"),
        (String::new(), "no volume group"),
    ] {
        assert_declined(&survey_of(&physical_volume(0, text.as_bytes())), reason);
    }
    let mut stale = valid.clone();
    put_text(&mut stale, AREAS[1], group("").as_bytes());
    assert_declined(&survey_of(&stale), "disagree");
    let mut changing = valid.clone();
    changing.put_le(AREAS[0] + 64, 8, 512);
    seal(&mut changing);
    assert_declined(&survey_of(&changing), "under way");
    let other = physical_volume(1, group("").as_bytes());
    let mut damaged = physical_volume(1, group(&plain).as_bytes());
    damaged.put(AREAS[0] + 100, b"x");
    assert_declined(&survey_of(&gpt_disk(&[valid.clone(), damaged], 512).0), "damaged");
    assert_declined(&survey_of(&gpt_disk(&[valid.clone(), other], 512).0), "disagree");
    assert_declined(&survey_of(&gpt_disk(&[valid.clone(), valid], 512).0), "same UUID");
}

#[test]
fn no_metadata_frees_the_label_or_its_own_areas() {
    let text = group(
        &(volume("a", &[linear(0, 9, 4), linear(0, 1, 2)]) + &volume("b", &[linear(1, 0, 1)])),
    );
    let mut disk = physical_volume(0, text.as_bytes());
    let inside = [extents(0..EXTENTS)];
    for text in mutations(text.as_bytes()).take(1500) {
        AREAS.into_iter().for_each(|area| put_text(&mut disk, area, &text));
        assert!(is_subset(&survey_of(&disk).free, &inside));
    }
    let valid = physical_volume(0, text.as_bytes());
    for_seeds(400, |rng| {
        let mut disk = valid.clone();
        mangle(&mut disk, &[512..680, 4096..4200], rng);
        seal(&mut disk);
        assert!(is_subset(&survey_of(&disk).free, &inside));
    });
}
