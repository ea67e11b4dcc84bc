//! Fills a PVC that has a `dataSourceRef`: through a temporary PVC, whose PV it then takes.

use std::time::Duration;

use k8s_openapi::{
    api::{core::v1::Node, storage::v1::StorageClass},
    jiff::Timestamp,
};
use serde_json::json;

use super::{Populate, Request, helper_name, mirror::Report, remove_temporary};
use crate::{
    api::{
        clone::{CloneSpec, Source, SourceKind, VolumeClone},
        clone_status::Phase,
        keys,
        options::PodOptions,
        reason::{Reason, cause},
        sources::{CloneSourceSpec, VolumeCloneSource, VolumeImportSource},
    },
    clone::stand_in_for,
    cluster::{
        Calls,
        agent::usual_resources,
        is_name, placement,
        pvcs::{self, Shape},
        strings,
        volumes::{Volume, pv_of},
    },
    error::{Result, fail, wait},
    meta::{Meta, since},
};

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const CDI_BIND_NOW: &str = "cdi.kubevirt.io/storage.bind.immediate.requested";
/// After this long without a PV on the selected node, the scheduler is asked to choose again.
const TO_BIND_ON_NODE: Duration = Duration::from_secs(300);

impl Populate<'_> {
    pub(super) async fn populate(&mut self) -> Result<Report> {
        let clone = self.existing_clone().await?;
        if let Some(volume) = pvcs::volume_name(&self.pvc) {
            return self.check_bound(volume, clone.as_ref()).await;
        }
        let Some(clone) = clone else {
            // Left by a clone that was deleted, to try again.
            if !remove_temporary(self.context, &self.pvc).await? {
                wait!(Reason::Restarting, "the temporary PVC of the last attempt is being deleted");
            }
            let spec = self.origin().await?;
            return self.start(spec).await.map(|clone| Report::of_clone(&clone));
        };
        if let Ok(spec) = self.origin().await {
            self.follow_source(&clone, &spec.source).await?;
        }
        let name = helper_name(&self.pvc);
        let temporary = Volume::read(&self.context.client, self.pvc.namespace(), &name).await?;
        self.follow_node(&clone, temporary.as_ref()).await?;
        if clone.phase() != Phase::Succeeded {
            return Ok(Report::of_clone(&clone));
        }
        // Not before its pods have let go of the volume.
        if !clone.stage().has_objects() {
            let filled =
                clone.status.as_ref().and_then(|status| status.record.target_uid.as_deref());
            let Some(temporary) = temporary.filter(|found| filled == Some(found.pvc.uid())) else {
                fail!(
                    Reason::VolumeLost,
                    "the temporary PVC was deleted; delete the VolumeClone {name} to try again"
                );
            };
            if let Some(write) = temporary.hand_over(&self.pvc)? {
                write.apply(&self.context.client).await?;
            }
        }
        let binding = Report::of(
            Phase::Copying,
            cause!(Reason::Rebinding, "the PV is filled, and is being bound to this PVC"),
        );
        Ok(Report { strategy: Report::of_clone(&clone).strategy, percent: Some(99), ..binding })
    }

    async fn check_bound(&self, volume: &str, clone: Option<&VolumeClone>) -> Result<Report> {
        let found = pv_of(&self.context.client, &self.pvc).await?;
        if found.is_none_or(|found| found.annotation(keys::FILLED_FOR) != Some(self.pvc.uid())) {
            fail!(
                Reason::BoundElsewhere,
                "the PVC was bound to the PV {volume}, which pvclone did not fill: its class ignores dataSourceRef. Delete the PVC, and use a VolumeClone"
            );
        }
        let done = Report::of(Phase::Succeeded, cause!(Reason::Complete, "the PVC is filled"));
        let earlier = clone.map(Report::of_clone).unwrap_or(done.clone());
        Ok(Report {
            strategy: earlier.strategy,
            digest: earlier.digest,
            notes: earlier.notes,
            ..done
        })
    }

    /// Starts again if the selected node has gone, has changed, or gives no PV.
    async fn follow_node(&mut self, clone: &VolumeClone, temporary: Option<&Volume>) -> Result<()> {
        let Some(node) = clone.annotation(keys::FOR_NODE).filter(|node| is_name(node)) else {
            return Ok(());
        };
        if clone.phase() == Phase::Succeeded {
            return Ok(());
        }
        let is_selected = self.pvc.annotation(SELECTED_NODE) == Some(node);
        let reason = clone.status.as_ref().and_then(|status| status.reason);
        let is_stuck = matches!(reason, Some(Reason::Unschedulable | Reason::TargetNotBound))
            && temporary.is_none_or(|temporary| temporary.pv.is_none())
            && since(clone.created(), Timestamp::now()) > TO_BIND_ON_NODE;
        if is_selected
            && !is_stuck
            && self.context.all::<Node>().get_metadata_opt(node).await?.is_some()
        {
            return Ok(());
        }
        if is_selected {
            let patch = json!({"metadata": {"annotations": {SELECTED_NODE: null}}});
            self.pvc =
                self.context.api(self.pvc.namespace()).patch_if_unchanged(&self.pvc, patch).await?;
        }
        self.context.api::<VolumeClone>(clone.namespace()).remove(clone.name()).await?;
        wait!(
            Reason::Restarting,
            "the PVC cannot be filled on the node {node}, so the scheduler chooses again"
        )
    }

    /// The part of a clone's spec that the data source gives.
    async fn origin(&self) -> Result<CloneSpec> {
        let namespace = self.pvc.namespace();
        let origin = self
            .pvc
            .spec
            .as_ref()
            .and_then(|spec| spec.data_source_ref.clone())
            .unwrap_or_default();
        let kind = &*origin.kind;
        let name = &*origin.name;
        if origin.namespace.as_ref().is_some_and(|other| other != namespace) {
            fail!(
                Reason::InvalidDataSource,
                "dataSourceRef cannot name another namespace; name a VolumeCloneSource here, whose source can"
            );
        }
        if !is_name(name) {
            fail!(
                Reason::InvalidDataSource,
                "dataSourceRef has no valid name; create the PVC again with one"
            );
        }
        let found = match (self.request, kind) {
            (Request::CdiPopulator, "VolumeCloneSource") => self.cdi_clone_source(name).await?,
            (Request::CdiPopulator, _) => fail!(
                Reason::UnknownKind,
                "of CDI's kinds only VolumeCloneSource is served, and not {kind}; use pvclone's VolumeImportSource"
            ),
            (_, "VolumeCloneSource") => {
                self.context.api::<VolumeCloneSource>(namespace).get_opt(name).await?.map(|found| {
                    let CloneSourceSpec { source, strategy, fill, copy } = found.spec;
                    CloneSpec { source, strategy, fill, copy, ..CloneSpec::default() }
                })
            }
            (_, "VolumeImportSource") => {
                self.context.api::<VolumeImportSource>(namespace).get_opt(name).await?.map(
                    |found| {
                        let source = Source {
                            kind: SourceKind::VolumeImportSource,
                            name: name.to_owned(),
                            namespace: None,
                        };
                        CloneSpec { source, fill: found.spec.fill, ..CloneSpec::default() }
                    },
                )
            }
            _ => fail!(
                Reason::UnknownKind,
                "dataSourceRef names the kind {kind}; create the PVC again with VolumeCloneSource or VolumeImportSource"
            ),
        };
        match found {
            Some(spec) => Ok(spec),
            None if self.request == Request::CdiPopulator => wait!(
                Reason::SourceUnavailable,
                "the {kind} {name} does not exist, or its source is not granted to this namespace; create it, or have its owner set {}",
                keys::GRANT
            ),
            None => wait!(Reason::SourceUnavailable, "the {kind} {name} does not exist; create it"),
        }
    }

    async fn start(&mut self, mut spec: CloneSpec) -> Result<VolumeClone> {
        let Some(class) = Shape::of(&self.pvc).class.filter(|name| is_name(name)) else {
            wait!(
                Reason::NoStorageClass,
                "the PVC has no storage class; give it one, or use a VolumeClone"
            );
        };
        let Some(class) = self.context.all::<StorageClass>().get_opt(&class).await? else {
            wait!(Reason::NoStorageClass, "the storage class {class} does not exist; create it");
        };
        let binds_now =
            self.request == Request::CdiPopulator && self.pvc.annotation(CDI_BIND_NOW).is_some();
        let node = self.pvc.annotation(SELECTED_NODE);
        match node {
            Some(node) => pin(
                spec.fill.target_pod.get_or_insert_default(),
                &self.context.settings.pod_defaults,
                node,
            ),
            None if pvcs::waits_for_consumer(&class) && !binds_now => {
                wait!(
                    Reason::WaitForFirstConsumer,
                    "the PVC's class waits for a pod to use it; the filling starts then"
                )
            }
            None => {}
        }
        spec.target = stand_in_for(&self.pvc, helper_name(&self.pvc));
        let annotations = strings(node.map(|node| (keys::FOR_NODE, node)));
        self.create_clone(spec, annotations).await
    }
}

/// The scheduler has chosen the node for the PVC's own pod, which may tolerate any taint and leave
/// little room.
fn pin(options: &mut PodOptions, defaults: &PodOptions, node: &str) {
    options.affinity = options.affinity.take().or(defaults.affinity.clone());
    placement::require_nodes(options, &placement::node_named(node));
    options.tolerations.push(placement::any_no_schedule_taint());
    if defaults.resources.is_none() {
        options.resources.get_or_insert_with(|| usual_resources("10m"));
    }
}
