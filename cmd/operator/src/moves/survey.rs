//! Reads a move's workload, its PVCs and their pods. The plugin's dry run reads the same.

use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet, StatefulSet},
    core::v1::{Affinity, Pod},
    storage::v1::StorageClass,
};
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client, api::ListParams};

use crate::{
    api::{
        move_stage::Controller,
        options::PodOptions,
        volume_move::{MoveSubject, SubjectKind, VolumeMove},
    },
    cluster::{
        Calls, is_name, placement,
        pods::{self, Use},
        pvcs::Pvc,
        volumes::Volume,
    },
    error::{Error, Result},
    meta::Meta,
};

#[derive(Debug, Clone, Default)]
pub struct Survey {
    pub stateful_set: Option<StatefulSet>,
    pub deployment: Option<Deployment>,
    /// Those of the subject, and those that the move has taken on. The last replica's come first.
    pub pvcs: Vec<Pvc>,
    /// The pods that name them.
    pub users: Vec<PvcUser>,
    pub pods_revision: u64,
    /// Those of these pods, and of the pods that the move has evicted.
    pub controllers: Vec<ControllerState>,
    pub lacks_class: bool,
}

#[derive(Debug, Clone, Default)]
pub struct PvcUser {
    pub usage: Use,
    /// Only one that is known to replace an evicted pod.
    pub controller: Option<Controller>,
    pub is_ready: bool,
    /// Once it has been told to stop.
    pub grace_ends: Option<Timestamp>,
    /// Where the pod may run, and so where the new volume must be.
    pub placement: PodOptions,
    pub other_pvcs: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct ControllerState {
    pub controller: Controller,
    pub wanted: i32,
    pub available: i32,
    pub is_rolling_out: bool,
}

impl Survey {
    pub async fn read(client: &Client, request: &VolumeMove) -> Result<Self> {
        let namespace = request.namespace();
        let subject = &request.spec.subject;
        let mut survey = Self::default();
        match subject.kind {
            SubjectKind::PersistentVolumeClaim => {}
            SubjectKind::StatefulSet => {
                survey.stateful_set =
                    Api::namespaced(client.clone(), namespace).get_opt(&subject.name).await?;
            }
            SubjectKind::Deployment => {
                survey.deployment =
                    Api::namespaced(client.clone(), namespace).get_opt(&subject.name).await?;
            }
        }
        let is_taken_on = |name: &str| request.has_volume(name);
        let is_wanted =
            |pvc: &Pvc| survey.place_of(subject, pvc.name()).is_some() || is_taken_on(pvc.name());
        let all = Api::<Pvc>::namespaced(client.clone(), namespace);
        let mut pvcs =
            all.list_paged(ListParams::default(), |pvc| Some(pvc).filter(is_wanted)).await?;
        pvcs.sort_by_cached_key(|pvc| std::cmp::Reverse(survey.place_of(subject, pvc.name())));

        let is_concerned =
            |found: &Use| is_taken_on(&found.pvc) || pvcs.iter().any(|it| it.name() == found.pvc);
        survey.pods_revision = pods::visit_all(client, namespace, |pod| {
            let uses = pods::uses(pod).into_iter().filter(is_concerned);
            survey.users.extend(uses.map(|usage| PvcUser::new(pod, usage)));
        })
        .await?;
        survey.pvcs = pvcs;

        let evicted = request.stage().switch().map(|it| it.controllers.clone()).unwrap_or_default();
        let of_users: Vec<Controller> =
            survey.users.iter().filter_map(|it| it.controller.clone()).collect();
        for controller in evicted.into_iter().chain(of_users) {
            if survey.state_of(&controller).is_none() {
                survey
                    .controllers
                    .extend(ControllerState::read(client, namespace, controller).await?);
            }
        }
        if let Some(class) = &request.spec.to.storage_class_name {
            // A user who makes a dry run may have no right to read classes.
            survey.lacks_class = match Api::<StorageClass>::all(client.clone())
                .get_opt(class)
                .await
                .map_err(Error::from)
            {
                Err(error) if error.code() == Some(403) => false,
                found => found?.is_none(),
            };
        }
        Ok(survey)
    }

    /// A pod can run only where all its volumes are. This narrows the placement of these PVCs' pods to that.
    pub(super) async fn heed_other_volumes(
        &mut self,
        client: &Client,
        namespace: &str,
        pvcs: &[&str],
    ) -> Result<()> {
        for pvc in pvcs {
            let Some(user) =
                self.users.iter_mut().find(|it| it.usage.pvc == *pvc && it.is_workload())
            else {
                continue;
            };
            for other in &user.other_pvcs {
                if let Some(Volume { pv: Some(pv), .. }) =
                    Volume::read(client, namespace, other).await?
                {
                    placement::require_nodes(&mut user.placement, &placement::nodes_of_pv(&pv));
                }
            }
        }
        Ok(())
    }

    /// None if the PVC of this name is not the subject's. For a StatefulSet, its replica's ordinal.
    pub fn place_of(&self, subject: &MoveSubject, pvc: &str) -> Option<u32> {
        match subject.kind {
            SubjectKind::PersistentVolumeClaim => (pvc == subject.name).then_some(0),
            SubjectKind::StatefulSet => {
                let (template, ordinal) = split_replica_pvc(pvc, &subject.name)?;
                (self.volume_names().contains(&template) && is_chosen(subject, template))
                    .then_some(ordinal)
            }
            SubjectKind::Deployment => {
                (self.volume_names().contains(&pvc) && is_chosen(subject, pvc)).then_some(0)
            }
        }
    }

    /// A StatefulSet's claim templates, or a Deployment's PVCs.
    pub fn volume_names(&self) -> Vec<&str> {
        let set = self.stateful_set.as_ref().and_then(|it| it.spec.as_ref());
        let templates =
            set.into_iter().flat_map(|spec| spec.volume_claim_templates.iter().flatten());
        let pod = self.deployment.as_ref().and_then(|it| it.spec.as_ref()?.template.spec.as_ref());
        let volumes = pod.into_iter().flat_map(|spec| spec.volumes.iter().flatten());
        let pvcs = volumes.filter_map(|it| Some(&*it.persistent_volume_claim.as_ref()?.claim_name));
        templates.map(Meta::name).chain(pvcs).collect()
    }

    pub fn pvc(&self, name: &str) -> Option<&Pvc> {
        self.pvcs.iter().find(|pvc| pvc.name() == name)
    }

    pub fn state_of(&self, controller: &Controller) -> Option<&ControllerState> {
        self.controllers.iter().find(|state| state.controller == *controller)
    }
}

pub fn is_chosen(subject: &MoveSubject, name: &str) -> bool {
    subject.only.as_ref().is_none_or(|only| only.iter().any(|chosen| chosen == name))
}

/// The claim template and the ordinal in the name of a StatefulSet's PVC.
pub fn split_replica_pvc<'a>(pvc: &'a str, stateful_set: &str) -> Option<(&'a str, u32)> {
    let (rest, digits) = pvc.rsplit_once('-')?;
    let ordinal: u32 = digits.parse().ok()?;
    let template = rest.strip_suffix(stateful_set)?.strip_suffix('-')?;
    (ordinal.to_string() == digits).then_some((template, ordinal))
}

impl PvcUser {
    /// It is no agent's pod, and has not ended.
    pub fn is_workload(&self) -> bool {
        self.usage.owner.is_none() && !self.usage.finished
    }

    pub fn is_terminating(&self) -> bool {
        self.grace_ends.is_some()
    }

    fn new(pod: &Pod, usage: Use) -> Self {
        let mut owners = pod.metadata.owner_references.iter().flatten();
        let owner = owners.find(|it| {
            it.controller == Some(true) && it.api_version == "apps/v1" && is_name(&it.name)
        });
        let controller = owner.and_then(|owner| match &*owner.kind {
            "StatefulSet" => Some(Controller::StatefulSet(owner.name.clone())),
            // Only a Deployment sets this label.
            "ReplicaSet" => {
                pod.label("pod-template-hash").map(|_| Controller::ReplicaSet(owner.name.clone()))
            }
            _ => None,
        });
        let spec = pod.spec.clone().unwrap_or_default();
        let node_affinity = spec.affinity.and_then(|affinity| affinity.node_affinity);
        let placement = PodOptions {
            node_selector: spec.node_selector,
            tolerations: spec.tolerations.unwrap_or_default(),
            affinity: node_affinity
                .map(|nodes| Affinity { node_affinity: Some(nodes), ..Affinity::default() }),
            ..PodOptions::default()
        };
        let others = pods::uses(pod).into_iter().map(|other| other.pvc);
        Self {
            other_pvcs: others.filter(|name| *name != usage.pvc && is_name(name)).collect(),
            usage,
            controller,
            is_ready: pods::is_ready(pod),
            grace_ends: pod.metadata.deletion_timestamp.as_ref().map(|time| time.0),
            placement,
        }
    }
}

impl ControllerState {
    async fn read(
        client: &Client,
        namespace: &str,
        controller: Controller,
    ) -> Result<Option<Self>> {
        let counts = match &controller {
            Controller::StatefulSet(name) => {
                let found =
                    Api::<StatefulSet>::namespaced(client.clone(), namespace).get_opt(name).await?;
                found.map(|set| {
                    let wanted = set.spec.as_ref().and_then(|spec| spec.replicas);
                    (
                        wanted,
                        set.status.as_ref().and_then(|it| it.available_replicas),
                        is_rolling_out(&set),
                    )
                })
            }
            Controller::ReplicaSet(name) => {
                let found =
                    Api::<ReplicaSet>::namespaced(client.clone(), namespace).get_opt(name).await?;
                found.map(|set| {
                    (
                        set.spec.and_then(|it| it.replicas),
                        set.status.and_then(|it| it.available_replicas),
                        false,
                    )
                })
            }
        };
        Ok(counts.map(|(wanted, available, is_rolling_out)| Self {
            controller,
            wanted: wanted.unwrap_or(1),
            available: available.unwrap_or(0),
            is_rolling_out,
        }))
    }
}

/// With `OnDelete`, the two revisions may differ for good.
pub fn is_rolling_out(set: &StatefulSet) -> bool {
    let status = set.status.clone().unwrap_or_default();
    let strategy =
        set.spec.as_ref().and_then(|spec| spec.update_strategy.as_ref()?.type_.as_deref());
    status.observed_generation < set.metadata.generation
        || (strategy != Some("OnDelete") && status.current_revision != status.update_revision)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mutations;

    #[test]
    fn only_a_name_that_the_stateful_set_would_give_is_a_replicas() {
        for (pvc, expected) in [
            ("data-db-0", Some(("data", 0))),
            ("my-db-db-12", Some(("my-db", 12))),
            ("data-db-01", None),
            ("data-db-1-0", None),
            ("data-mydb-0", None),
            ("db-0", None),
        ] {
            assert_eq!(split_replica_pvc(pvc, "db"), expected, "{pvc}");
        }
        for name in mutations("data-db-10") {
            if let Some((template, ordinal)) = split_replica_pvc(&name, "db") {
                assert_eq!(format!("{template}-db-{ordinal}"), name);
            }
        }
    }
}
