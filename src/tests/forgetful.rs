//! A disk that fails on a chosen call, and forgets what was not synced when its power goes.

use std::{
    collections::HashMap,
    fs::{File, FileTimes},
    io::{self, Read},
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, MetadataExt},
    },
};

use fastrand::Rng;
use parking_lot::Mutex;
use rustix::io::Errno;

use crate::volume::disk::{Call, Disk, Kernel};

#[derive(Clone, Copy, Debug)]
pub(super) struct Fault {
    pub(super) at_call: u64,
    pub(super) errno: Errno,
    /// Every later call fails too.
    pub(super) permanent: bool,
}

pub(super) struct Forgetful(Mutex<State>);

struct State {
    /// By inode: a buffered descriptor, and the content as of the last sync.
    unsynced: HashMap<u64, (File, Vec<u8>)>,
    fault: Option<Fault>,
    calls: u64,
    random: Rng,
}

impl Forgetful {
    pub(super) fn new(seed: u64) -> Self {
        let random = Rng::with_seed(seed);
        Self(Mutex::new(State { unsynced: HashMap::new(), fault: None, calls: 0, random }))
    }

    pub(super) fn plan(&self, fault: Option<Fault>) {
        let mut state = self.0.lock();
        state.fault = fault;
        state.calls = 0;
    }

    /// Each unsynced page survives with this chance in a hundred.
    pub(super) fn lose_power(&self, survival: u8) {
        self.0.lock().forget(survival);
    }
}

impl Disk for Forgetful {
    fn perform(&self, file: &File, call: Call<'_>) -> io::Result<u64> {
        let state = &mut *self.0.lock();
        state.calls += 1;
        let due = |fault: &Fault| {
            fault.at_call == state.calls || (fault.permanent && fault.at_call < state.calls)
        };
        if let Some(fault) = state.fault.filter(due) {
            // Linux drops the pages that it failed to write, and reports that once.
            if matches!(call, Call::Sync | Call::SyncFilesystem | Call::AwaitWriteBack(_)) {
                state.forget(50);
            }
            return Err(fault.errno.into());
        }
        let inode = file.metadata()?.ino();
        match call {
            Call::Sync => drop(state.unsynced.remove(&inode)),
            Call::SyncFilesystem => state.unsynced.clear(),
            Call::Write(..) | Call::SetLength(_) | Call::Punch(_) | Call::ZeroRange(_) => {
                state.unsynced.entry(inode).or_insert_with(|| {
                    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
                    let mut again = File::options().read(true).write(true).open(path).unwrap();
                    let mut durable = Vec::new();
                    again.read_to_end(&mut durable).unwrap();
                    (again, durable)
                });
                return Kernel.perform(file, call);
            }
            _ => return Kernel.perform(file, call),
        }
        Ok(0)
    }
}

impl State {
    fn forget(&mut self, survival: u8) {
        for (file, mut durable) in self.unsynced.drain().map(|(_, unsynced)| unsynced) {
            let found = file.metadata().unwrap();
            if found.is_file() {
                match self.random.u8(..100) < survival {
                    true => durable.resize(found.len().try_into().unwrap(), 0),
                    false => file.set_len(durable.len() as u64).unwrap(),
                }
            }
            for (page, bytes) in (0..).zip(durable.chunks(4096)) {
                if self.random.u8(..100) >= survival {
                    file.write_all_at(bytes, page * 4096).unwrap();
                }
            }
            // The hardest case for a resume: nothing but the content shows the loss.
            file.set_times(FileTimes::new().set_modified(found.modified().unwrap())).unwrap();
            file.sync_all().unwrap();
        }
    }
}
