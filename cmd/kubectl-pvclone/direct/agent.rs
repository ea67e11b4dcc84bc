//! An agent's pod that the plugin runs, with the Secret of its identity.

use std::time::{Duration, Instant};

use k8s_openapi::{
    api::core::v1::{Pod, Secret},
    jiff::Timestamp,
};
use kube::{
    Resource,
    api::{ObjectMeta, Patch},
};
use parking_lot::Mutex;
use pvclone_api::Authority;
use pvclone_operator::{
    api::{clone_stage::User, keys, options::PodOptions},
    cluster::{
        Calls, Role, Strings,
        agent::{AgentPod, METRICS_PORT, identity_secret},
        obstacles, patch_options, pods, post_options, strings,
    },
    error::{Error, RefusalKind, Result, other},
    meta::Meta,
};
use serde_json::json;
use tokio::time::sleep;

use super::{display::Display, site::Site};
use crate::follow::{POLL, read};

/// Longer than a pod's grace period.
const TO_END: Duration = Duration::from_secs(60);

pub(super) struct Agent<'a> {
    pub(super) site: &'a Site,
    role: Role,
    /// The same at each run of a command, so that it finds what a killed run has left.
    pub(super) owner: String,
    /// Of the pod that this run has created last. Empty while that is being created.
    uid: Mutex<Option<String>>,
}

/// The certificate that an agent gets. With hosts it is a server's.
pub(super) struct Certificate<'a> {
    pub(super) authority: &'a Authority,
    pub(super) hosts: Vec<String>,
}

impl<'a> Agent<'a> {
    pub(super) fn new(site: &'a Site, role: Role, owner: String) -> Self {
        Self { site, role, owner, uid: Mutex::default() }
    }

    pub(super) fn name(&self) -> String {
        format!("pvclone-{}-{}", self.owner, self.role.as_str())
    }

    pub(super) fn labels(&self) -> Strings {
        strings([
            ("app.kubernetes.io/managed-by", "kubectl-pvclone"),
            (keys::OWNER_UID, &self.owner),
            (keys::ROLE, self.role.as_str()),
        ])
    }

    pub(super) fn metadata(&self) -> ObjectMeta {
        ObjectMeta {
            name: Some(self.name()),
            namespace: Some(self.site.name().to_owned()),
            labels: Some(self.labels()),
            ..ObjectMeta::default()
        }
    }

    pub(super) fn pod(&self, options: PodOptions, user: User) -> AgentPod<'a> {
        AgentPod { options, ..AgentPod::new(self.metadata(), user, &self.site.image) }
    }

    /// Replaces any earlier pod.
    pub(super) async fn start(
        &self,
        mut pod: AgentPod<'_>,
        certificate: Option<Certificate<'_>>,
    ) -> Result<()> {
        self.delete_and_wait().await?;
        let secrets = self.site.api::<Secret>();
        if let Some(Certificate { authority, hosts }) = &certificate {
            let secret = identity_secret(self.metadata(), authority, self.role, hosts.clone())?;
            secrets.create(&post_options(), &secret).await?;
            pod.add_identity(self.name());
        }
        pod.arguments.push(format!("--metrics=127.0.0.1:{METRICS_PORT}"));
        let is_root = pod.user.is_root();
        // A pod whose creation is interrupted may exist all the same.
        *self.uid.lock() = Some(String::new());
        let pod = self.create(pod).await.map_err(|error| {
            self.uid.lock().take_if(|_| error.refusal().is_some());
            self.explain_refusal(error, is_root)
        })?;
        self.uid.lock().clone_from(&pod.metadata.uid);
        if certificate.is_some() {
            // Whoever deletes the pod of a killed run then deletes its keys too.
            let owned =
                Patch::Merge(json!({"metadata": {"ownerReferences": [pod.owner_ref(&())]}}));
            secrets.patch(&self.name(), &patch_options(), &owned).await.ok();
        }
        Ok(())
    }

    pub(super) fn was_started(&self) -> bool {
        self.uid.lock().is_some()
    }

    /// None if it was deleted, or none was started.
    pub(super) async fn read(&self) -> Result<Option<Pod>> {
        let found = read(&self.site.api::<Pod>(), &self.name()).await?;
        let Some(uid) = self.uid.lock().clone() else { return Ok(None) };
        match found {
            Some(pod) if pod.uid() != uid && !uid.is_empty() => {
                Err(other("another run of this command has taken over"))
            }
            found => Ok(found),
        }
    }

    /// Says why the pod does not start, once that has lasted.
    pub(super) async fn tell_obstacle(&self, pod: Option<&Pod>, display: &mut Display) {
        let Some(pod) = pod else { return };
        if let Ok(Some(cause)) = obstacles::of_pod(&self.site.client, pod, Timestamp::now()).await {
            display.say(&format!("Waiting: the pod {} cannot start: {cause}", self.name()));
        }
    }

    /// Ends the pod, and gives it with its result. One that has no node is given as it is.
    pub(super) async fn stop(&self) -> Result<Option<Pod>> {
        let began = Instant::now();
        loop {
            let pod = self.read().await?;
            let alive =
                pod.as_ref().filter(|pod| !pods::has_finished(pod) && pods::node_of(pod).is_some());
            let Some(alive) = alive.filter(|_| began.elapsed() < TO_END) else { return Ok(pod) };
            if let Some(write) = pods::stop(alive) {
                // After a conflict, the next turn tries again.
                write.apply(&self.site.client).await.ok();
            }
            sleep(POLL).await;
        }
    }

    /// Removes what this run has created, unless another run has taken over.
    pub(super) async fn remove(&self) -> Result<()> {
        self.read().await?;
        self.delete_and_wait().await
    }

    /// A quota on CPU limits admits only pods that have one.
    async fn create(&self, pod: AgentPod<'_>) -> Result<Pod> {
        let pods = self.site.api::<Pod>();
        let create = async |pod: AgentPod<'_>| {
            let pod = pod.build_with_pull_policy(self.site.pull_policy.clone());
            pods.create(&post_options(), &pod).await.map_err(Error::from)
        };
        match create(pod.clone()).await {
            Err(error)
                if error.refusal().is_some_and(|it| it.kind == RefusalKind::NeedsCpuLimit) =>
            {
                create(AgentPod { cpu_limit_millis: Some(1000), ..pod }).await
            }
            outcome => outcome,
        }
    }

    /// The PVC is free again only once the pod has gone.
    async fn delete_and_wait(&self) -> Result<()> {
        let began = Instant::now();
        self.site.api::<Secret>().remove(&self.name()).await?;
        while !self.site.api::<Pod>().remove(&self.name()).await? {
            if began.elapsed() > TO_END {
                let (namespace, name) = (self.site.name(), self.name());
                return Err(other(format!(
                    "the pod {name} does not end; see `kubectl -n {namespace} describe pod {name}`"
                )));
            }
            sleep(POLL / 2).await;
        }
        Ok(())
    }

    fn explain_refusal(&self, error: Error, is_root: bool) -> Error {
        let namespace = self.site.name();
        match error.refusal() {
            Some(refusal) if is_root && refusal.kind == RefusalKind::PodSecurity => other(format!(
                "the volume can be used only by root, which the namespace {namespace} admits only after \
                 `kubectl label namespace {namespace} pod-security.kubernetes.io/enforce=baseline --overwrite`"
            )),
            _ => error,
        }
    }
}
