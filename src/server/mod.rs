//! A receiver behind a TLS listener.

pub(crate) mod body;
mod routes;

use std::{
    net::SocketAddr,
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
    time::{Duration, Instant, SystemTime},
};

use rustls::CipherSuite;

pub(crate) use self::routes::{OtherRoutes, Routes};
use crate::{
    error::{Result, bail},
    limits::raise_descriptor_limit,
    monitor::Phase,
    net::{
        identity::{Identity, Renewed},
        listener::{Background, Listener, Peer},
        tls,
    },
    options::ReceiveOptions,
    target::check_target,
    text::quoted,
    transfer::{
        control::new_token,
        receive::{Ending, Received, Receiver},
    },
};

/// How long the answer to an upload may take to leave before the server exits.
const LAST_ANSWER_TIME: Duration = Duration::from_secs(5);

/// Serves from the moment it is made. Dropping it ends any attempt, and closes the target.
pub(crate) struct Service {
    receiver: Arc<Receiver>,
    listener: Background,
}

/// Who may connect, and what else they may ask for.
pub(crate) struct Access<'a> {
    pub(crate) identity: &'a Identity,
    /// The common name, or a DNS name, that a client's certificate must have.
    pub(crate) client_name: &'a str,
    /// With none of these, only TLS 1.3 is spoken.
    pub(crate) tls12_suites: Vec<CipherSuite>,
    pub(crate) other_routes: OtherRoutes,
}

impl Service {
    pub(crate) fn start(
        target: &Path,
        mut listener: Listener,
        access: Access<'_>,
        options: &ReceiveOptions,
    ) -> Result<Self> {
        let Access { identity, client_name, tls12_suites, other_routes } = access;
        if client_name.is_empty() {
            bail!(
                Usage,
                "the client's name is empty; give the common name of the sender's certificate"
            );
        }
        // A wrong option must not wait for a sender to be found.
        options.policy()?;
        raise_descriptor_limit();
        options.shared.monitor.reset();
        options.shared.monitor.enter(Phase::Waiting);
        // The first random number costs 40 ms of seeding, which no sender should wait for.
        new_token()?;
        let config =
            Renewed::new(identity, move |own| tls::server_config_allowing(own, &tls12_suites))?;
        tracing::info!("listening on {} for a clone to {}", listener.address, quoted(target));
        // The sender is told as well, and the problem may be gone by the time it comes.
        check_target(target).unwrap_or_else(|error| tracing::warn!("{error}"));
        let receiver = Arc::new(Receiver::new(target.to_owned(), options));
        let routes = Routes::new(&receiver, client_name, other_routes);
        let answer = move |request, peer: Arc<Peer>| routes.answer(request, peer);
        listener.dials = options.sender.clone();
        let listener = listener.spawn(Some(Arc::new(move || config.get())), Arc::new(answer))?;
        Ok(Self { receiver, listener })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// None if the deadline has passed and no attempt is under way.
    pub(crate) fn wait_until(&self, deadline: Option<SystemTime>) -> Result<Option<Received>> {
        let Receiver { lifecycle, options, .. } = &*self.receiver;
        let Some(Ending { outcome, client }) = lifecycle.wait(deadline, &options.shared.monitor)?
        else {
            return Ok(None);
        };
        let start = Instant::now();
        let is_answering = |client: &Arc<Peer>| !client.closed.load(Relaxed);
        while client.as_ref().is_some_and(is_answering) && start.elapsed() < LAST_ANSWER_TIME {
            thread::sleep(Duration::from_millis(5));
        }
        outcome.map(Some)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.receiver.close();
    }
}
