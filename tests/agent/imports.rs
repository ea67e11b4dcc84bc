//! `import` from end to end. The download has tests of its own, against real servers.

use std::{fs, io::Read};

use pvclone_rig::{MIB, allocated, random_tree};
use sha2::{Digest, Sha256};

use crate::{harness::Scratch, web::web_server};

#[test]
fn a_compressed_image_is_imported_without_scratch_space_and_only_with_its_checksum() {
    let here = Scratch::new();
    let mut packed = Vec::new();
    here.image("disk", 9 * MIB + 3, &[(MIB, MIB), (9 * MIB, 3)]);
    flate2::read::GzEncoder::new(fs::File::open(here.path("disk")).unwrap(), Default::default())
        .read_to_end(&mut packed)
        .unwrap();
    fs::write(here.path("disk.gz"), &packed).unwrap();
    here.sh("echo old > target");
    let import = format!("import {}/disk.gz target --scratch nowhere --verify", web_server(&here));
    here.run(&import).fails(1, &["--overwrite"]);
    here.run(&format!("{import} --expect-checksum sha256:12")).fails(2, &["64 hexadecimal digits"]);
    here.run(&format!("{import} --overwrite --expect-checksum sha256:{}", "0".repeat(64)))
        .fails(1, &["not the expected"]);
    assert_eq!(here.sh("cat target*"), "old\n");
    let summary = here.json(&format!(
        "{import} --overwrite --expect-checksum sha256:{}",
        hex::encode(Sha256::digest(&packed))
    ));
    assert!(summary["verified"] == true && summary["digest"] == here.json("digest disk")["digest"]);
    assert!(allocated(here.path("target")) < 2 * MIB);
    here.assert_same("disk", "target");
}

#[test]
fn an_archive_is_recognised_and_extracted_unless_its_bytes_are_asked_for() {
    let here = Scratch::new();
    here.sh("mkdir -p source/db; seq 400000 > source/db/table; ln -s db/table source/link; head -c 999 /dev/zero > source/disk.img");
    let mut builder = tar::Builder::new(fs::File::create(here.path("archive")).unwrap());
    builder.follow_symlinks(false);
    builder.append_dir_all(".", here.path("source")).and_then(|()| builder.finish()).unwrap();
    let import = format!("import {}/archive", web_server(&here));
    assert_eq!(
        here.json(&format!("{import} directory"))["digest"],
        here.json("digest source")["digest"]
    );
    here.run(&format!("IMPORTER_CONTENTTYPE=kubevirt {import} image")).fails(1, &["left behind"]);
    here.json(&format!("{import} image --content raw"));
    here.assert_same("archive", "image");
    here.run(&format!("{import} image --overwrite")).fails(1, &["left behind", "--image-only"]);
    here.json(&format!("{import} image --overwrite --image-only"));
    here.assert_same("source/disk.img", "image");
}

#[test]
fn a_failed_download_names_the_url_without_its_secrets() {
    let here = Scratch::new();
    let url = web_server(&here).replace("//", "//user:hunter2@");
    let outcome = here.run(&format!("import {url}/missing?token=hunter2 target"));
    assert!(!outcome.log.contains("hunter2") && !here.path("target").exists());
    outcome.fails(1, &["/missing", "404"]);
}

#[test]
#[ignore = "needs root, qemu-img and GNU tar"]
fn an_unprivileged_import_converts_an_image_and_fills_read_only_directories() {
    let here = Scratch::new();
    here.image("disk", 8 * MIB, &[(MIB, MIB)]);
    random_tree(here.path("source"), 400, &mut fastrand::Rng::with_seed(2));
    // tar does not record hard links between FIFOs.
    here.sh("find source -type p -links +1 -delete");
    here.sh(
        "qemu-img convert -O vmdk disk disk.vmdk; chown -hR 107:107 source; chmod -R a-w source",
    );
    here.sh("tar -cf archive --format=posix --xattrs -C source .");
    let url = web_server(&here);
    here.run(&format!("PATH=/nowhere import {url}/disk.vmdk image"))
        .fails(1, &["cannot run qemu-img"]);
    here.run_unprivileged(&format!("import {url}/disk.vmdk image")).succeeds();
    here.assert_same("disk", "image");
    for options in ["", "--overwrite"] {
        here.run_unprivileged(&format!("import {url}/archive directory {options}")).succeeds();
        here.assert_same_tree("source", "directory");
    }
}

#[test]
#[ignore = "needs qemu-img"]
fn verifying_finds_a_conversion_that_went_wrong() {
    let here = Scratch::new();
    here.image("disk", 8 * MIB, &[(MIB, MIB)]);
    here.sh(r#"qemu-img convert -O vmdk disk disk.vmdk; mkdir faulty
        echo '#!/bin/sh
        PATH=/usr/bin:/bin; qemu-img "$@" || exit
        [ $1 != convert ] || echo x | dd of=/proc/self/fd/1 bs=1M seek=5 conv=notrunc' >faulty/qemu-img
        chmod +x faulty/qemu-img"#);
    let import = format!("import {}/disk.vmdk image --verify", web_server(&here));
    here.run(&format!("PATH=faulty {import}")).fails(1, &["does not read back"]);
    assert!(!here.path("image").exists());
    assert_eq!(here.json(&import)["verified"], true);
    here.assert_same("disk", "image");
}

#[test]
fn a_local_path_is_imported_unless_the_target_holds_it_or_a_resource_names_it() {
    let here = Scratch::new();
    here.image("disk", 9 * MIB + 3, &[(MIB, MIB), (9 * MIB, 3)]);
    let sum = hex::encode(Sha256::digest(fs::read(here.path("disk")).unwrap()));
    let summary = here.json(&format!("import disk target --verify --expect-checksum sha256:{sum}"));
    assert!(summary["wire_bytes"] == 0 && summary["digest"] == here.json("digest disk")["digest"]);
    here.json(&format!("import file://{} second", here.path("disk").display()));
    here.assert_same("disk", "second");

    here.run(&format!("import disk other --expect-checksum md5:{}", &sum[..32]))
        .fails(1, &["not the expected"]);
    for target in ["disk", "."] {
        here.run(&format!("import disk {target} --overwrite --delete")).fails(1, &["itself"]);
    }
    here.sh("cp disk lost.pvclone-partial; ln -s lost.pvclone-partial link");
    for command in ["import", "copy"] {
        here.run(&format!("{command} link lost")).fails(1, &["unfinished"]);
        here.assert_same("disk", "link");
    }
    here.run("import missing other").fails(1, &["missing", "No such file"]);
    here.run("IMPORTER_SOURCE=http import disk other").fails(2, &["the URL"]);
    let mistyped = here.run("import user:hunter2@images.test/disk other");
    assert!(!mistyped.log.contains("hunter2") && !here.path("other").exists());
    here.assert_same("disk", "target");
}
