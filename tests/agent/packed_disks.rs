//! Archives with a disk in them, as vendors ship them.

use pvclone_rig::{KIB, MIB};

use crate::harness::{Scratch, assert_notes};

const IMPORT: &str = "import packed target --content image --overwrite";

fn with_disk() -> Scratch {
    let here = Scratch::new();
    here.image("disk.raw", 8 * MIB, &[(4 * KIB, 70 * KIB), (MIB, 2 * MIB)]);
    here.sh("echo '{\"provider\": \"libvirt\"}' > metadata.json; echo '<Envelope/> ' > vm.ovf");
    here
}

#[test]
#[ignore = "needs GNU tar, bsdtar, zip, xz and qemu-img"]
fn the_one_disk_of_an_archive_is_found_and_converted() {
    let here = with_disk();
    here.sh("qemu-img convert -O qcow2 disk.raw box.img; cp box.img disk.img; xz -0k disk.raw
        qemu-img convert -O vmdk -o subformat=streamOptimized disk.raw vm-disk1.vmdk
        tar -cf vm.ova vm.ovf vm-disk1.vmdk");
    for make in [
        "tar --format=oldgnu -Sczf - disk.raw",
        "tar --format=v7 -cf - disk.raw",
        "tar --format=posix -ScJf - disk.raw",
        "tar -czf - metadata.json box.img",
        "tar -cf - disk.img",
        "tar -cf - disk.raw.xz",
        "cat vm.ova",
        "zip -q - metadata.json disk.raw | cat",
        "rm -f a.zip; zip -q0 -fz a.zip box.img; cat a.zip",
        "bsdtar --format zip -cf - vm.ova",
    ] {
        println!("{make}");
        here.sh(&format!("rm -f target; ({make}) > packed"));
        here.json(&format!("{IMPORT} --dry-run"));
        assert!(!here.path("target").exists());
        here.json(&format!("{IMPORT} --verify"));
        here.assert_same("disk.raw", "target");
        here.sh("truncate -s 60000 packed");
        here.run(IMPORT).fails(1, &[]);
        here.assert_same("disk.raw", "target");
    }
}

#[test]
#[ignore = "needs GNU tar and zip"]
fn one_of_several_disks_must_be_chosen() {
    let here = with_disk();
    here.image("data.img", MIB, &[(0, MIB)]);
    for make in ["tar -cf packed", "zip -q - >packed"] {
        here.sh(&format!("rm -f target; {make} disk.raw data.img vm.ovf"));
        here.run(IMPORT).fails(1, &["disk.raw", "data.img", "--member"]);
        here.run(&format!("{IMPORT} --member other")).fails(1, &["no file named", "data.img"]);
        here.run(&format!("{IMPORT} --member vm.ovf")).fails(1, &["text"]);
        assert!(!here.path("target").exists());
        for name in ["data.img", "disk.raw"] {
            here.json(&format!("import packed target --overwrite --member {name}"));
            here.assert_same(name, "target");
        }
    }
    here.run("import disk.raw other --member a").fails(1, &["no tar or zip archive"]);
}

#[test]
#[ignore = "needs GNU tar and qemu-img"]
fn an_ova_is_held_to_its_manifest_wherever_that_is() {
    let here = with_disk();
    here.sh("qemu-img convert -O vmdk -o subformat=streamOptimized disk.raw vm.vmdk");
    for (algorithm, order) in [("sha256", "vm.ovf vm.mf vm.vmdk"), ("sha1", "vm.ovf vm.vmdk vm.mf")]
    {
        here.sh(&format!("{algorithm}sum --tag vm.ovf vm.vmdk > vm.mf; tar -cf packed {order}"));
        here.json(IMPORT);
        here.assert_same("disk.raw", "target");
        here.sh(&format!("rm target; head -c 512 /dev/zero >> vm.vmdk; tar -cf packed {order}"));
        here.run(IMPORT).fails(1, &["vm.vmdk", "its manifest says"]);
        assert!(!here.path("target").exists());
    }
}

#[test]
#[ignore = "needs GNU tar"]
fn a_manifest_covers_its_own_directory_whatever_its_case() {
    let here = with_disk();
    here.sh("mkdir a; cp vm.ovf disk.raw a; cd a; sha256sum --tag disk.raw > VM.MF; cd ..
        cp -r a b; echo x >> a/disk.raw; tar -cf packed a/vm.ovf a/VM.MF a/disk.raw b");
    here.run(&format!("{IMPORT} --member a/disk.raw")).fails(1, &["its manifest says"]);
}

#[test]
#[ignore = "needs GNU tar and qemu-img"]
fn nothing_but_a_disk_is_taken_and_nothing_is_left_behind_in_silence() {
    let here = with_disk();
    here.sh("seq 400000 > table.csv; printf '\\1\\2' > key.bin; tar -cf packed vm.ovf disk.raw
        qemu-img create -f vmdk -o subformat=twoGbMaxExtentFlat split.vmdk 3G");
    assert_notes(&here.json(IMPORT), "vm.ovf");
    for (members, words) in [
        ("disk.raw table.csv", "left behind"),
        ("vm.ovf key.bin", "left behind"),
        ("split.vmdk split-f001.vmdk", "extents"),
    ] {
        here.sh(&format!("tar -Scf packed {members}"));
        here.run(IMPORT).fails(1, &[words]);
    }
    here.sh("head -c 2M disk.raw > disk.img; echo 'SHA1(old.vmdk)= 00' > old.mf
        tar -cf packed old.mf disk.raw disk.img");
    here.json("import packed target --overwrite --image-only");
    here.assert_same("disk.img", "target");
}
