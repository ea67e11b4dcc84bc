//! Names that differ only in case.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::{self, File},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::symlink,
    },
    path::{Path, PathBuf},
};

use fastrand::Rng;
use pvclone_rig::list_tree;

use super::disk::path_of;

/// The path as a filesystem that ignores case would look it up in `directory`.
pub(super) fn as_stored(directory: &File, path: &[u8]) -> Vec<u8> {
    let mut stored = PathBuf::new();
    for name in path.split(|&byte| byte == b'/').map(OsStr::from_bytes) {
        let entries = fs::read_dir(path_of(directory).join(&stored)).into_iter().flatten();
        let mut names = entries.map(|entry| entry.unwrap().file_name());
        stored.push(names.find(|held| held.eq_ignore_ascii_case(name)).unwrap_or(name.into()));
    }
    stored.into_os_string().into_vec()
}

/// Renames some entries to upper case.
pub(super) fn respell(root: &Path, random: &mut Rng) {
    for path in list_tree(root).iter().skip(1).rev().filter(|_| random.u8(..4) == 0) {
        fs::rename(path, in_upper_case(path)).unwrap();
    }
}

/// Gives one entry a neighbour of any kind with the same name in upper case.
pub(super) fn add_twin(root: &Path, random: &mut Rng) {
    let paths = list_tree(root);
    let path = random.choice(&paths[1..]).unwrap();
    let twin = in_upper_case(path);
    match random.u8(..4) {
        _ if twin == *path => Ok(()),
        0 => fs::create_dir(&twin),
        1 => symlink("a", &twin),
        2 if !path.symlink_metadata().unwrap().is_dir() => fs::hard_link(path, &twin),
        _ => fs::write(&twin, "the other one"),
    }
    .unwrap();
}

pub(super) fn has_twins(root: &Path) -> bool {
    let mut seen = HashSet::new();
    !list_tree(root).iter().all(|path| seen.insert(path.as_os_str().to_ascii_lowercase()))
}

fn in_upper_case(path: &Path) -> PathBuf {
    path.with_file_name(path.file_name().unwrap().to_ascii_uppercase())
}
