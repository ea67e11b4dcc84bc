//! The names and the metadata that a power cut would leave under a directory.
//!
//! It promises no more than POSIX does. Syncing a file stores its metadata and not its name.
//! Syncing a directory stores its names, its own metadata, and the links and FIFOs in it, which
//! cannot be opened to be synced.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ffi::{OsStr, OsString},
    fs::{self, File, Permissions},
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, PermissionsExt, lchown, symlink},
    },
    path::{Path, PathBuf},
};

use fastrand::Rng;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Timespec, Timestamps, XattrFlags};

use super::disk::path_of;
use crate::volume::marker::{PARTIAL_SUFFIX, XATTR_MARKER};

/// The only xattrs that a simulated target can have.
const XATTRS: [&str; 2] = ["user.tag", XATTR_MARKER];

pub(super) struct DurableNames {
    top: PathBuf,
    inodes: HashMap<u64, Inode>,
}

struct Inode {
    /// It keeps the content of a removed file, and its number from being used again.
    held: File,
    attributes: Attributes,
    names: Names,
}

/// Each name and its inode, under the name in lower case: of two spellings only one can survive.
type Names = BTreeMap<OsString, (OsString, u64)>;

#[derive(Clone)]
struct Attributes {
    mode: u32,
    user: u32,
    group: u32,
    modified: Timespec,
    xattrs: [Option<Vec<u8>>; XATTRS.len()],
}

/// One power cut.
struct Cut<'a> {
    survival: u8,
    random: &'a mut Rng,
    rebuilt: HashMap<u64, PathBuf>,
}

impl DurableNames {
    /// All that `top` holds now is durable.
    pub(super) fn new(top: &Path) -> Self {
        let mut names = Self { top: top.to_owned(), inodes: HashMap::new() };
        names.sync_all();
        names
    }

    pub(super) fn sync(&mut self, file: &File) {
        let number = self.hold(file.try_clone().unwrap());
        self.store(number);
    }

    pub(super) fn sync_all(&mut self) {
        let mut waiting = vec![self.hold(open(&self.top))];
        while let Some(number) = waiting.pop() {
            self.store(number);
            waiting.extend(self.inodes[&number].names.values().map(|(_, inner)| inner));
        }
    }

    /// Builds the directory anew. Each unsynced change survives with a chance of `survival` in a
    /// hundred, whatever happens to those before and after it.
    pub(super) fn forget(&mut self, survival: u8, random: &mut Rng) {
        let rebuilt = self.top.with_extension("rebuilt");
        let top = self.hold(open(&self.top));
        self.rebuild(top, &rebuilt, &mut Cut { survival, random, rebuilt: HashMap::new() });
        fs::remove_dir_all(&self.top).unwrap();
        fs::rename(rebuilt, &self.top).unwrap();
        *self = Self::new(&self.top);
    }

    /// Until it is synced, a new inode has the metadata that it was created with.
    fn hold(&mut self, file: File) -> u64 {
        let number = file.metadata().unwrap().ino();
        self.inodes.entry(number).or_insert_with(|| Inode {
            // A duplicate would also hold the clone's lock.
            held: rustix::fs::open(path_of(&file), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
                .unwrap()
                .into(),
            attributes: Attributes::of_new_inode(),
            names: Names::new(),
        });
        number
    }

    fn store(&mut self, number: u64) {
        let names = self.list(number);
        for (_, inner) in names.values() {
            let inner = self.inodes.get_mut(inner).unwrap();
            let found = inner.held.metadata().unwrap();
            if !found.is_file() && !found.is_dir() {
                inner.attributes = Attributes::of(&inner.held);
            }
        }
        let inode = self.inodes.get_mut(&number).unwrap();
        inode.attributes = Attributes::of(&inode.held);
        inode.names = names;
    }

    /// What the inode holds now, if it is a directory.
    fn list(&mut self, number: u64) -> Names {
        let held = &self.inodes[&number].held;
        if !held.metadata().unwrap().is_dir() {
            return Names::new();
        }
        let entries = fs::read_dir(path_of(held)).unwrap().map(Result::unwrap);
        let mut names = Names::new();
        for entry in entries {
            let name = entry.file_name();
            let inner = self.hold(open(&entry.path()));
            let twin = names.insert(name.to_ascii_lowercase(), (name, inner));
            assert_eq!(twin, None, "a name has got past the folding");
        }
        names
    }

    fn rebuild(&mut self, number: u64, path: &Path, cut: &mut Cut<'_>) {
        if let Some(first) = cut.rebuilt.get(&number) {
            return fs::hard_link(first, path).unwrap();
        }
        cut.rebuilt.insert(number, path.to_owned());
        let now = self.list(number);
        let inode = &self.inodes[&number];
        let durable = inode.names.clone();
        let attributes = match cut.spares() {
            true => Attributes::of(&inode.held),
            false => inode.attributes.clone(),
        };
        make_like(&inode.held, path);
        let mut spared = BTreeMap::new();
        for key in now.keys().chain(durable.keys()).collect::<BTreeSet<_>>() {
            // A rename is atomic, so an image's two names share their fate.
            let image = key.as_bytes().strip_suffix(PARTIAL_SUFFIX.as_bytes());
            let fate = spared.entry(image.unwrap_or(key.as_bytes()));
            let names = if *fate.or_insert_with(|| cut.spares()) { &now } else { &durable };
            if let Some((name, inner)) = names.get(key) {
                self.rebuild(*inner, &path.join(name), cut);
            }
        }
        attributes.apply(path);
    }
}

impl Cut<'_> {
    fn spares(&mut self) -> bool {
        self.random.u8(..100) < self.survival
    }
}

impl Attributes {
    fn of_new_inode() -> Self {
        Self {
            mode: 0o700,
            user: nix::unistd::geteuid().as_raw(),
            group: nix::unistd::getegid().as_raw(),
            modified: Timespec { tv_sec: 0, tv_nsec: 0 },
            xattrs: Default::default(),
        }
    }

    fn of(held: &File) -> Self {
        let found = held.metadata().unwrap();
        let read = |name| {
            let mut value = [0; 8];
            let length = rustix::fs::getxattr(path_of(held), name, &mut value).ok()?;
            Some(value[..length].to_vec())
        };
        Self {
            mode: found.mode(),
            user: found.uid(),
            group: found.gid(),
            modified: Timespec { tv_sec: found.mtime(), tv_nsec: found.mtime_nsec() },
            xattrs: XATTRS.map(read),
        }
    }

    fn apply(&self, path: &Path) {
        lchown(path, Some(self.user), Some(self.group)).unwrap();
        if !path.is_symlink() {
            fs::set_permissions(path, Permissions::from_mode(0o700)).unwrap();
            for (name, value) in XATTRS.into_iter().zip(&self.xattrs) {
                rustix::fs::removexattr(path, name).ok();
                if let Some(value) = value {
                    rustix::fs::setxattr(path, name, value, XattrFlags::empty()).unwrap();
                }
            }
            fs::set_permissions(path, Permissions::from_mode(self.mode)).unwrap();
        }
        let times = Timestamps { last_access: self.modified, last_modification: self.modified };
        rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW).unwrap();
    }
}

/// Gives the inode a name. A directory, or an inode that has lost its last name, is made anew.
fn make_like(held: &File, path: &Path) {
    let found = held.metadata().unwrap();
    if found.is_dir() {
        fs::create_dir(path).unwrap();
    } else if found.nlink() > 0 {
        rustix::fs::linkat(CWD, path_of(held), CWD, path, AtFlags::SYMLINK_FOLLOW).unwrap();
    } else if found.is_file() {
        fs::copy(path_of(held), path).unwrap();
    } else if found.is_symlink() {
        let target = rustix::fs::readlinkat(held, "", []).unwrap();
        symlink(OsStr::from_bytes(target.as_bytes()), path).unwrap();
    } else {
        rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::RUSR, 0).unwrap();
    }
}

fn open(path: &Path) -> File {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::open(path, flags, Mode::empty()).unwrap().into()
}
