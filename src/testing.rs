//! Seeded inputs for the unit tests.

pub(crate) use pvclone_rig::noise;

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
