//! Runs a test once for each of many seeds.
//!
//! `PVCLONE_TEST_SEEDS=17..18` repeats one seed, though threads interleave differently each time.
//! A seed mostly waits, so a long run should raise `PVCLONE_TEST_THREADS`.

use std::{collections::BTreeMap, env, ops::Range, panic, thread};

use parking_lot::Mutex;

use crate::testing::seeds;

/// How often each thing worth testing has happened.
#[derive(Default)]
pub(super) struct Tally(Mutex<BTreeMap<&'static str, u64>>);

impl Tally {
    pub(super) fn count(&self, event: &'static str, has_happened: bool) {
        *self.0.lock().entry(event).or_default() += u64::from(has_happened);
    }
}

/// The default seeds must bring each of the `events` about. Gives how often each has happened.
pub(super) fn for_each_seed(
    default: Range<u64>,
    events: &[&str],
    run: impl Fn(u64, &Tally) + Sync,
) -> BTreeMap<&'static str, u64> {
    let chosen = seeds(default.clone());
    let threads = env::var("PVCLONE_TEST_THREADS").map_or(12, |text| text.parse().unwrap());
    let seeds = Mutex::new(chosen.clone());
    let tally = Tally::default();
    let failed_seeds = Mutex::new(Vec::new());
    let work = || {
        while let Some(seed) = { seeds.lock().next() } {
            let run = panic::AssertUnwindSafe(|| run(seed, &tally));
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
    assert!(chosen != default || events.iter().all(|event| counts[event] >= 3), "{counts:?}");
    counts
}
