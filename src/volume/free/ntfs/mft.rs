//! The master file table (MFT): a file that holds the record of every file, its own first.

use std::ops::Range;

use super::super::doubt::{Checked, doubt, ensure};
use super::super::fields::index;
use super::super::window::{MAX_READ_BYTES, Window};
use super::CHECK;
use super::boot::Geometry;
use super::record::{Attribute, DATA, Record};

const MIRRORED_RECORDS: u64 = 4;
const MAX_RUNS: usize = 32_768;

pub(super) struct Mft<'a> {
    volume: &'a Window<'a>,
    geometry: Geometry,
    /// The bytes of the volume that its own record lists. Other records may list more.
    first_runs: Vec<Range<u64>>,
    size_bytes: u64,
}

impl<'a> Mft<'a> {
    pub fn open(volume: &'a Window<'a>, geometry: Geometry) -> Checked<Self> {
        let mut mft = Self { volume, geometry, first_runs: Vec::new(), size_bytes: 0 };
        let own = mft.read_record(volume, geometry.mft_offset, 0)?;
        let data = own.unnamed(DATA)?;
        mft.first_runs = mft.runs_of(&data)?;
        mft.size_bytes = data.written_bytes() / geometry.record_bytes * geometry.record_bytes;
        ensure!(
            mft.first_runs.first().is_some_and(|run| run.start == geometry.mft_offset),
            "the MFT is not where the boot sector says; {CHECK}"
        );
        for number in 0..MIRRORED_RECORDS {
            let mirrored = mft.read_record(volume, geometry.mirror_offset, number)?;
            ensure!(
                mft.record(number)?.is_same_as(&mirrored),
                "the MFT differs from its mirror; {CHECK}"
            );
        }
        Ok(mft)
    }

    /// One of the first, which belong to the filesystem itself.
    pub fn record(&self, number: u64) -> Checked<Record<'static>> {
        let is_written = (number + 1) * self.geometry.record_bytes <= self.size_bytes;
        ensure!(is_written, "the MFT is too short; {CHECK}");
        self.read_record(&self.volume.join(&self.first_runs), 0, number)
    }

    /// What is written of a file of the filesystem itself.
    pub fn content(&self, file: &Record) -> Checked<Window<'a>> {
        let data = file.unnamed(DATA)?;
        let listed = self.start_of(&data)?;
        listed.narrow(&(0..data.written_bytes().min(listed.size_bytes())))
    }

    /// As much of an attribute's content as this part of it lists.
    pub fn start_of(&self, attribute: &Attribute) -> Checked<Window<'a>> {
        Ok(self.volume.join(&self.runs_of(attribute)?))
    }

    /// Visits each record that is in use, with its number.
    pub fn for_each(&self, mut visit: impl FnMut(u64, &Record) -> Checked<()>) -> Checked<()> {
        let record_bytes = self.geometry.record_bytes;
        let mut table = self.volume.join(&self.first_runs);
        let mut runs = self.first_runs.clone();
        // Further parts of the table, by their first clusters, that do not follow it yet.
        let mut parts: Vec<(u64, Vec<Range<u64>>)> = Vec::new();
        let mut run_count = runs.len();
        let mut offset = 0;
        while offset < self.size_bytes {
            let known_bytes = table.size_bytes().min(self.size_bytes) - offset;
            let length = known_bytes.min(MAX_READ_BYTES) / record_bytes * record_bytes;
            if length == 0 {
                let next_cluster = table.size_bytes() / self.geometry.cluster_bytes;
                let Some(next) = parts.iter().position(|(first, _)| *first == next_cluster) else {
                    return doubt(format!("a part of the MFT cannot be found; {CHECK}"));
                };
                runs.extend(parts.swap_remove(next).1);
                table = self.volume.join(&runs);
                continue;
            }
            let mut bytes = table.read(offset, length)?;
            for (number, bytes) in
                (offset / record_bytes..).zip(bytes.chunks_mut(index(record_bytes)))
            {
                let Some(record) = Record::parse(number, bytes)? else { continue };
                visit(number, &record)?;
                if record.extends_mft()
                    && let Some(data) = record.find_unnamed(DATA)?
                {
                    let more = self.runs_of(&data)?;
                    run_count += more.len().max(1);
                    ensure!(run_count <= MAX_RUNS, "the MFT is in over {MAX_RUNS} pieces");
                    parts.push((data.first_cluster(), more));
                }
            }
            offset += length;
        }
        Ok(())
    }

    /// Of a table that starts at `offset`.
    fn read_record(&self, window: &Window, offset: u64, number: u64) -> Checked<Record<'static>> {
        let record_bytes = self.geometry.record_bytes;
        let mut bytes = window.read(offset.saturating_add(number * record_bytes), record_bytes)?;
        match Record::parse(number, &mut bytes)? {
            Some(record) => Ok(record.into_owned()),
            None => doubt(format!("file record {number} is missing; {CHECK}")),
        }
    }

    /// In bytes of the volume, up to the first hole.
    fn runs_of(&self, attribute: &Attribute) -> Checked<Vec<Range<u64>>> {
        ensure!(attribute.is_plain(), "a system file is compressed, encrypted or sparse");
        let Geometry { cluster_bytes, clusters, .. } = self.geometry;
        let runs = attribute.runs(clusters).map_while(Checked::transpose);
        runs.map(|run| run.map(|run| run.start * cluster_bytes..run.end * cluster_bytes)).collect()
    }
}
