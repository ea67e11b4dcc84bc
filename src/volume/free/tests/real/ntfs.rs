//! Real NTFS, aged through ntfs-3g.

use super::super::*;
use super::rig::*;

/// ntfs-3g has finished only once its process has ended.
fn with_mount<T>(image: &Image, options: &str, work: impl FnOnce(&Mount) -> T) -> T {
    let mount = Mount::with(&format!("ntfs-3g -o {options} {}", image.path()));
    let outcome = work(&mount);
    drop(mount);
    let probe = format!(
        "ntfs-3g.probe --readonly {} 2>&1 | grep -c 'already exclusively' || true",
        image.path()
    );
    pvclone_rig::wait_until("ntfs-3g has ended", || sh(&probe).trim() == "0");
    outcome
}

fn make(size_bytes: u64, options: &str) -> Image {
    eprintln!("mkntfs {options}");
    let image = Image::of_noise(size_bytes);
    sh(&format!("mkntfs -qQF {options} {} 2>&1", image.path()));
    image
}

/// The free bytes according to ntfs-3g's reading of the bitmap.
fn listed(image: &Image, cluster_bytes: u64) -> Vec<Range<u64>> {
    let hex = sh(&format!("ntfscat {} '$Bitmap' | od -An -v -tx1 | tr -d ' \n'", image.path()));
    let bits = |byte: u8| (0..8).map(move |bit| byte >> bit & 1 == 1);
    let used: Vec<bool> = hex::decode(hex).unwrap().into_iter().flat_map(bits).collect();
    unused_runs(&used)
        .iter()
        .map(|run| run.start * cluster_bytes..run.end * cluster_bytes)
        .collect()
}

#[test]
#[ignore = "needs root, FUSE and ntfs-3g"]
fn aged_filesystems_survive_zeroing() {
    for (sector_bytes, cluster_bytes, count, more) in [
        (512, 4096, 3000, ""),
        (512, 4096, 500, "-C"),
        (512, 512, 1500, ""),
        (256, 1024, 300, ""),
        (4096, 4096, 500, ""),
        (2048, 64 << 10, 300, ""),
        (4096, 2 << 20, 30, ""),
    ] {
        let image = make(160 * MIB, &format!("-s {sector_bytes} -c {cluster_bytes} {more}"));
        with_mount(&image, "rw,compression", |mount| mount.age(count));
        let files = with_mount(&image, "ro", Using::files);
        let found = image.survey();
        assert_free(&found, &rounded(&listed(&image, cluster_bytes), 0));
        image.zero(&found.free);
        // With the smallest sectors, ntfsfix rejects even what mkntfs has just made.
        if sector_bytes >= 512 {
            sh(&format!("ntfsfix -n {}", image.path()));
        }
        sh(&format!("ntfsresize --check {0} && ntfsresize -i {0}", image.path()));
        assert!(total(&found.free) > 40 * MIB && with_mount(&image, "ro", Using::files) == files);
    }
}

#[test]
#[ignore = "needs root, FUSE and ntfs-3g"]
fn a_dirty_or_hibernated_volume_or_one_with_shadow_copies_is_declined() {
    let shadow = "mkdir 'System Volume Information'
        echo > 'System Volume Information/{1}{3808876b-c176-4e48-b7ae-04046e6cc752}'";
    for (script, reason) in
        [("(printf hibr; head -c 9000 /dev/zero) > hiberfil.sys", "hibernated"), (shadow, "shadow")]
    {
        let image = make(16 * MIB, "");
        with_mount(&image, "rw", |mount| sh(&format!("cd {}; {script}", mount.path().display())));
        assert_declined(&image.survey(), reason);
    }
    let image = make(16 * MIB, "");
    sh(&format!("ntfsresize -ff -s 12M {}", image.path()));
    assert_declined(&image.survey(), "chkdsk");
}
