//! The XFS decoder, on built images.

use super::super::fields::Fields;
use super::xfs_image::{AGF, AGFL, AGI, LOG_SECTORS, XfsImage};
use super::*;

#[test]
fn finds_exactly_the_free_blocks() {
    for_seeds(100, |rng| {
        let image = XfsImage::new(rng);
        assert_free(&survey_of(&image.bytes), &rounded(&image.free, 0));
    });
}

#[test]
fn a_flipped_bit_never_frees_a_used_block() {
    for_seeds(500, |rng| {
        let mut image = XfsImage::new(rng);
        let at = flip_bit(&mut image.bytes, &image.structures, rng);
        image.seal();
        let found = survey_of(&image.bytes);
        assert!(is_subset(&found.free, &image.free), "byte {at}");
    });
}

#[test]
fn survives_extreme_fields_behind_good_checksums() {
    for_seeds(700, |rng| {
        let mut image = XfsImage::new(rng);
        mangle(&mut image.bytes, &image.structures, rng);
        image.seal();
        survey_of(&image.bytes);
    });
}

#[test]
fn declines_each_bad_checksum() {
    let mut image = XfsImage::new(&mut Rng::with_seed(1));
    for (bytes, _) in &image.sealed {
        image.bytes[index(bytes.end - 1)] ^= 1;
        assert_declined(&survey_of(&image.bytes), "checksum");
        image.bytes[index(bytes.end - 1)] ^= 1;
    }
}

#[test]
fn declines_each_doubtful_state() {
    for_seeds(4, |rng| {
        let mut image = XfsImage::new(rng);
        let clean = image.bytes.clone();
        let header = XfsImage::log_offset(image.head - 2);
        let body = XfsImage::log_offset(image.head - 1);
        let tree = |at: u64| clean.be32(index(at)) * 1024;
        let free_block = image.free[0].start / 1024;
        let first_slot = AGFL + 36 + 4 * clean.be32(index(AGF) + 40);
        // The first leaves of the two free-space trees.
        let by_block = 64 * 1024;
        let by_size = tree(AGF + 16) + 1024;
        for (at, len, value, reason) in [
            (100, 2, 0xb4a4, "version 4"),
            (126, 1, 1, "mkfs did not finish"),
            (216, 4, 0x13, "needs repair"),
            (216, 4, 0x103, "unknown features (incompat"),
            (220, 4, 1, "unknown features (log_incompat"),
            (48, 8, 0, "another device"),
            (16, 8, 1, "realtime"),
            (144, 8, 1, "allocation groups disagree"),
            (240, 4, 9, "newer than the log"),
            (AGF + 208, 4, 9, "newer than the log"),
            (AGF + 8, 4, 1, "belongs elsewhere"),
            (AGF + 52, 4, 1, "count of free blocks"),
            (AGF + 48, 4, 3, "free list"),
            (AGF + 60, 4, 0, "miscounts the blocks"),
            (AGI + 16, 4, 0, "miscounts its inodes"),
            (AGI + 100, 4, 70, "orphaned"),
            (first_slot, 4, free_block, "in use as free"),
            (tree(AGI + 20) + 56, 8, (free_block * 2) << 32, "in use as free"),
            (tree(AGF + 88) + 56, 4, free_block, "in use as free"),
            (by_block + 56, 8, 64 << 32 | 1, "in use as free"),
            (by_block + 56, 4, 1, "out of bounds"),
            (by_block + 12, 4, 64, "is invalid"),
            (by_size + 56, 4, 199, "two free-space trees"),
            (header + 40, 4, 2, "log needs recovery"),
            (body + 9, 1, 0x02, "log needs recovery"),
            (header + 304, 1, 0, "belongs elsewhere"),
            (body + 100, 1, 1, "bad checksum"),
        ] {
            image.bytes.clone_from(&clean);
            image.bytes.put_be(at, len, value);
            image.seal();
            assert_declined(&survey_of(&image.bytes), reason);
        }
    });
}

#[test]
fn declines_a_write_that_landed_beyond_the_unmount_record() {
    for_seeds(100, |rng| {
        let mut image = XfsImage::new(rng);
        let stray = image.head + rng.u64(..LOG_SECTORS - 2);
        (image.bytes).put_be(XfsImage::log_offset(stray), 4, stray / LOG_SECTORS);
        assert_declined(&survey_of(&image.bytes), "log needs recovery");
    });
}
