//! Seeded clones over a link that cuts and stalls, onto a disk that fails and forgets.
//!
//! `PVCLONE_TEST_SEEDS=17..18` repeats one seed. Threads interleave differently each time.

use std::{fs, ops::Range, panic, thread};

use fastrand::Rng;
use parking_lot::Mutex;
use pvclone_rig::{
    Device, Relay, Verdict, assert_same_tree, change_tree, random_image, random_tree,
};

use super::{
    forgetful::{Fault, Forgetful},
    *,
};
use crate::{Compression, DigestOptions, Direct, options::Environment};

const SILENCE: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    File,
    ImageInDirectory,
    Tree,
    Device,
}

#[derive(Default)]
struct Tally {
    failed: AtomicU64,
    retried: AtomicU64,
    reused: AtomicU64,
}

#[test]
fn no_fault_makes_a_wrong_copy_pass_or_keeps_a_clone_from_resuming() {
    run(0..240, &[Shape::File, Shape::ImageInDirectory, Shape::Tree, Shape::Tree]);
}

#[test]
#[ignore = "needs root and loop devices"]
fn no_fault_makes_a_wrong_device_pass() {
    run(1000..1120, &[Shape::Device]);
}

fn run(default: Range<u64>, shapes: &[Shape]) {
    let chosen = std::env::var("PVCLONE_TEST_SEEDS").ok().map(|text| {
        let (first, end) = text.split_once("..").unwrap();
        first.parse().unwrap()..end.parse().unwrap()
    });
    let seeds = Mutex::new(chosen.clone().unwrap_or(default));
    let tally = Tally::default();
    let work = || {
        while let Some(seed) = { seeds.lock().next() } {
            let outcome = panic::catch_unwind(|| Run::new(seed, shapes).until_copied(&tally));
            assert!(outcome.is_ok(), "failed with PVCLONE_TEST_SEEDS={seed}..{}", seed + 1);
        }
    };
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
    let counts = [tally.failed, tally.retried, tally.reused].map(AtomicU64::into_inner);
    println!("failed, retried and reused: {counts:?}");
    assert!(chosen.is_some() || counts.iter().all(|&count| count >= 10), "{counts:?}");
}

struct Run {
    shape: Shape,
    random: Rng,
    disk: Arc<Forgetful>,
    size: u64,
    _device: Option<Device>,
    case: Case,
}

impl Run {
    fn new(seed: u64, shapes: &[Shape]) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut case = Case::new();
        let shape = *random.choice(shapes).unwrap();
        let size = random.u64(1..6 * MIB);
        let mut device = None;
        match shape {
            Shape::Tree => random_tree(&case.source, 25, &mut random),
            _ => random_image(&case.source, size, &mut random),
        }
        let older = random.bool();
        match shape {
            Shape::File if older => random_image(&case.target, random.u64(..6 * MIB), &mut random),
            Shape::Tree if older => random_tree(&case.target, 25, &mut random),
            Shape::ImageInDirectory => fs::create_dir(&case.target).unwrap(),
            Shape::Device => {
                let data = if older { &[(0, 6 * MIB)][..] } else { &[] };
                sparse_image(&case.target, 6 * MIB, data);
                let options = if random.bool() { "--sector-size 4096" } else { "" };
                case.target = device.insert(Device::attach(&case.target, options)).path().into();
                case.receiving.target_is_zero = !older;
            }
            _ => {}
        }
        case.receiving.overwrite = older;
        case.receiving.delete = older;
        case.receiving.shared.preallocate = random.u8(..4) == 0;
        case.receiving.shared.verify = random.u8(..4) == 0;
        case.receiving.shared.direct = random.choice([Direct::Auto, Direct::Never]).unwrap();
        case.sending.streams = Some(random.usize(1..5));
        let compressions = [Compression::Auto, Compression::Lz4, Compression::Zstd(1)];
        case.sending.compression = random.choice(compressions).unwrap();
        let disk = Arc::new(Forgetful::new(seed));
        case.receiving.shared.environment.disk = disk.clone();
        Self { shape, random, disk, size, _device: device, case }
    }

    fn until_copied(mut self, tally: &Tally) {
        let summary = (0..3).find_map(|_| self.with_faults(tally)).unwrap_or_else(|| {
            self.disk.plan(None);
            self.case.sending.shared.environment = Environment::default();
            self.case.set_silence(Environment::default().silence);
            self.case.copy().unwrap()
        });
        tally.retried.fetch_add(summary.retries.min(1), SeqCst);
        tally.reused.fetch_add(summary.reused_bytes.min(1), SeqCst);
        self.disk.lose_power(0);
        let Case { source, target, .. } = &self.case;
        match self.shape {
            Shape::File => assert_same(source, target),
            Shape::ImageInDirectory => assert_same(source, target.join("disk.img")),
            Shape::Tree => assert_same_tree(source, target),
            Shape::Device => {
                assert!(fs::read(target).unwrap().starts_with(&fs::read(source).unwrap()))
            }
        }
        assert_eq!(
            summary.digest.unwrap(),
            crate::digest(source, &DigestOptions::default()).unwrap()
        );
    }

    /// None if the clone reported a failure.
    fn with_faults(&mut self, tally: &Tally) -> Option<Summary> {
        let random = &mut self.random;
        let case = &mut self.case;
        let errno = random.choice([Errno::IO, Errno::NOSPC]).unwrap();
        let at_call = random.u64(1..if self.shape == Shape::Tree { 90 } else { 25 });
        self.disk.plan((random.u8(..3) > 0).then(|| Fault {
            at_call,
            errno,
            permanent: random.bool(),
        }));
        let good_reads = if random.u8(..8) == 0 { random.u64(..10) } else { u64::MAX };
        refuse(&mut case.sending.shared, good_reads, Errno::IO, |call| {
            matches!(call, Call::Read(..))
        });
        case.set_silence(SILENCE);
        case.sending.retry_for = Some(Duration::from_millis(random.u64(..3) * 500));
        let before = crate::digest(&case.target, &DigestOptions::default()).ok();
        let (server, ticket) = case.serve();
        let relay = Relay::start(server.address(), bad_link(random.u64(..)));
        let outcome = case.send(&ticket, relay.address);
        drop(server);
        if let Ok(summary) = outcome {
            return Some(summary);
        }
        tally.failed.fetch_add(1, SeqCst);
        if random.bool() {
            self.disk.lose_power(random.u8(..100));
        }
        self.after_failure(before);
        None
    }

    fn after_failure(&mut self, before: Option<crate::Digest>) {
        let random = &mut self.random;
        let case = &mut self.case;
        let digest = |path| crate::digest(path, &DigestOptions::default()).ok();
        let unmarked = digest(&case.target);
        let is_empty = fs::read_dir(&case.target).is_ok_and(|mut names| names.next().is_none());
        if self.shape == Shape::Device {
            case.receiving.overwrite = true;
        } else if unmarked.is_some() && unmarked != before && !is_empty {
            assert_eq!(unmarked, digest(&case.source), "an unfinished copy has no marker");
            // Only the answer was lost.
            case.receiving.overwrite = true;
            case.receiving.delete = true;
        }
        match self.shape {
            _ if random.bool() => {}
            Shape::Tree => change_tree(&case.source, random),
            _ => {
                // Holes then appear where the earlier attempt wrote data.
                if random.bool() {
                    fs::remove_file(&case.source).unwrap();
                }
                random_image(&case.source, self.size, random);
            }
        }
    }
}

/// Up to three mishaps, each on one of the first reads that pass.
fn bad_link(seed: u64) -> impl Fn(u64) -> Verdict {
    let mut random = Rng::with_seed(seed);
    let mishaps: Vec<_> = (0..random.u8(..4))
        .map(|_| {
            let stall = Verdict::Stall(SILENCE.mul_f32(random.f32() * 1.5));
            (random.u64(..70), random.choice([Verdict::Cut, Verdict::Cut, stall]).unwrap())
        })
        .collect();
    let reads = AtomicU64::new(0);
    move |_| {
        let read = reads.fetch_add(1, SeqCst);
        mishaps.iter().find(|(at, _)| *at == read).map_or(Verdict::Pass, |(_, verdict)| *verdict)
    }
}
