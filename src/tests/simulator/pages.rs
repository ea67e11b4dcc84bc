//! The content that a power cut would leave in each file.

use std::{
    collections::HashMap,
    fs::{File, FileTimes},
    io::Read,
    os::unix::fs::{FileExt, MetadataExt},
};

use fastrand::Rng;

use super::disk::path_of;

/// By inode: a buffered descriptor, and the content as of the last sync.
#[derive(Default)]
pub(super) struct UnsyncedPages(HashMap<u64, (File, Vec<u8>)>);

impl UnsyncedPages {
    pub(super) fn before_change(&mut self, file: &File) {
        self.0.entry(file.metadata().unwrap().ino()).or_insert_with(|| {
            let mut again = File::options().read(true).write(true).open(path_of(file)).unwrap();
            let mut durable = Vec::new();
            again.read_to_end(&mut durable).unwrap();
            (again, durable)
        });
    }

    pub(super) fn sync(&mut self, file: &File) {
        self.0.remove(&file.metadata().unwrap().ino());
    }

    pub(super) fn sync_all(&mut self) {
        self.0.clear();
    }

    /// Each unsynced page and length survives with a chance of `survival` in a hundred.
    pub(super) fn forget(&mut self, survival: u8, random: &mut Rng) {
        for (file, mut durable) in self.0.drain().map(|(_, unsynced)| unsynced) {
            let found = file.metadata().unwrap();
            if found.is_file() {
                match random.u8(..100) < survival {
                    true => durable.resize(found.len().try_into().unwrap(), 0),
                    false => file.set_len(durable.len() as u64).unwrap(),
                }
            }
            for (page, bytes) in (0..).zip(durable.chunks(4096)) {
                if random.u8(..100) >= survival {
                    file.write_all_at(bytes, page * 4096).unwrap();
                }
            }
            // The hardest case for a resume: nothing but the content shows the loss.
            file.set_times(FileTimes::new().set_modified(found.modified().unwrap())).unwrap();
            if !found.is_file() {
                file.sync_all().unwrap();
            }
        }
    }
}
