//! One seed: up to three runs with faults, and then one without.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::{FileTypeExt, MetadataExt},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use fastrand::Rng;
use pvclone_rig::{
    Device, KIB, MIB, Relay, Verdict, assert_same, assert_same_tree, change_tree, list_tree,
    random_image, random_tree, sparse_image, wait_until,
};
use rustix::io::Errno;

use super::{
    Tally,
    disk::{Fault, FaultKind, Quirks, SimulatedDisk},
    folding::{add_twin, has_twins, respell},
};
use crate::{
    Compression, Digest, DigestOptions, Direct, Error, ErrorKind, Result, Summary,
    ingest::{Content, Delivery, Encoding, Incoming, Payload, write_stream},
    options::Environment,
    tests::{Case, Route, refuse},
    volume::{disk::Call, marker::is_unfinished},
};

const SILENCE: Duration = Duration::from_millis(400);
const LARGEST_IMAGE: u64 = 6 * MIB;
/// Most volumes are small, so that more faults fall on the steps that open and finish a target.
const IMAGE_BYTES: [u64; 4] = [64 * KIB, 64 * KIB, 2 * MIB, LARGEST_IMAGE];
const TREE_ENTRIES: [usize; 4] = [3, 6, 9, 24];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    File,
    ImageInDirectory,
    Tree,
    Device,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Way {
    Clone(Route),
    /// As an upload or a download comes: a raw image, or a tar archive.
    Stream,
}

pub(super) struct Run<'a> {
    shape: Shape,
    way: Way,
    quirks: Quirks,
    random: Rng,
    disk: Arc<SimulatedDisk>,
    tally: &'a Tally,
    size: u64,
    /// Roughly how many calls to the disk one run makes.
    expected_calls: u64,
    has_met_full_disk: bool,
    /// What the target held before each run so far.
    earlier: Vec<Seen>,
    _device: Option<Device>,
    case: Case,
}

/// What a reader would find in a target.
#[derive(PartialEq)]
enum Seen {
    /// It is missing, empty or marked as unfinished.
    NoCopy,
    Volume(Digest),
    /// What follows the first MiB, over which the marker is written.
    Device(Vec<u8>),
}

impl<'a> Run<'a> {
    pub(super) fn new(seed: u64, kinds: &[(Shape, Way)], tally: &'a Tally) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut case = Case::new();
        let (shape, way) = *random.choice(kinds).unwrap();
        let folds_case = shape == Shape::Tree && random.u8(..3) == 0;
        let quirks = Quirks { ignores_syncfs: random.bool(), folds_case };
        let largest = random.choice(IMAGE_BYTES).unwrap();
        let entries = random.choice(TREE_ENTRIES).unwrap();
        let expected_calls = if shape == Shape::Tree { 25 + 6 * entries as u64 } else { 25 };
        let size = random.u64(1..largest);
        match shape {
            Shape::Tree => random_tree(&case.source, entries, &mut random),
            _ => random_image(&case.source, size, &mut random),
        }
        if folds_case && random.u8(..3) == 0 {
            add_twin(&case.source, &mut random);
        }
        let top = case.directory.path().join("volume");
        fs::create_dir(&top).unwrap();
        case.target = top.join("target");
        let is_update = random.bool();
        let mut device = None;
        match shape {
            Shape::File if is_update => {
                random_image(&case.target, random.u64(..largest), &mut random);
            }
            Shape::Tree if is_update => {
                random_tree(&case.target, entries, &mut random);
                if folds_case {
                    respell(&case.target, &mut random);
                }
            }
            Shape::ImageInDirectory => fs::create_dir(&case.target).unwrap(),
            Shape::Device => {
                let data = if is_update { &[(0, LARGEST_IMAGE)][..] } else { &[] };
                sparse_image(&case.target, LARGEST_IMAGE, data);
                let options = if random.bool() { "--sector-size 4096" } else { "" };
                case.target = device.insert(Device::attach(&case.target, options)).path().into();
                case.receiving.target_is_zero = !is_update;
            }
            _ => {}
        }
        case.receiving.overwrite = is_update;
        case.receiving.delete = is_update;
        case.receiving.shared.preallocate = random.u8(..4) == 0;
        case.receiving.shared.verify = random.u8(..4) == 0;
        case.receiving.shared.direct = random.choice([Direct::Auto, Direct::Never]).unwrap();
        case.sending.streams = random.choice([1, 1, 2, 4]);
        let compressions = [Compression::Auto, Compression::Lz4, Compression::Zstd(1)];
        case.sending.compression = random.choice(compressions).unwrap();
        let disk = Arc::new(SimulatedDisk::new(device.is_none().then_some(&top), quirks, seed));
        case.receiving.shared.environment.disk = disk.clone();
        Self {
            shape,
            way,
            quirks,
            random,
            disk,
            tally,
            size,
            expected_calls,
            has_met_full_disk: false,
            earlier: Vec::new(),
            _device: device,
            case,
        }
    }

    pub(super) fn until_copied(mut self) {
        let outcome = (0..3).find_map(|_| self.with_faults());
        let outcome = outcome.map_or_else(|| self.without_faults(), Ok);
        self.tally.count("failed at close", self.disk.has_failed_at_close());
        self.tally.count("refused a name", outcome.is_err());
        let summary = match outcome {
            Ok(summary) => summary,
            Err(error) => {
                // An archive cannot tell beforehand that an entry of the target is extra.
                let may_meet_old_name = self.quirks.folds_case && self.way == Way::Stream;
                assert!(may_meet_old_name || has_twins(&self.case.source), "{error}");
                assert_eq!(error.kind(), ErrorKind::Refused, "{error}");
                return assert!(error.to_string().contains("volume/target/"), "{error}");
            }
        };
        self.tally.count("retried", summary.retries > 0);
        self.tally.count("reused", summary.reused_bytes > 0);
        self.disk.lose_power(0);
        self.assert_whole();
        assert!(!is_unfinished(&self.case.target));
        let source = crate::digest(&self.case.source, &DigestOptions::default()).unwrap();
        assert_eq!(summary.digest, Some(source));
    }

    fn assert_whole(&self) {
        let Case { source, target, .. } = &self.case;
        match self.shape {
            Shape::File => assert_same(source, target),
            Shape::ImageInDirectory => assert_same(source, target.join("disk.img")),
            Shape::Tree => assert_same_tree(source, target),
            Shape::Device => assert!(self.device_has_source()),
        }
    }

    fn device_has_source(&self) -> bool {
        fs::read(&self.case.target).unwrap().starts_with(&fs::read(&self.case.source).unwrap())
    }

    fn without_faults(&mut self) -> Result<Summary> {
        self.disk.plan(None);
        self.case.sending.shared.environment = Environment::default();
        self.case.set_silence(Environment::default().silence);
        self.case.sending.retry_for = None;
        let outcome = self.when_target_is_free();
        // On a full disk the marker does without its record of what the clone has created.
        let asks_for_delete = |error: &Error| error.to_string().contains("add --delete");
        if self.has_met_full_disk && outcome.as_ref().is_err_and(asks_for_delete) {
            self.case.receiving.overwrite = true;
            self.case.receiving.delete = true;
            return self.when_target_is_free();
        }
        outcome
    }

    /// Between fork and exec, another seed's `tar` holds the lock of our last run.
    fn when_target_is_free(&mut self) -> Result<Summary> {
        let mut outcome = None;
        wait_until("the target is free", || {
            let outcome = outcome.insert(match self.way {
                Way::Clone(route) => self.case.copy(route),
                Way::Stream => self.stream(false),
            });
            outcome.as_ref().err().is_none_or(|error| error.kind() != ErrorKind::Busy)
        });
        outcome.unwrap()
    }

    /// None if the run reported a failure.
    fn with_faults(&mut self) -> Option<Summary> {
        let random = &mut self.random;
        let mut kinds = vec![FaultKind::Once, FaultKind::FromThenOn];
        // A local filesystem reports no failure at `close`.
        kinds.extend(self.quirks.ignores_syncfs.then_some(FaultKind::AtClose));
        let fault = Fault {
            at_call: random.u64(1..self.expected_calls),
            errno: random.choice([Errno::IO, Errno::NOSPC]).unwrap(),
            kind: random.choice(kinds).unwrap(),
        };
        self.disk.plan((random.u8(..4) > 0).then_some(fault));
        self.has_met_full_disk |= fault.errno == Errno::NOSPC;
        let source_fails = random.u8(..8) == 0;
        self.earlier.push(self.see());
        let outcome = match self.way {
            Way::Clone(route) => self.clone_with_faults(route, source_fails),
            Way::Stream => self.stream(source_fails),
        };
        self.tally.count("failed", outcome.is_err());
        if outcome.is_err() {
            self.after_failure();
        }
        outcome.ok()
    }

    fn clone_with_faults(&mut self, route: Route, source_fails: bool) -> Result<Summary> {
        let Self { random, case, .. } = self;
        let good_reads = if source_fails { random.u64(..10) } else { u64::MAX };
        refuse(&mut case.sending.shared, good_reads, Errno::IO, |call| {
            matches!(call, Call::Read(..))
        });
        case.set_silence(SILENCE);
        case.sending.retry_for = Some(Duration::from_millis(random.u64(..3) * 500));
        if route == Route::Direct {
            return case.copy(route);
        }
        let (server, ticket) = case.serve();
        let relay = Relay::start(server.address(), bad_link(random.u64(..)));
        case.send(&ticket, relay.address)
    }

    fn stream(&mut self, breaks: bool) -> Result<Summary> {
        let Case { source, target, receiving, .. } = &self.case;
        let (content, bytes) = match self.shape {
            Shape::Tree => {
                // GNU tar would store each name of such a FIFO as one of its own.
                for path in list_tree(source) {
                    let found = path.symlink_metadata().unwrap();
                    if found.file_type().is_fifo() && found.nlink() > 1 {
                        fs::remove_file(path).unwrap();
                    }
                }
                let options = ["--format=posix", "--xattrs", "--sparse", "-cf-", "."];
                let tar = Command::new("tar").current_dir(source).args(options).output().unwrap();
                assert!(tar.status.success(), "{tar:?}");
                (Content::ClonedDirectory, tar.stdout)
            }
            _ => (Content::ClonedDevice, fs::read(source).unwrap()),
        };
        let stream: Box<dyn Read + Send> = match breaks {
            true => Box::new(bytes[..self.random.usize(..=bytes.len())].chain(Broken)),
            false => Box::new(&bytes[..]),
        };
        let encoding = Encoding::Known(|_| ());
        let payload = Payload { stream, length: None, encoding, random_access: None };
        let incoming = Incoming { delivery: Delivery::One(payload), content, member: None };
        write_stream(incoming, target, receiving, &|| ())
    }

    fn see(&self) -> Seen {
        let target = &self.case.target;
        let is_empty = fs::read_dir(target).is_ok_and(|mut names| names.next().is_none());
        if is_unfinished(target) || !target.exists() || is_empty {
            Seen::NoCopy
        } else if self.shape == Shape::Device {
            Seen::Device(fs::read(target).unwrap().split_off(MIB.try_into().unwrap()))
        } else {
            Seen::Volume(crate::digest(target, &DigestOptions::default()).unwrap())
        }
    }

    /// A target without a marker must be as it was, or else whole. A power cut can also take back a
    /// marker that an earlier run failed to sync, before that run had written anything.
    fn after_failure(&mut self) {
        let loses_power = self.random.bool();
        self.tally.count("lost power", loses_power);
        if loses_power {
            self.disk.lose_power(self.random.u8(..100));
        }
        let after = self.see();
        let is_whole_device = self.shape == Shape::Device && self.device_has_source();
        if is_whole_device || (after != Seen::NoCopy && !self.earlier.contains(&after)) {
            // Taking the marker off changes the root's time, so that alone is set afterwards.
            if self.shape == Shape::Tree {
                let time = self.case.source.metadata().unwrap().modified().unwrap();
                File::open(&self.case.target).unwrap().set_modified(time).unwrap();
            }
            self.assert_whole();
            self.case.receiving.overwrite = true;
            self.case.receiving.delete = true;
        }
        let Self { random, case, .. } = self;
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

/// The end of a stream whose connection is lost.
struct Broken;

impl Read for Broken {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::ErrorKind::ConnectionReset.into())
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
