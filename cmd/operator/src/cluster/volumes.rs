//! A PVC's PV: handing it to another PVC, and deleting it with its PVC.

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Api, Client};
use serde_json::json;

use super::{
    is_name,
    pvcs::{self, BOUND_BY_CONTROLLER, Pvc, Shape},
    write::Write,
};
use crate::{
    api::{keys, reason::Reason},
    error::{Objection, Result, fail},
    meta::Meta,
};

pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
pub const RETAIN: &str = "Retain";

#[derive(Debug, Clone)]
pub struct Volume {
    pub pvc: Pvc,
    /// The one that the PVC names, which may belong to another by now.
    pub pv: Option<PersistentVolume>,
}

impl Volume {
    pub async fn read(client: &Client, namespace: &str, name: &str) -> Result<Option<Self>> {
        let Some(pvc) = Api::namespaced(client.clone(), namespace).get_opt(name).await? else {
            return Ok(None);
        };
        Ok(Some(Self { pv: pv_of(client, &pvc).await?, pvc }))
    }

    /// Kubernetes binds a free PV of the class if there is one, whatever the data source says.
    pub fn has_spare_pv(&self) -> bool {
        self.pv.as_ref().is_some_and(|pv| pv.annotation(BOUND_BY_CONTROLLER).is_some())
    }

    /// Whether a provisioner has made its PV for it.
    pub fn has_own_pv(&self) -> bool {
        self.pv.as_ref().is_some_and(|pv| pv.annotation(PROVISIONED_BY).is_some())
            && !self.has_spare_pv()
    }

    /// Has a PV that was made for this PVC deleted with it, even if its class says `Retain`.
    pub fn make_disposable(&self) -> Option<Write> {
        let pv = self.pv.as_ref().filter(|pv| holder_uid(pv) == Some(self.pvc.uid()))?;
        (self.has_own_pv() && reclaim_policy(pv) == Some(RETAIN))
            .then(|| Write::patch(pv, json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}})))
    }

    /// For a temporary PVC.
    pub fn delete(&self) -> Vec<Write> {
        let delete = (!self.pvc.is_deleted()).then(|| Write::delete(&self.pvc));
        self.make_disposable().into_iter().chain(delete).collect()
    }

    /// Gives the PV to `to`, unless that has it. One write does it, so the PV is never without a
    /// PVC that would reclaim it.
    pub fn hand_over(&self, to: &Pvc) -> Result<Option<Write>, Objection> {
        let holder = self.pv.as_ref().and_then(holder_uid);
        if holder == Some(to.uid()) {
            return Ok(None);
        }
        let Some(pv) = self.pv.as_ref().filter(|_| holder == Some(self.pvc.uid())) else {
            fail!(
                Reason::VolumeLost,
                "the filled PV was deleted, or given to another PVC; clone again"
            );
        };
        let holder = json!({"namespace": to.namespace(), "name": to.name(), "uid": to.uid(), "resourceVersion": null});
        let mut patch = json!({
            "metadata": {"annotations": {keys::FILLED_FOR: to.uid()}},
            "spec": {"claimRef": holder},
        });
        // A volume for readers was filled as a writable one.
        let wanted = Shape::of(to).access_modes;
        if wanted != Shape::of(&self.pvc).access_modes {
            patch["spec"]["accessModes"] = json!(wanted);
        }
        Ok(Some(Write::patch(pv, patch)))
    }
}

pub async fn pv_of(client: &Client, pvc: &Pvc) -> Result<Option<PersistentVolume>> {
    match pvcs::volume_name(pvc).filter(|name| is_name(name)) {
        Some(name) => Ok(Api::all(client.clone()).get_opt(name).await?),
        None => Ok(None),
    }
}

pub fn holder_uid(pv: &PersistentVolume) -> Option<&str> {
    pv.spec.as_ref()?.claim_ref.as_ref()?.uid.as_deref()
}

pub fn reclaim_policy(pv: &PersistentVolume) -> Option<&str> {
    pv.spec.as_ref()?.persistent_volume_reclaim_policy.as_deref()
}
