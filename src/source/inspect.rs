//! Shows what a clone would move.

use std::{fmt, ops::Range, path::Path};

use indicatif::BinaryBytes;
use parking_lot::Mutex;
use serde::Serialize;

use super::{read::DigestOptions, scan::scan};
use crate::{
    error::Result,
    volume::{
        free::{Region, overlaps},
        job::Item,
        marker::IMAGE_NAME,
    },
};

const MAP_CELLS: u64 = 64;

/// What a volume holds.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    /// `device`, `image` or `folder`.
    pub kind: &'static str,
    /// The length of the image, or of all the files.
    pub size_bytes: u64,
    /// What is not zero, and so what a clone sends.
    pub data_bytes: u64,
    /// The rest, which is never sent.
    pub zero_bytes: u64,
    /// How much of the zeros lies in holes, which are not even read.
    pub hole_bytes: u64,
    /// The entries of a directory; 0 otherwise.
    pub entries: u64,
    /// The device or image itself, or a directory's `disk.img`.
    #[serde(flatten)]
    pub disk: Option<DiskLayout>,
}

/// What is where on a disk.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct DiskLayout {
    /// The logical sector size of a device.
    pub sector_bytes: Option<usize>,
    /// The free blocks of the filesystems that `--skip-free` understands.
    pub free_bytes: u64,
    /// The data in those blocks, which is what `--skip-free` saves.
    pub deleted_bytes: u64,
    /// `gpt` or `mbr`.
    pub partition_table: Option<&'static str>,
    /// The partitions, or one region for a disk that has none.
    pub partitions: Vec<Region>,
    /// The disk in 64 characters: `#` mostly data, `+` some, `x` mostly deleted data, `.` zeros.
    pub map: String,
}

/// Reads a device, an image file or a directory once, and describes it.
pub fn inspect(path: impl AsRef<Path>, options: &DigestOptions) -> Result<Inspection> {
    let source = options.open(path.as_ref(), |_| Ok(()))?;
    let survey = source.image().map(|image| image.survey()).transpose()?;
    let free = survey.as_ref().map_or(&[][..], |survey| &survey.free);
    let regions = survey.as_ref().map_or_else(Vec::new, |survey| survey.regions.clone());
    let map = Mutex::new(Map::new(source.image().map_or(0, |image| image.size), regions));
    let of_disk =
        |item: &&Item| item.path().is_root() || item.path().as_bytes() == IMAGE_NAME.as_bytes();
    let fold = scan(&source, options.settings(options.checksum), |job| {
        for piece in job.items.iter().filter(of_disk).filter_map(Item::piece) {
            let mut map = map.lock();
            piece.data.byte_runs(piece.length).for_each(|run| map.add(piece.locate(run), free));
        }
    })?;
    let map = map.into_inner();
    let size_bytes = fold.digest().length;
    let sector_bytes = source.image().and_then(|image| image.sector_bytes);
    Ok(Inspection {
        kind: match (source.root(), sector_bytes) {
            (Some(_), _) => "folder",
            (None, Some(_)) => "device",
            (None, None) => "image",
        },
        size_bytes,
        data_bytes: fold.data_bytes,
        zero_bytes: fold.file_bytes.saturating_sub(fold.data_bytes),
        hole_bytes: fold.file_bytes.saturating_sub(fold.mapped_bytes),
        entries: fold.entries,
        disk: survey.map(|survey| DiskLayout {
            sector_bytes,
            free_bytes: survey.free.iter().map(|range| range.end - range.start).sum(),
            deleted_bytes: map.cells.iter().map(|cell| cell.deleted).sum(),
            partition_table: survey.table,
            map: map.draw(),
            partitions: map.regions,
        }),
    })
}

struct Map {
    cell_bytes: u64,
    cells: Vec<Cell>,
    regions: Vec<Region>,
}

#[derive(Clone, Default)]
struct Cell {
    used: u64,
    deleted: u64,
}

impl Map {
    fn new(size: u64, regions: Vec<Region>) -> Self {
        let cell_bytes = size.div_ceil(MAP_CELLS).max(1);
        Self {
            cell_bytes,
            cells: (0..size.div_ceil(cell_bytes)).map(|_| Cell::default()).collect(),
            regions,
        }
    }

    fn add(&mut self, data: Range<u64>, free: &[Range<u64>]) {
        for deleted in overlaps(free, &data) {
            self.regions.iter_mut().for_each(|region| region.count_deleted(&deleted));
        }
        for (cell, start) in self.cells.iter_mut().zip((0..).map(|index| index * self.cell_bytes)) {
            let part = data.start.max(start)..data.end.min(start + self.cell_bytes);
            if part.is_empty() {
                continue;
            }
            let deleted: u64 = overlaps(free, &part).map(|range| range.end - range.start).sum();
            cell.deleted += deleted;
            cell.used += part.end - part.start - deleted;
        }
    }

    fn draw(&self) -> String {
        let symbol = |cell: &Cell| match cell {
            _ if cell.deleted > cell.used => 'x',
            _ if cell.used > self.cell_bytes / 2 => '#',
            _ if cell.used > 0 => '+',
            _ => '.',
        };
        self.cells.iter().map(symbol).collect()
    }
}

impl fmt::Display for Inspection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "kind     {}", self.kind)?;
        if self.kind == "folder" {
            write!(out, ", {} entries", self.entries)?;
        }
        writeln!(out, "\nsize     {} ({} bytes)", BinaryBytes(self.size_bytes), self.size_bytes)?;
        writeln!(out, "data     {}, which a clone sends", BinaryBytes(self.data_bytes))?;
        write!(
            out,
            "zeros    {}, of which {} in holes",
            BinaryBytes(self.zero_bytes),
            BinaryBytes(self.hole_bytes)
        )?;
        self.disk.iter().try_for_each(|disk| write!(out, "\n{disk}"))
    }
}

impl fmt::Display for DiskLayout {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let free = BinaryBytes(self.free_bytes);
        let deleted = BinaryBytes(self.deleted_bytes);
        writeln!(out, "free     {free}, holding {deleted} of data that --skip-free leaves out")?;
        if let Some(bytes) = self.sector_bytes {
            writeln!(out, "sector   {bytes} bytes")?;
        }
        writeln!(out, "table    {}", self.partition_table.unwrap_or("none"))?;
        for region in &self.partitions {
            let name = region.partition.map_or("disk".into(), |number| format!("part {number}"));
            let size = BinaryBytes(region.size_bytes);
            let offset = BinaryBytes(region.offset_bytes);
            let group = region.name.as_ref().map_or(String::new(), |name| format!(" group {name}"));
            let format = region.filesystem.unwrap_or("unknown");
            writeln!(out, "{name:8} {size} at {offset}, {format}{group}, {}", saving(region))?;
            for volume in &region.volumes {
                let size = BinaryBytes(volume.size_bytes);
                let name =
                    volume.name.as_ref().map_or("unallocated".into(), |it| format!("volume {it}"));
                let format = volume.filesystem.map_or(String::new(), |name| format!(", {name}"));
                writeln!(out, "{:10} {name}: {size}{format}, {}", "", saving(volume))?;
            }
        }
        write!(
            out,
            "map      [{}]\n         # mostly data  + some data  x deleted data  . zeros",
            self.map
        )
    }
}

fn saving(region: &Region) -> String {
    match &region.copied_whole_because {
        Some(reason) => format!("copied whole: {reason}"),
        None => format!(
            "{} free, holding {} of data",
            BinaryBytes(region.free_bytes),
            BinaryBytes(region.deleted_bytes)
        ),
    }
}
