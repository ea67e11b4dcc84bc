use std::convert::Infallible;

use crc_fast::CrcAlgorithm;
use fastrand::Rng;

use super::{
    fields::{Fields, index},
    formats::FORMATS,
    mark::{Mark, Record},
    *,
};

/// Reads a device that is blank but for `record` at `place`.
fn device(record: &[u8], place: u64) -> impl Fn(u64, u64) -> Result<Vec<u8>, Infallible> {
    move |offset, length| {
        let mut bytes = vec![0; index(length)];
        for at in place.max(offset)..(place + record.len() as u64).min(offset + length) {
            bytes[index(at - offset)] = record[index(at - place)];
        }
        Ok(bytes)
    }
}

/// A record with `magic` and whatever else the format's check asks for.
fn example(name: &str, mark: &Mark, magic: &[u8]) -> Vec<u8> {
    let fields: &[(usize, &[u8])] = match (name, magic) {
        ("vfat", [_] | [_, _]) => &[(11, b"\0\x02\x01\x01\0\x02"), (21, b"\xf8")],
        ("hfs", _) => &[(22, b"\x02"), (42, b"\x10\0")],
        ("nilfs2", _) => &[(8, b"\x14")],
        ("xfs-log", _) => &[(11, b"\x02")],
        ("zfs", [_, _]) => &[(15, b"\x24"), (23, b"\x07version")],
        ("jmicron-raid", _) => &[(4, b"\xb6\xb2")],
        ("silicon-raid", _) => &[(318, b"\0\xd1")],
        ("via-raid", _) => &[(50, b"\xff")],
        ("sun", _) => &[(510, b"\xda\xbe")],
        ("apm", _) => &[(2, b"\x02"), (512, b"PM")],
        ("atari", _) => &[(450, b"\0\0\x01\0\x01LNX\0\0\0\x02\0\0\0\x10"), (511, b"\0")],
        _ => &[],
    };
    let mut record = Vec::new();
    for &(at, bytes) in fields.iter().chain(&[(mark.magic_offset, magic)]) {
        record.resize(record.len().max(at + bytes.len()), 0);
        record[at..][..bytes.len()].copy_from_slice(bytes);
    }
    if name == "nilfs2" {
        record.resize(20, 0);
        let sum = checks::crc(CrcAlgorithm::Crc32IsoHdlc, 0, &[&record]);
        record[16..].copy_from_slice(&sum.to_le_bytes()[..4]);
    }
    record
}

/// Each magic number of each mark, with its format.
fn entries() -> impl Iterator<Item = (&'static mark::Format, &'static Mark, &'static [u8])> {
    let marks =
        FORMATS.iter().flat_map(|format| format.marks.iter().map(move |mark| (format, mark)));
    marks.flat_map(|(format, mark)| mark.magics.iter().map(move |&magic| (format, mark, magic)))
}

#[test]
fn every_entry_is_found_in_each_of_its_places() {
    let mut random = Rng::with_seed(1);
    for (format, mark, magic) in entries() {
        let size = 512 * random.u64(10_000..1 << 32);
        let record = example(format.name, mark, magic);
        let places: Vec<_> = mark.places(Some(size)).collect();
        assert!(!places.is_empty());
        // Of a long row, a few places will do.
        for &place in places.iter().rev().step_by(1 + places.len() / 16 * 5) {
            let Ok(found) = recognise_with(size, device(&record, place));
            assert_eq!(found, Some(format.words), "at {place} of {size} bytes");
        }
    }
}

#[test]
fn a_head_shows_only_the_signatures_that_lie_wholly_within_it() {
    for (format, mark, magic) in entries() {
        let Some(place) = mark.places(None).next() else { continue };
        let head = [vec![0; index(place)], example(format.name, mark, magic)].concat();
        assert_eq!(recognise_in_head(&head), Some(format.words));
        let cut = (index(place) + mark.magic_offset + magic.len()).saturating_sub(1);
        assert_eq!(recognise_in_head(&head[..cut]), None, "{}", format.name);
    }
    assert_eq!(recognise_in_head(&[&[0; 8192][..], b"$XIDE$", &[0; 506]].concat()), None);
}

#[test]
fn a_blank_device_of_any_size_takes_a_few_bounded_reads_and_holds_nothing() {
    let mut random = Rng::with_seed(2);
    let sizes = (0..400).map(|nth| random.u64(..) >> (nth % 20 + 38 * u32::from(nth > 100)));
    for size in sizes.chain([0, 1, 511, 512, 1025, 256 << 10, u64::MAX]) {
        for fill in [0, 0xff] {
            let mut lengths = Vec::new();
            let Ok(found) = recognise_with(size, |offset, length| {
                assert!(offset + length <= size && length <= 512 << 10, "{size}");
                lengths.push(length);
                Ok::<_, Infallible>(vec![fill; index(length)])
            });
            assert_eq!(found, None, "{size}");
            assert!(lengths.len() <= 10, "{size}: {lengths:?}");
            assert!(lengths.iter().sum::<u64>() <= 3 << 19, "{size}: {lengths:?}");
        }
    }
}

#[test]
fn records_that_are_damaged_or_cut_short_cause_no_panic() {
    let mut random = Rng::with_seed(3);
    for (format, mark, magic) in entries() {
        for _ in 0..100 {
            let mut bytes = example(format.name, mark, magic);
            bytes.resize(random.usize(1..1100), random.choice([0, 0xff]).unwrap());
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            let record = Record { bytes: &bytes, offset: random.u64(..), device_bytes: Some(1) };
            mark.matches(&record);
            if let mark::Proof::Passes(check) = mark.proof {
                check(&record);
            }
        }
    }
}

/// Trying a million devices would be slow. So each magic number is planted in random bytes, and the
/// share that pass the check is multiplied by the chance of that magic number.
#[test]
fn random_bytes_are_recognised_less_than_once_in_a_million_times() {
    let mut noise = vec![0; 1 << 20];
    Rng::with_seed(4).fill(&mut noise);
    let device_bytes = Some(1 << 40);
    let mut chance = 0.0;
    for (_, mark, magic) in entries().filter(|(format, ..)| format.name != "mbr") {
        let trials = [100_000, 5000, 5000, 100].get(magic.len()).copied().unwrap_or(100);
        let mut passed = 0;
        for nth in 0..trials {
            let mut bytes = noise.field(nth * 9, 1024).to_vec();
            bytes[mark.magic_offset..][..magic.len()].copy_from_slice(magic);
            passed += u32::from(mark.matches(&Record { bytes: &bytes, offset: 0, device_bytes }));
        }
        let places = mark.places(device_bytes).count() as f64;
        chance += places * f64::from(passed) / trials as f64 / 256_f64.powf(magic.len() as f64);
    }
    assert!(chance < 1e-6, "{chance}");
}

#[test]
fn an_ext_count_of_free_inodes_is_not_taken_for_minix() {
    let mut head = vec![0; 2048];
    head[1040..1042].copy_from_slice(b"\x7f\x13");
    head[1080..1082].copy_from_slice(checks::EXT_MAGIC);
    assert_eq!(Sample::of_head(&head).signatures().len(), 1);
}
