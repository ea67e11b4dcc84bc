//! How far a receiver has got, and which one attempt may use its target.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    time::{Duration, Instant, SystemTime},
};

use parking_lot::{Condvar, Mutex};

use super::session::Finished;
use crate::{
    error::{Result, bail},
    limits::MAX_STREAMS,
    monitor::Monitor,
    net::{
        link::{Link, LinkGroup},
        listener::Peer,
    },
    summary::Summary,
    transfer::control::new_token,
    wire::offer::Token,
};

/// How long a result is kept for a sender that has not confirmed it.
const LINGER: Duration = Duration::from_secs(60);
/// Neither a cancelled monitor nor the clock wakes a waiting thread.
const POLL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Lifecycle {
    state: Mutex<State>,
    changed: Condvar,
    /// Someone has been waiting for the target. A stalled upload then gives way.
    pub(crate) is_wanted: AtomicBool,
}

#[derive(Default)]
struct State {
    stage: Stage,
    holder: Option<Holder>,
}

#[derive(Clone, Default)]
pub(super) enum Stage {
    /// The next attempt may write to the target.
    #[default]
    Open,
    /// A clone is finished, and its sender may not have heard that.
    Unconfirmed(Box<Finished>, Instant),
    Ended(Box<Ending>),
    /// The server is shutting down.
    Closed,
}

/// The transfer after which a receiver takes no other.
#[derive(Clone)]
pub(crate) struct Ending {
    pub(crate) outcome: Result<Received>,
    /// An HTTP client whose answer may still be on its way.
    pub(crate) client: Option<Arc<Peer>>,
}

/// What filled the target.
#[derive(Clone)]
pub(crate) struct Received {
    pub(crate) summary: Summary,
    /// False for a user's upload.
    pub(crate) is_clone: bool,
}

struct Holder {
    session: Token,
    attempt: Token,
    control: Arc<LinkGroup>,
    joins: mpsc::SyncSender<Link>,
}

/// The right to use the target, until it is dropped.
pub(super) struct Lease<'a> {
    lifecycle: &'a Lifecycle,
    pub(super) attempt: Token,
    /// The data connections that have joined the attempt.
    pub(super) joins: mpsc::Receiver<Link>,
}

impl Lifecycle {
    /// None while an earlier attempt of the same session is still ending. A sender that comes back
    /// has lost its earlier connection, whether or not we have noticed.
    pub(super) fn try_lease(
        &self,
        session: &str,
        control: &Arc<LinkGroup>,
    ) -> Result<Option<Lease<'_>>> {
        let mut state = self.state.lock();
        if let Some(earlier) = &state.holder {
            if earlier.session != session {
                self.is_wanted.store(true, Relaxed);
                bail!(Busy, "another sender is cloning to this target; wait for it, or stop it");
            }
            earlier.control.cancel();
            return Ok(None);
        }
        let attempt = new_token()?;
        let (sender, joins) = mpsc::sync_channel(MAX_STREAMS);
        state.holder = Some(Holder {
            session: session.to_owned(),
            attempt: attempt.clone(),
            control: Arc::clone(control),
            joins: sender,
        });
        Ok(Some(Lease { lifecycle: self, attempt, joins }))
    }

    /// Hands a data connection to its attempt, or closes it if that is over.
    pub(super) fn join(&self, attempt: &str, link: Link) {
        let state = self.state.lock();
        if let Some(holder) = state.holder.as_ref().filter(|holder| holder.attempt == attempt) {
            holder.joins.try_send(link).ok();
        }
    }

    /// Waits for a transfer to end. None if the deadline has passed and no attempt is under way.
    pub(crate) fn wait(
        &self,
        deadline: Option<SystemTime>,
        monitor: &Monitor,
    ) -> Result<Option<Ending>> {
        let mut state = self.state.lock();
        loop {
            let is_idle = state.holder.is_none();
            let is_overdue = deadline.is_some_and(|deadline| SystemTime::now() >= deadline);
            self.is_wanted.fetch_or(is_overdue, Relaxed);
            match (&state.stage, monitor.check()) {
                (Stage::Ended(ending), _) => return Ok(Some(Ending::clone(ending))),
                (Stage::Unconfirmed(finished, since), running)
                    if running.is_err() || (is_idle && since.elapsed() > LINGER) =>
                {
                    return Ok(Some(Ending::of_clone(finished)));
                }
                (Stage::Open | Stage::Closed, _) if is_idle && is_overdue => return Ok(None),
                (_, running) => running?,
            }
            self.changed.wait_for(&mut state, POLL);
        }
    }

    /// Cancels any attempt, and waits until it has ended.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.stage = Stage::Closed;
        while let Some(holder) = &state.holder {
            holder.control.cancel();
            self.changed.wait(&mut state);
        }
    }
}

impl Ending {
    pub(super) fn of_clone(finished: &Finished) -> Self {
        Self {
            outcome: Ok(Received { summary: finished.summary.clone(), is_clone: true }),
            client: None,
        }
    }
}

impl Lease<'_> {
    pub(super) fn stage(&self) -> Stage {
        self.lifecycle.state.lock().stage.clone()
    }

    pub(super) fn advance(&self, stage: Stage) {
        let mut state = self.lifecycle.state.lock();
        if !matches!(state.stage, Stage::Closed) {
            state.stage = stage;
        }
        self.lifecycle.changed.notify_all();
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.lifecycle.state.lock().holder = None;
        self.lifecycle.changed.notify_all();
    }
}
