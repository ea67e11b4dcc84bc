//! The last step itself: a Job or an archive, named for the PVC and its last pod.

use std::collections::HashMap;

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use kube::{
    Resource,
    api::{ListParams, ObjectMeta},
};
use serde_json::{Value, json};

use super::{Reconcile, decide::StepState};
use crate::{
    api::{
        clone::{CloneSpec, VolumeClone, VolumeMode},
        clone_status::Phase,
        finalizer::JobStep,
        keys,
        reason::Reason,
    },
    cluster::{
        Calls,
        events::Notice,
        fingerprint,
        pvcs::{Pvc, Shape},
        shortened, strings,
    },
    error::{Result, wait},
    meta::Meta,
};

const VOLUME: &str = "pvclone-claim";

impl Reconcile<'_> {
    pub(super) fn step_name(&self, pvc: &Pvc) -> String {
        format!("pvclone-last-{}", self.step_id(pvc))
    }

    /// The steps that still count. The others are outdated or done with, and are deleted.
    pub(super) async fn steps(&self, pvcs: &[Pvc]) -> Result<HashMap<String, StepState>> {
        let namespace = self.finalizer.namespace();
        let ours =
            ListParams::default().labels(&format!("{}={}", keys::HELD_BY, self.finalizer.uid()));
        let jobs = self.context.api::<Job>(namespace);
        let clones = self.context.api::<VolumeClone>(namespace);
        let mut found = jobs
            .list_paged(ours.clone(), |job| Some((job.name().to_owned(), job_state(&job))))
            .await?;
        found.extend(
            clones
                .list_paged(ours, |clone| Some((clone.name().to_owned(), archive_state(&clone))))
                .await?,
        );
        let current: Vec<String> = pvcs.iter().map(|pvc| self.step_name(pvc)).collect();
        for (name, _) in found.iter().filter(|(name, _)| !current.contains(name)) {
            jobs.remove(name).await?;
            clones.remove(name).await?;
        }
        Ok(found.into_iter().collect())
    }

    pub(super) async fn start_step(&self, pvc: &Pvc) -> Result<()> {
        let spec = &self.finalizer.spec;
        let name = self.step_name(pvc);
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            labels: Some(strings([
                (keys::HELD_BY, self.finalizer.uid()),
                (keys::LAST_STEP, &name),
            ])),
            owner_references: self.finalizer.owner_ref(&()).map(|owner| vec![owner]),
            ..ObjectMeta::default()
        };
        let mut what = format!("the Job {name}");
        if let Some(step) = &spec.job {
            let spec = match job_spec(step, pvc, &name) {
                Ok(spec) => spec,
                Err(cause) => wait!(Reason::InvalidJob, "job.spec is not that of a Job: {cause}"),
            };
            self.context
                .api::<Job>(pvc.namespace())
                .add(Job { metadata, spec: Some(spec), status: None })
                .await?;
        } else if let Some(step) = &spec.archive {
            let archive = self.archive_name(pvc);
            // What a failed try has left is this step's own, and is resumed.
            let pvcs = self.context.api::<Pvc>(pvc.namespace());
            let earlier = pvcs
                .get_opt(&archive)
                .await?
                .filter(|earlier| earlier.label(keys::ARCHIVE_OF) == Some(pvc.uid()));
            if let Some(earlier) = &earlier {
                // Or the clone would succeed without reading it.
                pvcs.patch_if_unchanged(
                    earlier,
                    json!({"metadata": {"annotations": {keys::FILLED_BY: null}}}),
                )
                .await?;
            }
            let mut spec = CloneSpec { overwrite: earlier.is_some(), ..CloneSpec::default() };
            spec.source.name = pvc.name().to_owned();
            spec.target.name = archive.clone();
            spec.target.storage_class_name = Some(step.storage_class_name.clone());
            spec.target.labels = Some(strings([(keys::ARCHIVE_OF, pvc.uid())]));
            spec.fill.verify = true;
            spec.fill.target_pod = step.target_pod.clone();
            spec.copy.source_pod = step.source_pod.clone();
            self.context
                .api(pvc.namespace())
                .add(VolumeClone { metadata, spec, status: None })
                .await?;
            what = format!("an archive to the PVC {archive}");
        }
        let message = format!("the last step of the PVC {} is {what}", pvc.name());
        self.context
            .events
            .publish(Notice::new(self.finalizer, "StepStarted", &message).related_to(pvc))
            .await;
        Ok(())
    }

    /// An archive that has been deleted since it was made is none.
    pub(super) async fn check_archive(&self, pvc: &Pvc) -> Result<()> {
        let name = self.archive_name(pvc);
        let is_whole = |archive: Pvc| {
            !archive.is_deleted() && archive.annotation(keys::STATE) == Some(keys::COMPLETE)
        };
        if self.finalizer.spec.archive.is_some()
            && !self.context.api(pvc.namespace()).get_opt(&name).await?.is_some_and(is_whole)
        {
            wait!(
                Reason::ArchiveLost,
                "the archive {name} is gone; delete the VolumeClone {} to make it again",
                self.step_name(pvc)
            );
        }
        Ok(())
    }

    fn archive_name(&self, pvc: &Pvc) -> String {
        let start = shortened(pvc.name(), 200);
        format!("{start}-archive-{}", &self.step_id(pvc)[..8])
    }

    fn step_id(&self, pvc: &Pvc) -> String {
        let kind = if self.finalizer.spec.job.is_some() { "job" } else { "archive" };
        fingerprint(&[
            self.finalizer.uid(),
            kind,
            pvc.uid(),
            pvc.annotation(keys::LAST_POD).unwrap_or_default(),
        ])
    }
}

fn job_state(job: &Job) -> StepState {
    let conditions =
        job.status.as_ref().and_then(|status| status.conditions.as_deref()).unwrap_or_default();
    let find =
        |kind: &str| conditions.iter().find(|found| found.type_ == kind && found.status == "True");
    match (find("Failed"), find("Complete")) {
        (Some(failed), _) => StepState::Failed(format!(
            "the Job {} failed ({}), so the PVC is kept; read its log, and delete it to try again",
            job.name(),
            failed.message.as_deref().unwrap_or_default()
        )),
        // A Job with no completions is complete without having run.
        (_, Some(_)) if job.status.as_ref().and_then(|status| status.succeeded) > Some(0) => {
            StepState::Succeeded
        }
        _ => StepState::Running(format!("the Job {} has not succeeded yet", job.name())),
    }
}

fn archive_state(clone: &VolumeClone) -> StepState {
    let status = clone.status.clone().unwrap_or_default();
    let name = clone.name();
    let fill = &clone.spec.fill;
    let message = status.message.unwrap_or_default();
    let failed = |why: &str| {
        StepState::Failed(format!(
            "the archive failed, so the PVC is kept: {why}. To try again, delete the VolumeClone {name}"
        ))
    };
    match status.phase {
        Phase::Failed => failed(&message),
        Phase::Succeeded
            if fill.best_effort_metadata || !fill.verify || clone.spec.copy.skip_free =>
        {
            failed("its checks were relaxed")
        }
        Phase::Succeeded if !clone.stage().has_objects() => StepState::Succeeded,
        _ => StepState::Running(format!("the VolumeClone {name} is archiving it: {message}")),
    }
}

fn job_spec(step: &JobStep, pvc: &Pvc, step_name: &str) -> serde_json::Result<JobSpec> {
    fn extend<T: serde::de::DeserializeOwned>(
        list: &mut Option<Vec<T>>,
        more: &[Value],
    ) -> serde_json::Result<()> {
        list.get_or_insert_default().extend(serde_json::from_value::<Vec<T>>(more.into())?);
        Ok(())
    }
    let mut spec: JobSpec = serde_json::from_value(step.spec.clone())?;
    // A Job that removed itself would be run again.
    spec.ttl_seconds_after_finished = None;
    let labels = spec.template.metadata.get_or_insert_default().labels.get_or_insert_default();
    labels.insert(keys::LAST_STEP.to_owned(), step_name.to_owned());
    let pod = spec.template.spec.get_or_insert_default();
    pod.restart_policy.get_or_insert("Never".to_owned());
    extend(&mut pod.volumes, &step.volumes)?;
    extend(
        &mut pod.volumes,
        &[json!({"name": VOLUME, "persistentVolumeClaim": {"claimName": pvc.name()}})],
    )?;
    let variables = [
        ("CLAIM_NAME", pvc.name()),
        ("CLAIM_NAMESPACE", pvc.namespace()),
        ("CLAIM_PATH", &step.mount_path),
    ];
    for container in pod.containers.iter_mut().chain(pod.init_containers.iter_mut().flatten()) {
        // The container's own variables come last, and so win.
        let own = container.env.take().unwrap_or_default();
        extend(
            &mut container.env,
            &variables.map(|(name, value)| json!({"name": name, "value": value})),
        )?;
        extend(&mut container.env, &step.env)?;
        container.env.get_or_insert_default().extend(own);
        extend(&mut container.volume_mounts, &step.volume_mounts)?;
        match Shape::of(pvc).mode {
            VolumeMode::Block => extend(
                &mut container.volume_devices,
                &[json!({"name": VOLUME, "devicePath": step.mount_path})],
            ),
            VolumeMode::Filesystem => extend(
                &mut container.volume_mounts,
                &[json!({"name": VOLUME, "mountPath": step.mount_path})],
            ),
        }?;
    }
    Ok(spec)
}
