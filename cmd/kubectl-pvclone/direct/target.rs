//! The PVC that a transfer fills: it is created or checked, and marked as a clone would mark it.

use k8s_openapi::api::{core::v1::Pod, storage::v1::StorageClass};
use kube::Api;
use pvclone_api::Summary;
use pvclone_operator::{
    api::{
        clone::{Target, VolumeMode},
        clone_status::CloneStatus,
        keys,
        options::USUAL_OVERHEAD_PERCENT,
    },
    clone::{marks, plan::mismatch, record_result},
    cluster::{
        pods, post_options,
        pvcs::{self, MIB, Pvc, Shape, quantity},
        write::Write,
    },
    error::{Result, other},
    meta::Meta,
};
use serde_json::json;

use super::site::Site;
use crate::remedy;

/// Others write to a PVC too, such as Kubernetes when it binds it.
const PATCH_TRIES: usize = 10;

/// What a transfer brings.
pub(super) struct Load {
    /// Stands for the source, so that only the same transfer resumes an unfinished target.
    pub(super) origin: String,
    /// What a new target inherits, with the bytes that the source has.
    pub(super) shape: Shape,
    /// The source is a device or an image, whose bytes must all fit.
    pub(super) is_disk: bool,
    /// The bytes do not include a filesystem's own.
    pub(super) needs_overhead: bool,
}

pub(super) struct TargetPvc<'a> {
    site: &'a Site,
    pub(super) pvc: Pvc,
    writer: String,
    origin: String,
    pub(super) overwrite: bool,
    is_created_by_this_run: bool,
}

impl<'a> TargetPvc<'a> {
    /// `pod` is the name of the pod that a killed run may have left on it.
    pub(super) async fn prepare(
        site: &'a Site,
        wanted: &Target,
        overwrite: bool,
        load: &Load,
        pod: &str,
    ) -> Result<Self> {
        let writer = writer_for(&load.origin);
        let origin = load.origin.clone();
        let name = &wanted.name;
        let Some(pvc) = check_replaceable(site, name, overwrite, &origin).await? else {
            let pvc = create(site, wanted, load, &writer).await?;
            return Ok(Self { site, pvc, writer, origin, overwrite, is_created_by_this_run: true });
        };
        if let Some(has) = mismatch(wanted, wanted.size.as_ref().and_then(pvcs::bytes), &pvc) {
            let remedy = match is_marked_by(&pvc, &writer) && !overwrite {
                true => format!(
                    "remove that unfinished PVC with `kubectl -n {} delete --ignore-not-found pod/{pod} pvc/{name}`",
                    site.name()
                ),
                false => "ask for what it has, or name a new target".to_owned(),
            };
            return Err(other(format!(
                "the PVC {name} exists with {has}, which cannot be changed; {remedy}"
            )));
        }
        check_fit(&Shape::of(&pvc), load)?;
        let target = Self { site, pvc, writer, origin, overwrite, is_created_by_this_run: false };
        // A killed run may have written, so the marks that it has replaced must never come back.
        target.settle(None, true).await?;
        Ok(target)
    }

    pub(super) fn mode(&self) -> VolumeMode {
        Shape::of(&self.pvc).mode
    }

    /// Whether this run has created it, and Kubernetes has found no spare PV for it, which could hold data.
    pub(super) async fn is_new_volume(&self) -> Result<bool> {
        let pvc = self.site.api::<Pvc>().get_opt(self.pvc.name()).await?;
        Ok(self.is_created_by_this_run && pvc.as_ref().is_some_and(pvcs::is_being_provisioned))
    }

    /// For a target that another pod has used. Only `--overwrite` fills it after this.
    pub(super) async fn give_up_resuming(&self) -> Result<()> {
        let patch =
            json!({"metadata": {"annotations": {keys::WRITER: null, keys::EARLIER_MARKS: null}}});
        self.update(|pvc| is_marked_by(pvc, &self.writer).then(|| Write::patch(pvc, patch.clone())))
            .await
    }

    /// Just before a pod may write to it.
    pub(super) async fn mark_incomplete(&self) -> Result<()> {
        let mark = |pvc: &Pvc| {
            (!is_marked_by(pvc, &self.writer))
                .then(|| marks::mark_incomplete(self.writer.clone(), pvc))
        };
        self.update(mark).await
    }

    /// After an attempt that has failed. Only its pod can tell whether it has written.
    pub(super) async fn settle(&self, pod: Option<&Pod>, was_started: bool) -> Result<()> {
        let is_unchanged =
            |pod: &Pod| pods::has_left_target_unchanged(pod) || pods::node_of(pod).is_none();
        let is_unwritten = !was_started || pod.is_some_and(is_unchanged);
        self.update(|pvc| {
            match is_marked_by(pvc, &self.writer) && pvc.annotation(keys::EARLIER_MARKS).is_some() {
                true if is_unwritten => marks::restore(pvc),
                true => Some(marks::forget_earlier(pvc)),
                false => None,
            }
        })
        .await
    }

    pub(super) async fn mark_complete(&self, summary: &Summary<String>) -> Result<()> {
        let mut status = CloneStatus::default();
        record_result(&mut status, summary, false);
        let mut is_taken = false;
        self.update(|pvc| {
            is_taken = !is_marked_by(pvc, &self.writer);
            (!is_taken).then(|| marks::mark_filled_by(&self.origin, &status, pvc))
        })
        .await?;
        match is_taken {
            true => {
                Err(other(format!("something else has begun to fill the PVC {}", self.pvc.name())))
            }
            false => Ok(()),
        }
    }

    async fn update(&self, mut change: impl FnMut(&Pvc) -> Option<Write>) -> Result<()> {
        let name = self.pvc.name();
        for _ in 0..PATCH_TRIES {
            let found = self.site.api::<Pvc>().get_opt(name).await?;
            let Some(pvc) = found.filter(|pvc| pvc.uid() == self.pvc.uid() && !pvc.is_deleted())
            else {
                return Err(other(format!("the PVC {name} was deleted during the transfer")));
            };
            let Some(write) = change(&pvc) else { return Ok(()) };
            match write.apply(&self.site.client).await {
                Err(error) if error.code() == Some(409) => {}
                outcome => return outcome,
            }
        }
        Err(other(format!("the PVC {name} keeps changing; run the same command again")))
    }
}

/// Gives the PVC of this name if there is one, and fails unless the transfer may fill it.
pub(super) async fn check_replaceable(
    site: &Site,
    name: &str,
    overwrite: bool,
    origin: &str,
) -> Result<Option<Pvc>> {
    let Some(pvc) = site.api::<Pvc>().get_opt(name).await? else { return Ok(None) };
    if pvc.is_deleted() {
        return Err(other(format!(
            "an earlier PVC {name} is still being deleted; wait until it has gone"
        )));
    }
    if !overwrite && !is_marked_by(&pvc, &writer_for(origin)) {
        let cause = format!("the PVC {name} exists, and this would replace all that it holds");
        return Err(other(remedy::with_switch(&cause, "overwrite")));
    }
    Ok(Some(pvc))
}

/// In the form of a clone's name and UID.
fn writer_for(origin: &str) -> String {
    format!("kubectl-pvclone/{origin}")
}

fn is_marked_by(pvc: &Pvc, writer: &str) -> bool {
    pvc.annotation(keys::WRITER) == Some(writer)
        && pvc.annotation(keys::STATE) == Some(keys::INCOMPLETE)
}

async fn create(site: &Site, wanted: &Target, load: &Load, writer: &str) -> Result<Pvc> {
    let mode = wanted.volume_mode.unwrap_or(load.shape.mode);
    let needed = match mode == VolumeMode::Filesystem && load.needs_overhead {
        true => pvcs::with_overhead(load.shape.bytes, USUAL_OVERHEAD_PERCENT),
        false => load.shape.bytes.div_ceil(MIB).saturating_mul(MIB),
    };
    let shape = Shape {
        class: wanted.storage_class_name.clone(),
        mode,
        access_modes: wanted
            .access_modes
            .clone()
            .unwrap_or(pvcs::writable_modes(&load.shape.access_modes)),
        bytes: wanted.size.as_ref().and_then(pvcs::bytes).unwrap_or(needed),
    };
    check_fit(&shape, load)?;
    check_class(site, shape.class.as_deref()).await?;
    let pvc = marks::unfinished_pvc(site.name(), wanted, &shape, writer);
    Ok(site.api::<Pvc>().create(&post_options(), &pvc).await?)
}

/// A user who may not read classes learns of a wrong one from the pod that waits for it.
async fn check_class(site: &Site, name: Option<&str>) -> Result<()> {
    let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(()) };
    match Api::<StorageClass>::all(site.client.clone()).get_opt(name).await {
        Ok(None) => Err(other(format!(
            "the storage class {name:?} does not exist; name one from `kubectl get storageclass`"
        ))),
        _ => Ok(()),
    }
}

fn check_fit(target: &Shape, load: &Load) -> Result<()> {
    if load.is_disk && target.bytes < load.shape.bytes {
        let (has, needs) = (quantity(target.bytes), quantity(load.shape.bytes));
        return Err(other(format!(
            "the target has {has} and the disk {needs}; use a larger target"
        )));
    }
    Ok(())
}
