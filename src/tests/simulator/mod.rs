//! Seeded clones, updates and imports over a link that cuts and stalls, onto a disk that fails,
//! forgets and folds names.
//!
//! `PVCLONE_TEST_SEEDS=17..18` repeats one seed, though threads interleave differently each time.
//! A seed mostly waits, so a long run should raise `PVCLONE_TEST_THREADS`.

mod disk;
mod folding;
mod names;
mod pages;
mod run;

use std::{collections::BTreeMap, env, ops::Range, panic, thread};

use parking_lot::Mutex;

use self::run::{Run, Shape, Way};
use super::Route;

const OVER_TLS: Way = Way::Clone(Route::Tls);
const DIRECT: Way = Way::Clone(Route::Direct);

/// How often each thing worth testing has happened.
#[derive(Default)]
struct Tally(Mutex<BTreeMap<&'static str, u64>>);

impl Tally {
    fn count(&self, event: &'static str, has_happened: bool) {
        *self.0.lock().entry(event).or_default() += u64::from(has_happened);
    }
}

#[test]
fn no_fault_makes_a_wrong_copy_pass_or_keeps_a_clone_from_resuming() {
    let kinds = [
        (Shape::File, OVER_TLS),
        (Shape::File, DIRECT),
        (Shape::File, Way::Stream),
        (Shape::ImageInDirectory, OVER_TLS),
        (Shape::ImageInDirectory, DIRECT),
        (Shape::Tree, OVER_TLS),
        (Shape::Tree, OVER_TLS),
        (Shape::Tree, DIRECT),
        (Shape::Tree, Way::Stream),
    ];
    let events = ["failed", "failed at close", "lost power", "refused a name", "retried", "reused"];
    simulate(0..400, &kinds, &events);
}

#[test]
#[ignore = "needs root and loop devices"]
fn no_fault_makes_a_wrong_device_pass() {
    let kinds = [OVER_TLS, OVER_TLS, DIRECT, Way::Stream].map(|way| (Shape::Device, way));
    simulate(1000..1120, &kinds, &["failed", "lost power", "retried", "reused"]);
}

/// The default seeds must bring each of the `events` about.
fn simulate(default: Range<u64>, kinds: &[(Shape, Way)], events: &[&str]) {
    let chosen = env::var("PVCLONE_TEST_SEEDS").ok().map(|text| {
        let (first, end) = text.split_once("..").unwrap();
        first.parse().unwrap()..end.parse().unwrap()
    });
    let threads = env::var("PVCLONE_TEST_THREADS").map_or(6, |text| text.parse().unwrap());
    let seeds = Mutex::new(chosen.clone().unwrap_or(default));
    let tally = Tally::default();
    let failed_seeds = Mutex::new(Vec::new());
    let work = || {
        while let Some(seed) = { seeds.lock().next() } {
            let run = panic::AssertUnwindSafe(|| Run::new(seed, kinds, &tally).until_copied());
            if panic::catch_unwind(run).is_err() {
                println!("failed with PVCLONE_TEST_SEEDS={seed}..{}", seed + 1);
                failed_seeds.lock().push(seed);
            }
            tally.count("seeds", true);
        }
    };
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let counts = tally.0.into_inner();
    println!("{counts:?}");
    assert_eq!(failed_seeds.into_inner(), [0_u64; 0]);
    assert!(chosen.is_some() || events.iter().all(|event| counts[event] >= 3), "{counts:?}");
}
