//! Seeded disk images.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
};

use fastrand::Rng;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

/// Bytes that neither compress nor hold a zero page.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Noise at each offset and length, and holes elsewhere.
pub fn sparse_image(path: impl AsRef<Path>, size: u64, data: &[(u64, u64)]) {
    let file = File::create(path).unwrap();
    file.set_len(size).unwrap();
    for &(offset, length) in data {
        for at in (offset..offset + length).step_by(MIB as usize) {
            let length = MIB.min(offset + length - at);
            file.write_all_at(&noise(at, length as usize), at).unwrap();
        }
    }
}

/// Gives a file its size, and writes noise, text and zeros at odd places over whatever it held.
pub fn random_image(path: impl AsRef<Path>, size: u64, random: &mut Rng) {
    let file = File::options().write(true).create(true).truncate(false).open(path).unwrap();
    file.set_len(size).unwrap();
    for _ in 0..random.u8(1..12) {
        let offset = random.u64(..=size);
        let longest = [100, 20 * KIB, 1500 * KIB][random.usize(..3)].min(size - offset);
        let length = random.usize(..=longest as usize);
        let bytes = match random.u8(..4) {
            0 => vec![0; length],
            1 => b"text that compresses ".repeat(length / 21),
            _ => noise(random.u64(..), length),
        };
        file.write_all_at(&bytes, offset).unwrap();
    }
}

pub fn write_at(path: impl AsRef<Path>, offset: u64, bytes: &[u8]) {
    let file = File::options().write(true).open(path).unwrap();
    file.write_all_at(bytes, offset).unwrap();
    file.sync_data().unwrap();
}

pub fn allocated(path: impl AsRef<Path>) -> u64 {
    fs::metadata(path).unwrap().blocks() * 512
}

/// Compares the length and every byte.
#[track_caller]
pub fn assert_same(left: impl AsRef<Path>, right: impl AsRef<Path>) {
    let left = left.as_ref();
    let right = right.as_ref();
    let files = [left, right].map(|path| File::open(path).unwrap());
    for block in 0.. {
        let [ours, theirs] = files.each_ref().map(|file| {
            let mut bytes = Vec::with_capacity(MIB as usize);
            file.take(MIB).read_to_end(&mut bytes).unwrap();
            bytes
        });
        assert!(ours == theirs, "{left:?} and {right:?} differ in MiB {block}");
        if ours.is_empty() {
            return;
        }
    }
}
