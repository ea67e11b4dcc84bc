//! The partition table decoders, on built disks.

use super::super::checksum::{blanked, crc32};
use super::super::fields::Fields;
use super::ext_image::ExtImage;
use super::*;

const ENTRIES_BYTES: u64 = 16384;

/// Returns the disk and the start of each part. The first `primaries` parts are not logical.
pub fn mbr_disk(parts: &[Vec<u8>], sector: u64, primaries: usize) -> (Vec<u8>, Vec<u64>) {
    let (mut disk, starts) = lay_out(parts, sector);
    let sectors = |nth: usize| (parts[nth].len() as u64).div_ceil(sector);
    let record = |nth: usize| starts[nth] / sector - 1;
    for (nth, start) in starts.iter().enumerate() {
        if nth < primaries {
            put_entry(&mut disk, 0, nth as u64, 0x83, start / sector, sectors(nth));
            continue;
        }
        put_entry(&mut disk, record(nth) * sector, 0, 0x83, 1, sectors(nth));
        if nth == primaries {
            let rest = disk.len() as u64 / sector - record(nth);
            put_entry(&mut disk, 0, 3, 0x05, record(nth), rest);
        } else {
            let link = record(nth) - record(primaries);
            put_entry(&mut disk, record(nth - 1) * sector, 1, 0x05, link, 1);
        }
    }
    (disk, starts)
}

pub fn gpt_disk(parts: &[Vec<u8>], sector: u64) -> (Vec<u8>, Vec<u64>) {
    let (mut disk, starts) = lay_out(parts, sector);
    let last = disk.len() as u64 / sector - 1;
    let span = ENTRIES_BYTES / sector;
    put_entry(&mut disk, 0, 0, 0xee, 1, last);
    for (lba, other, entries) in [(1, last, 2), (last, 1, last - span)] {
        disk.put(lba * sector, b"EFI PART\0\0\x01\0\x5c\0\0\0");
        for (at, value) in [
            (24, lba),
            (32, other),
            (40, 2 + span),
            (48, last - span - 1),
            (72, entries),
            (80, 128 << 32 | 128),
        ] {
            disk.put_le(lba * sector + at, 8, value);
        }
        for (nth, (part, start)) in (0..).zip(parts.iter().zip(&starts)) {
            let at = entries * sector + nth * 128;
            disk.put_le(at, 8, 1);
            disk.put_le(at + 32, 8, start / sector);
            disk.put_le(at + 40, 8, (start + part.len() as u64 - 1) / sector);
        }
    }
    seal_gpt(&mut disk, sector);
    (disk, starts)
}

/// Copies the primary entries over the backup's, and recomputes the checksums.
fn seal_gpt(disk: &mut [u8], sector: u64) {
    let backup = disk.len() as u64 - sector;
    let entries = disk.field(index(2 * sector), index(ENTRIES_BYTES)).to_vec();
    disk.put(backup - ENTRIES_BYTES, &entries);
    for at in [sector, backup] {
        disk.put_le(at + 88, 4, crc32(&[&entries]));
        disk.put_le(at + 16, 4, crc32(&blanked(disk.field(index(at), 92), 16)));
    }
}

/// Leaves a sector before each part, so with small sectors parts are off the 4096-byte grid.
fn lay_out(parts: &[Vec<u8>], sector: u64) -> (Vec<u8>, Vec<u64>) {
    let mut disk = vec![0; 32768];
    let mut starts = Vec::new();
    for part in parts {
        disk.extend(vec![0; index(sector)]);
        starts.push(disk.len() as u64);
        disk.extend_from_slice(part);
        disk.resize(disk.len().next_multiple_of(index(sector)), 0);
    }
    disk.extend_from_slice(&[0; 32768]);
    (disk, starts)
}

fn put_entry(disk: &mut [u8], record: u64, slot: u64, kind: u64, first: u64, sectors: u64) {
    let at = record + 446 + 16 * slot;
    disk.put_le(at + 4, 1, kind);
    disk.put_le(at + 8, 8, sectors << 32 | first);
    disk.put(record + 510, b"\x55\xaa");
}

struct Sample {
    disk: Vec<u8>,
    sector: u64,
    is_gpt: bool,
    numbers: Vec<Option<u32>>,
    starts: Vec<u64>,
    free: Vec<Range<u64>>,
}

fn any_sample(rng: &mut Rng) -> Sample {
    let count = rng.u32(1..5);
    let is_gpt = rng.bool();
    let sector = rng.choice([512, 4096]).unwrap();
    let primaries = rng.u32(..=3);
    let images: Vec<_> = (0..count).map(|_| ExtImage::new(rng)).collect();
    let parts: Vec<_> = images.iter().map(|image| image.bytes.clone()).collect();
    let (disk, starts) = match is_gpt {
        true => gpt_disk(&parts, sector),
        false => mbr_disk(&parts, sector, primaries as usize),
    };
    let number = |nth| match is_gpt || nth < primaries {
        true => Some(nth + 1),
        false => Some(nth - primaries + 5),
    };
    Sample {
        free: (images.iter().zip(&starts))
            .flat_map(|(image, &start)| rounded(&image.free, start))
            .collect(),
        numbers: (0..count).map(number).collect(),
        disk,
        sector,
        is_gpt,
        starts,
    }
}

#[test]
fn finds_every_partition_even_on_a_disk_that_has_grown() {
    for_seeds(60, |rng| {
        let mut sample = any_sample(rng);
        if rng.u8(..4) == 0 {
            let mut grown = vec![0; sample.disk.len() * 9];
            grown.put(0, &sample.disk);
            sample.disk = grown;
        }
        let found = survey_of(&sample.disk);
        assert_free(&found, &sample.free);
        assert_eq!(found.table, Some(if sample.is_gpt { "gpt" } else { "mbr" }));
        let numbers: Vec<_> = found.regions.iter().map(|r| r.partition).collect();
        assert_eq!(numbers, sample.numbers);
    });
}

#[test]
fn a_mangled_table_never_frees_a_used_block() {
    for_seeds(40, |rng| {
        let mut sample = any_sample(rng);
        let sector = sample.sector;
        let end = sample.disk.len() as u64;
        let mut structures = Vec::from_iter(std::iter::once(446..512));
        if sample.is_gpt {
            let starts = [sector, 2 * sector, end - sector];
            structures.extend(starts.map(|at| at..at + 92));
        } else {
            structures
                .extend((sample.starts.iter()).map(|at| at - sector + 446..at - sector + 478));
        }
        let saved: Vec<_> = (structures.iter())
            .map(|bytes| bytes.start / 8 * 8)
            .map(|at| (at, sample.disk.field(index(at), 104).to_vec()))
            .collect();
        for _ in 0..40 {
            mangle(&mut sample.disk, &structures, rng);
            if sample.is_gpt {
                seal_gpt(&mut sample.disk, sector);
            }
            assert!(is_subset(&survey_of(&sample.disk).free, &sample.free));
            for (at, bytes) in &saved {
                sample.disk.put(*at, bytes);
            }
        }
    });
}

#[test]
fn one_doubtful_partition_leaves_the_others_skippable() {
    // The free count is the last thing checked, after every range has been collected.
    let mut image = ExtImage::with(ext_image::Sums::None, &mut Rng::with_seed(2));
    image.bytes.put_le(1024 + 0x0c, 4, 1);
    let first = ExtImage::new(&mut Rng::with_seed(3));
    let (disk, starts) = gpt_disk(&[first.bytes.clone(), image.bytes, first.bytes], 512);
    let found = survey_of(&disk);
    let expected = [0, 2].map(|nth| rounded(&first.free, starts[nth]));
    assert_free(&found, &expected.concat());
    assert!(found.regions[1].copied_whole_because.is_some());
}

#[test]
fn declines_each_doubtful_gpt() {
    let parts = [vec![0; 8192], vec![0; 8192]];
    let (clean, starts) = gpt_disk(&parts, 512);
    let backup = clean.len() as u64 - 512;
    for (at, value, sealed, reason) in [
        (512, 0, false, "primary GPT header is missing"),
        (512 + 56, 1, false, "primary GPT header has a bad checksum"),
        (1024 + 56, 1, false, "primary GPT's entries"),
        (backup + 56, 1, false, "backup GPT header has a bad checksum"),
        (backup + 40, 35, true, "disagree"),
        (1024 + 40, starts[1] / 512, true, "overlap"),
        (1024 + 32, 3, true, "usable sectors"),
        (446 + 16 + 12, 1, true, "protective MBR"),
        (4096, clean.le64(512), true, "two sector sizes"),
    ] {
        let mut disk = clean.clone();
        disk.put_le(at, 8, value);
        if sealed {
            seal_gpt(&mut disk, 512);
        }
        assert_declined(&survey_of(&disk), reason);
    }
}

#[test]
fn declines_each_doubtful_mbr() {
    let (clean, starts) = mbr_disk(&vec![vec![0; 8192]; 3], 512, 1);
    let first = starts[1] - 512;
    let last = starts[2] - 512;
    for (record, slot, kind, start, sectors, reason) in [
        (0, 1, 0x83, starts[0] / 512 + 1, 1, "overlap"),
        (0, 1, 0x83, 0, 1, "overlap"),
        (0, 1, 0x83, 1 << 30, 1, "past the end"),
        (0, 1, 0x0f, 2, 1, "several extended"),
        (last, 1, 0x05, 0, 1, "loops"),
        (last, 1, 0x05, 3, 1, "broken"),
        (first, 0, 0x83, 1, 17, "overlap"),
        (last, 2, 0x83, 20, 1, "too many entries"),
    ] {
        let mut disk = clean.clone();
        put_entry(&mut disk, record, slot, kind, start, sectors);
        assert_declined(&survey_of(&disk), reason);
    }
}

#[test]
fn declines_a_disk_that_can_be_read_in_two_ways() {
    let image = ExtImage::new(&mut Rng::with_seed(1)).bytes;
    let mut both = image.clone();
    put_entry(&mut both, 0, 0, 0x83, 100, 100);
    assert_declined(&survey_of(&both), "both a partition table and");
    assert_declined(&survey_of(&gpt_disk(&[both], 512).0), "another partition table");

    let sectors = image.len() as u64 / 512;
    let mut disk = vec![0; image.len() * 16];
    put_entry(&mut disk, 0, 0, 0x83, sectors, sectors);
    disk.put(sectors * 512, &image);
    disk.put(sectors * 4096, &image);
    assert_declined(&survey_of(&disk), "both 512-byte and 4096-byte");
}
