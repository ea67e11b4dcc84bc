//! The upload server: its identity, its port, and how long it lives.

mod body;
mod copy;
mod routes;
mod upload;

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
    time::{Duration, SystemTime},
};

pub use self::copy::copy;
use self::{routes::Routes, upload::Uploads};
use crate::{
    error::{Result, bail},
    monitor::Phase,
    net::{
        address::{Address, DEFAULT_PORT},
        identity::{Identity, Renewed},
        listener::{Background, Listener, Peer},
        ticket::{CLIENT_NAME, Ticket},
        tls,
    },
    options::ReceiveOptions,
    summary::Summary,
    text::quoted,
    threads::raise_descriptor_limit,
    transfer::{
        control::new_token,
        receive::{Receiver, check_target},
    },
    volume::identity::resolve,
};

/// How long a result is repeated to a sender that has not confirmed it.
const LINGER: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(10);

/// What filled the target.
pub(crate) struct Received {
    pub(crate) summary: Summary,
    /// False for a user's upload.
    pub(crate) is_clone: bool,
}

/// Receives one volume, as a clone or as an upload. It serves from the moment it is made, and stays up after a failed clone.
pub struct Server {
    receiver: Arc<Receiver>,
    uploads: Arc<Uploads>,
    listener: Background,
}

impl Server {
    /// Serves with a one-off identity, and writes a ticket for the sender to `ticket_path`.
    ///
    /// A current ticket for the same target that is already there is honoured. Without `listen`,
    /// or with port 0, the server then takes the ticket's port again; otherwise the default is
    /// `0.0.0.0:8443`. `advertise` is where senders reach the server, if not where it listens.
    pub fn with_ticket(
        target: impl AsRef<Path>,
        listen: Option<SocketAddr>,
        advertise: Option<Address>,
        ticket_path: impl AsRef<Path>,
        options: &ReceiveOptions,
    ) -> Result<Self> {
        let target = resolve(target.as_ref());
        let ticket_path = ticket_path.as_ref();
        if resolve(ticket_path).starts_with(&target) {
            bail!(
                Usage,
                "the ticket {} would lie in the target; name another file with --ticket",
                quoted(ticket_path)
            );
        }
        let earlier =
            Ticket::to_replace(ticket_path)?.filter(|ticket| ticket.is_current_for(&target));
        let earlier_port = earlier.as_ref().map(Ticket::listening_port);
        let listener = match (listen, earlier_port) {
            (Some(any), Some(port)) if any.port() == 0 => {
                Listener::bind((any.ip(), port).into()).or_else(|_| Listener::bind(any))
            }
            (Some(listen), _) => Listener::bind(listen),
            (None, port) => {
                Listener::bind((Ipv4Addr::UNSPECIFIED, port.unwrap_or(DEFAULT_PORT)).into())
            }
        }?;
        let mut address = advertise.unwrap_or_else(|| Address::reaching(listener.address));
        address.port = address.port.or(Some(listener.address.port()));
        let mut ticket = earlier.map_or_else(|| Ticket::issue(address.clone(), &target), Ok)?;
        ticket.move_to(address, listener.address.port());
        let server =
            Self::start(&target, listener, &ticket.server_identity(), CLIENT_NAME, options, true)?;
        match ticket.write(ticket_path) {
            Ok(()) => {
                tracing::info!("wrote the ticket {} for {}", quoted(ticket_path), ticket.address)
            }
            // One that comes from a Secret is read-only, and its sender has it already.
            Err(_) if earlier_port.is_some() => {
                tracing::info!("using the ticket {} as it is", quoted(ticket_path))
            }
            Err(error) => return Err(error),
        }
        Ok(server)
    }

    /// Serves with your own certificates, to the one client whose certificate has `client_name`
    /// as its common name or among its DNS names. The default address is `0.0.0.0:8443`.
    pub fn with_identity(
        target: impl AsRef<Path>,
        listen: Option<SocketAddr>,
        identity: &Identity,
        client_name: &str,
        options: &ReceiveOptions,
    ) -> Result<Self> {
        let listener =
            Listener::bind(listen.unwrap_or((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into()))?;
        Self::start(target.as_ref(), listener, identity, client_name, options, true)
    }

    /// The address in use, which tells the port if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// Waits for a clone to succeed, and then up to a minute for its sender to confirm that it knows.
    /// Fails only if the monitor is stopped first, or an upload fails after it was answered.
    pub fn wait(self) -> Result<Summary> {
        loop {
            if let Some(received) = self.wait_until(None)? {
                return Ok(received.summary);
            }
        }
    }

    /// None if the deadline has passed and no attempt is under way.
    pub(crate) fn wait_until(&self, deadline: Option<SystemTime>) -> Result<Option<Received>> {
        let receiver = &self.receiver;
        loop {
            let idle = !receiver.gate.is_held();
            let running = receiver.options.shared.monitor.check();
            let overdue = deadline.is_some_and(|deadline| SystemTime::now() >= deadline);
            receiver.gate.wanted.fetch_or(overdue, Relaxed);
            if let Some(outcome) = self.uploads.outcome() {
                return outcome.map(Some);
            }
            match &*receiver.finished.lock() {
                Some((finished, at))
                    if receiver.confirmed.load(Relaxed)
                        || running.is_err()
                        || (idle && at.elapsed() > LINGER) =>
                {
                    return Ok(Some(Received {
                        summary: finished.summary.clone(),
                        is_clone: true,
                    }));
                }
                None if idle && overdue => {
                    return Ok(None);
                }
                _ => running?,
            }
            thread::sleep(POLL);
        }
    }

    /// A server for a sender in this process, with a ticket that is never written.
    pub(crate) fn private(
        target: &Path,
        listen: SocketAddr,
        options: &ReceiveOptions,
    ) -> Result<(Self, Ticket)> {
        let listener = Listener::bind(listen)?;
        let ticket = Ticket::issue(Address::reaching(listener.address), target)?;
        Ok((
            Self::start(target, listener, &ticket.server_identity(), CLIENT_NAME, options, false)?,
            ticket,
        ))
    }

    fn start(
        target: &Path,
        listener: Listener,
        identity: &Identity,
        client_name: &str,
        options: &ReceiveOptions,
        log: bool,
    ) -> Result<Self> {
        if client_name.is_empty() {
            bail!(
                Usage,
                "the client's name is empty; give the common name of the sender's certificate"
            );
        }
        raise_descriptor_limit();
        options.shared.monitor.reset();
        options.shared.monitor.enter(Phase::Waiting);
        // The first random number costs 40 ms of seeding, which no sender should wait for.
        new_token()?;
        let suites = options.tls12_suites.clone();
        let config = Renewed::new(identity, move |own| tls::server_config_allowing(own, &suites))?;
        if log {
            tracing::info!("listening on {} for a clone to {}", listener.address, quoted(target));
            // The sender is told as well, and the problem may be gone by the time it comes.
            check_target(target).unwrap_or_else(|error| tracing::warn!("{error}"));
        }
        let receiver = Arc::new(Receiver::new(target.to_owned(), options, log));
        let uploads = Uploads::new(&receiver);
        let routes = Routes::new(&receiver, &uploads, client_name);
        let answer = move |request, peer: Arc<Peer>| routes.answer(request, peer);
        let listener = listener.spawn(Some(Arc::new(move || config.get())), Arc::new(answer))?;
        Ok(Self { receiver, uploads, listener })
    }
}

/// Ends any attempt, and waits until the target is closed.
impl Drop for Server {
    fn drop(&mut self) {
        self.receiver.closed.store(true, Relaxed);
        while self.receiver.gate.is_held() {
            self.receiver.gate.evict();
            thread::sleep(Duration::from_millis(1));
        }
        self.receiver.forget();
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Server({})", self.address())
    }
}
