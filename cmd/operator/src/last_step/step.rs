//! The last step itself: a Job or an archive, named for the claim and its last pod.

use std::collections::HashMap;

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use kube::{Resource, api::ListParams};
use serde_json::{Value, json};

use super::{Look, decide::StepState};
use crate::{
    api::{
        clone::{VolumeClone, VolumeMode},
        clone_status::Phase,
        finalizer::JobStep,
        keys,
    },
    cluster::{
        Calls, Meta,
        claims::{Claim, Shape},
        events, fingerprint, shortened,
    },
    error::{Result, wait},
};

const VOLUME: &str = "pvclone-claim";

impl Look<'_> {
    pub(super) fn step_name(&self, claim: &Claim) -> String {
        format!("pvclone-last-{}", self.step_id(claim))
    }

    /// The steps that still count. The others are void or done with, and are deleted.
    pub(super) async fn steps(&self, claims: &[Claim]) -> Result<HashMap<String, StepState>> {
        let (namespace, ours) = (
            self.finalizer.ns(),
            ListParams::default().labels(&format!("{}={}", keys::HELD_BY, self.finalizer.id())),
        );
        let (jobs, clones) =
            (self.context.api::<Job>(namespace), self.context.api::<VolumeClone>(namespace));
        let mut found = jobs
            .gather(ours.clone(), |job| Some((job.called().to_owned(), job_state(&job))))
            .await?;
        found.extend(
            clones
                .gather(ours, |clone| Some((clone.called().to_owned(), archive_state(&clone))))
                .await?,
        );
        let current: Vec<String> = claims.iter().map(|claim| self.step_name(claim)).collect();
        for (name, _) in found.iter().filter(|(name, _)| !current.contains(name)) {
            jobs.remove(name).await?;
            clones.remove(name).await?;
        }
        Ok(found.into_iter().collect())
    }

    pub(super) async fn start_step(&self, claim: &Claim) -> Result<()> {
        let (spec, name) = (&self.finalizer.spec, self.step_name(claim));
        let labels = json!({keys::HELD_BY: self.finalizer.id(), keys::LAST_STEP: name});
        let metadata = json!({"name": name, "labels": labels, "ownerReferences": [self.finalizer.owner_ref(&())]});
        let mut what = format!("the Job {name}");
        if let Some(step) = &spec.job {
            let spec = match job_spec(step, claim, &name) {
                Ok(spec) => spec,
                Err(cause) => wait!("InvalidJob", "job.spec is not that of a Job: {cause}"),
            };
            self.context
                .api::<Job>(claim.ns())
                .add(json!({"metadata": metadata, "spec": spec}))
                .await?;
        } else if let Some(step) = &spec.archive {
            let archive = self.archive_name(claim);
            // What a failed try has left is this step's own, and is resumed.
            let claims = self.context.api::<Claim>(claim.ns());
            let earlier = claims
                .get_opt(&archive)
                .await?
                .filter(|earlier| earlier.label(keys::ARCHIVE_OF) == Some(claim.id()));
            if let Some(earlier) = &earlier {
                // Or the clone would succeed without a look at it.
                claims
                    .amend(earlier, json!({"metadata": {"annotations": {keys::FILLED_BY: null}}}))
                    .await?;
            }
            let target = json!({"name": archive, "storageClassName": step.storage_class_name, "labels": {keys::ARCHIVE_OF: claim.id()}});
            let spec = json!({
                "source": {"name": claim.called()},
                "target": target,
                "overwrite": earlier.is_some(),
                "verify": true,
                "sourcePod": step.source_pod,
                "targetPod": step.target_pod,
            });
            self.context
                .api::<VolumeClone>(claim.ns())
                .add(json!({"metadata": metadata, "spec": spec}))
                .await?;
            what = format!("an archive to the claim {archive}");
        }
        let message = format!("the last step of the claim {} is {what}", claim.called());
        events::publish(&self.context.client, self.finalizer, false, "StepStarted", &message).await;
        Ok(())
    }

    /// An archive that has been deleted since it was made is none.
    pub(super) async fn check_archive(&self, claim: &Claim) -> Result<()> {
        let name = self.archive_name(claim);
        let is_whole = |archive: Claim| {
            !archive.is_deleted() && archive.annotation(keys::STATE) == Some(keys::COMPLETE)
        };
        if self.finalizer.spec.archive.is_some()
            && !self.context.api(claim.ns()).get_opt(&name).await?.is_some_and(is_whole)
        {
            wait!(
                "ArchiveLost",
                "the archive {name} is gone; delete the VolumeClone {} to make it again",
                self.step_name(claim)
            );
        }
        Ok(())
    }

    fn archive_name(&self, claim: &Claim) -> String {
        let start = shortened(claim.called(), 200);
        format!("{start}-archive-{}", &self.step_id(claim)[..8])
    }

    fn step_id(&self, claim: &Claim) -> String {
        let kind = if self.finalizer.spec.job.is_some() { "job" } else { "archive" };
        fingerprint(&[
            self.finalizer.id(),
            kind,
            claim.id(),
            claim.annotation(keys::LAST_POD).unwrap_or_default(),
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
            "the Job {} failed ({}), so the claim is kept; read its log, and delete it to try again",
            job.called(),
            failed.message.as_deref().unwrap_or_default()
        )),
        // A Job with no completions is complete without having run.
        (_, Some(_)) if job.status.as_ref().and_then(|status| status.succeeded) > Some(0) => {
            StepState::Succeeded
        }
        _ => StepState::Running(format!("the Job {} has not succeeded yet", job.called())),
    }
}

fn archive_state(clone: &VolumeClone) -> StepState {
    let (status, name) = (clone.status.clone().unwrap_or_default(), clone.called());
    let (fill, message) = (&clone.spec.fill, status.message.unwrap_or_default());
    let failed = |why: &str| {
        StepState::Failed(format!(
            "the archive failed, so the claim is kept: {why}. To try again, delete the VolumeClone {name}"
        ))
    };
    match status.phase {
        Phase::Failed => failed(&message),
        Phase::Succeeded
            if fill.best_effort_metadata || !fill.verify || clone.spec.copy.skip_free =>
        {
            failed("its checks were relaxed")
        }
        Phase::Succeeded if status.record.pass.is_none() => StepState::Succeeded,
        _ => StepState::Running(format!("the VolumeClone {name} is archiving it: {message}")),
    }
}

fn job_spec(step: &JobStep, claim: &Claim, step_name: &str) -> serde_json::Result<JobSpec> {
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
        &[json!({"name": VOLUME, "persistentVolumeClaim": {"claimName": claim.called()}})],
    )?;
    let variables = [
        ("CLAIM_NAME", claim.called()),
        ("CLAIM_NAMESPACE", claim.ns()),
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
        match Shape::of(claim).mode {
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
