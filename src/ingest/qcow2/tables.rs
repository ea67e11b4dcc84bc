//! Walks the L1 and L2 tables, and gives the parts of the disk that have content, in order.

use std::{collections::VecDeque, ops::Range};

use super::{Qcow2, header::Header, invalid};
use crate::{
    error::Result,
    volume::signature::fields::{Fields, index},
};

const OFFSET_MASK: u64 = 0x00ff_ffff_ffff_fe00;
const COPIED: u64 = 1 << 63;
const COMPRESSED: u64 = 1 << 62;
const READS_AS_ZERO: u64 = 1;
const SUBCLUSTERS: u64 = 32;

/// A part of the disk, within one cluster.
#[derive(Clone)]
pub(super) struct Run {
    pub(super) disk: Range<u64>,
    /// For a compressed cluster, the end is rounded up to a sector.
    pub(super) file: Range<u64>,
    pub(super) is_compressed: bool,
}

pub(super) struct Runs<'a, 'b> {
    image: &'a Qcow2<'b>,
    /// The start of the next cluster to look up.
    position: u64,
    /// The L2 table that was read last, and its place in the L1 table.
    table: Option<(u64, Vec<u8>)>,
    pub(super) found: VecDeque<Run>,
}

/// The offset of each L2 table, or 0 where there is none.
pub(super) fn parse_l1(header: &Header, bytes: &[u8]) -> Result<Vec<u64>> {
    let entries = bytes.as_chunks().0.iter().map(|entry| u64::from_be_bytes(*entry));
    entries.map(|entry| cluster_offset(header, entry & !COPIED)).collect()
}

impl<'a, 'b> Runs<'a, 'b> {
    pub(super) fn new(image: &'a Qcow2<'b>, from: u64) -> Self {
        let position = from - from % image.header.cluster_bytes();
        Self { image, position, table: None, found: VecDeque::new() }
    }

    /// Looks up clusters until a run is found, but none that starts at or after `limit`.
    pub(super) fn search(&mut self, limit: u64) -> Result<()> {
        let header = &self.image.header;
        while self.found.is_empty() && self.position < header.disk_bytes.min(limit) {
            let number = self.position / header.bytes_per_table();
            let table_offset = self.image.l1.get(index(number)).copied().unwrap_or(0);
            if table_offset == 0 {
                self.position = (number + 1).saturating_mul(header.bytes_per_table());
                continue;
            }
            let table = match &mut self.table {
                Some((held, table)) if *held == number => table,
                other => {
                    let range = table_offset..table_offset + header.cluster_bytes();
                    &mut other.insert((number, self.image.take_metadata(range)?)).1
                }
            };
            let slot = (self.position % header.bytes_per_table()) >> header.cluster_bits;
            let entry =
                table.field(index(slot * header.entry_bytes()), index(header.entry_bytes()));
            decode(header, self.position, entry, &mut self.found)?;
            self.position = self.position.saturating_add(header.cluster_bytes());
        }
        Ok(())
    }
}

/// Adds the runs of the cluster that starts at `start`.
fn decode(header: &Header, start: u64, entry: &[u8], runs: &mut VecDeque<Run>) -> Result<()> {
    let descriptor = entry.be64(0) & !COPIED;
    let end = start.saturating_add(header.cluster_bytes()).min(header.disk_bytes);
    if descriptor & COMPRESSED != 0 {
        let offset_bits = 70 - header.cluster_bits;
        let offset = descriptor % (1 << offset_bits);
        let sectors = ((descriptor & !COMPRESSED) >> offset_bits) + 1;
        let file = offset..(offset / 512 + sectors) * 512;
        runs.push_back(Run { disk: start..end, file, is_compressed: true });
        return Ok(());
    }
    let zero_flag = if header.has_zero_flag { READS_AS_ZERO } else { 0 };
    let offset = cluster_offset(header, descriptor & !zero_flag)?;
    let (zeroed, allocated) = match header.has_subclusters {
        true => (entry.be32(8), entry.be32(12)),
        false if offset == 0 || descriptor & zero_flag != 0 => return Ok(()),
        false => (0, u32::MAX.into()),
    };
    if zeroed & allocated != 0 || (allocated != 0 && offset == 0) {
        return Err(invalid("an L2 entry contradicts itself"));
    }
    let subcluster_bytes = header.cluster_bytes() / SUBCLUSTERS;
    for number in (0..SUBCLUSTERS).filter(|number| allocated >> number & 1 == 1) {
        let within = number * subcluster_bytes;
        let length = subcluster_bytes.min((end - start).saturating_sub(within));
        match runs.back_mut() {
            _ if length == 0 => break,
            Some(last) if last.disk.end == start + within => {
                last.disk.end += length;
                last.file.end += length;
            }
            _ => runs.push_back(Run {
                disk: start + within..start + within + length,
                file: offset + within..offset + within + length,
                is_compressed: false,
            }),
        }
    }
    Ok(())
}

/// Takes an entry without its flags.
fn cluster_offset(header: &Header, entry: u64) -> Result<u64> {
    if entry & !OFFSET_MASK != 0 || !entry.is_multiple_of(header.cluster_bytes()) {
        return Err(invalid("a table has an entry that is not the offset of a cluster"));
    }
    Ok(entry)
}
