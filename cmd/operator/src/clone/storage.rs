//! Has the storage make the copy: in a temporary claim beside the source, whose volume the
//! target then takes over. So no pod sees it unfinished, and namespaces need not match.

use k8s_openapi::api::core::v1::{PersistentVolume, Pod};
use kube::runtime::controller::Action;
use serde_json::{Value, json};

use super::{
    Run, SOON,
    manifests::Manifests,
    observe,
    plan::{self, Plan},
};
use crate::{
    api::{
        clone::{SourceKind, Strategy},
        clone_status::Phase,
        keys,
    },
    cluster::{
        Calls, Meta,
        claims::{self, Claim, NO_BACKUP, Shape, quantity},
        events, metadata_for, name_for,
        pods::{self, AgentState},
        snapshots,
    },
    error::{Cause, Result, cause, fail, wait},
    witness::is_up_to_date,
};

/// The role of the temporary claim, of its snapshot and of the pod that binds it.
pub(super) const VOLUME: &str = "volume";
pub(super) const SNAPSHOT_FAILED: &str = "SnapshotFailed";
pub(super) const CRASH_NOTE: &str = "the source was in use, so the copy is that of a crash";

impl Run<'_> {
    pub(super) async fn clone_in_storage(&mut self, plan: &Plan) -> Result<Action> {
        self.check_source_is_free(plan).await?;
        // Some drivers clone only to the same size, so the volume is grown afterwards.
        let shape = Shape { bytes: plan.source.shape.bytes, ..plan.shape.clone() };
        let Some(claim) = self.stage_volume(plan, &shape).await? else {
            return Ok(self.again(SOON * 2));
        };
        let (context, namespace) = (self.context, self.clone.source_namespace());
        let (is_bound, is_grown) =
            (claims::is_bound(&claim), Shape::of(&claim).bytes >= plan.shape.bytes);
        if is_bound && is_grown {
            self.check_staged(&claim).await?;
            if context.api::<Pod>(namespace).remove(claim.called()).await?
                && (!self.reads_source_claim()
                    || is_up_to_date(context, namespace, &self.clone.spec.source.name).await?)
            {
                self.status.record.volume = claims::volume_name(&claim).map(String::from);
                self.status.notes =
                    self.pass().crash_consistent.map(|_| vec![CRASH_NOTE.to_owned()]);
            }
            return Ok(self.again(SOON));
        }
        if is_bound && claims::requested(&claim) < plan.shape.bytes {
            let request = json!({"spec": {"resources": {"requests": {"storage": quantity(plan.shape.bytes)}}}});
            self.in_source_namespace(context.api::<Claim>(namespace).amend(&claim, request).await)?;
        }
        let mut conditions =
            claim.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let needs_pod = match is_bound {
            true => conditions.any(|condition| condition.type_ == "FileSystemResizePending"),
            false => observe::class(context, &shape)
                .await?
                .is_some_and(|class| claims::waits_for_consumer(&class)),
        };
        let mut obstacle = events::last_warning(&context.client, &claim).await?.map(|event| {
            cause!(
                "TargetNotBound",
                "the storage has not made the copy: {}",
                event.message.unwrap_or_default()
            )
        });
        let binders = context.api::<Pod>(namespace);
        if needs_pod {
            let manifest =
                Manifests { clone: self.clone, plan, settings: &context.settings }.binder_pod();
            let pod = self.in_source_namespace(binders.ensure(manifest).await)?;
            obstacle = obstacle.or(pods::obstacle(&context.client, &pod).await?);
            // It may have mounted the volume before there was anything to grow.
            if !matches!(
                pods::agent_state(Some(&pod)),
                AgentState::NotStarted | AgentState::Running
            ) {
                binders.remove(pod.called()).await?;
            }
        }
        self.show_storage(obstacle, "the storage is making the copy");
        Ok(self.again(self.clone.patience().min(SOON * 10)))
    }

    /// The temporary claim. None while its snapshot is being taken.
    pub(super) async fn stage_volume(
        &mut self,
        plan: &Plan,
        shape: &Shape,
    ) -> Result<Option<Claim>> {
        let (source, namespace) = (&self.clone.spec.source, self.clone.source_namespace());
        let snapshot = |name: &str| json!({"apiGroup": snapshots::GROUP, "kind": "VolumeSnapshot", "name": name});
        let origin = if source.kind == SourceKind::VolumeSnapshot {
            snapshot(&source.name)
        } else if self.status.strategy == Some(Strategy::CsiClone) && self.reads_source_claim() {
            json!({"kind": "PersistentVolumeClaim", "name": source.name})
        } else if self.take_snapshot(plan).await? {
            snapshot(&name_for(self.clone, VOLUME))
        } else {
            return Ok(None);
        };
        let mut spec = shape.spec();
        spec["dataSource"] = origin;
        if self.status.strategy != Some(Strategy::Copy) {
            spec["volumeAttributesClassName"] =
                json!(self.clone.spec.target.volume_attributes_class_name);
        }
        let claim = self
            .context
            .api::<Claim>(namespace)
            .ensure(json!({"metadata": self.temporary(), "spec": spec}))
            .await;
        self.in_source_namespace(claim).map(Some)
    }

    /// Creates the target for a finished volume. Each step can be repeated.
    pub(super) async fn take_over(&mut self, volume: &str) -> Result<Action> {
        let (clone, context) = (self.clone, self.context);
        let claims = context.api::<Claim>(clone.ns());
        let found = claims.get_opt(&clone.spec.target.name).await?;
        plan::check_target(clone, found.as_ref(), self.status.record.target_uid.as_deref(), None)?;
        let Some(staged) = context
            .api::<Claim>(clone.source_namespace())
            .get_opt(&name_for(clone, VOLUME))
            .await?
        else {
            fail!("VolumeLost", "the temporary claim was deleted; clone again");
        };
        let shape = Shape { bytes: claims::requested(&staged), ..Shape::of(&staged) };
        let target = self.take_target(found.as_ref(), &shape, Some(volume)).await?;
        claims::hand_over(&context.client, volume, &staged, &target).await?;
        if claims::is_bound(&target) {
            self.status.record.filled = Some(true);
        } else {
            // Kubernetes would otherwise look at a claim that names its volume only every 15 s.
            claims
                .amend(
                    &target,
                    json!({"metadata": {"annotations": {keys::STRATEGY: self.status.strategy}}}),
                )
                .await?;
        }
        Ok(self.again(SOON))
    }

    /// Kubernetes binds a free volume of the class if there is one, whatever the data source says.
    /// It marks the volumes that it chose so, and no provisioner does.
    pub(super) async fn check_staged(&self, claim: &Claim) -> Result<()> {
        let name = claims::volume_name(claim).unwrap_or_default();
        let volume = self.context.all::<PersistentVolume>().get(name).await?;
        if volume.annotation("pv.kubernetes.io/bound-by-controller").is_some() {
            fail!(
                "NotCloned",
                "Kubernetes bound a spare volume of the class in place of a copy; remove the spare volumes, or use the strategy copy"
            );
        }
        Ok(())
    }

    async fn take_snapshot(&mut self, plan: &Plan) -> Result<bool> {
        let all = snapshots::snapshots(&self.context.client, self.clone.source_namespace());
        let snapshot = match all.get_opt(&name_for(self.clone, VOLUME)).await? {
            Some(snapshot) => snapshot,
            None => {
                let Some(class) = observe::snapshot_class(self.context, plan).await? else {
                    wait!(
                        "NoVolumeSnapshotClass",
                        "the source's driver has no VolumeSnapshotClass; create one"
                    );
                };
                let snapshot = json!({
                    "apiVersion": format!("{}/v1", snapshots::GROUP),
                    "kind": "VolumeSnapshot",
                    "metadata": self.temporary(),
                    "spec": {"volumeSnapshotClassName": class, "source": {"persistentVolumeClaimName": self.clone.spec.source.name}},
                });
                self.in_source_namespace(all.ensure(snapshot).await)?
            }
        };
        if !snapshots::is_ready(&snapshot) {
            let error = snapshot.data["status"]["error"]["message"].as_str();
            self.show_storage(
                error.map(|error| cause!(SNAPSHOT_FAILED, "the snapshot fails: {error}")),
                "the storage is taking a snapshot",
            );
        }
        Ok(snapshots::is_ready(&snapshot))
    }

    fn temporary(&self) -> Value {
        let mut metadata = metadata_for(self.clone, VOLUME, self.clone.source_namespace());
        metadata["labels"][NO_BACKUP] = json!("true");
        metadata
    }

    pub(super) fn show_storage(&mut self, obstacle: Option<Cause>, doing: &str) {
        match obstacle {
            Some(cause) => self.status.show(Phase::Waiting, self.about_source(cause)),
            None => self.status.show(Phase::Copying, cause!("Copying", "{doing}")),
        }
    }
}
