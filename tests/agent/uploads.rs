//! Uploads from curl, to `serve` and to the upload server's pod.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use fastrand::Rng;
use pvclone_rig::{KIB, MIB, allocated, describe_tree, random_tree, wait_until};

use crate::{
    harness::{Process, Scratch, assert_notes},
    pods,
};

const DISK: &[(u64, u64)] = &[(MIB, 2 * MIB), (5 * MIB + 4 * KIB, 70 * KIB)];
const FORMATS: [&str; 7] = [
    "qcow2",
    "qcow2 -c",
    "vmdk",
    "vmdk -o subformat=streamOptimized",
    "vdi",
    "vpc -o force_size",
    "vhdx",
];
const TOO_LARGE: &str =
    "400 Saving stream failed: effective image size is larger than the reported available storage";

/// A server, and curl with the right to use it.
pub struct Uploader<'a> {
    here: &'a Scratch,
    pub server: Process,
    curl: String,
}

impl<'a> Uploader<'a> {
    fn serve(here: &'a Scratch, arguments: &str) -> Self {
        here.sh("rm -rf pem");
        let server = here.serve(arguments);
        here.json("ticket export pem");
        Self::with(here, server, "--cacert pem/ca.crt --cert pem/client.crt --key pem/client.key")
    }

    pub fn pod(here: &'a Scratch, variables: &str) -> Self {
        Self::with(
            here,
            pods::server(here, variables),
            "--cacert ca.crt --cert cloner.crt --key cloner.key",
        )
    }

    fn with(here: &'a Scratch, mut server: Process, identity: &str) -> Self {
        let curl = format!(
            "curl -sm 120 --noproxy '*' -o answer -w '%{{http_code}} ' {identity} https://{}/",
            server.address()
        );
        Self { here, server, curl }
    }

    /// Gives the status and the answer.
    pub fn request(&self, route: &str, options: &str) -> String {
        self.here
            .sh(&format!(": > answer; {}{route} {options} || true; cat answer", self.curl))
            .trim()
            .to_owned()
    }

    pub fn post(&self, route: &str, file: &str) -> String {
        self.request(&format!("v1beta1/{route}"), &format!("-X POST -T {file}"))
    }

    #[track_caller]
    pub fn refuses(&self, route: &str, file: &str, words: &[&str]) {
        let answer = self.post(route, file);
        assert!(
            !answer.starts_with("200") && words.iter().all(|word| answer.contains(word)),
            "{file}: {answer}"
        );
    }

    #[track_caller]
    pub fn takes(self, route: &str, file: &str) -> String {
        assert_eq!(self.post(route, file), "200", "{file}");
        self.server.finish().succeeds()
    }
}

#[test]
#[ignore = "needs curl, qemu-img, xz and zstd"]
fn every_format_and_compression_arrives_as_the_raw_disk_with_its_digest() {
    let here = Scratch::new();
    here.image("disk", 8 * MIB, DISK);
    let digest = here.run("digest disk").succeeds();
    let converted = FORMATS.map(|format| format!("qemu-img convert -O {format} disk upload"));
    let packed = ["cat", "gzip", "xz -0", "zstd -q"].map(|pack| format!("{pack} < disk > upload"));
    let both = "qemu-img convert -O qcow2 disk inner; gzip < inner | zstd -q > upload".to_owned();
    for (make, route) in converted
        .into_iter()
        .chain(packed)
        .chain([both])
        .zip(["upload", "upload-async"].iter().cycle())
    {
        here.sh(&format!("rm -f upload target; {make}"));
        let result = Uploader::serve(&here, "target --verify").takes(route, "upload");
        here.assert_same("disk", "target");
        assert!(
            result.contains(digest.trim()) && allocated(here.path("target")) < 3 * MIB,
            "{make}"
        );
    }
}

#[test]
#[ignore = "needs root, loop devices, curl and qemu-img"]
fn a_dirty_device_reads_as_the_upload_and_keeps_its_tail() {
    for (format, options) in [
        ("raw", ""),
        ("qcow2", ""),
        ("raw", "--preallocate"),
        ("qcow2", "--preallocate --direct never"),
    ] {
        let here = Scratch::new();
        here.image("disk", 8 * MIB, DISK);
        let _device = here.device("target", 9 * MIB, &[(0, 9 * MIB)], "--sector-size 4096");
        here.sh(&format!(
            "cp target.backing old; qemu-img convert -O {format} disk upload; truncate -s 10M large"
        ));
        let uploader = Uploader::serve(&here, &format!("target --verify {options}"));
        uploader.refuses("upload", "large", &[TOO_LARGE]);
        assert_notes(
            &serde_json::from_str(&uploader.takes("upload", "upload")).unwrap(),
            "--zero-tail",
        );
        here.sh("cmp -n 8M disk target.backing; cmp -i 8M old target.backing");
        assert_eq!(allocated(here.path("target.backing")) >= 9 * MIB, !options.is_empty());
    }
}

#[test]
#[ignore = "needs curl and qemu-img"]
fn an_image_that_refers_to_another_file_is_refused_and_the_next_is_taken() {
    let here = Scratch::new();
    here.image("disk", 8 * MIB, DISK);
    let uploader = Uploader::serve(&here, "target");
    for make in [
        "-f qcow2 -F raw -b $PWD/disk upload",
        "-f qcow2 -o data_file=$PWD/data upload 1M",
        "-f vmdk -o subformat=monolithicFlat upload 1M; printf '%600s' >> upload",
        "-f vmdk base 1M; qemu-img create -f vmdk -F vmdk -b $PWD/base upload",
        "-f vmdk -o subformat=twoGbMaxExtentSparse upload 1M; printf '%600s' >> upload",
    ] {
        here.sh(&format!("rm -f upload; qemu-img create {make}"));
        uploader.refuses("upload-async", "upload", &["400", "refers to another file"]);
        assert!(!here.path("target").exists());
    }
    uploader.takes("upload", "disk");
}

#[test]
#[ignore = "needs curl, qemu-img, xz and zstd"]
fn a_truncated_upload_is_refused_and_the_old_image_stays() {
    let here = Scratch::new();
    here.image("disk", 8 * MIB, &[(0, 8 * MIB)]);
    here.sh("echo old > target");
    let uploader = Uploader::serve(&here, "target --overwrite");
    let converted = FORMATS.map(|format| format!("qemu-img convert -O {format} disk whole"));
    for make in converted
        .into_iter()
        .chain(["gzip", "xz -0", "zstd -q"].map(|pack| format!("{pack} < disk > whole")))
    {
        println!("{make}");
        here.sh(&format!("rm -f whole; {make}"));
        for length in ["100", "600", "70000", "192K", "262150", "300000", "4M", "-4000"] {
            here.sh(&format!("head -c {length} whole > cut"));
            uploader.refuses("upload", "cut", &["Saving stream failed"]);
        }
    }
    // Tables that lie last, and a compressed cluster that lacks only its end.
    here.sh("seq 100000 | head -c 128K > text; qemu-img convert -c -O qcow2 text whole");
    for length in ["192K", "262150", "-600"] {
        here.sh(&format!("head -c {length} whole > cut"));
        uploader.refuses("upload", "cut", &["truncated"]);
    }
    assert_eq!(here.sh("cat target; ls target*"), "old\ntarget\n");
}

#[test]
#[ignore = "needs curl and qemu-img"]
fn a_pod_holds_an_upload_to_its_claim_and_grows_a_smaller_one() {
    for (format, preallocate) in [("raw", false), ("raw", true), ("qcow2", false), ("qcow2", true)]
    {
        let here = pods::with_certificates();
        here.image("disk", 6 * MIB + 512, &[(5 * MIB, MIB + 512)]);
        here.sh(&format!(
            "qemu-img convert -O {format} disk upload; qemu-img create -q -f {format} large 21M"
        ));
        here.sh("head -c 100M /dev/zero | gzip -1 > bomb");
        let uploader = Uploader::pod(
            &here,
            &format!(
                "UPLOAD_IMAGE_SIZE=20Mi FILESYSTEM_OVERHEAD=0.06 PREALLOCATION={preallocate} PVCLONE_VERIFY=1"
            ),
        );
        for file in ["large", "bomb"] {
            uploader.refuses("upload", file, &[TOO_LARGE]);
            assert_eq!(here.sh("ls -A data"), "");
        }
        uploader.takes("upload-async", "upload");
        assert_eq!(
            here.sh("truncate -s 18M disk; cmp disk data/disk.img; stat -c %a data/disk.img"),
            "660\n"
        );
        assert_eq!(allocated(here.path("data/disk.img")) >= 18 * MIB, preallocate);
        assert_eq!(
            here.sh("cat server.end"),
            format!(r#"{{"preallocationApplied":{preallocate},"message":"Upload Complete"}}"#)
        );
    }
}

#[test]
#[ignore = "needs curl"]
fn the_routes_answer_with_cdis_codes_and_a_form_gives_its_file() {
    for route in ["v1beta1/upload-form", "v1alpha1/upload-form-async"] {
        let here = pods::with_certificates();
        here.image("disk", 8 * MIB, DISK);
        let uploader = Uploader::pod(&here, "");
        let status = |route: &str, options: &str| uploader.request(route, options)[..3].to_owned();
        for (route, options, expected) in [
            ("healthz", "-X PUT", "200"),
            ("v1beta1/upload-async", "-I", "200"),
            ("v1beta1/upload-archive", "-I", "404"),
            ("v1beta1/upload", "", "404"),
            ("v1beta1/uploads", "-d x", "404"),
            ("v1beta1/upload", "-d x --cert server.crt --key server.key", "401"),
            ("v1beta1/upload", "-d short", "500"),
            ("v1beta1/upload-async", "-d x -H 'x-cdi-content-type: blockdevice-clone'", "500"),
            (route, "-F other=@disk", "400"),
            (route, "-d x", "400"),
        ] {
            assert_eq!(status(route, options), expected, "{route} {options}");
        }
        assert_eq!(status(route, "-F before=1 -F file=@disk -F after=2"), "200");
        uploader.server.finish().succeeds();
        here.assert_same("disk", "data/disk.img");
    }
}

#[test]
#[ignore = "needs curl"]
fn tls_follows_the_version_and_ciphers_that_cdi_sets() {
    let here = pods::with_certificates();
    let aes = "ECDHE-ECDSA-AES128-GCM-SHA256";
    let chacha = "ECDHE-ECDSA-CHACHA20-POLY1305";
    for (variables, offered, expected) in [
        (String::new(), aes, "200"),
        ("TLS_MIN_VERSION=VersionTLS13".to_owned(), aes, "000"),
        (format!("TLS_MIN_VERSION=VersionTLS12 TLS_CIPHERS=unknown,{chacha}"), aes, "000"),
        (format!("TLS_MIN_VERSION=VersionTLS10 TLS_CIPHERS=unknown,{chacha}"), chacha, "200"),
        ("TLS_CIPHERS=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256".to_owned(), aes, "200"),
        ("TLS_CIPHERS=TLS_AES_128_GCM_SHA256".to_owned(), aes, "000"),
    ] {
        let uploader = Uploader::pod(&here, &variables);
        assert_eq!(
            &uploader.request("healthz", &format!("--tls-max 1.2 --ciphers {offered}"))[..3],
            expected,
            "{variables}"
        );
        assert_eq!(uploader.request("healthz", "--tlsv1.3"), "200 OK");
    }
}

#[test]
#[ignore = "needs curl"]
fn an_upload_that_breaks_off_or_stalls_makes_way_for_the_next() {
    for stalls in [false, true] {
        let here = Scratch::new();
        here.image("disk", 8 * MIB, DISK);
        let mut uploader = Uploader::serve(&here, "target");
        let script = format!("exec {}v1beta1/upload -X POST -T -", uploader.curl);
        let mut command = Command::new("sh");
        let mut first = command
            .args(["-c", &script])
            .current_dir(here.path(""))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        first.stdin.as_ref().unwrap().write_all(&vec![1; 3 << 20]).unwrap();
        uploader.server.wait_for("receiving an upload");
        uploader.refuses("upload", "disk", &["503"]);
        if !stalls {
            first.kill().unwrap();
        }
        wait_until("the next is taken", || uploader.post("upload", "disk") == "200");
        first.kill().and_then(|()| first.wait()).unwrap();
        assert!(uploader.server.finish().log.contains(if stalls {
            "sent nothing"
        } else {
            "broke off"
        }));
        here.assert_same("disk", "target");
    }
}

#[test]
#[ignore = "needs curl and GNU tar"]
fn archives_in_each_of_gnu_tars_formats_are_extracted_and_replace_older_ones() {
    let here = Scratch::new();
    let mut random = Rng::with_seed(1);
    for sparse_version in ["0.0", "0.1", "1.0"] {
        random_tree(here.path("source"), 150, &mut random);
        // tar does not record hard links between FIFOs.
        here.sh("find source -type p -links +1 -delete");
        here.image(
            &format!("source/{}", "long".repeat(50)),
            9 * MIB,
            &[(KIB, 9), (MIB - 1, 2), (7 * MIB, MIB)],
        );
        here.sh(&format!("tar -czf upload -S --format=posix --sparse-version={sparse_version} --xattrs -C source ."));
        let result =
            Uploader::serve(&here, "target --overwrite --delete").takes("upload-archive", "upload");
        here.assert_same_tree("source", "target");
        assert!(result.contains(here.run("digest source").succeeds().trim()));
        pvclone_rig::change_tree(here.path("source"), &mut random);
    }
    // A name that comes twice takes the later content, and leaves its other names alone.
    here.sh("mkdir twice; cd twice; echo 1 > a; ln a b; tar -cf ../upload a b; rm a; echo 2 > a; tar -rf ../upload a");
    let uploader = Uploader::serve(&here, "target --overwrite");
    uploader.refuses("upload-archive", "upload", &["--delete"]);
    Uploader::serve(&here, "new --ticket pvclone.ticket").takes("upload-archive", "upload");
    assert_eq!(here.sh("cat new/a new/b"), "2\n1\n");
}

#[test]
#[ignore = "needs curl and GNU tar"]
fn no_member_leaves_the_target() {
    let here = Scratch::new();
    here.sh("mkdir outside work; echo mine > outside/file; cd work; echo theirs > file; ln file hard; ln -s ../outside link");
    let before = describe_tree(here.path("outside"));
    let uploader = Uploader::serve(&here, "target");
    for members in [
        "--transform s,^,../outside/, file",
        "--transform s,^,$PWD/outside/, file",
        "--transform s,^file,link/file, link file",
        "--transform s,^file,../outside/file,RSh file hard",
        "--transform s,^file,link/file,RSh link file hard",
    ] {
        here.sh(&format!("tar -Pcf upload -C work {members}"));
        uploader.refuses("upload-archive", "upload", &["could leave the target"]);
        assert_eq!(describe_tree(here.path("outside")), before);
    }
    here.sh("rm -r target; tar -cf upload -C work --transform s,^file,.pvclone-incomplete,RSh file hard");
    uploader.refuses("upload-archive", "upload", &["no earlier member"]);
    here.sh("tar -cf upload --transform s,^,implied/, -C work hard; head -c 1024 upload > cut");
    uploader.refuses("upload-archive", "cut", &["truncated"]);
    uploader.takes("upload-archive", "upload");
    assert_eq!(here.sh("ls -A target target/*"), "target:\nimplied\n\ntarget/implied:\nhard\n");
    assert_eq!(here.sh("stat -c %a target/implied"), here.sh("stat -c %a work"));
}
