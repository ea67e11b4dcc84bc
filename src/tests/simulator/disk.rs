//! A disk that fails on a chosen call, and forgets what was not synced when its power goes.

use std::{
    fs::File,
    io,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use fastrand::Rng;
use parking_lot::Mutex;
use rustix::{fs::Stat, io::Errno};

use super::{folding::as_stored, names::DurableNames, pages::UnsyncedPages};
use crate::volume::{
    disk::{Call, Disk, Kernel, Opening},
    filesystem::Filesystem,
};

pub(super) struct SimulatedDisk {
    quirks: Quirks,
    state: Mutex<State>,
}

#[derive(Clone, Copy)]
pub(super) struct Quirks {
    /// As FUSE does.
    pub(super) ignores_syncfs: bool,
    pub(super) folds_case: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Fault {
    pub(super) at_call: u64,
    pub(super) errno: Errno,
    pub(super) kind: FaultKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FaultKind {
    Once,
    /// Every later call fails too, which is how a crash looks.
    FromThenOn,
    /// The next write to a file is lost, and only `close` tells.
    AtClose,
}

struct State {
    pages: UnsyncedPages,
    /// None for a device.
    names: Option<DurableNames>,
    fault: Option<Fault>,
    calls: u64,
    /// The inode that has lost a write.
    fails_at_close: Option<(u64, Errno)>,
    has_failed_at_close: bool,
    random: Rng,
}

impl SimulatedDisk {
    /// `top` is the directory that holds the target, unless that is a device.
    pub(super) fn new(top: Option<&Path>, quirks: Quirks, seed: u64) -> Self {
        let state = State {
            pages: UnsyncedPages::default(),
            names: top.map(DurableNames::new),
            fault: None,
            calls: 0,
            fails_at_close: None,
            has_failed_at_close: false,
            random: Rng::with_seed(seed),
        };
        Self { quirks, state: Mutex::new(state) }
    }

    /// For the next run of the program.
    pub(super) fn plan(&self, fault: Option<Fault>) {
        let mut state = self.state.lock();
        state.fault = fault;
        state.calls = 0;
        state.fails_at_close = None;
    }

    pub(super) fn has_failed_at_close(&self) -> bool {
        self.state.lock().has_failed_at_close
    }

    /// Each unsynced change survives with a chance of `survival` in a hundred.
    pub(super) fn lose_power(&self, survival: u8) {
        let State { pages, names, random, .. } = &mut *self.state.lock();
        pages.forget(survival, random);
        if let Some(names) = names {
            names.forget(survival, random);
        }
    }

    fn spelling(&self, directory: &File, path: &[u8]) -> Vec<u8> {
        if self.quirks.folds_case { as_stored(directory, path) } else { path.to_vec() }
    }
}

impl Disk for SimulatedDisk {
    fn perform(&self, file: &File, call: Call<'_>) -> io::Result<u64> {
        let state = &mut *self.state.lock();
        if let Some(outcome) = state.inject(file, &call) {
            return outcome;
        }
        match call {
            Call::Sync => {
                state.pages.sync(file);
                state.names.iter_mut().for_each(|names| names.sync(file));
                Ok(0)
            }
            Call::SyncFilesystem if self.quirks.ignores_syncfs => Ok(0),
            Call::SyncFilesystem => {
                state.pages.sync_all();
                state.names.iter_mut().for_each(DurableNames::sync_all);
                Ok(0)
            }
            Call::Write(..) | Call::SetLength(_) | Call::Punch(_) | Call::ZeroRange(_) => {
                state.pages.before_change(file);
                Kernel.perform(file, call)
            }
            Call::Make(name, making) => {
                Kernel.perform(file, Call::Make(&self.spelling(file, name), making))
            }
            Call::Remove(name, flags) => {
                Kernel.perform(file, Call::Remove(&self.spelling(file, name), flags))
            }
            _ => Kernel.perform(file, call),
        }
    }

    fn open(&self, directory: &File, path: &[u8], how: Opening) -> rustix::io::Result<File> {
        let _one_at_a_time = self.state.lock();
        Kernel.open(directory, &self.spelling(directory, path), how)
    }

    fn stat(&self, directory: &File, name: &[u8]) -> rustix::io::Result<Stat> {
        let _one_at_a_time = self.state.lock();
        Kernel.stat(directory, &self.spelling(directory, name))
    }

    fn filesystem(&self, _: &File) -> Filesystem {
        if self.quirks.ignores_syncfs { Filesystem::Remote } else { Filesystem::Plain }
    }
}

impl State {
    /// The outcome of a call that a fault takes the place of.
    fn inject(&mut self, file: &File, call: &Call<'_>) -> Option<io::Result<u64>> {
        self.calls += 1;
        let found = file.metadata().unwrap();
        let is_told = |(inode, _): &mut _| matches!(call, Call::Close) && *inode == found.ino();
        if let Some((_, errno)) = self.fails_at_close.take_if(is_told) {
            self.has_failed_at_close = true;
            return Some(Err(errno.into()));
        }
        let fault = self.fault.filter(|fault| fault.at_call <= self.calls)?;
        match (fault.kind, call) {
            (FaultKind::AtClose, Call::Write(bytes, _)) if found.is_file() => {
                self.fault = None;
                self.fails_at_close = Some((found.ino(), fault.errno));
                return Some(Ok(bytes.len() as u64));
            }
            (FaultKind::AtClose, _) => return None,
            (FaultKind::Once, _) => self.fault = None,
            (FaultKind::FromThenOn, _) => {}
        }
        // Linux drops the pages that it failed to write, and reports that once.
        if matches!(call, Call::Sync | Call::SyncFilesystem | Call::AwaitWriteBack(_)) {
            self.pages.forget(50, &mut self.random);
        }
        Some(Err(fault.errno.into()))
    }
}

/// A path that leads to the open inode, even if it has no name.
pub(super) fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
