//! The guard against overwriting a device, compared with `blkid -p`.

use pvclone_rig::{MIB, write_at};

use crate::harness::Scratch;

const SIZE: u64 = 64 * MIB;

/// Attaches `disk.backing`, which blkid must recognise and pvclone must then refuse to overwrite.
#[track_caller]
fn assert_refused(here: &Scratch, options: &str, words: &str) {
    let device = here.attach("disk", options);
    device.run("blkid -p");
    here.sh("echo new > source");
    here.run("copy source disk").fails(1, &[words, "--overwrite"]);
}

#[test]
#[ignore = "needs root, loop devices and mkfs tools"]
fn what_the_usual_tools_make_is_not_overwritten() {
    let here = Scratch::new();
    here.sh("mkdir empty");
    for (command, words) in [
        ("mkfs.ext2 -q -b 1024", "ext2"),
        ("mkfs.ext4 -q", "ext4"),
        ("mkfs.ext4 -q -O journal_dev", "ext4"),
        ("mkfs.xfs -q", "XFS"),
        ("mkfs.xfs -q -l logdev=disk.backing,size=64m -d file,size=320m,name=data #", "XFS log"),
        ("mkfs.btrfs -q", "btrfs"),
        ("mkfs.minix -1", "Minix"),
        ("mkfs.minix -2", "Minix"),
        ("mkfs.minix -3", "Minix"),
        ("mkfs.bfs", "UnixWare"),
        ("mkfs.cramfs -N big empty", "cramfs"),
        ("mkswap -p 4096", "swap"),
        ("mkswap -p 8192", "swap"),
        ("mkswap -p 16384", "swap"),
        ("mkswap -p 32768", "swap"),
        ("mkswap -p 65536", "swap"),
        ("echo 'label: dos' | sfdisk", "MBR"),
        ("echo 'label: gpt' | sfdisk", "GPT"),
        ("echo 'label: sun' | sfdisk", "Sun"),
        ("echo 'label: sgi' | sfdisk", "SGI"),
    ] {
        here.sh(&format!(
            "rm -f disk.backing; truncate -s 320M disk.backing\n{command} disk.backing"
        ));
        assert_refused(&here, "", words);
    }
}

#[test]
#[ignore = "needs root and loop devices"]
fn magic_numbers_that_blkid_accepts_are_not_overwritten() {
    let here = Scratch::new();
    let intel = b"Intel Raid ISM Cfg Sig. 1.1.00";
    for (offset, magic, sector_bytes, words) in [
        (0, &b"HM\x01\0"[..], 512, "LVM"),
        (0, b"SnAp", 512, "snapshot"),
        (0, b"dmvdo001", 512, "VDO"),
        (0, b"\0\0\0ReFS\0", 512, "ReFS"),
        (0, b"\xc9\xc2\xd4\xc1", 512, "AIX"),
        (510, b"\x55\xaa", 512, "boot sector"),
        (524, b"\xee\xde\x0d\x60\x01", 512, "Solaris"),
        (1024, b"\xf5\xfc\x01\xa5", 512, "VxFS"),
        (2048, b"OCFSV2", 512, "OCFS2"),
        (2048, b"\x2b\x55\x44", 512, "Xenix"),
        (4096, b"SPB5", 512, "NetWare"),
        (4640, b"\xf0\x16\x78\x5a", 512, "HighPoint"),
        (8182, b"S1SUSPEND", 512, "swap"),
        (8192, b"OracleCFS", 512, "OCFS"),
        (16312, b"\x57\x29\x03\0\x01", 512, "Ultrix"),
        (19448, b"\xfd\x18\x7e\x20", 512, "System V"),
        (256 * 1024 + 1372, b"\x19\x01\x54\x19", 512, "UFS"),
        (MIB, b"\x0d\xd0\x01\xc0", 512, "VMFS"),
        (2 * MIB, b"\x5e\xf1\xab\x2f", 512, "VMFS"),
        (SIZE - 3087 * 512, b"Promise Technology, Inc.", 512, "Promise"),
        (SIZE - 65536, b"\xa9\x2b\x4e\xfc", 512, "RAID"),
        (SIZE - 8192, intel, 4096, "Intel"),
        (SIZE - 11 * 512, b"\xf3\x16\x78\x5a", 512, "HighPoint"),
        (SIZE - 1024, intel, 512, "Intel"),
        (SIZE - 512, b"$XIDE$", 512, "LSI"),
    ] {
        here.sh(&format!("rm -f disk.backing; truncate -s {SIZE} disk.backing"));
        write_at(here.path("disk.backing"), offset, magic);
        assert_refused(&here, &format!("--sector-size {sector_bytes}"), words);
    }
}

#[test]
#[ignore = "needs root and loop devices"]
fn random_bytes_are_no_signature() {
    let here = Scratch::new();
    let _disk = here.device("disk", 8 * MIB, &[(0, 8 * MIB)], "");
    here.sh("! blkid -p disk; echo new > source");
    here.run("copy source disk").succeeds();
}
