//! Seeded inputs for the unit tests.

use std::{env, ops::Range};

pub(crate) use pvclone_rig::noise;

/// Those that `PVCLONE_TEST_SEEDS` names, if it is set.
pub(crate) fn seeds(default: Range<u64>) -> Range<u64> {
    env::var("PVCLONE_TEST_SEEDS").map_or(default, |text| {
        let (first, end) = text.split_once("..").unwrap();
        first.parse().unwrap()..end.parse().unwrap()
    })
}

/// A valid input, and thousands of copies with a few bytes changed, added or cut.
pub(crate) fn mutations(valid: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(valid.len() as u64);
    (0..5000).map(move |round| {
        let mut bytes = valid.to_vec();
        for _ in 0..round % 4 {
            let at = random.usize(..=bytes.len());
            let byte = [random.u8(..), 0, 0xff, b'/', b'.', b'9'][random.usize(..6)];
            match random.u8(..8) {
                0 => bytes.truncate(at),
                1 => bytes.insert(at, byte),
                2 if at < bytes.len() => drop(bytes.remove(at)),
                _ if at < bytes.len() => bytes[at] = byte,
                _ => {}
            }
        }
        bytes
    })
}
