//! Reaches an agent's ports through the API server, as `kubectl port-forward` does.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use http_body_util::{BodyExt, Limited};
use hyper::{
    Request, StatusCode,
    header::{ACCEPT, HOST},
};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::Portforwarder, client::UpgradeConnectionError};
use pvclone_api::Progress;
use pvclone_operator::{
    cluster::agent::{DATA_PORT, METRICS_PORT},
    error::{Error, Result, other},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, copy_bidirectional_with_sizes},
    net::TcpListener,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::agent::Agent;

/// Over twice the streams that an agent may have.
const MAX_CONNECTIONS: usize = 160;
const BUFFER_BYTES: usize = 64 << 10;
/// As many as a receiver that dials keeps open.
const IDLE_CONNECTIONS: usize = 4;
const REDIAL_AFTER: Duration = Duration::from_millis(500);
const ANSWER_TIME: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 4096;

#[derive(Clone)]
pub(super) struct PodPorts {
    pods: Api<Pod>,
    name: String,
}

/// Forwards connections until it is dropped.
pub(super) struct Forwarding(JoinSet<Error>);

/// The task that carries a connection would otherwise outlive it.
struct Tunnel(Portforwarder);

impl PodPorts {
    pub(super) fn of(agent: &Agent<'_>) -> Self {
        Self { pods: agent.site.api(), name: agent.name() }
    }

    /// None while the agent does not answer.
    pub(super) async fn progress(&self) -> Option<Progress> {
        let ask = async {
            let (_tunnel, stream) = self.open(METRICS_PORT).await.ok()?;
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.ok()?;
            tokio::spawn(connection);
            let request =
                Request::get("/metrics").header(HOST, "pvclone").header(ACCEPT, "application/json");
            let response = sender.send_request(request.body(String::new()).ok()?).await.ok()?;
            let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await.ok()?;
            serde_json::from_slice(&body.to_bytes()).ok()
        };
        timeout(ANSWER_TIME, ask).await.ok()?
    }

    async fn open(
        &self,
        port: u16,
    ) -> Result<(Tunnel, impl AsyncRead + AsyncWrite + Unpin + use<>)> {
        let mut tunnel = Tunnel(self.pods.portforward(&self.name, &[port]).await?);
        let stream =
            tunnel.0.take_stream(port).ok_or_else(|| other("the port-forward has no stream"))?;
        Ok((tunnel, stream))
    }

    /// An agent tries again when it loses a connection, so only a refusal is worth telling.
    async fn carry(self, mut near: impl AsyncRead + AsyncWrite + Unpin) -> Result<()> {
        match self.open(DATA_PORT).await {
            Ok((_tunnel, mut far)) => {
                copy_bidirectional_with_sizes(&mut near, &mut far, BUFFER_BYTES, BUFFER_BYTES)
                    .await
                    .ok();
                Ok(())
            }
            Err(error) => unless_refused(error),
        }
    }
}

impl Forwarding {
    /// Gives a port on this machine that leads to the agent's.
    pub(super) async fn from_loopback(pod: PodPorts) -> Result<(Self, SocketAddr)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(other)?;
        let address = listener.local_addr().map_err(other)?;
        let accept = async move {
            let mut connections = JoinSet::new();
            loop {
                let (socket, _) = listener.accept().await.map_err(other)?;
                socket.set_nodelay(true).ok();
                make_room(&mut connections).await?;
                connections.spawn(pod.clone().carry(socket));
            }
        };
        Ok((Self::of([accept]), address))
    }

    /// Joins a sender that listens to a receiver that listens, by dialling both.
    pub(super) fn between(sender: &PodPorts, receiver: &PodPorts) -> Self {
        let relay = |sender: PodPorts, receiver: PodPorts| async move {
            let mut connections = JoinSet::new();
            loop {
                make_room(&mut connections).await?;
                match sender.open(DATA_PORT).await {
                    Ok((tunnel, stream)) => {
                        // A receiver gives up on a connection that says nothing, so it is dialled last.
                        let mut stream = BufReader::new(stream);
                        if stream.fill_buf().await.is_ok_and(|greeting| !greeting.is_empty()) {
                            let receiver = receiver.clone();
                            connections.spawn(async move {
                                let _tunnel = tunnel;
                                receiver.carry(stream).await
                            });
                            continue;
                        }
                    }
                    Err(error) => unless_refused(error)?,
                }
                sleep(REDIAL_AFTER).await;
            }
        };
        Self::of((0..IDLE_CONNECTIONS).map(|_| relay(sender.clone(), receiver.clone())))
    }

    /// Fails if the forwarding has.
    pub(super) fn check(&mut self) -> Result<()> {
        self.0.try_join_next().map_or(Ok(()), |ended| Err(ended.unwrap_or_else(other)))
    }

    fn of<Task: Future<Output = Result<Infallible>> + Send + 'static>(
        tasks: impl IntoIterator<Item = Task>,
    ) -> Self {
        let until_failure = |task: Task| async {
            let Err(error) = task.await;
            error
        };
        Self(tasks.into_iter().map(until_failure).collect())
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn make_room(connections: &mut JoinSet<Result<()>>) -> Result<()> {
    while let Some(ended) = connections.try_join_next() {
        ended.map_err(other)??;
    }
    if connections.len() >= MAX_CONNECTIONS {
        connections.join_next().await;
    }
    Ok(())
}

fn unless_refused(error: Error) -> Result<()> {
    match error {
        Error::Api(kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(
            StatusCode::FORBIDDEN,
        ))) => Err(other(
            "the API server refuses a port-forward; you need the rights to get and create pods/portforward",
        )),
        _ => Ok(()),
    }
}
