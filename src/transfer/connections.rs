//! The data connections of one attempt. Their workers use them in turn with the control thread,
//! which keeps them alive while a worker waits for storage.

use std::time::{Duration, Instant};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::{
    error::{Result, failure},
    net::link::Link,
};

/// How long the control thread listens before it looks at its other duties.
pub(super) const CONTROL_TICK: Duration = Duration::from_millis(5);
const TEND_EVERY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct DataConnection(Mutex<Option<Link>>);

impl DataConnection {
    pub(super) fn is_open(&self) -> bool {
        self.0.lock().is_some()
    }

    pub(super) fn open(&self, link: Link) {
        *self.0.lock() = Some(link);
    }

    /// Must be held for a whole frame.
    pub(super) fn hold(&self) -> Result<MappedMutexGuard<'_, Link>> {
        MutexGuard::try_map(self.0.lock(), Option::as_mut)
            .map_err(|_| failure!(Connection, "a stream has no connection; run again to resume"))
    }
}

pub(super) struct DataConnections {
    pub(super) all: Vec<DataConnection>,
    tended: Mutex<Instant>,
}

impl DataConnections {
    pub(super) fn new(count: usize) -> Self {
        let all = std::iter::repeat_with(DataConnection::default).take(count).collect();
        Self { all, tended: Mutex::new(Instant::now()) }
    }

    /// Trades keepalives on each connection that no worker holds, and fails if one is dead.
    pub(super) fn keep_alive(&self) -> Result<()> {
        let mut tended = self.tended.lock();
        if tended.elapsed() < TEND_EVERY {
            return Ok(());
        }
        *tended = Instant::now();
        let idle = self.all.iter().filter_map(|connection| connection.0.try_lock());
        let outcomes: Vec<_> =
            idle.filter_map(|mut link| link.as_mut().map(Link::keep_alive)).collect();
        outcomes.into_iter().collect()
    }
}
