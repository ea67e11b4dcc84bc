//! Clones in CDI's format. GNU tar, curl and another Snappy library stand in for CDI's ends.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, mpsc},
    thread,
};

use fastrand::Rng;
use pvclone_rig::{KIB, MIB, allocated, random_tree};
use rustls::{
    ServerConfig, ServerConnection, StreamOwned,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::{
    harness::{BINARY, Outcome, Scratch},
    pods,
    uploads::Uploader,
};

const GIB: u64 = 1 << 30;

/// Runs our cloner against a server that gives these answers to POSTs in turn, and 404 to the rest.
/// Gives the content type of each POST whose body was complete, and leaves the last in `payload`.
fn clone_to_stand_in(
    here: &Scratch,
    variables: &str,
    answers: &'static [&str],
) -> (Outcome, Vec<String>) {
    let chain = vec![CertificateDer::from_pem_file(here.path("server.crt")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(here.path("server.key")).unwrap();
    let config = Arc::new(
        ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap(),
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let payload = here.path("payload");
    let (seen, kinds) = mpsc::channel();
    let address = listener.local_addr().unwrap();
    let mut answers = answers.iter().peekable();
    thread::spawn(move || {
        while answers.peek().is_some() {
            let tls = ServerConnection::new(Arc::clone(&config)).unwrap();
            let mut stream = BufReader::new(StreamOwned::new(tls, listener.accept().unwrap().0));
            let head: Vec<_> = (&mut stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let mut answer = "404";
            if head.first().is_some_and(|line| line.starts_with("POST /v1beta1/upload ")) {
                let Some(body) = read_chunks(&mut stream) else { return };
                io::copy(
                    &mut snap::read::FrameDecoder::new(&body[..]),
                    &mut File::create(&payload).unwrap(),
                )
                .unwrap();
                seen.send(
                    head.iter()
                        .find_map(|line| line.strip_prefix("x-cdi-content-type: "))
                        .unwrap()
                        .to_owned(),
                )
                .unwrap();
                answer = answers.next().unwrap();
            }
            let (status, reason) = answer.split_at(3);
            write!(
                stream.get_mut(),
                "HTTP/1.1 {status} \r\nContent-Length: {}\r\n\r\n{reason}",
                reason.len()
            )
            .ok();
        }
    });
    (pods::cloner(here, address, variables), kinds.try_iter().collect())
}

fn read_chunks(stream: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let length = u64::from_str_radix(&stream.lines().next()?.ok()?, 16).ok()?;
        stream.take(length).read_to_end(&mut body).ok()?;
        stream.read_exact(&mut [0; 2]).ok()?;
        if length == 0 {
            return Some(body);
        }
    }
}

/// Turns the file `payload` into a request's body, and gives curl's arguments for it.
fn framed(here: &Scratch, kind: &str) -> String {
    let mut encoder = snap::read::FrameEncoder::new(File::open(here.path("payload")).unwrap());
    io::copy(&mut encoder, &mut File::create(here.path("body")).unwrap()).unwrap();
    format!("- -H 'x-cdi-content-type: {kind}-clone' < body")
}

#[test]
fn our_cloner_sends_every_byte_of_a_device_and_starts_over_after_a_transient_failure() {
    let here = pods::with_certificates();
    here.image("source", 20 * MIB + 512, &[(4 * KIB, 3 * MIB), (9 * MIB + 1, 5)]);
    let (cloner, kinds) = clone_to_stand_in(&here, "VOLUME_MODE=block", &["503", "200"]);
    assert!(cloner.log.contains("CDI's format") && kinds == ["blockdevice-clone"; 2]);
    assert_eq!(cloner.json()["digest"], here.json("digest source")["digest"]);
    here.assert_same("source", "payload");
    assert_eq!(here.sh("cat cloner.end"), "Clone Complete");
    clone_to_stand_in(&here, "VOLUME_MODE=block", &["400the disk is full"])
        .0
        .fails(1, &["the disk is full"]);
    assert!(here.sh("cat cloner.end").starts_with("no space left on device"));
}

#[test]
#[ignore = "needs GNU tar"]
fn gnu_tar_extracts_our_cloners_archive_with_the_image_first() {
    for (seed, preallocate) in (0..6).zip([false, true].into_iter().cycle()) {
        let here = pods::with_certificates();
        random_tree(here.path("source/tree"), 100, &mut Rng::with_seed(seed));
        here.sh("cd source; find . -exec setfattr -hx user.tag {} + 2>/dev/null || true; touch ./--exclude=tree a-disk.img");
        here.sh("cd source; mkdir lost+found; ln -s $(printf 'far%.0s' $(seq 50)) $(printf 'long%.0s' $(seq 50))");
        let scattered: Vec<_> = (0..100).map(|n| (n * 200 * KIB, n)).collect();
        here.image("source/disk.img", 30 * MIB + seed, &scattered);
        here.image("source/holes", 2 * MIB, &[]);
        let variables = format!("VOLUME_MODE=filesystem PREALLOCATION={preallocate}");
        let (cloner, kinds) = clone_to_stand_in(&here, &variables, &["200"]);
        assert!(cloner.json()["preallocated"] == preallocate && kinds == ["filesystem-clone"]);
        assert_eq!(here.sh("tar -tf payload | sed -n '1p; /^lost/p'"), "disk.img\n");
        here.sh("tar -pxf payload -C data; touch -r source data");
        here.assert_same_tree("source", "data");
        assert_eq!(allocated(here.path("data/disk.img")) >= 30 * MIB, preallocate);
    }
}

#[test]
#[ignore = "needs curl and GNU tar"]
fn offsets_beyond_8_gibibytes_pass_in_both_directions() {
    let here = pods::with_certificates();
    here.image("source/disk.img", 100 * GIB, &[(0, 5), (9 * GIB, MIB), (99 * GIB + 1, 5)]);
    let digest = here.json("digest source")["digest"].take();
    clone_to_stand_in(&here, "VOLUME_MODE=filesystem", &["200"]).0.succeeds();
    here.sh("mkdir theirs; tar -xf payload -C theirs; tar -cSf payload -C source disk.img");
    Uploader::pod(&here, "").takes("upload", &framed(&here, "filesystem"));
    assert!(
        here.json("digest theirs")["digest"] == digest
            && here.json("digest data")["digest"] == digest
    );
}

#[test]
fn a_source_that_fails_never_gives_cdi_a_complete_request() {
    for name in ["file", "disk.img"] {
        let here = pods::with_certificates();
        here.sh(&format!("mkdir source; touch source/{name}; chown 5 source/{name} || true"));
        let (cloner, kinds) =
            clone_to_stand_in(&here, "VOLUME_MODE=filesystem PVCLONE_METADATA=strict", &["200"]);
        cloner.fails(1, &["cannot keep the owner", name]);
        assert!(kinds.is_empty());
    }
}

#[test]
#[ignore = "needs root, loop devices, curl and GNU tar"]
fn our_server_takes_cdis_clones_in_all_four_pairings() {
    for preallocate in [false, true] {
        for (kind, destination) in ["blockdevice", "filesystem"]
            .into_iter()
            .flat_map(|kind| [(kind, "data/disk.img"), (kind, "device")])
        {
            let here = pods::with_certificates();
            let _device = here.device("device", 16 * MIB, &[(0, 16 * MIB)], "");
            here.image("source/disk.img", 16 * MIB, &[(MIB + 5, 2 * MIB)]);
            here.sh("echo decoy > source/a-disk.img; echo left by a crash > data/disk.img");
            let sparse = if preallocate { "" } else { "-S" };
            here.sh(&match kind {
                "filesystem" => format!("tar -cf payload {sparse} -C source a-disk.img disk.img"),
                _ => "cp source/disk.img payload".to_owned(),
            });
            let uploader = Uploader::pod(
                &here,
                &format!(
                    "DESTINATION={destination} PREALLOCATION={preallocate} UPLOAD_IMAGE_SIZE=1Gi"
                ),
            );
            uploader.takes("upload", &framed(&here, kind));
            here.assert_same("source/disk.img", destination);
            let file = if destination == "device" { "device.backing" } else { destination };
            assert_eq!(allocated(here.path(file)) >= 16 * MIB, preallocate, "{kind} {destination}");
            assert_eq!(
                here.sh("cat server.end"),
                format!(r#"{{"preallocationApplied":{preallocate},"message":"Clone Complete"}}"#)
            );
        }
    }
}

#[test]
#[ignore = "needs root, loop devices, curl and GNU tar"]
fn an_empty_cut_or_corrupt_clone_and_a_wrong_disk_are_failures() {
    let here = pods::with_certificates();
    let _device = here.device("device", MIB, &[], "");
    let uploader = Uploader::pod(&here, "DESTINATION=device");
    here.sh("mkdir -p a b/disk.img; seq 999 > a/disk.img; seq 9 > a/backup-disk.img");
    for (make, kind, words) in [
        (": > payload", "blockdevice", "only 0 bytes"),
        ("truncate -s 1025K payload", "blockdevice", "400"),
        ("tar -cf payload -C a backup-disk.img", "filesystem", "no disk image found"),
        ("tar -cf payload -C b disk.img", "filesystem", "no disk image found"),
        ("tar -cf payload -C a disk.img; truncate -s 4608 payload", "filesystem", "truncated"),
    ] {
        here.sh(make);
        uploader.refuses("upload", &framed(&here, kind), &[words]);
    }
    let arguments = framed(&here, "blockdevice");
    let mut body = fs::read(here.path("body")).unwrap();
    body[14] ^= 1;
    fs::write(here.path("body"), body).unwrap();
    uploader.refuses("upload", &arguments, &["500", "checksum is wrong"]);
}

#[test]
#[ignore = "needs root, and CDI_BIN naming a directory with CDI's cdi-cloner and cdi-uploadserver"]
fn upstream_binaries_clone_with_ours_in_both_directions() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/upstream/run");
    let directory = std::env::var("CDI_BIN").unwrap();
    assert_eq!(
        pvclone_rig::sh(&format!("{script} {BINARY} {directory}")).matches("ok: ").count(),
        18
    );
}
