//! Seeded cut-overs under a writer, with links that are cut and ends that are restarted.

use std::sync::atomic::AtomicBool;

use fastrand::Rng;
use pvclone_rig::{Device, Relay, Verdict, Writer, random_image, random_tree};

use super::*;
use crate::{
    Direct, Monitor,
    tests::seeds::{Tally, for_each_seed},
};

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Tree,
    File,
    Device,
}

const EVENTS: [&str; 5] = ["cut", "reused", "sender restarted", "server restarted", "undisturbed"];

#[test]
fn every_cut_over_ends_with_an_identical_copy() {
    let shapes = [Shape::Tree, Shape::Tree, Shape::Tree, Shape::File];
    let counts = for_each_seed(0..240, &EVENTS, |seed, tally| run(seed, &shapes, tally));
    // That is always allowed, but as a habit it would hide mistakes of the incremental rounds.
    assert!(counts["compared in full"] * 40 <= counts["seeds"], "{counts:?}");
}

#[test]
#[ignore = "needs root and loop devices"]
fn every_cut_over_onto_a_device_ends_with_an_identical_copy() {
    for_each_seed(1000..1060, &EVENTS, |seed, tally| run(seed, &[Shape::Device], tally));
}

fn run(seed: u64, shapes: &[Shape], tally: &Tally) {
    let mut random = Rng::with_seed(seed);
    let shape = *random.choice(shapes).unwrap();
    let (mut case, devices) = prepare(shape, &mut random);
    let source = case.source.clone();
    let is_stopped = AtomicBool::new(false);
    let summary = thread::scope(|scope| {
        let mut writer = Some(scope.spawn(|| keep_writing(&source, seed, &is_stopped)));
        // Also if the clone fails the test.
        let _stop = StopOnDrop(&is_stopped);
        let mut stop_writer = || {
            is_stopped.store(true, SeqCst);
            writer.take().into_iter().for_each(|writer| writer.join().unwrap());
        };
        let mut restarts = random.u8(..5).saturating_sub(2);
        loop {
            case.sending.shared.monitor = Monitor::default();
            match clone_once(&case, restarts > 0, &mut stop_writer, &mut random, tally) {
                Ok(summary) => break summary,
                Err(error) => assert!(error.is_transient() && restarts > 0, "{error}"),
            }
            restarts -= 1;
            // It may have been finished, with nobody left to say so.
            case.receiving.overwrite |= !is_unfinished(&case.target);
            case.receiving.delete |= !is_unfinished(&case.target);
        }
    });
    tally.count("reused", summary.reused_bytes > 0);
    assert!(summary.consistent && !is_unfinished(&case.target));
    assert_eq!(summary.digest, crate::digest(&case.source, &DigestOptions::default()).ok());
    match shape {
        Shape::Tree => assert_same_tree(&case.source, &case.target),
        Shape::File | Shape::Device => case.assert_copied(),
    }
    drop(devices);
}

fn prepare(shape: Shape, random: &mut Rng) -> (Case, Vec<Device>) {
    let mut case = Case::in_directory(&build_directory());
    let is_update = random.u8(..4) == 0;
    let mut devices = Vec::new();
    for (path, has_content) in [(&mut case.source, true), (&mut case.target, is_update)] {
        match shape {
            Shape::Tree if has_content => random_tree(&*path, 20, random),
            Shape::File if has_content => random_image(&*path, random.u64(..5 * MIB), random),
            Shape::Device => {
                random_image(&*path, 5 * MIB, random);
                devices.push(Device::attach(&*path, ""));
                *path = devices.last().unwrap().path().into();
            }
            _ => {}
        }
    }
    case.receiving.overwrite = is_update || shape == Shape::Device;
    case.receiving.delete = is_update;
    case.receiving.shared.preallocate = random.u8(..6) == 0;
    case.receiving.shared.verify = random.u8(..6) == 0;
    case.sending.shared.direct = random.choice([Direct::Auto, Direct::Never]).unwrap();
    case.sending.streams = random.choice([1, 2, 4]);
    case.sending.cut_over = Some(CutOver::OnRequest);
    (case, devices)
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// In bursts, between which files settle. The last burst comes just before it stops.
fn keep_writing(source: &Path, seed: u64, is_stopped: &AtomicBool) {
    let mut random = Rng::with_seed(seed);
    let mut writer = Writer::new(source, seed);
    loop {
        let is_last = is_stopped.load(SeqCst);
        (0..random.u8(1..8)).for_each(|_| writer.step());
        if is_last {
            return;
        }
        thread::sleep(Duration::from_millis(random.u64(..150)));
    }
}

/// Follows the source for some rounds, and then stops the writer and cuts over. With
/// `kills_sender`, the sender is cancelled at some point of that.
fn clone_once(
    case: &Case,
    kills_sender: bool,
    stop_writer: &mut dyn FnMut(),
    random: &mut Rng,
    tally: &Tally,
) -> Result<Summary> {
    let monitor = &case.sending.shared.monitor;
    let mut link = (random.u8(..3) > 0).then(|| FaultyLink::new(case, random));
    let to = link.as_ref().map(|link| (Ticket::read(&link.ticket).unwrap(), link.relay.address));
    let rounds = random.u64(2..6);
    let mut kill_in = kills_sender.then(|| random.u64(1..=rounds + 1));
    let mut restart_in =
        (link.is_some() && random.u8(..3) == 0).then(|| random.u64(1..=rounds + 1));
    tally.count("undisturbed", kill_in.is_none() && restart_in.is_none());
    let outcome = thread::scope(|scope| {
        let clone = scope.spawn(|| match &to {
            Some((ticket, address)) => case.send(ticket, *address),
            None => case.copy(Route::Direct),
        });
        while !clone.is_finished() {
            thread::sleep(Duration::from_millis(random.u64(..20)));
            let round = monitor.progress().round;
            if kill_in.take_if(|due| round >= *due).is_some() {
                tally.count("sender restarted", true);
                monitor.cancel();
            }
            if let Some(link) =
                link.as_mut().filter(|_| restart_in.take_if(|due| round >= *due).is_some())
            {
                tally.count("server restarted", true);
                link.restart_server(case);
            }
            if round >= rounds {
                stop_writer();
                monitor.cut_over();
            }
        }
        clone.join().unwrap()
    });
    tally.count("cut", monitor.progress().failures > 0);
    tally.count("compared in full", link.is_none() && rounds_made_again(case) > 0);
    outcome
}

/// A server behind a relay that cuts up to three times.
struct FaultyLink {
    server: Option<Server>,
    ticket: PathBuf,
    relay: Relay,
}

impl FaultyLink {
    fn new(case: &Case, random: &mut Rng) -> Self {
        let ticket = case.directory.path().join("ticket");
        let server = Self::serve(case, &ticket, (Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let cuts: Vec<u64> = (0..random.u8(..6)).map(|_| random.u64(..150)).collect();
        let reads = AtomicU64::new(0);
        let relay = Relay::start(server.address(), move |_| {
            match cuts.contains(&reads.fetch_add(1, SeqCst)) {
                true => Verdict::Cut,
                false => Verdict::Pass,
            }
        });
        Self { server: Some(server), ticket, relay }
    }

    fn restart_server(&mut self, case: &Case) {
        let address = self.server.take().unwrap().address();
        // Another seed's connection may have the port for a moment.
        wait_until("the port is free", || {
            self.server = Self::serve(case, &self.ticket, address).ok();
            self.server.is_some()
        });
    }

    fn serve(case: &Case, ticket: &Path, listen: SocketAddr) -> Result<Server> {
        let mut options = case.receiving.clone();
        options.shared.monitor = Monitor::default();
        Server::with_ticket(&case.target, Some(listen), None, ticket, &options)
    }
}
