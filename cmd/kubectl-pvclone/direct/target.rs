//! The PVC that a transfer fills: it is created or checked, and marked as a clone would mark it.

use k8s_openapi::api::{core::v1::Pod, storage::v1::StorageClass};
use kube::Api;
use pvclone_api::Summary;
use pvclone_operator::{
    api::{
        clone::{Target, VolumeMode},
        clone_status::CloneStatus,
        keys,
    },
    clone::{marks, plan::mismatch, record_result},
    cluster::{
        pods, post_options,
        pvcs::{self, MIB, Pvc, Shape, USUAL_OVERHEAD_PERCENT, quantity},
        volumes::Volume,
        write::Write,
    },
    error::{Error, Result, other},
    meta::Meta,
};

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
    /// The agent may replace what it finds. Otherwise it only resumes what it has marked as unfinished.
    pub(super) may_overwrite: bool,
    /// A provisioner makes an empty volume for it, so `fsGroup` can harm nothing.
    pub(super) is_blank: bool,
}

impl<'a> TargetPvc<'a> {
    pub(super) async fn prepare(
        site: &'a Site,
        wanted: &Target,
        overwrite: bool,
        load: &Load,
    ) -> Result<Self> {
        let writer = writer_for(&load.origin);
        let origin = load.origin.clone();
        let name = &wanted.name;
        let Some(pvc) = check_replaceable(site, name, overwrite, &origin).await? else {
            let (pvc, is_blank) = create(site, wanted, load, &writer).await?;
            return Ok(Self { site, pvc, writer, origin, may_overwrite: true, is_blank });
        };
        if let Some(has) = mismatch(wanted, wanted.size.as_ref().and_then(pvcs::bytes), &pvc) {
            let remedy = match is_marked_by(&pvc, &writer) && !overwrite {
                true => format!("remove that unfinished PVC with `{}`", remedy::deletion(&pvc)),
                false => "ask for what it has, or name a new target".to_owned(),
            };
            return Err(other(format!(
                "the PVC {name} exists with {has}, which cannot be changed; {remedy}"
            )));
        }
        check_fit(&Shape::of(&pvc), load)?;
        Ok(Self { site, pvc, writer, origin, may_overwrite: overwrite, is_blank: false })
    }

    pub(super) fn mode(&self) -> VolumeMode {
        Shape::of(&self.pvc).mode
    }

    /// Kubernetes may have bound a spare PV of the class, which can hold data.
    pub(super) async fn has_spare_pv(&self) -> bool {
        let volume = Volume::read(&self.site.client, self.site.name(), self.pvc.name()).await;
        volume.ok().flatten().is_some_and(|it| it.pv.is_some() && !it.has_own_pv())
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
        return Err(other(remedy::with_commands(
            &cause,
            &[[("overwrite".to_owned(), "true".to_owned())].into()],
        )));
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

/// Also says whether its volume will be empty.
async fn create(site: &Site, wanted: &Target, load: &Load, writer: &str) -> Result<(Pvc, bool)> {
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
    find_class(site, shape.class.as_deref()).await?;
    let pvc = marks::unfinished_pvc(site.name(), wanted, &shape, writer);
    let pvc = site.api::<Pvc>().create(&post_options(), &pvc).await?;
    // The API server has filled the default class in.
    let class = find_class(site, Shape::of(&pvc).class.as_deref()).await?;
    Ok((pvc, class.as_ref().is_some_and(pvcs::provisions)))
}

/// None too if the user may not read classes.
async fn find_class(site: &Site, name: Option<&str>) -> Result<Option<StorageClass>> {
    let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(None) };
    match Api::<StorageClass>::all(site.client.clone()).get(name).await.map_err(Error::from) {
        Err(error) if error.code() == Some(404) => Err(other(format!(
            "the storage class {name:?} does not exist; name one from `kubectl get storageclass`"
        ))),
        found => Ok(found.ok()),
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
