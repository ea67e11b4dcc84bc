//! The sender's first message, which describes its source and its options.

use serde::{Deserialize, Serialize};

use crate::{
    digest::{Checksum, Digest},
    summary::Summary,
    volume::identity::{Name, VolumeIdentity},
};

/// A random number that names a session or an attempt, as hex.
pub(crate) type Token = String;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Offer {
    /// The same for every attempt of one sender.
    pub(crate) session: Token,
    pub(crate) place: Place,
    /// Present if the source is a directory.
    #[serde(rename = "folder")]
    pub(crate) directory: Option<DirectoryOffer>,
    /// Present if the source is an image, or a directory with `disk.img`.
    pub(crate) image: Option<ImageOffer>,
    pub(crate) checksum: Checksum,
    pub(crate) verify: bool,
    pub(crate) preallocate: bool,
    pub(crate) image_only: bool,
    pub(crate) strict_metadata: bool,
    /// The sender had asked to commit the copy with this seal, and heard no answer.
    pub(crate) committing: Option<Seal>,
    #[serde(default)]
    pub(crate) exclude: Patterns,
    #[serde(default)]
    pub(crate) dry_run: bool,
    /// Present in a cut-over.
    pub(crate) round: Option<Round>,
}

/// One pass of a cut-over.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Round {
    /// From 1.
    pub(crate) number: u64,
    /// The writer has stopped, and the copy is to be finished.
    pub(crate) is_last: bool,
    /// The sender knows what it sent in the round before.
    pub(crate) remembers: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct DirectoryOffer {
    /// A name other than `disk.img`, quoted, if there is any.
    pub(crate) other_name: Option<String>,
    /// The bytes and the inodes that a copy takes at most, if the filesystem tells without a walk.
    pub(crate) at_most: Option<(u64, u64)>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct ImageOffer {
    pub(crate) size: u64,
    /// The most that can be data.
    pub(crate) mapped_bytes: u64,
    pub(crate) sector_bytes: Option<usize>,
    pub(crate) mode: u32,
    /// The last name of its path, for messages.
    pub(crate) name: Option<String>,
}

/// What the sender has read, once every job is acknowledged.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Seal {
    pub(crate) digest: Digest,
    pub(crate) source_io: String,
    pub(crate) consistent: bool,
    pub(crate) free_bytes: u64,
    pub(crate) notes: Vec<String>,
}

/// The patterns of `--exclude`. They travel as hex, since other text is escaped when it arrives.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(into = "Vec<String>", try_from = "Vec<String>")]
pub(crate) struct Patterns(pub(crate) Vec<String>);

/// A [`VolumeIdentity`] as it is sent.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Place {
    boot: String,
    is: Vec<PlaceName>,
    within: Vec<PlaceName>,
}

/// The first release refuses a variant that it does not know.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum PlaceName {
    Device(u64),
    Inode(u64, u64),
    Path(u64, u64),
}

impl Offer {
    /// Whether another round follows this one, so that the target must keep its marker.
    pub(crate) fn is_live_round(&self) -> bool {
        self.round.is_some_and(|round| !round.is_last)
    }

    /// The first release takes the result of another session for its own if the digests are equal.
    /// That is right only for an image, since a tree's digest leaves out owners and modes, and only
    /// if that clone took as much care as this one asks for.
    pub(crate) fn is_met_by(&self, is_tree: bool, result: &Summary) -> bool {
        !is_tree
            && !self.dry_run
            && (result.verified || !self.verify)
            && (result.preallocated || !self.preallocate)
    }
}

impl From<Patterns> for Vec<String> {
    fn from(patterns: Patterns) -> Self {
        patterns.0.iter().map(hex::encode).collect()
    }
}

impl TryFrom<Vec<String>> for Patterns {
    type Error = &'static str;

    fn try_from(encoded: Vec<String>) -> Result<Self, Self::Error> {
        let decode = |text: &String| String::from_utf8(hex::decode(text).ok()?).ok();
        encoded.iter().map(decode).collect::<Option<_>>().map(Self).ok_or("a pattern is not hex")
    }
}

impl From<VolumeIdentity> for Place {
    fn from(VolumeIdentity { boot, is, within }: VolumeIdentity) -> Self {
        let as_sent = |name: Name| match name {
            Name::Device(device) => PlaceName::Device(device),
            Name::Inode { device, inode } => PlaceName::Inode(device, inode),
            Name::Path { device, hash } => PlaceName::Path(device, hash),
        };
        let all = |names: Vec<Name>| names.into_iter().map(as_sent).collect();
        Self { boot, is: all(is), within: all(within) }
    }
}

impl From<Place> for VolumeIdentity {
    fn from(Place { boot, is, within }: Place) -> Self {
        let read = |name: PlaceName| match name {
            PlaceName::Device(device) => Name::Device(device),
            PlaceName::Inode(device, inode) => Name::Inode { device, inode },
            PlaceName::Path(device, hash) => Name::Path { device, hash },
        };
        let all = |names: Vec<PlaceName>| names.into_iter().map(read).collect();
        Self { boot, is: all(is), within: all(within) }
    }
}
