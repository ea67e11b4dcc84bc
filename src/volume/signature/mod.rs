//! Recognises what a device holds by its signatures: a filesystem, a partition table and the like.
//!
//! One table serves both the guard against overwriting a target and `--skip-free`. It covers all
//! that `blkid -p` recognises. It asks less of a signature than blkid does, because a superblock
//! with a bad checksum still marks data that someone may want.

mod checks;
pub(crate) mod fields;
mod formats;
mod mark;
mod sample;
#[cfg(test)]
mod tests;

pub(super) use self::{
    mark::Kind,
    sample::{Sample, Signature},
};
use super::handle::Handle;
use crate::error;

/// What a device of `size` bytes holds, in words, if it is something known.
pub(crate) fn recognise(device: &Handle, size: u64) -> error::Result<Option<&'static str>> {
    recognise_with(size, |offset, length| {
        let mut bytes = vec![0; fields::index(length)];
        device.read_unaligned(&mut bytes, offset).map(|()| bytes)
    })
}

/// The same from only the first bytes of a volume, which misses the signatures that lie past them.
pub(crate) fn recognise_in_head(head: &[u8]) -> Option<&'static str> {
    most_telling(&Sample::of_head(head))
}

/// The short names of all that the first bytes of a volume prove it to hold.
pub(crate) fn names_in_head(head: &[u8]) -> Vec<&'static str> {
    let found = Sample::of_head(head).signatures().into_iter();
    found.filter(|found| found.is_conclusive).map(|found| found.format.name).collect()
}

/// What a signature at or after `from` says that a device of `size` bytes holds, in words.
pub(crate) fn recognise_beyond(
    device: &Handle,
    size: u64,
    from: u64,
) -> error::Result<Option<&'static str>> {
    let read = |offset: u64, length: u64| {
        let mut bytes = vec![0; fields::index(length)];
        let is_wanted = offset + length > from;
        if is_wanted { device.read_unaligned(&mut bytes, offset) } else { Ok(()) }.map(|()| bytes)
    };
    let mut sample = Sample::read_head(size, read)?;
    sample.read_rest(read)?;
    let beyond = sample.signatures().into_iter().find(|found| found.offset >= from);
    Ok(beyond.map(|found| found.format.words))
}

fn recognise_with<E>(
    size: u64,
    mut read: impl FnMut(u64, u64) -> Result<Vec<u8>, E>,
) -> Result<Option<&'static str>, E> {
    let mut sample = Sample::read_head(size, &mut read)?;
    if let Some(words) = most_telling(&sample) {
        return Ok(Some(words));
    }
    sample.read_rest(read)?;
    Ok(most_telling(&sample))
}

fn most_telling(sample: &Sample) -> Option<&'static str> {
    let found = sample.signatures().into_iter().min_by_key(|found| !found.is_conclusive);
    found.map(|found| found.format.words)
}
