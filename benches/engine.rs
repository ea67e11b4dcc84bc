//! The engine's steps, each beside a plain pass over the same bytes, and a whole clone.

#![allow(missing_docs, clippy::unwrap_used, reason = "a benchmark fails by panicking")]

use std::{fs, hint::black_box, io::Read};

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use pvclone::{
    Checksum, ReceiveOptions, SendOptions,
    internals::{BLOCK_BYTES, Codec, Header, Kind, PAGE_BYTES, Pages, Piece, leaves, unframe},
};
use pvclone_rig::{MIB, noise, sparse_image};

fn zero_detection(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("zero detection");
    group.throughput(Throughput::Bytes(BLOCK_BYTES as u64));
    // Written to, so that its pages are not all the kernel's one page of zeros.
    let mut zeros = noise(0, BLOCK_BYTES);
    black_box(&mut zeros).fill(0);
    let mut late = zeros.clone();
    late.chunks_mut(PAGE_BYTES).for_each(|page| page[PAGE_BYTES - 1] = 1);
    for (name, block) in
        [("zeros", &zeros), ("last byte set", &late), ("noise", &noise(1, BLOCK_BYTES))]
    {
        let all = Pages::covering(0..BLOCK_BYTES);
        group.bench_function(name, |bencher| bencher.iter(|| all.holding_data(black_box(block))));
    }
    group.bench_function("peer: a loop over bytes", |bencher| {
        bencher.iter(|| black_box(&zeros).iter().all(|&byte| byte == 0));
    });
}

fn digest(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("digest");
    group.throughput(Throughput::Bytes(BLOCK_BYTES as u64));
    let block = noise(1, BLOCK_BYTES);
    let mut piece = Piece::at(0, MIB);
    piece.data = piece.mapped;
    for (name, checksum) in [("xxh3", Checksum::Xxh3), ("sha256", Checksum::Sha256)] {
        group.bench_function(name, |bencher| {
            bencher.iter(|| leaves(checksum, &piece, black_box(&block)))
        });
    }
    let mut copy = block.clone();
    group.bench_function("peer: memcpy", |bencher| {
        bencher.iter(|| black_box(&mut copy).copy_from_slice(&block));
    });
}

fn snappy(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("snappy");
    let text = include_bytes!("../Cargo.lock").repeat(50);
    for (name, plain) in [("zeros", vec![0; text.len()]), ("text", text)] {
        let mut framed = Vec::new();
        snap::read::FrameEncoder::new(&plain[..]).read_to_end(&mut framed).unwrap();
        let mut decoded = plain;
        group.throughput(Throughput::Bytes(decoded.len() as u64));
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                let mut stream: Box<dyn Read + Send> = Box::new(&framed[..]);
                unframe(&mut stream);
                stream.read_exact(&mut decoded).unwrap();
            });
        });
        group.bench_function(format!("peer: snap's reader on {name}"), |bencher| {
            bencher.iter(|| snap::read::FrameDecoder::new(&framed[..]).read_exact(&mut decoded));
        });
    }
}

fn framing(criterion: &mut Criterion) {
    let header = Header {
        kind: Kind::Job,
        codec: Codec::Raw,
        message_bytes: 80,
        payload_bytes: BLOCK_BYTES,
    };
    criterion.bench_function("framing/a header, there and back", |bencher| {
        bencher.iter(|| Header::decode(black_box(black_box(&header).encode())).unwrap());
    });
}

fn loopback(criterion: &mut Criterion) {
    const SIZE: u64 = 256 * MIB;
    let mut group = criterion.benchmark_group("loopback");
    group.throughput(Throughput::Bytes(SIZE)).sample_size(10);
    let directory = tempfile::tempdir().unwrap();
    let source = directory.path().join("source");
    let target = directory.path().join("target");
    sparse_image(&source, SIZE, &[(0, SIZE)]);
    let clear = || drop(fs::remove_file(&target));
    let clone = |()| {
        pvclone::copy(&source, &target, &SendOptions::default(), &ReceiveOptions::default())
            .unwrap()
    };
    group.bench_function("pvclone", |bencher| {
        bencher.iter_batched(clear, clone, BatchSize::PerIteration)
    });
    let plain =
        |()| fs::copy(&source, &target).and_then(|_| fs::File::open(&target)?.sync_all()).unwrap();
    group.bench_function("peer: copy and sync", |bencher| {
        bencher.iter_batched(clear, plain, BatchSize::PerIteration)
    });
}

criterion_group!(benches, zero_detection, digest, snappy, framing, loopback);
criterion_main!(benches);
