//! Creates a target's `VolumeClone`, or finds the one that an earlier run has left.

use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client, api::ListParams};
use pvclone_operator::{
    api::{clone::VolumeClone, clone_status::Phase},
    cluster::{Calls, post_options},
    error::{Error, Result, other},
    meta::{Meta, since},
};

use crate::{
    arguments::{Arguments, PvcName},
    remedy,
};

/// Long enough to resume a failed clone's target the next day.
const TIME_TO_LIVE_SECONDS: i32 = 86_400;

pub(crate) struct Submitted {
    pub(crate) clones: Api<VolumeClone>,
    pub(crate) clone: VolumeClone,
    pub(crate) is_new: bool,
    /// Earlier runs' clones of this target, which have ended.
    pub(crate) outdated: Vec<String>,
}

pub(crate) async fn submit(
    client: &Client,
    arguments: &Arguments,
    target: &PvcName,
) -> Result<Submitted> {
    let mut wanted: VolumeClone = serde_json::from_value(arguments.manifest(target))?;
    let home = client.default_namespace();
    if target.namespace.is_some() {
        wanted.spec.source.namespace.get_or_insert(home.to_owned());
    }
    wanted.spec.ttl_seconds_after_finished = (!arguments.keep).then_some(TIME_TO_LIVE_SECONDS);
    let clones = Api::<VolumeClone>::namespaced(
        client.clone(),
        wanted.metadata.namespace.as_deref().unwrap_or(home),
    );
    let is_for_target = |it: &VolumeClone| it.spec.target.name == target.name && !it.is_deleted();
    let earlier =
        clones.list_paged(ListParams::default(), |it| Some(it).filter(is_for_target)).await?;
    let is_ours = |it: &&VolumeClone| it.metadata.generate_name == wanted.metadata.generate_name;
    let ended = earlier
        .iter()
        .filter(is_ours)
        .filter(|it| it.phase().is_final() && it.spec.ttl_seconds_after_finished.is_some());
    let outdated = ended.clone().map(|it| it.name().to_owned()).collect();
    if let Some(running) = earlier.iter().find(|it| !it.phase().is_final()) {
        let clone = join(&clones, running, &wanted, is_ours(&running)).await?;
        return Ok(Submitted { clones, clone, is_new: false, outdated });
    }
    // Its unfinished target could not be resumed, and goes with it.
    for failed in ended.filter(|it| {
        it.phase() == Phase::Failed
            && it.spec.target != wanted.spec.target
            && !wanted.spec.overwrite
    }) {
        clones.remove(failed.name()).await?;
    }
    let clone = clones.create(&post_options(), &wanted).await.map_err(|error| match error {
        kube::Error::Api(status) if status.code == 404 && !status.message.contains("namespace") => {
            other("this cluster has no VolumeClone resource; install pvclone's chart")
        }
        error => Error::from(error),
    })?;
    Ok(Submitted { clones, clone, is_new: true, outdated })
}

/// The same command with further options changes the clone that an earlier run has started.
async fn join(
    clones: &Api<VolumeClone>,
    running: &VolumeClone,
    wanted: &VolumeClone,
    is_ours: bool,
) -> Result<VolumeClone> {
    let mut asked = wanted.spec.clone();
    asked.ttl_seconds_after_finished = running.spec.ttl_seconds_after_finished;
    // The deadline counts from the clone's creation, and --timeout from now.
    let age = since(running.created(), Timestamp::now()).as_secs().try_into().unwrap_or(i32::MAX);
    let deadline = asked.fill.active_deadline_seconds.map(|seconds| seconds.saturating_add(age));
    asked.fill.active_deadline_seconds = deadline;
    let mut changed = running.clone();
    changed.spec.fill = asked.fill.clone();
    changed.spec.copy = asked.copy.clone();
    let asked = serde_json::to_value(asked)?;
    if asked == serde_json::to_value(&running.spec)? {
        return Ok(changed);
    }
    if !is_ours || asked != serde_json::to_value(&changed.spec)? {
        return Err(other(format!(
            "the VolumeClone {} is filling {} in another way; to stop it, and then run this again:\n  {}",
            running.name(),
            wanted.spec.target.name,
            remedy::deletion(running)
        )));
    }
    Ok(clones.replace(running.name(), &post_options(), &changed).await?)
}
