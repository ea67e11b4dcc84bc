//! The table of formats. It covers every probe that libblkid had in August 2026.

use super::{
    checks::{self, BITLOCKER_MAGIC, BOOT_MAGIC, EXT_MAGIC},
    mark::{
        Format, Kind, Mark,
        Proof::{Count, Impossible, Passes},
        end, start,
    },
};

type Magics = &'static [&'static [u8]];

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const SECTOR: u64 = 512;

const GPT: Magics = &[b"EFI PART"];
const MD: Magics = &[b"\xfc\x4e\x2b\xa9"];
const MD_EITHER_ORDER: Magics = &[b"\xfc\x4e\x2b\xa9", b"\xa9\x2b\x4e\xfc"];
const INTEL_RAID: Magics = &[b"Intel Raid ISM Cfg Sig. "];
const DRBD: Magics = &[b"\x83\x74\x02\x6b", b"\x83\x74\x02\x6c", b"\x83\x74\x02\x6d"];
const BCACHEFS: Magics = &[b"\xc6\x85\x73\xf6\x66\xce\x90\xa9"];
/// Hibernation replaces the first two with one of the others.
const SWAP: Magics =
    &[b"SWAPSPACE2", b"SWAP-SPACE", b"S1SUSPEND", b"S2SUSPEND", b"ULSUSPEND", b"LINHIB0001"];
const ZFS_LIST: Magics = &[b"\x01\x00", b"\x01\x01"];
const ZFS_UBERBLOCK: Magics = &[b"\x0c\xb1\xba\0\0\0\0\0", b"\0\0\0\0\0\xba\xb1\x0c"];
const ZFS_LABEL_BYTES: u64 = 256 * KIB;
/// Six variants, each in both byte orders.
#[rustfmt::skip]
const UFS: Magics = &[
    b"\x19\x01\x54\x19", b"\x19\x54\x01\x19",
    b"\x54\x19\x01\x00", b"\x00\x01\x19\x54",
    b"\x12\x56\x19\x00", b"\x00\x19\x56\x12",
    b"\x14\x50\x09\x00", b"\x00\x09\x50\x14",
    b"\x95\x21\x61\x00", b"\x00\x61\x21\x95",
    b"\x94\x19\x23\x05", b"\x05\x23\x19\x94",
];
/// Versions 1 and 2 with short and long names, each in both byte orders.
#[rustfmt::skip]
const MINIX: Magics = &[
    b"\x7f\x13", b"\x13\x7f", b"\x8f\x13", b"\x13\x8f",
    b"\x68\x24", b"\x24\x68", b"\x78\x24", b"\x24\x78",
];
/// The third block, at each block size.
const DASD_LABELS: &[u64] = &[KIB, 2 * KIB, 4 * KIB, 8 * KIB];

const fn other(name: &'static str, words: &'static str, marks: &'static [Mark]) -> Format {
    decoded(Kind::Other, name, words, marks)
}

const fn decoded(
    kind: Kind,
    name: &'static str,
    words: &'static str,
    marks: &'static [Mark],
) -> Format {
    Format { name, words, kind, marks }
}

/// The more telling ones come first: many formats also end their first sector like an MBR.
#[rustfmt::skip]
pub(super) static FORMATS: &[Format] = &[
    decoded(Kind::Xfs, "xfs", "an XFS filesystem", &[start(&[0], &[b"XFSB"])]),
    decoded(Kind::Btrfs, "btrfs", "a btrfs filesystem", &[
        // On a zoned device the superblock is at the very start.
        start(&[64 * KIB, 0], &[b"_BHRfS_M"]).magic_at(64),
    ]),
    decoded(Kind::GptOrMbr, "gpt", "a GPT partition table", &[
        start(&[SECTOR, KIB, 2 * KIB, 4 * KIB], GPT),
    ]),

    // Layers that hold other formats.
    other("luks", "a LUKS volume", &[
        start(&[0], &[b"LUKS\xba\xbe"]),
        start(&[16 * KIB, 32 * KIB, 64 * KIB, 128 * KIB, 256 * KIB, 512 * KIB, MIB, 2 * MIB, 4 * MIB],
            &[b"SKUL\xba\xbe"]).proof(Passes(checks::luks_backup)),
    ]),
    other("bitlocker", "a BitLocker volume", &[start(&[3], &[BITLOCKER_MAGIC])]),
    other("filevault", "a FileVault volume", &[start(&[88], &[b"CS\x01\0\0\0"])]),
    decoded(Kind::Lvm, "lvm", "an LVM physical volume", &[
        start(&[0], &[b"LABELONE"]).repeated(4, SECTOR),
        start(&[0], &[b"HM\x01\0", b"HM\x02\0"]),
    ]),
    other("dm-snapshot", "a device-mapper snapshot", &[start(&[0], &[b"SnAp"])]),
    other("dm-verity", "a dm-verity hash device", &[start(&[0], &[b"verity\0\0"])]),
    other("dm-integrity", "a dm-integrity volume", &[start(&[0], &[b"integrt\0"])]),
    other("vdo", "a VDO volume", &[start(&[0], &[b"dmvdo001"])]),
    other("stratis", "a Stratis pool member", &[
        start(&[SECTOR, 9 * SECTOR], &[b"!Stra0tis"]).magic_at(4),
    ]),
    other("bcache", "a bcache or bcachefs volume", &[
        start(&[4 * KIB], &[b"\xc6\x85\x73\xf6\x4e\x1a"]).magic_at(24),
    ]),
    other("bcachefs", "a bcachefs filesystem", &[
        start(&[4 * KIB], BCACHEFS).magic_at(24),
        start(&[2 * MIB], BCACHEFS).magic_at(24).proof(Passes(checks::bcachefs_backup)),
        end(1, &[MIB], BCACHEFS).magic_at(24).proof(Passes(checks::bcachefs_backup)),
    ]),
    other("bluestore", "a Ceph OSD", &[start(&[0], &[b"bluestore block device"])]),
    other("drbd", "a DRBD backing device", &[
        end(1, &[4 * KIB], DRBD).magic_at(60).proof(Passes(checks::drbd)),
        end(4 * KIB, &[1], DRBD).magic_at(60).proof(Passes(checks::drbd)),
    ]),
    other("drbdmanage", "a DRBD Manage control volume", &[start(&[0], &[b"$DRBDmgr=q"])]),
    other("drbdproxy", "a DRBD Proxy data log", &[start(&[0], &[b"DRBDdlh*"])]),
    other("asm", "an Oracle ASM disk", &[start(&[32], &[b"ORCLDISK"])]),
    other("mpool", "an mpool member", &[start(&[0], &[b"mpoolDev"])]),
    other("ubi", "a UBI volume", &[start(&[0], &[b"UBI#"])]),
    other("vmfs", "a VMFS volume", &[
        start(&[MIB], &[b"\x0d\xd0\x01\xc0"]),
        start(&[2 * MIB], &[b"\x5e\xf1\xab\x2f"]),
    ]),
    // There are two labels at each end. Each has a list of names and values, and 128 uberblocks.
    other("zfs", "a ZFS pool member", &[
        start(&[16 * KIB], ZFS_LIST).only_if(checks::zfs_label),
        start(&[ZFS_LABEL_BYTES + 16 * KIB], ZFS_LIST).only_if(checks::zfs_label).proof(Impossible),
        end(ZFS_LABEL_BYTES, &[1, 2], ZFS_LIST).shifted(16 * KIB).only_if(checks::zfs_label)
            .proof(Impossible),
        start(&[128 * KIB], ZFS_UBERBLOCK).repeated(128, KIB).proof(Count(4)),
        start(&[ZFS_LABEL_BYTES + 128 * KIB], ZFS_UBERBLOCK).repeated(128, KIB).proof(Impossible),
        end(ZFS_LABEL_BYTES, &[1, 2], ZFS_UBERBLOCK).shifted(128 * KIB).repeated(128, KIB)
            .proof(Impossible),
    ]),

    // RAID members.
    other("mdraid", "a RAID member", &[
        start(&[0, 4 * KIB], MD),
        end(64 * KIB, &[1], MD_EITHER_ORDER).proof(Passes(checks::md_0_90)),
        end(4 * KIB, &[2], MD).proof(Passes(checks::md_1_0)),
        // The device may have grown a little.
        end(SECTOR, &[512], MD).repeated(512, SECTOR).proof(Impossible),
    ]),
    other("ddf-raid", "a DDF RAID member", &[
        end(SECTOR, &[1, 257], &[b"\xde\x11\xde\x11", b"\x11\xde\x11\xde"])
            .proof(Passes(checks::ddf)),
    ]),
    other("intel-raid", "an Intel RAID member", &[
        end(SECTOR, &[2], INTEL_RAID),
        end(KIB, &[2], INTEL_RAID),
        end(2 * KIB, &[2], INTEL_RAID),
        end(4 * KIB, &[2], INTEL_RAID),
    ]),
    other("adaptec-raid", "an Adaptec RAID member", &[
        end(SECTOR, &[1], &[b"\x37\xfc\x4d\x1e"]).proof(Passes(checks::adaptec)),
    ]),
    other("highpoint-raid", "a HighPoint RAID member", &[
        start(&[9 * SECTOR], &[b"\xf0\x16\x78\x5a", b"\xfd\x16\x78\x5a"]).magic_at(32),
        end(SECTOR, &[11], &[b"\xf3\x16\x78\x5a", b"\xfd\x16\x78\x5a"]),
    ]),
    other("jmicron-raid", "a JMicron RAID member", &[
        end(SECTOR, &[1], &[b"JM"]).only_if(checks::jmicron),
    ]),
    other("lsi-raid", "an LSI RAID member", &[end(SECTOR, &[1], &[b"$XIDE$"])]),
    other("nvidia-raid", "an NVIDIA RAID member", &[
        end(SECTOR, &[2], &[b"NVIDIA"]).proof(Passes(checks::nvidia)),
    ]),
    other("promise-raid", "a Promise RAID member", &[
        end(SECTOR, &[16, 63, 255, 256, 399, 591, 675, 735, 911, 951, 974, 991, 3087],
            &[b"Promise Technology, Inc."]),
    ]),
    other("silicon-raid", "a Silicon Image RAID member", &[
        end(SECTOR, &[1], &[b"\0\0\0\x2f"]).magic_at(96).only_if(checks::silicon_image),
    ]),
    other("via-raid", "a VIA RAID member", &[end(SECTOR, &[1], &[b"\x55\xaa"]).only_if(checks::via)]),

    // The magic number ends the first page, whatever the page size.
    decoded(Kind::Swap, "swap", "a swap area", &[
        start(&[4 * KIB - 10, 8 * KIB - 10, 16 * KIB - 10, 32 * KIB - 10], SWAP),
        // XFS stores small files here.
        start(&[64 * KIB - 10], SWAP).proof(Impossible),
        // TuxOnIce marks a hibernation image at the start instead.
        start(&[0], &[b"\xed\xc3\x02\xe9\x98\x56\xe5\x0c"]),
    ]),

    // Filesystems.
    other("iso9660", "an ISO 9660 filesystem", &[
        start(&[32 * KIB], &[b"CD001"]).magic_at(1),
        start(&[32 * KIB], &[b"CDROM"]).magic_at(9),
    ]),
    other("udf", "a UDF filesystem", &[
        start(&[32 * KIB], &[b"BEA01", b"BOOT2", b"CDW02", b"NSR02", b"NSR03", b"TEA01"]).magic_at(1),
    ]),
    decoded(Kind::Ntfs, "ntfs", "an NTFS filesystem", &[start(&[3], &[b"NTFS    "])]),
    other("exfat", "an exFAT filesystem", &[start(&[3], &[b"EXFAT   "])]),
    other("refs", "a ReFS filesystem", &[start(&[0], &[b"\0\0\0ReFS\0"])]),
    other("hpfs", "an HPFS filesystem", &[start(&[8 * KIB], &[b"\x49\xe8\x95\xf9"])]),
    other("jfs", "a JFS filesystem", &[start(&[32 * KIB], &[b"JFS1"])]),
    other("vfat", "a FAT filesystem", &[
        start(&[54], &[b"FAT1", b"FAT     ", b"MSDOS"]),
        start(&[0], &[b"FAT32", b"MSWIN"]).magic_at(82).only_if(checks::not_bitlocker),
        start(&[0], &[b"\xeb", b"\xe9"]).only_if(checks::fat),
        start(&[0], &[BOOT_MAGIC]).magic_at(510).only_if(checks::fat),
    ]),
    other("f2fs", "an F2FS filesystem", &[start(&[KIB], &[b"\x10\x20\xf5\xf2"])]),
    other("erofs", "an EROFS filesystem", &[start(&[KIB], &[b"\xe2\xe1\xf5\xe0"])]),
    other("squashfs", "a SquashFS filesystem", &[start(&[0], &[b"hsqs", b"sqsh"])]),
    other("cramfs", "a cramfs filesystem", &[
        start(&[0, SECTOR], &[b"\x45\x3d\xcd\x28", b"\x28\xcd\x3d\x45"]),
    ]),
    other("romfs", "a romfs filesystem", &[start(&[0], &[b"-rom1fs-"])]),
    other("ubifs", "a UBIFS filesystem", &[start(&[0], &[b"\x31\x18\x10\x06"])]),
    other("zonefs", "a zonefs filesystem", &[start(&[0], &[b"SFOZ"])]),
    other("ocfs", "an OCFS filesystem", &[start(&[8, 8 * KIB], &[b"OracleCFS"])]),
    other("ocfs2", "an OCFS2 filesystem", &[
        start(&[KIB, 2 * KIB, 4 * KIB, 8 * KIB], &[b"OCFSV2"]),
    ]),
    other("gfs2", "a GFS2 filesystem", &[start(&[64 * KIB], &[b"\x01\x16\x19\x70"])]),
    other("scoutfs", "a ScoutFS filesystem", &[
        start(&[64 * KIB], &[b"\x8b\x42\x3c\x10"]).magic_at(4),
    ]),
    other("reiserfs", "a ReiserFS filesystem", &[
        start(&[8 * KIB + 20, 8 * KIB + 52, 64 * KIB, 64 * KIB + 52], &[b"ReIsEr"]),
    ]),
    other("nilfs2", "a NILFS2 filesystem", &[
        start(&[KIB], &[b"44"]).magic_at(6).only_if(checks::nilfs),
        end(SECTOR, &[8], &[b"44"]).magic_at(6).only_if(checks::nilfs)
            .proof(Passes(checks::nilfs_backup)),
    ]),
    other("exfs", "an EXFS filesystem", &[start(&[0], &[b"EXFS"])]),
    other("xfs-log", "an external XFS log", &[
        start(&[0], &[b"\xfe\xed\xba\xbe"]).repeated(512, SECTOR).only_if(checks::xfs_log)
            .proof(Impossible),
    ]),
    other("apfs", "an APFS container", &[start(&[32], &[b"NXSB"])]),
    other("hfs", "an HFS or HFS+ filesystem", &[
        start(&[KIB], &[b"BD"]).only_if(checks::hfs),
        start(&[KIB], &[b"H+", b"HX"]).only_if(checks::hfs_plus),
    ]),
    other("ufs", "a UFS filesystem", &[start(&[0, 8 * KIB, 64 * KIB, 256 * KIB], UFS).shifted(1372)]),
    other("vxfs", "a VxFS filesystem", &[
        start(&[KIB], &[b"\xf5\xfc\x01\xa5"]),
        start(&[8 * KIB], &[b"\xa5\x01\xfc\xf5"]),
    ]),
    other("nss", "a NetWare NSS pool", &[start(&[4 * KIB], &[b"SPB5"])]),
    other("befs", "a BeOS filesystem", &[start(&[0, SECTOR], &[b"BFS1", b"1SFB"]).magic_at(32)]),
    other("bfs", "a UnixWare boot filesystem", &[start(&[0], &[b"\xce\xfa\xad\x1b"])]),
    other("sysv", "a System V filesystem", &[
        start(&[0, 9 * KIB, 15 * KIB, 18 * KIB], &[b"\x20\x7e\x18\xfd", b"\xfd\x18\x7e\x20"])
            .shifted(1016),
    ]),
    other("xenix", "a Xenix filesystem", &[start(&[2 * KIB], &[b"\x2b\x55\x44", b"\x44\x55\x2b"])]),
    other("minix", "a Minix filesystem", &[
        start(&[KIB], MINIX).magic_at(16).only_if(checks::minix),
        start(&[KIB], &[b"\x5a\x4d", b"\x4d\x5a"]).magic_at(24).only_if(checks::minix3),
    ]),
    decoded(Kind::Ext, "ext", "an ext2, ext3 or ext4 filesystem", &[
        start(&[KIB], &[EXT_MAGIC]).magic_at(56).only_if(checks::ext),
    ]),

    // Disk images, which blkid does not know.
    other("qcow2", "a qcow2 image", &[start(&[0], &[b"QFI\xfb"])]),
    other("vmdk", "a VMDK image", &[start(&[0], &[b"KDMV"])]),
    other("vhdx", "a VHDX image", &[start(&[0], &[b"vhdxfile"])]),

    // The other partition tables. AIX and DASD write their magic numbers in EBCDIC.
    other("aix", "an AIX physical volume", &[start(&[0], &[b"\xc9\xc2\xd4\xc1"])]),
    other("dasd", "a DASD volume label", &[
        start(DASD_LABELS, &[b"\xe5\xd6\xd3\xf1"]).magic_at(4),
        start(DASD_LABELS, &[b"\xd3\xd5\xe7\xf1", b"\xc3\xd4\xe2\xf1"]),
    ]),
    other("sgi", "an SGI disk label", &[start(&[0], &[b"\x0b\xe5\xa9\x41"])]),
    other("sun", "a Sun disk label", &[start(&[0], &[b"\xda\xbe"]).magic_at(508).only_if(checks::sun)]),
    other("solaris", "a Solaris disk label", &[start(&[SECTOR], &[b"\xee\xde\x0d\x60"]).magic_at(12)]),
    other("bsd", "a BSD disk label", &[start(&[64, 128, SECTOR], &[b"\x57\x45\x56\x82"])]),
    other("ultrix", "an Ultrix disk label", &[
        start(&[16 * KIB - 72], &[b"\x57\x29\x03\0\x01\0\0\0", b"\0\x03\x29\x57\0\0\0\x01"]),
    ]),
    other("unixware", "a UnixWare disk label", &[
        // The kernel and blkid disagree on both the place and the magic number.
        start(&[29 * SECTOR + 4], &[b"\x0d\x60\x5e\xca"]),
        start(&[29174], &[b"\x0d\x60\xe5\xca"]),
    ]),
    other("apm", "an Apple partition map", &[start(&[0], &[b"ER"]).only_if(checks::apple)]),
    other("atari", "an Atari partition table", &[start(&[0], &[b""]).only_if(checks::atari)]),
    decoded(Kind::GptOrMbr, "mbr", "an MBR partition table or a boot sector", &[
        start(&[510], &[BOOT_MAGIC]),
    ]),
    decoded(Kind::GptOrMbr, "gpt", "a backup GPT partition table", &[
        end(SECTOR, &[512], GPT).repeated(512, SECTOR).proof(Impossible),
    ]),
];
