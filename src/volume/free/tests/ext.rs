//! The ext decoder, on built images.

use super::super::fields::Fields;
use super::ext_image::{DESCRIPTORS, ExtImage, SUPERBLOCK, Sums};
use super::*;

#[test]
fn finds_exactly_the_free_blocks() {
    for_seeds(200, |rng| {
        let image = ExtImage::new(rng);
        assert_free(&survey_of(&image.bytes), &rounded(&image.free, 0));
    });
}

#[test]
fn a_flipped_bit_never_frees_a_used_block() {
    for_seeds(3000, |rng| {
        let mut image = ExtImage::new(rng);
        let at = flip_bit(&mut image.bytes, &image.structures, rng);
        // Under a fresh checksum, a moved bitmap or inode table can be just another valid layout.
        if rng.bool() && !image.is_location(at) {
            image.seal();
        }
        let found = survey_of(&image.bytes);
        assert!(is_subset(&found.free, &image.free), "byte {at}");
    });
}

#[test]
fn survives_extreme_fields_behind_good_checksums() {
    for_seeds(3000, |rng| {
        let mut image = ExtImage::new(rng);
        mangle(&mut image.bytes, &image.structures, rng);
        image.seal();
        survey_of(&image.bytes);
    });
}

#[test]
fn declines_each_doubtful_state() {
    for_seeds(6, |rng| {
        let mut image = ExtImage::new(rng);
        let clean = image.bytes.clone();
        let journal = image.journal_at;
        for (at, flip, reason) in [
            (SUPERBLOCK + 0x60, 0x04, "journal needs recovery"),
            (SUPERBLOCK + 0x3a, 0x01, "is mounted"),
            (SUPERBLOCK + 0x3a, 0x02, "recorded errors"),
            (SUPERBLOCK + 0x194, 0x01, "recorded errors"),
            (SUPERBLOCK + 0xe8, 0x0c, "orphaned"),
            (SUPERBLOCK + 0x66, 0x01, "orphaned"),
            (SUPERBLOCK + 0x5f, 0x80, "unknown features (compat"),
            (SUPERBLOCK + 0x60, 0x01, "unknown features (incompat"),
            (SUPERBLOCK + 0x64, 0x80, "unknown features (ro_compat"),
            (SUPERBLOCK + 0xe0, 0x08, "another device"),
            (SUPERBLOCK + 0x06, 0x01, "larger than its disk"),
            (SUPERBLOCK + 0x0c, 0x01, "superblock and the groups disagree"),
            (DESCRIPTORS + 0x0c, 0x01, "descriptor of group 0 disagree"),
            (DESCRIPTORS + 0x12, 0x02, "group 0 is invalid"),
            (DESCRIPTORS + 0x0b, 0x01, "outside the filesystem"),
            (image.bitmaps[0] * 1024, 0x02, "marks metadata as free"),
            (image.bitmaps[0] * 1024, 0x80, "marks metadata as free"),
            (journal + 0x1f, 0x01, "holds transactions"),
            (journal + 0x23, 0x01, "recorded an error"),
            (journal + 0x2b, 0x10, "bad checksum"),
        ] {
            image.bytes.clone_from(&clean);
            image.bytes[index(at)] ^= flip;
            image.seal();
            assert_declined(&survey_of(&image.bytes), reason);
        }
    });
}

#[test]
fn declines_each_bad_checksum() {
    for (sums, count) in [(Sums::Crc16, 1), (Sums::Crc32, 4)] {
        let image = ExtImage::with(sums, &mut Rng::with_seed(1));
        let bitmap = image.bitmaps[0] * 1024 + 31;
        let places = [DESCRIPTORS + 0x10, SUPERBLOCK + 0x78, bitmap, image.journal_inode_at];
        for &at in &places[..count] {
            let mut bytes = image.bytes.clone();
            bytes[index(at)] ^= 1;
            assert_declined(&survey_of(&bytes), "bad checksum");
        }
    }
}

#[test]
fn declines_metadata_that_overlaps() {
    let mut image = ExtImage::new(&mut Rng::with_seed(1));
    let table = image.bytes.le32(index(DESCRIPTORS) + 8);
    image.bytes.put_le(DESCRIPTORS + 4, 4, table);
    image.seal();
    assert_declined(&survey_of(&image.bytes), "claim the same block");
}
