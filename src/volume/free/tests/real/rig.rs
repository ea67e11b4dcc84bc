//! Aged filesystems in image files, and the tools that judge them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};
use std::path::PathBuf;

pub use pvclone_rig::{Device, MIB, Mount, sh};
use rustix::fs::{FallocateFlags, XattrFlags, fallocate, fsetxattr};
use tempfile::NamedTempFile;

use super::super::*;

/// The digest of each file's contents and attribute, or of a link's target.
pub type Files = BTreeMap<PathBuf, blake3::Hash>;

impl ReadAt for File {
    fn read_exact_at(&self, buf: &mut [u8], offset: u64) -> io::Result<()> {
        FileExt::read_exact_at(self, buf, offset)
    }
}

pub struct Image(NamedTempFile);

impl Image {
    pub fn new(size_bytes: u64) -> Self {
        let file = NamedTempFile::new().unwrap();
        file.as_file().set_len(size_bytes).unwrap();
        Self(file)
    }

    /// Whatever a format leaves unwritten is then not zero, as on a used disk.
    pub fn of_noise(size_bytes: u64) -> Self {
        let image = Self::new(size_bytes);
        let noise = pvclone_rig::noise(size_bytes, index(MIB + 4096));
        for offset in (0..size_bytes).step_by(noise.len()) {
            let length = noise.len().min(index(size_bytes - offset));
            image.file().write_all_at(&noise[..length], offset).unwrap();
        }
        image
    }

    pub fn file(&self) -> &File {
        self.0.as_file()
    }

    pub fn path(&self) -> String {
        self.0.path().display().to_string()
    }

    pub fn survey(&self) -> Survey {
        checked_survey(self.file(), self.file().metadata().unwrap().len())
    }

    pub fn attach(&self, options: &str) -> Device {
        Device::attach(self.0.path(), options)
    }

    /// Turns the image into what a copy with `--skip-free` leaves on the target.
    pub fn zero(&self, ranges: &[Range<u64>]) {
        let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        for range in ranges {
            fallocate(self.file(), mode, range.start, range.end - range.start).unwrap();
        }
    }
}

pub trait Aging {
    /// Ages the filesystem through a mount, and returns what it then holds.
    fn age(&self, options: &str, count: u32) -> Files;
    fn assert_intact(&self, checker: &str, files: &Files);
}

impl Aging for Device {
    fn age(&self, options: &str, count: u32) -> Files {
        let mount = self.mount(options);
        mount.age(count);
        mount.files()
    }

    #[track_caller]
    fn assert_intact(&self, checker: &str, files: &Files) {
        // `e2fsck -n` exits with 0 after some findings, but it always asks about them.
        let report = self.run(checker);
        assert!(!report.contains("? no"), "{report}");
        assert!(files.is_empty() || self.mount("ro").files() == *files);
    }
}

pub trait Using {
    /// Writes `count` files, a few of them large and sparse, then deletes half and adds more.
    fn age(&self, count: u32);
    fn sync(&self);
    /// Stops all writing as a power cut would, with a deleted file open and the journal flushed.
    fn crash(self);
    fn files(&self) -> Files;
}

impl Using for Mount {
    fn age(&self, count: u32) {
        let mut rng = Rng::with_seed(count.into());
        let mut noise = vec![0; 1 << 20];
        rng.fill(&mut noise);
        let path = |nth: u32| self.path().join(format!("d{}/f{nth}", nth % 13));
        let mut write = |nth: u32| {
            fs::create_dir_all(path(nth).parent().unwrap()).unwrap();
            if nth.is_multiple_of(31) {
                return symlink("x".repeat(rng.usize(1..300)), path(nth)).unwrap();
            }
            let file = File::create(path(nth)).unwrap();
            for piece in 0..if nth % 97 == 1 { 30 } else { 1 } {
                let data = &noise[rng.usize(..900_000)..][..rng.usize(..20_000)];
                file.write_all_at(data, piece << 16).unwrap();
            }
            if nth.is_multiple_of(7) {
                fsetxattr(&file, "user.noise", &noise[..700], XattrFlags::empty()).unwrap();
            }
        };
        (0..count).for_each(&mut write);
        self.sync();
        for nth in (0..count).step_by(2) {
            fs::remove_file(path(nth)).unwrap();
        }
        self.sync();
        (count..count + count / 10).for_each(&mut write);
    }

    fn sync(&self) {
        rustix::fs::syncfs(File::open(self.path()).unwrap()).unwrap();
    }

    fn crash(self) {
        let _orphan = tempfile::tempfile_in(self.path()).unwrap();
        self.run("xfs_io -x -c 'shutdown -f'");
    }

    fn files(&self) -> Files {
        let mut files = Files::new();
        let mut pending = vec![self.path().to_owned()];
        while let Some(path) = pending.pop() {
            let mut hasher = blake3::Hasher::new();
            if let Ok(target) = fs::read_link(&path) {
                hasher.update(target.as_os_str().as_encoded_bytes());
            } else if path.is_dir() {
                pending.extend(fs::read_dir(&path).unwrap().map(|e| e.unwrap().path()));
            } else {
                let mut value = [0; 700];
                let len = rustix::fs::getxattr(&path, "user.noise", &mut value).unwrap_or(0);
                hasher.update(&value[..len]).update(&fs::read(&path).unwrap());
            }
            let name = path.strip_prefix(self.path()).unwrap().to_owned();
            files.insert(name, hasher.finalize());
        }
        files
    }
}

/// Surveys a bare filesystem, compares the result with `listed`, and zeroes it.
#[track_caller]
pub fn prove(image: &Image, listed: &[Range<u64>], checker: &str, files: &Files) {
    let found = image.survey();
    assert_free(&found, &rounded(listed, 0));
    assert!(!found.free.is_empty());
    image.zero(&found.free);
    image.attach("").assert_intact(checker, files);
}

/// Flips bits in `structures` one at a time; whatever is then called free must have been free.
pub fn assert_flips_are_safe(image: &Image, structures: &[Range<u64>], count: u64) {
    let free = image.survey().free;
    let declined = std::cell::Cell::new(0);
    for_seeds(count, |rng| {
        let structure = rng.choice(structures).unwrap().clone();
        let at = rng.u64(structure);
        let mut byte = [0];
        FileExt::read_exact_at(image.file(), &mut byte, at).unwrap();
        let flipped = [byte[0] ^ 1 << rng.u8(..8)];
        image.file().write_all_at(&flipped, at).unwrap();
        let found = image.survey().free;
        assert!(is_subset(&found, &free), "byte {at}");
        declined.set(declined.get() + u64::from(found.is_empty()));
        image.file().write_all_at(&byte, at).unwrap();
    });
    assert!(!free.is_empty() && declined.get() > count / 10);
}
