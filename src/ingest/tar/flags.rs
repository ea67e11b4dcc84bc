//! Translates the file flags of `SCHILY.fflags`, which star and libarchive write, to Linux's.

/// Each `FS_*_FL` bit of `linux/fs.h`, and the words for it. BSD has one flag for the superuser
/// and one for the owner where Linux has only the first.
const FLAGS: &[(u32, &[&str])] = &[
    (0x1, &["secdel", "securedeletion"]),
    (0x2, &["undel"]),
    (0x4, &["compress"]),
    (0x8, &["sync"]),
    (0x10, &["schg", "schange", "simmutable", "uchg", "uchange", "uimmutable"]),
    (0x20, &["sappnd", "sappend", "uappnd", "uappend"]),
    (0x40, &["nodump"]),
    (0x80, &["noatime"]),
    (0x4000, &["journal-data", "journal"]),
    (0x8000, &["notail"]),
    (0x1_0000, &["dirsync"]),
    (0x2_0000, &["topdir"]),
    (0x80_0000, &["nocow"]),
    (0x2000_0000, &["projinherit"]),
];

#[derive(Default)]
pub(super) struct Flags {
    pub(super) bits: u32,
    pub(super) has_unknown: bool,
}

impl Flags {
    pub(super) fn parse(text: &[u8]) -> Self {
        let mut flags = Self::default();
        let text = String::from_utf8_lossy(text);
        for word in text.split([',', ' ', '\t']).filter(|word| !word.is_empty()) {
            match bit(word) {
                Some(bit) => flags.bits |= bit,
                None => flags.has_unknown |= !says_unset(word),
            }
        }
        flags
    }
}

fn bit(word: &str) -> Option<u32> {
    FLAGS.iter().find(|(_, words)| words.contains(&word)).map(|(bit, _)| *bit)
}

/// Adding or removing "no" gives a word's opposite, as in `noschg` and `dump`.
fn says_unset(word: &str) -> bool {
    word.strip_prefix("no").and_then(bit).or_else(|| bit(&format!("no{word}"))).is_some()
}
