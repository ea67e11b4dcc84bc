use std::{fmt::Write as _, fs, process::Command};

use fastrand::Rng;
use pvclone_rig::{KIB, random_image, sh};
use tempfile::TempDir;

use super::*;
use crate::testing::{mutations, noise, seeds};

impl ImageFile for Vec<u8> {
    fn read_at(&self, into: &mut [u8], offset: u64) -> Result<usize> {
        let bytes = self.get(index(offset)..).unwrap_or_default();
        let count = bytes.len().min(into.len());
        into[..count].copy_from_slice(&bytes[..count]);
        Ok(count)
    }
}

/// None if the image is refused, or its disk is too large for a test.
fn disk_in(file: &Vec<u8>) -> Option<Vec<u8>> {
    let header = Header::parse(file, "it").ok().filter(|it| it.disk_bytes <= 64 << 20)?;
    let image = Qcow2::open(header, file, None).ok()?;
    let mut disk = vec![0; index(image.size())];
    let mut block = vec![0xee; BLOCK_BYTES];
    for extent in image.extents_from(0) {
        let piece = image.read_extent(extent.ok()?, &mut block).ok()?;
        assert!(piece.fits(image.size()));
        for run in piece.data.byte_runs(piece.length) {
            disk[index(piece.offset)..][run.clone()].copy_from_slice(&block[run]);
        }
    }
    Some(disk)
}

fn checked_disk_in(file: &Vec<u8>) -> Option<Vec<u8>> {
    looks_like_header(file).then(|| disk_in(file)).flatten()
}

/// Clusters of 512 bytes: the header, an L1 table, an L2 table, and the disk's second cluster.
fn smallest_image() -> Vec<u8> {
    let mut file = [vec![0; 1536], noise(1, 512)].concat();
    file[..4].copy_from_slice(b"QFI\xfb");
    for (last_byte, value) in [(7, 3), (23, 9), (30, 16), (39, 1), (46, 2), (518, 4), (1038, 6)] {
        file[last_byte] = value;
    }
    file
}

#[test]
fn no_damage_to_an_image_gives_more_data_than_it_holds() {
    let file = smallest_image();
    assert_eq!(disk_in(&file).unwrap(), [vec![0; 512], noise(1, 512), vec![0; 3072]].concat());
    let data_bytes = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte != 0).count();
    for damaged in mutations(&file) {
        assert!(checked_disk_in(&damaged).is_none_or(|disk| data_bytes(&disk) <= damaged.len()));
    }
    assert!((0..file.len()).all(|length| checked_disk_in(&file[..length].to_vec()).is_none()));
}

#[test]
fn a_cluster_that_is_used_twice_or_is_a_table_is_refused() {
    for cluster in [2, 4, 6] {
        let mut file = smallest_image();
        file[1046] = cluster;
        assert!(disk_in(&file).is_none(), "{cluster}");
    }
}

/// An image that qemu-img has converted with random options, and that qemu-io has then changed.
fn image_from_qemu(directory: &TempDir, most_bytes: u64, random: &mut Rng) -> Vec<u8> {
    let size = random.u64(1..=most_bytes / 512) * 512;
    random_image(directory.path().join("raw"), size, random);
    let cluster_bits = random.u32(9..=21);
    let options = match random.u8(..5) {
        0 => "compat=0.10",
        1 if cluster_bits >= 14 => "extended_l2=on",
        2 => "compression_type=zstd",
        _ => "lazy_refcounts=on",
    };
    let mut script = format!(
        "cd {}; rm -f image; qemu-img convert {} -O qcow2 -o cluster_size={},{options} raw image",
        directory.path().display(),
        ["", "-c"][random.usize(..2)],
        1 << cluster_bits
    );
    for _ in 0..random.u8(..4) {
        let offset = random.u64(..size / 512) * 512;
        let length = random.u64(1..=(size - offset).min(300 * KIB).div_ceil(512)) * 512;
        let action = ["write -P 7", "write -z", "write -z -u", "discard"][random.usize(..4)];
        write!(script, "; qemu-io -c '{action} {offset} {length}' image").unwrap();
        if random.u8(..4) == 0 {
            script += "; qemu-img snapshot -c s image";
        }
    }
    println!("{script}");
    sh(&script);
    fs::read(directory.path().join("image")).unwrap()
}

fn disk_by_qemu(directory: &TempDir, file: &[u8]) -> Option<Vec<u8>> {
    fs::write(directory.path().join("given"), file).unwrap();
    let mut convert = Command::new("qemu-img");
    convert.args(["convert", "-f", "qcow2", "given", "read"]).current_dir(directory);
    let has_read = convert.output().unwrap().status.success();
    has_read.then(|| fs::read(directory.path().join("read")).unwrap())
}

#[test]
#[ignore = "needs qemu-img and qemu-io"]
fn every_kind_of_image_reads_as_qemu_img_reads_it() {
    let directory = TempDir::new().unwrap();
    for seed in seeds(0..60) {
        let file = image_from_qemu(&directory, 6 << 20, &mut Rng::with_seed(seed));
        assert!(disk_in(&file).unwrap() == disk_by_qemu(&directory, &file).unwrap(), "{seed}");
    }
}

#[test]
#[ignore = "needs qemu-img and qemu-io"]
fn a_damaged_image_that_both_take_reads_as_qemu_img_reads_it() {
    let directory = TempDir::new().unwrap();
    let mut compared = 0;
    for seed in seeds(0..20) {
        let mut random = Rng::with_seed(seed);
        let file = image_from_qemu(&directory, 400 * KIB, &mut random);
        let header = Header::parse(&file, "it").unwrap();
        let image = Qcow2::open(header, &file, None).unwrap();
        let tables = [0, header.l1_table().start, image.l1[0], image.l1[0]];
        for round in 0..30 {
            let mut damaged = file.clone();
            let at = index(tables[random.usize(..4)]) + random.usize(..112);
            damaged[at.min(file.len() - 1)] ^= 1 << random.u8(..8);
            let Some(ours) = checked_disk_in(&damaged) else { continue };
            if let Some(theirs) = disk_by_qemu(&directory, &damaged) {
                assert!(ours == theirs, "seed {seed}, round {round}, byte {at}");
                compared += 1;
            }
        }
    }
    assert!(compared > 0);
}
