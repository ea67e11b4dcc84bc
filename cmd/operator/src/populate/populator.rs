//! Fills a claim that has a `dataSourceRef`: through a temporary claim, whose volume it then takes.

use k8s_openapi::api::{core::v1::PersistentVolume, storage::v1::StorageClass};
use serde_json::{Value, json};

use super::{
    Filling, Way, helper_name,
    mirror::{NO_CONSUMER, Report},
};
use crate::{
    api::{
        clone::{SourceKind, VolumeClone},
        clone_status::Phase,
        keys,
        options::PodOptions,
        sources::{VolumeCloneSource, VolumeImportSource},
    },
    cluster::{
        Calls, Meta,
        agent::require_node,
        claims::{self, Claim, NO_BACKUP, Shape, quantity},
        events, is_name, pruned,
    },
    error::{Result, cause, fail, wait},
};

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const CDI_BIND_NOW: &str = "cdi.kubevirt.io/storage.bind.immediate.requested";

impl Filling<'_> {
    pub(super) async fn populate(&mut self) -> Result<Report> {
        let (clone, name) = (self.existing_clone().await?, helper_name(&self.claim));
        if let Some(volume) = claims::volume_name(&self.claim) {
            return self.check_bound(volume, clone.as_ref()).await;
        }
        let claims = self.context.api::<Claim>(self.claim.ns());
        let Some(clone) = clone else {
            // Left by a clone that was deleted, to try again.
            claims.remove(&name).await?;
            if claims.get_opt(&name).await?.is_some() {
                wait!("Restarting", "the temporary claim of the last try is being deleted");
            }
            let spec = self.origin().await?;
            return self.start(spec).await.map(|clone| Report::of_clone(&clone));
        };
        if let Ok(spec) = self.origin().await {
            self.follow_source(&clone, &spec["source"]).await?;
        }
        let record = clone.status.clone().unwrap_or_default().record;
        if let Some(uid) = &record.target_uid {
            self.repeat_events(uid).await?;
        }
        if clone.phase() != Phase::Succeeded {
            return Ok(Report::of_clone(&clone));
        }
        // Not before its pods have let go of the volume.
        if record.pass.is_none() {
            let temporary = claims
                .get_opt(&name)
                .await?
                .filter(|found| record.target_uid.as_deref() == Some(found.id()));
            let Some((temporary, volume)) =
                temporary.as_ref().and_then(|found| Some((found, claims::volume_name(found)?)))
            else {
                fail!(
                    "VolumeLost",
                    "the temporary claim was deleted; delete the VolumeClone {name} to try again"
                );
            };
            claims::hand_over(&self.context.client, volume, temporary, &self.claim).await?;
        }
        let binding = Report::of(
            Phase::Copying,
            cause!("Rebinding", "the volume is filled, and is being bound to this claim"),
        );
        Ok(Report { strategy: Report::of_clone(&clone).strategy, percent: Some(99), ..binding })
    }

    async fn check_bound(&self, volume: &str, clone: Option<&VolumeClone>) -> Result<Report> {
        let found = match is_name(volume) {
            true => self.context.all::<PersistentVolume>().get_opt(volume).await?,
            false => None,
        };
        if found.is_none_or(|found| found.annotation(keys::FILLED_FOR) != Some(self.claim.id())) {
            fail!(
                "BoundElsewhere",
                "the claim was bound to the volume {volume}, which pvclone did not fill: its class ignores dataSourceRef. Delete the claim, and use a VolumeClone"
            );
        }
        let done = Report::of(Phase::Succeeded, cause!("Complete", "the claim is filled"));
        let earlier = clone.map(Report::of_clone).unwrap_or(done.clone());
        Ok(Report {
            strategy: earlier.strategy,
            digest: earlier.digest,
            notes: earlier.notes,
            ..done
        })
    }

    /// The part of a clone's spec that the data source gives.
    async fn origin(&self) -> Result<Value> {
        let (namespace, origin) = (
            self.claim.ns(),
            self.claim
                .spec
                .as_ref()
                .and_then(|spec| spec.data_source_ref.clone())
                .unwrap_or_default(),
        );
        let (kind, name) = (&*origin.kind, &*origin.name);
        if origin.namespace.is_some_and(|other| other != namespace) {
            fail!(
                "InvalidDataSource",
                "dataSourceRef cannot name another namespace; name a VolumeCloneSource here, whose source can"
            );
        }
        if !is_name(name) {
            fail!(
                "InvalidDataSource",
                "dataSourceRef has no valid name; create the claim again with one"
            );
        }
        let found = match (self.way, kind) {
            (Way::CdiPopulator, "VolumeCloneSource") => self.cdi_clone_source(name).await?,
            (Way::CdiPopulator, _) => fail!(
                "UnknownKind",
                "of CDI's kinds only VolumeCloneSource is served, and not {kind}; use pvclone's VolumeImportSource"
            ),
            (_, "VolumeCloneSource") => self
                .context
                .api::<VolumeCloneSource>(namespace)
                .get_opt(name)
                .await?
                .map(|found| json!(found.spec)),
            (_, "VolumeImportSource") => {
                self.context.api::<VolumeImportSource>(namespace).get_opt(name).await?.map(
                    |found| {
                        let mut spec = json!(found.spec.fill);
                        spec["source"] =
                            json!({"kind": SourceKind::VolumeImportSource, "name": name});
                        spec
                    },
                )
            }
            _ => fail!(
                "UnknownKind",
                "dataSourceRef names the kind {kind}; create the claim again with VolumeCloneSource or VolumeImportSource"
            ),
        };
        match found {
            Some(spec) => Ok(pruned(spec)),
            None if self.way == Way::CdiPopulator => wait!(
                "SourceUnavailable",
                "the {kind} {name} does not exist, or its source is not granted to this namespace; create it, or have its owner set {}",
                keys::GRANT
            ),
            None => wait!("SourceUnavailable", "the {kind} {name} does not exist; create it"),
        }
    }

    async fn start(&mut self, mut spec: Value) -> Result<VolumeClone> {
        let shape = Shape::of(&self.claim);
        let Some(class) = shape.class.as_deref().filter(|name| is_name(name)) else {
            wait!(
                "NoStorageClass",
                "the claim has no storage class; give it one, or use a VolumeClone"
            );
        };
        let Some(class) = self.context.all::<StorageClass>().get_opt(class).await? else {
            wait!("NoStorageClass", "the storage class {class} does not exist; create it");
        };
        let mut options = serde_json::from_value::<Option<PodOptions>>(spec["targetPod"].take())?
            .unwrap_or_default();
        let binds_now =
            self.way == Way::CdiPopulator && self.claim.annotation(CDI_BIND_NOW).is_some();
        match self.claim.annotation(SELECTED_NODE) {
            Some(node) => {
                let defaults = self.context.settings.pod_defaults.affinity.clone();
                require_node(options.affinity.get_or_insert(defaults.unwrap_or_default()), node);
            }
            None if claims::waits_for_consumer(&class) && !binds_now => {
                wait!(
                    NO_CONSUMER,
                    "the claim's class waits for a pod to use it; the filling starts then"
                )
            }
            None => {}
        }
        spec["target"] = json!({
            "name": helper_name(&self.claim),
            "storageClassName": shape.class,
            "volumeAttributesClassName": self.claim.spec.as_ref().and_then(|spec| spec.volume_attributes_class_name.as_ref()).filter(|name| !name.is_empty()),
            "volumeMode": shape.mode,
            "accessModes": shape.access_modes,
            "size": quantity(shape.bytes),
            "labels": {keys::ROLE: "temporary", NO_BACKUP: "true"},
        });
        self.create_clone(spec, options).await
    }

    async fn repeat_events(&self, temporary_uid: &str) -> Result<()> {
        let client = &self.context.client;
        for event in events::about(client, self.claim.ns(), temporary_uid).await? {
            // Those of the rebind itself would only alarm.
            if let Some(reason) = event
                .reason
                .as_deref()
                .filter(|reason| !["ClaimMisbound", "ClaimLost"].contains(reason))
            {
                let message = format!(
                    "[{}] : {}",
                    helper_name(&self.claim),
                    event.message.as_deref().unwrap_or_default()
                );
                events::publish(client, &self.claim, events::is_warning(&event), reason, &message)
                    .await;
            }
        }
        Ok(())
    }
}
