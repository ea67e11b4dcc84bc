//! The upload server: its identity, its port and its ticket.

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
};

use crate::{
    cdi::uploads,
    error::{Result, bail},
    net::{
        address::{Address, DEFAULT_PORT},
        identity::Identity,
        listener::Listener,
        ticket::{CLIENT_NAME, Ticket},
    },
    options::ReceiveOptions,
    server::{Access, Service},
    summary::Summary,
    text::quoted,
    volume::identity::resolve,
};

/// Receives one volume, as a clone or as an upload. It serves from the moment it is made, and stays
/// up after a failed clone. Dropping it ends any attempt, and waits until the target is closed.
pub struct Server {
    service: Service,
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
        let found = Ticket::to_replace(ticket_path)?;
        let is_present = found.is_some();
        let earlier = found.filter(|ticket| ticket.is_current_for(&target));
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
            Self::start(&target, listener, &ticket.server_identity(), CLIENT_NAME, options)?;
        match ticket.write(ticket_path) {
            Ok(()) => {
                tracing::info!("wrote the ticket {} for {}", quoted(ticket_path), ticket.address)
            }
            // One that comes from a Secret is read-only, and its sender has it already.
            Err(_) if earlier_port.is_some() => {
                tracing::info!("using the ticket {} as it is", quoted(ticket_path))
            }
            Err(_) if is_present => bail!(
                Identity,
                "the ticket {} has expired or is for another target, and cannot be replaced; make \
                 one with `pvclone ticket new {} --advertise HOST`",
                quoted(ticket_path),
                quoted(&target)
            ),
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
        Self::start(target.as_ref(), listener, identity, client_name, options)
    }

    /// The address in use, which tells the port if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.service.address()
    }

    /// Waits for a clone to succeed, and then up to a minute for its sender to confirm that it knows.
    /// Fails only if the monitor is cancelled first, or an upload fails after it was answered.
    pub fn wait(self) -> Result<Summary> {
        loop {
            if let Some(received) = self.service.wait_until(None)? {
                return Ok(received.summary);
            }
        }
    }

    /// A server for a sender in this process, with a ticket that is never written.
    #[cfg(test)]
    pub(crate) fn local(
        target: &Path,
        listen: SocketAddr,
        options: &ReceiveOptions,
    ) -> Result<(Self, Ticket)> {
        let listener = Listener::bind(listen)?;
        let ticket = Ticket::issue(Address::reaching(listener.address), target)?;
        let identity = ticket.server_identity();
        Ok((Self::start(target, listener, &identity, CLIENT_NAME, options)?, ticket))
    }

    fn start(
        target: &Path,
        listener: Listener,
        identity: &Identity,
        client_name: &str,
        options: &ReceiveOptions,
    ) -> Result<Self> {
        let access = Access {
            identity,
            client_name,
            tls12_suites: Vec::new(),
            other_routes: uploads::answer,
        };
        Ok(Self { service: Service::start(target, listener, access, options)? })
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Server({})", self.address())
    }
}
