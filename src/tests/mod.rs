//! Whole clones with faults put behind the disk and the link.

mod changes;
mod cut_over;
mod devices;
mod finishing;
mod links;
mod peers;
mod seeds;
mod simulator;
mod storage;

use std::{
    fs::File,
    io,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use pvclone_rig::{KIB, MIB, assert_same, sparse_image};
use rustix::io::Errno;
use tempfile::TempDir;

use crate::{
    Destination, ErrorKind, ReceiveOptions, Result, SendOptions, Server, SharedOptions, Summary,
    Ticket,
    volume::disk::{Call, Disk, Kernel},
};

/// How the jobs of a clone reach its target.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Route {
    Direct,
    Tls,
}

impl Route {
    const BOTH: [Self; 2] = [Self::Direct, Self::Tls];
}

/// One source, one target, and the options of both ends.
struct Case {
    source: PathBuf,
    target: PathBuf,
    sending: SendOptions,
    receiving: ReceiveOptions,
    directory: TempDir,
}

impl Case {
    fn new() -> Self {
        Self::in_directory(&std::env::temp_dir())
    }

    fn in_directory(parent: &std::path::Path) -> Self {
        let directory = TempDir::new_in(parent).unwrap();
        let source = directory.path().join("source");
        let target = directory.path().join("target");
        let sending = Default::default();
        let receiving = Default::default();
        Self { source, target, sending, receiving, directory }
    }

    fn dense(size: u64) -> Self {
        let case = Self::new();
        sparse_image(&case.source, size, &[(0, size)]);
        case
    }

    fn copy(&self, route: Route) -> Result<Summary> {
        // A test that fails shows this.
        println!("copying by the route {route:?}");
        match route {
            Route::Direct => {
                crate::copy(&self.source, &self.target, &self.sending, &self.receiving)
            }
            Route::Tls => {
                let (server, ticket) = self.serve();
                self.send(&ticket, server.address())
            }
        }
    }

    fn serve(&self) -> (Server, Ticket) {
        Server::local(&self.target, (Ipv4Addr::LOCALHOST, 0).into(), &self.receiving).unwrap()
    }

    fn send(&self, ticket: &Ticket, to: SocketAddr) -> Result<Summary> {
        let destination = Destination::from_ticket(ticket, to.to_string().parse().ok());
        crate::send(&self.source, &destination, &self.sending)
    }

    fn set_silence(&mut self, silence: Duration) {
        self.sending.shared.environment.silence = silence;
        self.receiving.shared.environment.silence = silence;
    }

    #[track_caller]
    fn assert_copied(&self) {
        assert_same(&self.source, &self.target);
    }
}

struct Hooked<F>(F);

impl<F: Fn(&File, Call<'_>) -> io::Result<u64> + Send + Sync> Disk for Hooked<F> {
    fn perform(&self, file: &File, call: Call<'_>) -> io::Result<u64> {
        self.0(file, call)
    }
}

/// Puts `hook` in the place of one end's disk.
fn hook(
    end: &mut SharedOptions,
    hook: impl Fn(&File, Call<'_>) -> io::Result<u64> + Send + Sync + 'static,
) {
    end.environment.disk = Arc::new(Hooked(hook));
}

/// Lets `allowed` of the calls that `picks` through, and fails the rest. Counts them all.
fn refuse(
    end: &mut SharedOptions,
    allowed: u64,
    errno: Errno,
    picks: fn(&Call<'_>) -> bool,
) -> Arc<AtomicU64> {
    let calls = Arc::new(AtomicU64::new(0));
    let counted = Arc::clone(&calls);
    hook(end, move |file, call| match picks(&call) && counted.fetch_add(1, SeqCst) >= allowed {
        true => Err(errno.into()),
        false => Kernel.perform(file, call),
    });
    calls
}

#[track_caller]
fn assert_fails(outcome: Result<Summary>, kind: ErrorKind, words: &[&str]) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
}
