//! A PVC as an end of a transfer, and the pod that has it.

use pvclone_operator::{
    api::{
        clone::{Target, VolumeMode},
        clone_stage::User,
        options::PodOptions,
    },
    clone::users::user_for,
    cluster::{
        Role,
        agent::{Access, AgentPod, Attachment},
        fingerprint, placement,
        pvcs::{Pvc, Shape},
    },
    error::Result,
    meta::Meta,
};

use super::{
    agent::Agent,
    site::{Exclusive, Site},
    target::{Load, TargetPvc},
};

pub(super) struct PvcSource<'a> {
    pub(super) pvc: Pvc,
    pub(super) agent: Agent<'a>,
    pub(super) options: PodOptions,
}

pub(super) struct PvcTarget<'a> {
    pub(super) pvc: TargetPvc<'a>,
    pub(super) agent: Agent<'a>,
    pub(super) options: PodOptions,
}

impl<'a> PvcSource<'a> {
    /// `purpose` tells this reader from others of the same PVC.
    pub(super) async fn open(
        site: &'a Site,
        name: &str,
        purpose: &str,
        options: &PodOptions,
    ) -> Result<Self> {
        let pvc = site.source(name).await?;
        let agent = Agent::new(site, Role::Source, fingerprint(&[pvc.uid(), purpose]));
        let mut source = Self { pvc, agent, options: site.pod_defaults.under(Some(options)) };
        let reader_node = source.exclusive().check().await?;
        // All pods on a `ReadWriteOnce` volume must share a node.
        if let Some(node) = reader_node.filter(|_| Shape::of(&source.pvc).is_for_one_node()) {
            placement::require_nodes(&mut source.options, &placement::node_named(&node));
            source.options.tolerations.push(placement::any_no_schedule_taint());
        }
        Ok(source)
    }

    pub(super) fn mode(&self) -> VolumeMode {
        Shape::of(&self.pvc).mode
    }

    pub(super) fn user(&self, chosen: Option<&User>) -> User {
        user_for(&self.options, chosen, &self.agent.site.namespace)
    }

    pub(super) fn exclusive(&self) -> Exclusive<'_> {
        let allows_readers = !Shape::of(&self.pvc).is_for_one_pod();
        Exclusive {
            site: self.agent.site,
            pvc: self.pvc.name(),
            owner: &self.agent.owner,
            allows_readers,
        }
    }

    /// Also gives the volume's path in it.
    pub(super) fn pod(&self, user: User) -> (AgentPod<'a>, &'static str) {
        let volume = Attachment::new(self.pvc.name(), self.mode(), Access::Read);
        let path = volume.path;
        (AgentPod { pvcs: vec![volume], ..self.agent.pod(self.options.clone(), user) }, path)
    }
}

impl<'a> PvcTarget<'a> {
    /// A pod that waits for a new target would start before that is filled, so it is refused first.
    pub(super) async fn open(
        site: &'a Site,
        wanted: &Target,
        overwrite: bool,
        load: &Load,
        options: &PodOptions,
    ) -> Result<Self> {
        let agent = Agent::new(site, Role::Target, fingerprint(&[&wanted.name, &load.origin]));
        Exclusive { site, pvc: &wanted.name, owner: &agent.owner, allows_readers: false }
            .check()
            .await?;
        let pvc = TargetPvc::prepare(site, wanted, overwrite, load, &agent.name()).await?;
        Ok(Self { pvc, agent, options: site.pod_defaults.under(Some(options)) })
    }

    pub(super) fn user(&self, chosen: Option<&User>) -> User {
        user_for(&self.options, chosen, &self.agent.site.namespace)
    }

    pub(super) fn exclusive(&self) -> Exclusive<'_> {
        Exclusive {
            site: self.agent.site,
            pvc: self.pvc.pvc.name(),
            owner: &self.agent.owner,
            allows_readers: false,
        }
    }

    /// The same as [`PvcSource::pod`].
    pub(super) fn pod(&self, user: User, may_regroup: bool) -> (AgentPod<'a>, &'static str) {
        let volume = Attachment::new(self.pvc.pvc.name(), self.pvc.mode(), Access::Write);
        let path = volume.path;
        let sets_fs_group = may_regroup && self.pvc.mode() == VolumeMode::Filesystem;
        (
            AgentPod {
                pvcs: vec![volume],
                sets_fs_group,
                ..self.agent.pod(self.options.clone(), user)
            },
            path,
        )
    }
}
