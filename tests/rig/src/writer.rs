//! A seeded program that keeps changing a volume, in the ways that are hardest to notice.

use std::{
    fs::{self, File, Permissions},
    io::{self, Seek, SeekFrom},
    os::unix::fs::{FileExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use fastrand::Rng;
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{CWD, FallocateFlags, RenameFlags, XattrFlags, fallocate, renameat_with};

use crate::{KIB, MIB, list_tree, noise};

/// A shared, writable mapping of a whole file.
pub struct Mapping(MmapRaw);

impl Mapping {
    pub fn new(path: impl AsRef<Path>) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        MmapOptions::new().map_raw(&file).map(Self)
    }

    /// Goes through the page tables as a store does, but needs no `unsafe`.
    pub fn store(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        let bytes = &bytes[..bytes.len().min(self.0.len().saturating_sub(offset))];
        let memory = File::options().write(true).open("/proc/self/mem")?;
        memory.write_all_at(bytes, (self.0.as_ptr().addr() + offset) as u64)
    }
}

pub struct Writer {
    /// A directory, a file or a device.
    volume: PathBuf,
    random: Rng,
    mappings: Vec<Mapping>,
}

impl Writer {
    pub fn new(volume: impl AsRef<Path>, seed: u64) -> Self {
        Self { volume: volume.as_ref().into(), random: Rng::with_seed(seed), mappings: Vec::new() }
    }

    /// Makes one change. One that the volume does not allow just now is left out.
    pub fn step(&mut self) {
        let paths = list_tree(&self.volume);
        let is_plain = |path: &&PathBuf| {
            let kind = path.symlink_metadata().unwrap().file_type();
            kind.is_file() || (**path == self.volume && !kind.is_dir())
        };
        let files: Vec<_> = paths.iter().filter(is_plain).collect();
        let outcome = match self.random.choice(files) {
            Some(file) if !self.volume.is_dir() || self.random.bool() => self.change_content(file),
            _ => self.change_names(&paths),
        };
        outcome.ok();
    }

    fn change_content(&mut self, path: &Path) -> io::Result<()> {
        let Self { random, mappings, .. } = self;
        if path.is_file() && path.metadata()?.permissions().readonly() {
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
        }
        let mut file = File::options().write(true).open(path)?;
        let before = file.metadata()?;
        let size = file.seek(SeekFrom::End(0))?;
        let offset = random.u64(..=size);
        let longest = [10, 9 * KIB, 200 * KIB, 2 * MIB][random.usize(..4)];
        let length = random.u64(1..=longest);
        let inside = length.min(size - offset);
        let bytes = noise(random.u64(..), length as usize);
        match random.u8(..10) {
            0 | 1 => file.write_all_at(&bytes[..inside as usize], offset)?,
            2 => file.write_all_at(&vec![0; inside as usize], offset)?,
            3 => fallocate(
                &file,
                FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
                offset,
                length,
            )?,
            4 if size < 4 * MIB => file.write_all_at(&bytes, size)?,
            5 => file.set_len(random.u64(..=(size + length).min(5 * MIB)))?,
            6 => mappings.push(Mapping::new(path)?),
            _ => {
                // The same page each time, so that it is often dirty already.
                return random
                    .choice(&*mappings)
                    .map_or(Ok(()), |mapping| mapping.store(0, &bytes[..length.min(99) as usize]));
            }
        }
        if before.is_file() { file.set_modified(before.modified()?) } else { file.sync_all() }
    }

    fn change_names(&mut self, paths: &[PathBuf]) -> io::Result<()> {
        let random = &mut self.random;
        let is_directory = |path: &&PathBuf| path.symlink_metadata().unwrap().is_dir();
        let directories: Vec<_> = paths.iter().filter(is_directory).collect();
        let new =
            random.choice(directories).unwrap().join(["0", "a", "b", "m", "z"][random.usize(..5)]);
        let inner: Vec<_> = paths[1..].iter().filter(|path| !path.ends_with("anchor")).collect();
        let (Some(old), Some(other)) = (random.choice(&inner), random.choice(&inner)) else {
            return fs::write(self.volume.join("only"), "again");
        };
        let remove = |path: &Path| fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
        let create = |path: &Path, random: &mut Rng| {
            let longest = [9 * KIB, 2 * MIB][usize::from(random.u8(..4) == 0)];
            let file = File::create_new(path)?;
            file.write_all_at(&noise(random.u64(..), random.usize(..longest as usize)), 0)
        };
        match random.u8(..14) {
            0 | 1 => fs::rename(old, new),
            2 => fs::rename(old, other),
            3 | 4 => Ok(renameat_with(CWD, *old, CWD, *other, RenameFlags::EXCHANGE)?),
            // As a log is rotated.
            5 => fs::rename(old, new).and_then(|()| create(old, random)),
            6 => fs::hard_link(old, new),
            7 => fs::remove_file(other).and_then(|()| fs::hard_link(old, other)),
            8 => remove(old),
            9 => remove(old).and_then(|()| fs::create_dir(old)),
            10 => remove(old).and_then(|()| symlink("/nowhere", old)),
            11 => {
                Ok(rustix::fs::lsetxattr(*old, "user.tag", &[random.u8(..)], XattrFlags::empty())?)
            }
            12 => fs::create_dir(new),
            _ => create(&new, random),
        }
    }
}
