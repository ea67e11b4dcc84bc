//! Seeded clones, updates and imports over a link that cuts and stalls, onto a disk that fails,
//! forgets and folds names.

mod disk;
mod folding;
mod names;
mod pages;
mod run;

use std::ops::Range;

use self::run::{Run, Shape, Way};
use super::{
    Route,
    seeds::{Tally, for_each_seed},
};

const OVER_TLS: Way = Way::Clone(Route::Tls);
const DIRECT: Way = Way::Clone(Route::Direct);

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

fn simulate(seeds: Range<u64>, kinds: &[(Shape, Way)], events: &[&str]) {
    for_each_seed(seeds, events, |seed, tally| Run::new(seed, kinds, tally).until_copied());
}
