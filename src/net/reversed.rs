//! Connections that the receiver opens, for when the sender cannot reach it.
//!
//! Only TCP is reversed. The sender is still the TLS and HTTP client, and speaks first. So the
//! receiver keeps a few idle connections open, and the sender takes one whenever it would have dialled.

use std::{io, net::SocketAddr, time::Duration};

use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::mpsc,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{address::Address, listener::GREETING_TIMEOUT};

/// With this many, a sender has all its streams after three or four round trips.
const IDLE_CONNECTIONS: usize = 4;
/// A relay on the way may have lost its other side without telling us.
const IDLE_LIFETIME: Duration = Duration::from_secs(300);
/// NAT forgets a connection that stays silent.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(15);
const REDIAL_AFTER: Duration = Duration::from_secs(1);
/// A connection that does not answer the handshake holds up the next one for this long.
const NEXT_CALLER_AFTER: Duration = Duration::from_millis(250);

type Greeted = mpsc::Sender<(TcpStream, SocketAddr)>;

/// The receiver's side. Hands over each connection on which the sender has begun to speak.
pub(super) async fn keep_dialling(sender: Address, greeted: Greeted) {
    tracing::info!("dialling the sender at {}", sender.authority());
    let mut callers = JoinSet::new();
    for nth in 0..IDLE_CONNECTIONS {
        callers.spawn(keep_one_open(sender.clone(), greeted.clone(), nth == 0));
    }
    callers.join_all().await;
}

/// The sender's side. Gives the first caller that completes `handshake`. Anyone may connect to an
/// open port, so a failed handshake is only noted in `last_failure`.
pub(super) async fn first_trusted<T: Send + 'static, Handshake>(
    listener: &std::net::TcpListener,
    handshake: impl Fn(TcpStream) -> Handshake,
    last_failure: &mut Option<io::Error>,
) -> io::Result<T>
where
    Handshake: Future<Output = io::Result<T>> + Send + 'static,
{
    let listener = TcpListener::from_std(listener.try_clone()?)?;
    let mut handshakes = JoinSet::new();
    loop {
        let next_caller = async {
            sleep(NEXT_CALLER_AFTER).await;
            listener.accept().await
        };
        tokio::select! {
            called = listener.accept(), if handshakes.is_empty() => drop(handshakes.spawn(handshake(called?.0))),
            called = next_caller => drop(handshakes.spawn(handshake(called?.0))),
            Some(outcome) = handshakes.join_next() => match outcome? {
                Ok(trusted) => return Ok(trusted),
                Err(cause) => *last_failure = Some(cause),
            },
        }
    }
}

async fn keep_one_open(sender: Address, greeted: Greeted, mut may_warn: bool) {
    loop {
        match await_greeting(&sender).await {
            Ok(Some(connection)) => drop(greeted.send(connection).await),
            Ok(None) => sleep(REDIAL_AFTER).await,
            Err(cause) => {
                if std::mem::take(&mut may_warn) {
                    let place = sender.authority();
                    tracing::warn!(
                        "cannot reach the sender at {place}: {cause}; trying again until it runs \
                         with --listen"
                    );
                }
                sleep(REDIAL_AFTER).await;
            }
        }
    }
}

/// None if the connection ends, or grows old, before the sender needs it.
async fn await_greeting(sender: &Address) -> io::Result<Option<(TcpStream, SocketAddr)>> {
    let place = (sender.host.to_str().into_owned(), sender.port());
    let socket = timeout(GREETING_TIMEOUT, TcpStream::connect(place)).await??;
    SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_AFTER))?;
    let address = socket.peer_addr()?;
    let has_spoken = matches!(timeout(IDLE_LIFETIME, socket.peek(&mut [0])).await, Ok(Ok(1)));
    Ok(has_spoken.then_some((socket, address)))
}
