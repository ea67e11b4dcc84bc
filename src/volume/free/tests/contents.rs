//! Signatures of other formats beside a filesystem or a partition table.

use super::ext_image::ExtImage;
use super::table::{gpt_disk, mbr_disk};
use super::xfs_image::XfsImage;
use super::*;

const MD_MAGIC: &[u8] = b"\xfc\x4e\x2b\xa9";
const UBERBLOCK_MAGIC: &[u8] = b"\x0c\xb1\xba\0\0\0\0\0";

fn ext_image() -> ExtImage {
    ExtImage::new(&mut Rng::with_seed(1))
}

/// Ends `bytes` with a superblock of md's version 1.0.
fn make_raid_member(bytes: &mut Vec<u8>) {
    let at = (bytes.len() as u64).next_multiple_of(4096);
    bytes.resize(index(at) + 8192, 0);
    bytes.put(at, MD_MAGIC);
    bytes.put_le(at + 4, 4, 1);
    bytes.put_le(at + 144, 8, at / 512);
}

#[test]
fn declines_a_superblock_that_another_format_left_behind() {
    let image = ext_image();
    let end = image.bytes.len() as u64;
    let uberblocks = [UBERBLOCK_MAGIC, &[0; 1016]].concat().repeat(4);
    for (at, magic, name) in [
        (512, &b"LABELONE"[..], "lvm"),
        (0, b"XFSB", "xfs"),
        (3, b"-FVE-FS-", "bitlocker"),
        (0x8000, b"JFS1", "jfs"),
        (0x1_0000, b"\x01\x16\x19\x70", "gfs2"),
        (0x1_0040, b"_BHRfS_M", "btrfs"),
        (0x2_1000, &uberblocks, "zfs"),
        (end / 0x1_0000 * 0x1_0000 - 0x1_0000, MD_MAGIC, "mdraid"),
        (end - 1024, b"Intel Raid ISM Cfg Sig. ", "intel-raid"),
    ] {
        let mut bytes = image.bytes.clone();
        bytes.put(at, magic);
        assert_declined(&survey_of(&bytes), &format!("both ext4 and {name}"));
    }
}

#[test]
fn a_bare_magic_number_counts_only_where_it_would_be_skipped() {
    let image = XfsImage::new(&mut Rng::with_seed(1));
    let free = rounded(&image.free, 0);
    let end = image.bytes.len() as u64;
    let mut declined = Vec::new();
    // These places are past the metadata of the last allocation group.
    for at in (end - (192 << 10)..end - (128 << 10)).step_by(1024) {
        let mut bytes = image.bytes.clone();
        bytes.put(at + 512, MD_MAGIC);
        let is_free = free.iter().any(|range| range.contains(&at));
        match is_free {
            true => assert_declined(&survey_of(&bytes), "both xfs and mdraid"),
            false => assert_free(&survey_of(&bytes), &free),
        }
        declined.push(is_free);
    }
    assert!(declined.contains(&true) && declined.contains(&false));
}

#[test]
fn a_leftover_backup_gpt_is_no_doubt() {
    let mut image = ext_image();
    let end = image.bytes.len() as u64;
    image.bytes.put(end - 512, b"EFI PART");
    assert_free(&survey_of(&image.bytes), &rounded(&image.free, 0));
}

#[test]
fn declines_a_partition_table_inside_a_raid_member() {
    let (mut disk, _) = mbr_disk(&[ext_image().bytes], 512, 1);
    make_raid_member(&mut disk);
    assert_declined(&survey_of(&disk), "both a partition table and a signature of mdraid");
}

#[test]
fn what_one_partition_holds_casts_no_doubt_on_another() {
    let image = ext_image();
    let mut member = vec![0; 1 << 20];
    member.put((1 << 20) - 512, b"$XIDE$");
    let (mut disk, starts) = mbr_disk(&[image.bytes.clone(), member], 512, 2);
    disk.truncate(index(starts[1]) + (1 << 20));
    let found = survey_of(&disk);
    assert_free(&found, &rounded(&image.free, starts[0]));
    assert_eq!(found.regions[1].filesystem, Some("lsi-raid"));

    let magics = [UBERBLOCK_MAGIC, MD_MAGIC, &[0; 500]].concat().repeat(256);
    let (disk, starts) = gpt_disk(&[image.bytes, magics], 4096);
    assert_free(&survey_of(&disk), &rounded(&image.free, starts[0]));
}
