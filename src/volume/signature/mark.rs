//! The terms in which the table of formats is written.

use super::fields::Fields;

/// Something that a device can hold.
pub(in crate::volume) struct Format {
    /// The short name in reports, such as `xfs`.
    pub name: &'static str,
    /// The name in messages, such as "an XFS filesystem".
    pub words: &'static str,
    pub kind: Kind,
    /// Any one of these identifies the format.
    pub(super) marks: &'static [Mark],
}

/// Sets apart the formats that pvclone can decode.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::volume) enum Kind {
    Ext,
    Xfs,
    Btrfs,
    Ntfs,
    Lvm,
    Swap,
    GptOrMbr,
    Other,
}

/// A magic number, the places where a format writes it, and what must hold around it.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    origin: Origin,
    /// How far each record is from the origin.
    distances: &'static [u64],
    shift_bytes: u64,
    repeats: u64,
    step_bytes: u64,
    /// Where the magic number lies in the record.
    pub magic_offset: usize,
    pub magics: &'static [&'static [u8]],
    check: Check,
    pub proof: Proof,
}

#[derive(Clone, Copy)]
enum Origin {
    Start,
    /// Distances count whole units back from the end of the last whole unit.
    End {
        unit_bytes: u64,
    },
}

pub(super) type Check = fn(&Record) -> bool;

/// What tells a match from the content of a file that happens to be stored in that place.
#[derive(Clone, Copy)]
pub(super) enum Proof {
    /// The match itself. Either no file is stored there, or blkid asks for no more.
    Match,
    Passes(Check),
    /// The mark matches in at least so many of its places.
    Count(usize),
    /// Nothing does.
    Impossible,
}

/// The on-disk structure that holds a magic number, such as a superblock.
pub(super) struct Record<'a> {
    /// The bytes from its start, as far as they were read.
    pub bytes: &'a [u8],
    pub offset: u64,
    pub device_bytes: Option<u64>,
}

/// Any of `magics`, at any of `offsets` bytes from the start of the device.
pub(super) const fn start(offsets: &'static [u64], magics: &'static [&'static [u8]]) -> Mark {
    Mark {
        origin: Origin::Start,
        distances: offsets,
        shift_bytes: 0,
        repeats: 1,
        step_bytes: 0,
        magic_offset: 0,
        magics,
        check: |_| true,
        proof: Proof::Match,
    }
}

/// Any of `magics`, at any of `units` before the end of the device.
pub(super) const fn end(
    unit_bytes: u64,
    units: &'static [u64],
    magics: &'static [&'static [u8]],
) -> Mark {
    Mark { origin: Origin::End { unit_bytes }, ..start(units, magics) }
}

impl Mark {
    /// Moves each record towards the end of the device.
    pub const fn shifted(self, shift_bytes: u64) -> Self {
        Self { shift_bytes, ..self }
    }

    /// Makes each place the first of a row.
    pub const fn repeated(self, repeats: u64, step_bytes: u64) -> Self {
        Self { repeats, step_bytes, ..self }
    }

    pub const fn magic_at(self, magic_offset: usize) -> Self {
        Self { magic_offset, ..self }
    }

    /// Adds a condition, for a magic number so short that random bytes would often match it.
    pub const fn only_if(self, check: Check) -> Self {
        Self { check, ..self }
    }

    pub const fn proof(self, proof: Proof) -> Self {
        Self { proof, ..self }
    }

    /// The offsets of the records. Those that count from the end need the device's size.
    pub fn places(&self, device_bytes: Option<u64>) -> impl Iterator<Item = u64> {
        self.distances.iter().flat_map(move |&distance| {
            (0..self.repeats).filter_map(move |nth| {
                let shift = self.shift_bytes + nth * self.step_bytes;
                match self.origin {
                    Origin::Start => Some(distance + shift),
                    Origin::End { unit_bytes } => (device_bytes? / unit_bytes * unit_bytes)
                        .checked_sub(distance * unit_bytes - shift),
                }
            })
        })
    }

    pub fn matches(&self, record: &Record) -> bool {
        self.magics.iter().any(|magic| record.bytes.holds(self.magic_offset, magic))
            && (self.check)(record)
    }
}
