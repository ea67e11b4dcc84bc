//! Creates a target's `VolumeClone`, or finds the one that an earlier run has left.

use clap::Args;
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client, api::ListParams};
use pvclone_operator::{
    api::{clone::VolumeClone, clone_status::Phase},
    cluster::{Calls, post_options, shortened},
    error::{Error, Result, other},
    meta::{Meta, since},
};
use serde_json::{Value, json};

use crate::{
    flags::{TargetFlags, if_set},
    remedy,
};

/// Long enough to resume a failed clone's target the next day.
const TIME_TO_LIVE_SECONDS: i32 = 86_400;

#[derive(Args)]
#[group(id = "submission")]
pub(crate) struct Submission {
    /// Print the VolumeClone's name, and do not follow it
    #[arg(long)]
    pub(crate) no_wait: bool,
    /// Do not have the VolumeClone deleted after it has finished
    #[arg(long)]
    pub(crate) keep: bool,
    /// Print the VolumeClone, and do not create it
    #[arg(long)]
    pub(crate) dry_run: bool,
}

pub(crate) struct Submitted {
    pub(crate) clones: Api<VolumeClone>,
    pub(crate) clone: VolumeClone,
    pub(crate) is_new: bool,
    /// Earlier runs' clones of this target, which have ended.
    pub(crate) outdated: Vec<String>,
}

/// It has a new name each time, since a target remembers the clones that have filled it.
pub(crate) fn clone_manifest(
    namespace: Option<&str>,
    target: &str,
    flags: &TargetFlags,
    mut spec: Value,
) -> Value {
    spec["target"] = json!(flags.target(target));
    spec["overwrite"] = if_set(flags.overwrite);
    json!({
        "apiVersion": "pvclone.io/v1alpha1",
        "kind": "VolumeClone",
        "metadata": {"generateName": format!("{}-", shortened(target, 50)), "namespace": namespace},
        "spec": spec,
    })
}

pub(crate) fn print_manifests(manifests: impl Iterator<Item = Value>) -> Result<()> {
    let documents = manifests.map(|manifest| serde_saphyr::to_string(&manifest));
    print!("{}", documents.collect::<Result<Vec<_>, _>>().map_err(other)?.join("---\n"));
    Ok(())
}

/// A 404 for a creation means that the cluster lacks the CRD.
pub(crate) fn explain_creation(kind: &str, error: kube::Error) -> Error {
    match error {
        kube::Error::Api(status) if status.code == 404 && !status.message.contains("namespace") => {
            other(format!(
                "this cluster has no {kind} resource; install pvclone's chart, and apply its CRDs"
            ))
        }
        error => Error::from(error),
    }
}

pub(crate) async fn submit(
    client: &Client,
    mut wanted: VolumeClone,
    submission: &Submission,
) -> Result<Submitted> {
    wanted.spec.ttl_seconds_after_finished = (!submission.keep).then_some(TIME_TO_LIVE_SECONDS);
    let submitted = create_or_join(client, &wanted).await?;
    let name = submitted.clone.name();
    match (submission.no_wait, submitted.is_new) {
        (true, _) => println!("volumeclone.pvclone.io/{name}"),
        (false, true) => eprintln!("Created volumeclone/{name}"),
        (false, false) => eprintln!("Following volumeclone/{name}"),
    }
    Ok(submitted)
}

async fn create_or_join(client: &Client, wanted: &VolumeClone) -> Result<Submitted> {
    let home = client.default_namespace();
    let clones = Api::<VolumeClone>::namespaced(
        client.clone(),
        wanted.metadata.namespace.as_deref().unwrap_or(home),
    );
    let is_for_target =
        |it: &VolumeClone| it.spec.target.name == wanted.spec.target.name && !it.is_deleted();
    let earlier =
        clones.list_paged(ListParams::default(), |it| Some(it).filter(is_for_target)).await?;
    let is_ours = |it: &&VolumeClone| it.metadata.generate_name == wanted.metadata.generate_name;
    let ended = earlier
        .iter()
        .filter(is_ours)
        .filter(|it| it.phase().is_final() && it.spec.ttl_seconds_after_finished.is_some());
    let outdated = ended.clone().map(|it| it.name().to_owned()).collect();
    if let Some(running) = earlier.iter().find(|it| !it.phase().is_final()) {
        let clone = join(&clones, running, wanted, is_ours(&running)).await?;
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
    let created = clones.create(&post_options(), wanted).await;
    let clone = created.map_err(|error| explain_creation("VolumeClone", error))?;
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
