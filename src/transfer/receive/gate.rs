//! Lets one attempt at a time use the target, and hands it its data connections.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    time::Duration,
};

use parking_lot::Mutex;

use crate::{
    error::{Result, bail},
    net::link::{Link, LinkGroup},
    options::MAX_STREAMS,
    transfer::control::new_token,
    wire::control::Token,
};

#[derive(Default)]
pub(crate) struct Gate {
    holder: Mutex<Option<Holder>>,
    /// Someone has been waiting for the target. A stalled upload then gives way.
    pub(crate) wanted: AtomicBool,
}

struct Holder {
    session: Token,
    attempt: Token,
    control: Arc<LinkGroup>,
    joins: mpsc::SyncSender<Link>,
}

/// The right to use the target, until it is dropped.
pub(super) struct Pass<'a> {
    gate: &'a Gate,
    pub(super) attempt: Token,
    pub(super) joins: mpsc::Receiver<Link>,
}

impl Gate {
    /// A sender that comes back has lost its earlier connection, whether or not we have noticed.
    pub(super) fn enter(&self, session: &str, control: &mut Link) -> Result<Pass<'_>> {
        loop {
            if let Some(pass) = self.try_enter(session, &control.group)? {
                return Ok(pass);
            }
            if let Some(early) = control.receive_control_within(Duration::from_millis(10))? {
                return Err(control.unexpected(early));
            }
        }
    }

    /// None while an earlier attempt of the same session is still leaving.
    pub(super) fn try_enter(
        &self,
        session: &str,
        group: &Arc<LinkGroup>,
    ) -> Result<Option<Pass<'_>>> {
        let mut holder = self.holder.lock();
        if let Some(earlier) = &*holder {
            if earlier.session != session {
                self.wanted.store(true, Relaxed);
                bail!(Busy, "another sender is cloning to this target; wait for it, or stop it");
            }
            earlier.control.cancel();
            return Ok(None);
        }
        let attempt = new_token()?;
        let (sender, joins) = mpsc::sync_channel(MAX_STREAMS);
        let session = session.to_owned();
        let control = Arc::clone(group);
        *holder = Some(Holder { session, attempt: attempt.clone(), control, joins: sender });
        Ok(Some(Pass { gate: self, attempt, joins }))
    }

    /// Closes a connection whose attempt is over.
    pub(super) fn join(&self, attempt: &str, link: Link) {
        if let Some(holder) = self.holder.lock().as_ref().filter(|holder| holder.attempt == attempt)
        {
            holder.joins.try_send(link).ok();
        }
    }

    pub(crate) fn is_held(&self) -> bool {
        self.holder.lock().is_some()
    }

    pub(crate) fn evict(&self) {
        self.holder.lock().iter().for_each(|holder| holder.control.cancel());
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        *self.gate.holder.lock() = None;
    }
}
