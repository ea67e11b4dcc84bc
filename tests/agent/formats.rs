//! What an import makes of each format. Whatever is no disk is unpacked, or refused by its name.

use std::fs;

use pvclone_rig::{KIB, MIB, noise, write_at};

use crate::{
    harness::{Scratch, assert_notes, number},
    web::web_server,
};

const DISK: &[(u64, u64)] = &[(0, 70 * KIB), (MIB, 2 * MIB), (8 * MIB - 512, 512)];

fn with_disk() -> Scratch {
    let here = Scratch::new();
    here.image("disk", 8 * MIB, DISK);
    here
}

/// From a path, from a server with ranges, and from one without.
fn sources(here: &Scratch, name: &str) -> [String; 3] {
    let url = web_server(here);
    [name.to_owned(), format!("{url}/{name}"), format!("{url}/{name}?no-ranges")]
}

#[test]
fn a_web_page_or_a_body_that_is_still_encoded_leaves_the_target_alone() {
    let here = with_disk();
    let page = format!("<!DOCTYPE html><html><body>{}</body></html>", "Sign in. ".repeat(999));
    fs::write(here.path("page"), &page).unwrap();
    here.sh("echo old > target; gzip -k page; echo 'Content-Encoding: br' > disk.headers");
    let url = web_server(&here);
    for (name, words) in [("page", "a web page"), ("page.gz", "a web page"), ("disk", "\"br\"")] {
        here.run(&format!("import {url}/{name} target --overwrite")).fails(1, &[words]);
    }
    assert_eq!(here.sh("cat target*"), "old\n");
    for name in ["page", "page.gz", "disk"] {
        here.json(&format!("import {url}/{name} target --overwrite --content raw"));
        here.assert_same(name, "target");
    }
}

#[test]
#[ignore = "needs bzip2, lz4, lzip, 7zr, xz, zstd, bsdtar and qemu-img"]
fn every_compression_and_container_is_unpacked_or_refused_by_name() {
    let here = with_disk();
    for (make, refusal) in [
        ("bzip2 < disk", ""),
        ("lz4 < disk", ""),
        ("(head -c 1M disk | bzip2; tail -c +1048577 disk | bzip2) | lz4", ""),
        ("gzip < disk; head -c 10000 /dev/zero", ""),
        ("zstd -q < disk; echo 'a signature'", ""),
        ("lz4 -l < disk", "lz4"),
        ("lzip -0 < disk", "lzip"),
        ("xz -0 --format=lzma < disk", "lzma"),
        ("zstd -q --long=30 < disk", "window"),
        ("rm -f a.7z; 7zr a -mx0 a.7z disk >&2; gzip -1 < a.7z", "7z"),
        ("bsdtar -cf - --format newc disk", "cpio"),
        ("qemu-img convert -O qed disk other; cat other", "QED"),
        ("qemu-img convert -O parallels disk other; cat other", "Parallels"),
        ("qemu-img convert -O qcow disk other; cat other", "version 1"),
    ] {
        println!("{make}");
        here.sh(&format!("rm -f target; ({make}) > image"));
        let outcome = here.run("import image target");
        if refusal.is_empty() {
            outcome.succeeds();
            here.assert_same("disk", "target");
        } else {
            assert!(!outcome.log.contains("damaged") && !outcome.log.contains("is whole"));
            outcome.fails(1, &[refusal]);
            assert_eq!(here.sh("ls | grep target || true"), "");
        }
    }
}

#[test]
#[ignore = "needs mkfs.ext4"]
fn a_filesystem_whose_first_bytes_resemble_something_else_is_a_disk() {
    let here = Scratch::new();
    here.sh("truncate -s 4M disk; mkfs.ext4 -q disk");
    for start in [&b"\x1f\x8b\x08\x00"[..], b"<html>", b"PK\x03\x04\x14\0", b"BZh9", b"QED\0"] {
        write_at(here.path("disk"), 0, start);
        here.json("import disk target --overwrite");
        here.assert_same("disk", "target");
    }
}

#[test]
#[ignore = "needs qemu-img and GNU tar"]
fn a_fixed_vhd_loses_its_footer_wherever_that_falls() {
    for size in [8 * MIB, 8 * MIB - 512, 8 * MIB - 4 * KIB] {
        let here = with_disk();
        here.sh(&format!(
            "truncate -s {size} disk; qemu-img convert -O vpc -o subformat=fixed,force_size disk a.vhd
             gzip -k a.vhd; tar -Scf a.tar a.vhd; cat a.vhd disk > longer"
        ));
        for source in
            sources(&here, "a.vhd").into_iter().chain(["a.vhd.gz", "a.tar"].map(Into::into))
        {
            let line = format!("import {source} target --overwrite --verify --content image");
            assert_notes(&here.json(&line), "footer");
            here.assert_same("disk", "target");
        }
        for source in sources(&here, "longer") {
            here.json(&format!("import {source} target --overwrite"));
            here.assert_same("longer", "target");
        }
    }
}

#[test]
#[ignore = "needs qemu-img"]
fn a_dynamic_vhd_has_the_size_that_its_maker_meant() {
    let here = with_disk();
    here.sh("qemu-img convert -O vpc -o force_size disk image");
    let mut image = fs::read(here.path("image")).unwrap();
    // VirtualBox states the exact size, and a geometry that is a little smaller.
    for start in [0, image.len() - 512] {
        let footer = &mut image[start..start + 512];
        footer[28..32].copy_from_slice(b"vbox");
        footer[56..68].copy_from_slice(b"\0\xf0\x04\x11\0\0\0\x03\0\0\0\0");
        let sum: u32 = footer.iter().map(|&byte| u32::from(byte)).sum();
        footer[64..68].copy_from_slice(&(!sum).to_be_bytes());
    }
    fs::write(here.path("image"), image).unwrap();
    here.json("import image target --verify");
    here.assert_same("disk", "target");
}

#[test]
#[ignore = "needs qemu-img"]
fn an_image_of_a_kind_that_is_not_supported_is_not_called_damaged() {
    let here = with_disk();
    here.sh("qemu-img convert -O vhdx disk vhdx; qemu-img convert -O qcow2 disk qcow2");
    // Sectors of 4 KiB, and a feature of the future.
    write_at(here.path("vhdx"), 3 * MIB + 64 * KIB + 32, &4096_u32.to_le_bytes());
    write_at(here.path("qcow2"), 78, &[1]);
    for name in ["vhdx", "qcow2"] {
        let outcome = here.run(&format!("import {name} target"));
        assert!(!outcome.log.contains("damaged") && !outcome.log.contains("not valid"));
        outcome.fails(1, &["support"]);
    }
}

#[test]
#[ignore = "needs qemu-img"]
fn a_qcow2_needs_neither_scratch_space_nor_qemu_img_and_may_be_dirty() {
    let here = with_disk();
    fs::write(here.path("text"), "text that compresses\n".repeat(99_999)).unwrap();
    here.sh("dd if=text of=disk bs=1M seek=4 conv=notrunc");
    let digest = here.json("digest disk")["digest"].clone();
    for options in ["", "-c", "-c -o compression_type=zstd,cluster_size=2M", "-o lazy_refcounts=on"]
    {
        here.sh(&format!("qemu-img convert -O qcow2 {options} disk image"));
        if options.contains("lazy") {
            write_at(here.path("image"), 79, &[1]);
        }
        let sum = here.sh("sha256sum < image");
        for source in sources(&here, "image") {
            let import = format!("PATH=/nowhere import {source} target --no-scratch --overwrite");
            let summary = here.json(&format!("{import} --expect-checksum sha256:{}", &sum[..64]));
            assert_eq!(summary["digest"], digest);
            here.run(&format!("{import} --expect-checksum md5:{}", &sum[..32]))
                .fails(1, &["not the expected"]);
            here.assert_same("disk", "target");
        }
    }
    assert_notes(&here.json("copy image copied"), "is a qcow2 image");
}

#[test]
#[ignore = "needs qemu-img and qemu-io"]
fn a_qcow2_that_is_out_of_order_is_read_by_ranges_or_else_from_scratch_space() {
    let here = Scratch::new();
    fs::write(here.path("data"), noise(1, 40 << 20)).unwrap();
    here.sh("qemu-img create -f qcow2 image 100M
        qemu-io -c 'write -s data 50M 40M' -c 'write -s data 3k 2M' image
        qemu-img convert image disk");
    let sum = here.sh("sha256sum < image");
    let [path, ranged, streamed] = sources(&here, "image");
    for source in [
        format!("{path} --no-scratch"),
        format!("{ranged} --no-scratch"),
        format!("{ranged} --no-scratch --expect-checksum sha256:{}", &sum[..64]),
        streamed.clone(),
    ] {
        let summary = here.json(&format!("PATH=/nowhere import {source} target --overwrite"));
        assert!(number(&summary, "wire_bytes") < 60 * MIB);
        here.assert_same("disk", "target");
    }
    here.run(&format!("import {streamed} other --no-scratch")).fails(1, &["out of order"]);
}

#[test]
#[ignore = "needs root, loop devices, sgdisk and sfdisk"]
fn a_table_for_other_sectors_and_an_old_table_in_the_tail_are_pointed_out() {
    for partition in ["sgdisk -n 1 disk", "echo , | sfdisk disk"] {
        let here = Scratch::new();
        here.sh(&format!("truncate -s 8M disk; {partition}; gzip -k disk"));
        let _large = here.device("large", 8 * MIB, &[], "--sector-size 4096");
        let _small = here.device("small", 16 * MIB, &[], "");
        for command in ["import disk.gz", "copy disk"] {
            assert_notes(&here.json(&format!("{command} large --overwrite")), "sectors of 512");
            here.sh("sgdisk -Zo small.backing || true; sgdisk -o small.backing");
            let summary = here.json(&format!("{command} small --overwrite"));
            assert_notes(&summary, "backup GPT");
            assert!(!summary["notes"].to_string().contains("sectors"));
            let cleared = here.json(&format!("{command} small --overwrite --zero-tail"));
            assert_eq!(cleared["notes"].to_string(), "[]");
        }
    }
}
