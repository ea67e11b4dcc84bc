//! One try at a transfer: its certificates, its pods, and the forwarding between its ends.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Pod;
use pvclone::{ReceiveOptions, SendOptions, Server};
use pvclone_api::{Authority, Phase, parse_rate};
use pvclone_operator::{
    api::clone_stage::User,
    clone::{
        users::Users,
        verdict::{Verdict, judge},
    },
    cluster::{
        Role,
        agent::{DATA_PORT, switches},
        pods::{AgentState, agent_state},
    },
    error::{Result, other},
};
use tokio::time::sleep;

use super::{
    agent::{Agent, Certificate},
    display::Display,
    forward::{Forwarding, PodPorts},
    local::{self, LocalEnd},
    service::Endpoint,
    transfer::{Destination, Lessons, Source, Transfer},
};
use crate::follow::POLL;

/// As long as a ticket lasts. The authority's key goes with the attempt.
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
/// The host in a server's certificate, where it is reached through this machine.
const LOOPBACK: &str = "127.0.0.1";
/// A sender whose plugin was killed ends by itself after this long.
const RETRY_FOR: Duration = Duration::from_secs(120);
/// Two ends that have run this long without meeting are kept apart by something.
const TO_CONNECT: Duration = Duration::from_secs(15);

pub(super) struct Attempt<'a> {
    transfer: &'a Transfer<'a>,
    users: Users,
    may_overwrite: bool,
    authority: Authority,
    endpoint: Option<&'a Endpoint>,
    /// It is dropped before the forwarding, so that it can still tell its peer why it ends.
    local: Option<LocalEnd>,
    forwarding: Option<Forwarding>,
    /// Since when all pods run.
    running_since: Option<Instant>,
}

pub(super) struct Ending {
    pub(super) verdict: Verdict,
    /// The receiver has finished, and so has taken its marker off the target.
    pub(super) has_received: bool,
}

impl<'a> Attempt<'a> {
    pub(super) async fn start(
        transfer: &'a Transfer<'a>,
        lessons: &Lessons,
        endpoint: Option<&'a Endpoint>,
    ) -> Result<Self> {
        let authority = Authority::new(CERTIFICATE_LIFETIME).map_err(other)?;
        let attempt = Self {
            transfer,
            users: transfer.users(lessons),
            may_overwrite: lessons.may_overwrite,
            authority,
            endpoint,
            local: None,
            forwarding: None,
            running_since: None,
        };
        attempt.start_source().await?;
        attempt.start_target(lessons.may_regroup).await?;
        Ok(attempt)
    }

    pub(super) async fn follow(mut self, display: &mut Display) -> Result<Ending> {
        let source = self.transfer.pvc_source().map(|it| &it.agent);
        let target = self.transfer.pvc_target().map(|it| &it.agent);
        loop {
            let source_state = self.state_of(source, display).await?;
            let target_state = self.state_of(target, display).await?;
            let runs =
                |agent: Option<&Agent<'_>>, state| agent.is_none() || state == &AgentState::Running;
            if self.running_since.is_none()
                && runs(source, &source_state)
                && runs(target, &target_state)
            {
                self.connect().await?;
                self.running_since = Some(Instant::now());
            }
            self.forwarding.as_mut().map_or(Ok(()), Forwarding::check)?;
            let has_received = matches!(target_state, AgentState::Succeeded(_));
            match judge(Some(source_state), target_state) {
                Verdict::Starting => display.starting(),
                Verdict::Running => self.show_progress(display).await,
                // It has given up on a target pod that is slow to start.
                Verdict::ReplaceSource => self.start_source().await?,
                verdict => return Ok(Ending { verdict, has_received }),
            }
            sleep(POLL).await;
        }
    }

    async fn start_source(&self) -> Result<()> {
        let users = &self.users;
        let Transfer { read, .. } = self.transfer;
        let Some(source) = self.transfer.pvc_source() else { return Ok(()) };
        let keeps_owners = self.transfer.keeps_owners();
        let (mut pod, path) = source.pod(users.reader.clone());
        pod.arguments = vec![
            "send".to_owned(),
            path.to_owned(),
            format!("--retry-for={}s", RETRY_FOR.as_secs()),
        ];
        match self.endpoint {
            Some(endpoint) => pod.arguments.push(format!("--to={}", endpoint.authority())),
            None => pod
                .arguments
                .extend([format!("--to={LOOPBACK}"), format!("--listen={LOOPBACK}:{DATA_PORT}")]),
        }
        let checks_owner = matches!(users.reader, User::Plain { .. })
            && (!keeps_owners || users.reader == users.writer);
        pod.arguments.extend(switches([
            ("skip-free", read.skip_free),
            ("image-only", read.image_only),
            ("metadata=strict", keeps_owners),
            ("check-owner", checks_owner),
        ]));
        pod.arguments.extend(read.bandwidth_limit.iter().map(|rate| format!("--bwlimit={rate}")));
        source
            .agent
            .start(pod, Some(Certificate { authority: &self.authority, hosts: Vec::new() }))
            .await
    }

    async fn start_target(&self, may_regroup: bool) -> Result<()> {
        let Transfer { fill, .. } = self.transfer;
        let Some(target) = self.transfer.pvc_target() else { return Ok(()) };
        let (mut pod, path) = target.pod(self.users.writer.clone(), may_regroup);
        let may_overwrite = self.may_overwrite || target.pvc.overwrite;
        pod.arguments = ["serve", path, "--zero-tail"].map(String::from).to_vec();
        pod.arguments.push(format!("--client-name={}", Role::Source.as_str()));
        pod.arguments.push(format!(
            "--listen={}:{DATA_PORT}",
            if self.endpoint.is_some() { "" } else { LOOPBACK }
        ));
        pod.arguments.extend(switches([
            ("overwrite", may_overwrite),
            ("delete", may_overwrite),
            ("verify", fill.verify),
            ("preallocate", fill.preallocate),
            ("strict-root", self.transfer.keeps_owners()),
        ]));
        pod.arguments.extend(fill.checksum.iter().map(|name| format!("--checksum={name}")));
        let hosts = vec![self.endpoint.map_or(LOOPBACK, |endpoint| &endpoint.host).to_owned()];
        target.pvc.mark_incomplete().await?;
        target.agent.start(pod, Some(Certificate { authority: &self.authority, hosts })).await
    }

    /// Without an agent, that of the end on this machine.
    async fn state_of(
        &mut self,
        agent: Option<&Agent<'_>>,
        display: &mut Display,
    ) -> Result<AgentState> {
        let Some(agent) = agent else {
            return Ok(self.local.as_mut().map_or(AgentState::NotStarted, LocalEnd::state));
        };
        let pod: Option<Pod> = agent.read().await?;
        agent.tell_obstacle(pod.as_ref(), display).await;
        Ok(agent_state(pod.as_ref()))
    }

    async fn connect(&mut self) -> Result<()> {
        let Transfer { source, destination, fill, read, .. } = self.transfer;
        let mut shared = local::shared_options(fill);
        shared.image_only = read.image_only;
        let monitor = shared.monitor.clone();
        match (source, destination) {
            (Source::Pvc(source), Destination::Pvc(target)) => {
                let relay = || {
                    Forwarding::between(&PodPorts::of(&source.agent), &PodPorts::of(&target.agent))
                };
                self.forwarding = self.endpoint.is_none().then(relay);
            }
            (Source::Local(path), Destination::Pvc(target)) => {
                let address = self.forward_to(&target.agent).await?;
                let identity = local::identity(&self.authority, Role::Source, Vec::new())?;
                let server = pvclone::Destination::new(address, identity);
                let mut options = SendOptions::default();
                options.shared = shared;
                options.skip_free = read.skip_free;
                options.retry_for = Some(RETRY_FOR);
                options.bandwidth_limit = read
                    .bandwidth_limit
                    .as_deref()
                    .and_then(|it| parse_rate(it).ok())
                    .filter(|&rate| rate > 0);
                let path = path.clone();
                self.local =
                    Some(LocalEnd::start(monitor, move || pvclone::send(path, &server, &options))?);
            }
            (Source::Pvc(source), Destination::Local { path, overwrite, delete }) => {
                let mut options = ReceiveOptions::default();
                options.shared = shared;
                options.overwrite = *overwrite || self.may_overwrite;
                options.delete = *delete;
                options.sender = Some(self.forward_to(&source.agent).await?);
                let identity =
                    local::identity(&self.authority, Role::Target, vec![LOOPBACK.to_owned()])?;
                let unused_port = Some(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)));
                let path = path.clone();
                let receive = move || {
                    Server::with_identity(
                        path,
                        unused_port,
                        &identity,
                        Role::Source.as_str(),
                        &options,
                    )?
                    .wait()
                };
                self.local = Some(LocalEnd::start(monitor, receive)?);
            }
            (Source::Local(_), Destination::Local { .. }) => {
                return Err(other("neither end is a PVC"));
            }
        }
        Ok(())
    }

    async fn forward_to(&mut self, agent: &Agent<'_>) -> Result<pvclone::Address> {
        let (forwarding, address) = Forwarding::from_loopback(PodPorts::of(agent)).await?;
        self.forwarding = Some(forwarding);
        address.to_string().parse().map_err(other)
    }

    async fn show_progress(&self, display: &mut Display) {
        let progress = match (&self.local, self.transfer.pvc_target()) {
            (Some(local), _) => Some(local.monitor.progress()),
            (None, Some(target)) => PodPorts::of(&target.agent).progress().await,
            (None, None) => None,
        };
        let has_not_met =
            progress.is_some_and(|it| it.phase == Phase::Waiting && it.wire_bytes == 0);
        if has_not_met && self.running_since.is_some_and(|time| time.elapsed() > TO_CONNECT) {
            display.say(&match self.endpoint {
                Some(endpoint) => format!(
                    "Waiting: no connection from the source has reached {}; check the network, or leave --service out",
                    endpoint.authority()
                ),
                None => "Waiting: no connection has come through; check that `kubectl port-forward` works here".to_owned(),
            });
        }
        display.show(progress);
    }
}
