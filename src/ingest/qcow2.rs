//! Finds the cuts in a qcow2 image that `qemu-img check` lets through.
//!
//! It allows whatever ends within a cluster of the file's end, and reads the missing bytes as zeros.
//! A table then maps nothing, and a compressed cluster can expand to other data.

use std::io::{self, Read};

use flate2::read::DeflateDecoder;

use crate::{
    error::Result,
    volume::{handle::Handle, pages::within_block},
};

const OFFSET_MASK: u64 = 0x00ff_ffff_ffff_fe00;
const COMPRESSED: u64 = 1 << 62;
const EXTENDED_ENTRIES: u64 = 1 << 4;
const OTHER_COMPRESSION: u64 = 1 << 3;

/// Whether every table and compressed cluster lies within the `length` bytes of the file.
pub(super) fn is_whole(image: &Handle, length: u64) -> Result<bool> {
    let mut header = [0; 80];
    image.read_unaligned(&mut header, 0)?;
    let field = |at: usize, bytes: usize| {
        header[at..at + bytes].iter().fold(0, |sum: u64, &byte| sum << 8 | u64::from(byte))
    };
    let cluster_bits = field(20, 4);
    let features = if field(4, 4) >= 3 { field(72, 8) } else { 0 };
    if !(9..=21).contains(&cluster_bits) {
        return Ok(false);
    }
    let cluster_bytes = 1 << cluster_bits;
    let offset_bits = 70 - cluster_bits;
    let cluster_is_whole = |entry: u64| {
        let start = entry % (1 << offset_bits);
        let sectors = ((entry % COMPRESSED) >> offset_bits) + 1;
        if entry & COMPRESSED == 0 || start / 512 + sectors <= length / 512 {
            return Ok(true);
        }
        // The last one need not fill its last sector.
        let mut packed = vec![0; length.saturating_sub(start).try_into().unwrap_or(0)];
        image.read_unaligned(&mut packed, start.min(length))?;
        Ok(expands_to(&packed, cluster_bytes, features & OTHER_COMPRESSION != 0))
    };
    let step = if features & EXTENDED_ENTRIES == 0 { 1 } else { 2 };
    all_entries(image, length, (field(40, 8), field(36, 4) * 8), 1, &|entry| match entry
        & OFFSET_MASK
    {
        0 => Ok(true),
        table => all_entries(image, length, (table, cluster_bytes), step, &cluster_is_whole),
    })
}

/// False if the table, an offset and a length, is cut, or if `test` refuses an entry.
fn all_entries(
    image: &Handle,
    length: u64,
    (mut at, bytes): (u64, u64),
    step: usize,
    test: &dyn Fn(u64) -> Result<bool>,
) -> Result<bool> {
    let Some(end) = at.checked_add(bytes).filter(|&end| end <= length) else {
        return Ok(false);
    };
    while at < end {
        image.storage.monitor.check()?;
        let mut table = vec![0; within_block(end - at)];
        image.read_unaligned(&mut table, at)?;
        at += table.len() as u64;
        for entry in table.as_chunks().0.iter().step_by(step) {
            if !test(u64::from_be_bytes(*entry))? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Without padding, so that no symbol can be made of it.
fn expands_to(packed: &[u8], bytes: u64, is_zstd: bool) -> bool {
    let count = |plain: &mut dyn Read| io::copy(&mut plain.take(bytes + 1), &mut io::sink());
    let counted = match is_zstd {
        true => zstd::Decoder::new(packed).and_then(|plain| count(&mut plain.single_frame())),
        false => count(&mut DeflateDecoder::new(packed)),
    };
    counted.is_ok_and(|counted| counted == bytes)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::{
        monitor::Monitor,
        testing::{mutations, noise},
        volume::storage::{Direct, Storage},
    };

    fn judged(bytes: &[u8]) -> bool {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        let storage = Storage::of_kernel(Direct::Never, &Monitor::default());
        is_whole(&Handle::buffered(file, "image".into(), &storage), bytes.len() as u64)
            .unwrap_or(false)
    }

    #[test]
    fn every_cut_is_found_and_no_mutation_panics() {
        // Clusters of 512 bytes: the header, both tables, and one compressed cluster.
        let mut valid = vec![0; 1536];
        for (at, number) in [(16, 9), (32, 1), (40, 512), (512, 1024), (1024, COMPRESSED | 1536)] {
            valid[at..at + 8].copy_from_slice(&number.to_be_bytes());
        }
        flate2::read::DeflateEncoder::new(&noise(1, 64).repeat(8)[..], Default::default())
            .read_to_end(&mut valid)
            .unwrap();
        assert!(judged(&valid));
        assert!((0..valid.len() - 2).all(|length| !judged(&valid[..length])));
        let refused = mutations(&valid).take(2000).filter(|bytes| !judged(bytes));
        assert!(refused.count() > 100);
    }
}
