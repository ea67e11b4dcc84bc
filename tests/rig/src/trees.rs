//! Seeded trees, and a comparison that shares no code with the product.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsStr,
    fs::{self, Permissions},
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, PermissionsExt, lchown, symlink},
    },
    path::{Path, PathBuf},
};

use fastrand::Rng;
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags};

use crate::{KIB, MIB, is_root, random_image};

/// Few, so that two trees often use one name for different things.
const NAMES: [&[u8]; 9] =
    [b"a", b"a.b", b"a b", b"b", b"-rf", b"new\nline", b"\xff\xfe", b".hidden", b"disk.img"];

/// Adds about `count` entries of every kind that needs no privileges.
pub fn random_tree(root: impl AsRef<Path>, count: usize, random: &mut Rng) {
    let root = root.as_ref();
    fs::create_dir_all(root).unwrap();
    // `--delete` refuses an empty source.
    fs::write(root.join("anchor"), "here").unwrap();
    for _ in 0..count {
        let (directories, others): (Vec<_>, Vec<_>) =
            list_tree(root).into_iter().partition(is_directory);
        let name = OsStr::from_bytes(random.choice(NAMES).unwrap());
        let path = random.choice(directories).unwrap().join(name);
        if path.symlink_metadata().is_ok() {
            continue;
        }
        match random.u8(..12) {
            0..3 => fs::create_dir(&path).unwrap(),
            3 => symlink(["a", "..", "/nowhere", "../b"][random.usize(..4)], &path).unwrap(),
            4 => fs::hard_link(random.choice(others).unwrap(), &path).unwrap(),
            5 => rustix::fs::mknodat(CWD, &path, FileType::Fifo, Mode::RUSR, 0).unwrap(),
            _ => {
                let longest = [0, 100, 9 * KIB, 9 * KIB, 400 * KIB, 3 * MIB][random.usize(..6)];
                random_image(&path, random.u64(..=longest), random);
            }
        }
    }
    list_tree(root).iter().rev().for_each(|path| decorate(path, random));
}

/// Removes, rewrites and adds some entries.
pub fn change_tree(root: impl AsRef<Path>, random: &mut Rng) {
    for path in list_tree(root.as_ref()).iter().skip(1) {
        let Ok(found) = path.symlink_metadata() else { continue };
        match random.u8(..6) {
            0 if found.is_dir() => fs::remove_dir_all(path).unwrap(),
            0 => fs::remove_file(path).unwrap(),
            1 if found.is_file() => {
                fs::set_permissions(path, Permissions::from_mode(0o600)).unwrap();
                random_image(path, random.u64(..=found.len() * 2).min(3 * MIB), random);
            }
            _ => {}
        }
    }
    let anchor = root.as_ref().join("anchor");
    fs::remove_file(anchor).ok();
    random_tree(root, 8, random);
}

/// For each path: type, mode, owner, time, xattrs, content, and the first name of its inode.
pub fn describe_tree(root: impl AsRef<Path>) -> BTreeMap<PathBuf, String> {
    let mut first_names = HashMap::new();
    let describe = |path: PathBuf| {
        let name = path.strip_prefix(&root).unwrap().to_owned();
        let found = path.symlink_metadata().unwrap();
        let first = first_names.entry(found.ino()).or_insert(name.clone());
        let content = match fs::read_link(&path) {
            Ok(target) => format!("{target:?}"),
            Err(_) if found.is_file() => blake3::hash(&fs::read(&path).unwrap()).to_string(),
            Err(_) => found.rdev().to_string(),
        };
        let mode = found.mode();
        let user = found.uid();
        let group = found.gid();
        let time = found.modified().unwrap();
        let xattrs = xattrs(&path);
        (name, format!("{mode:o} {user}:{group} {time:?} {xattrs:?} {first:?} {content}"))
    };
    let skipped = root.as_ref().join("lost+found");
    list_tree(&root.as_ref().join(""))
        .into_iter()
        .filter(|path| !path.starts_with(&skipped))
        .map(describe)
        .collect()
}

#[track_caller]
pub fn assert_same_tree(source: impl AsRef<Path>, target: impl AsRef<Path>) {
    let source = describe_tree(source);
    let target = describe_tree(target);
    for name in source.keys().chain(target.keys()) {
        assert_eq!(source.get(name), target.get(name), "{name:?} differs");
    }
}

/// Each directory comes before what it holds.
pub fn list_tree(path: &Path) -> Vec<PathBuf> {
    let mut paths = vec![path.to_owned()];
    if is_directory(&paths[0]) {
        let entries = fs::read_dir(path).into_iter().flatten();
        let mut inner: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        inner.sort();
        paths.extend(inner.iter().flat_map(|path| list_tree(path)));
    }
    paths
}

fn is_directory(path: &impl AsRef<Path>) -> bool {
    path.as_ref().symlink_metadata().unwrap().is_dir()
}

fn xattrs(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut names = [0; 4096];
    let length = rustix::fs::llistxattr(path, &mut names).unwrap_or(0);
    let names = str::from_utf8(&names[..length]).unwrap().split_terminator('\0');
    let read = |name: &str| {
        let mut value = [0; 4096];
        let length = rustix::fs::lgetxattr(path, name, &mut value).unwrap();
        (name.to_owned(), value[..length].to_vec())
    };
    names
        .filter(|name| *name != "security.selinux" && !name.starts_with("trusted.SGI_ACL"))
        .map(read)
        .collect()
}

fn decorate(path: &Path, random: &mut Rng) {
    let found = path.symlink_metadata().unwrap();
    if is_root() && random.bool() {
        lchown(path, Some(random.u32(..3) * 107), Some(random.u32(..3) * 107)).unwrap();
    }
    // Not every filesystem or kind of entry takes one.
    match random.u8(..4) {
        0 => rustix::fs::lsetxattr(path, "user.tag", &[random.u8(..), 0], XattrFlags::empty()).ok(),
        1 => rustix::fs::lremovexattr(path, "user.tag").ok(),
        _ => None,
    };
    let modes = match found.is_dir() {
        true => [0o700, 0o755, 0o1777, 0o2750],
        false => [0o400, 0o644, 0o4755, 0o2711],
    };
    if !found.is_symlink() {
        fs::set_permissions(path, Permissions::from_mode(random.choice(modes).unwrap())).unwrap();
    }
    let time =
        Timespec { tv_sec: random.i64(-1000..1 << 31), tv_nsec: random.i64(0..1_000_000_000) };
    let times = Timestamps { last_access: time, last_modification: time };
    rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW).unwrap();
}
