//! Lets one attempt at a time use the target, and hands it its data connections.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use parking_lot::Mutex;

use crate::{
    error::{Result, bail},
    net::link::{Link, Watch},
    options::MAX_STREAMS,
    transfer::control::new_token,
    wire::control::Token,
};

#[derive(Default)]
pub(super) struct Gate(Mutex<Option<Holder>>);

struct Holder {
    session: Token,
    attempt: Token,
    control: Arc<Watch>,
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
        let attempt = new_token()?;
        loop {
            let mut holder = self.0.lock();
            match &*holder {
                Some(earlier) if earlier.session == session => earlier.control.abandon(),
                Some(_) => {
                    bail!(Busy, "another sender is cloning to this target; wait for it, or stop it")
                }
                None => {
                    let (sender, joins) = mpsc::sync_channel(MAX_STREAMS);
                    let control = Arc::clone(&control.watch);
                    *holder = Some(Holder {
                        session: session.to_owned(),
                        attempt: attempt.clone(),
                        control,
                        joins: sender,
                    });
                    return Ok(Pass { gate: self, attempt, joins });
                }
            }
            drop(holder);
            if let Some(early) = control.hear_within(Duration::from_millis(10))? {
                return Err(control.unexpected(early));
            }
        }
    }

    /// Closes a connection whose attempt is over.
    pub(super) fn join(&self, attempt: &str, link: Link) {
        if let Some(holder) = self.0.lock().as_ref().filter(|holder| holder.attempt == attempt) {
            holder.joins.try_send(link).ok();
        }
    }

    pub(super) fn is_held(&self) -> bool {
        self.0.lock().is_some()
    }

    pub(super) fn evict(&self) {
        self.0.lock().iter().for_each(|holder| holder.control.abandon());
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        *self.gate.0.lock() = None;
    }
}
