//! `kubectl pvclone move`: creates a `VolumeMove`, or changes the one that is under way.

mod dry_run;
mod follow;

use clap::{ArgGroup, Args};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Api,
    api::{ListParams, Patch},
};
use pvclone_operator::{
    api::{
        move_stage::MoveStage,
        volume_move::{MoveSubject, VolumeMove},
    },
    cluster::{Calls, patch_options, post_options, pruned, shortened},
    error::{Result, other},
    meta::{Meta, since},
};
use serde_json::json;

use crate::{
    flags::{Cluster, FillFlags, PodFlags, check_rate, parse_name, parse_size, parse_subject},
    remedy,
    submit::explain_creation,
};

/// Ctrl-C leaves the move running, and the same command follows it again.
#[derive(Args)]
#[command(group = ArgGroup::new("storage").required(true).multiple(true))]
pub(crate) struct Arguments {
    /// pvc/NAME, statefulset/NAME or deployment/NAME
    #[arg(value_name = "TYPE/NAME", value_parser = parse_subject)]
    subject: MoveSubject,
    /// The class of the new volumes [default: each PVC's own]
    #[arg(long, value_name = "NAME", group = "storage", value_parser = parse_name)]
    storage_class: Option<String>,
    /// Their size, such as 20Gi; a Filesystem PVC may shrink if its files fit [default: each PVC's own]
    #[arg(long, group = "storage", value_parser = parse_size)]
    size: Option<String>,
    /// An access mode of theirs; may be given again [default: each PVC's own]
    #[arg(long, value_name = "MODE")]
    access_mode: Vec<String>,
    /// Move only this claim template of a StatefulSet, or this PVC of a Deployment; may be given again
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    only: Vec<String>,
    /// Copy, and stop no pod until the same command is run without this flag
    #[arg(long)]
    prepare: bool,
    /// Show what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the VolumeMove's name, and do not follow it
    #[arg(long)]
    no_wait: bool,
    /// Add NetworkPolicies that let the pods talk
    #[arg(long)]
    network_policy: bool,
    #[command(flatten)]
    fill: FillFlags,
    /// Cap the rate, such as 50M, 1.5Gi or 500Mbit; it holds for the last round too
    #[arg(long, value_name = "RATE", visible_alias = "bwlimit", value_parser = check_rate)]
    bandwidth_limit: Option<String>,
    #[command(flatten)]
    pods: PodFlags,
}

pub(crate) async fn run(arguments: &Arguments, cluster: &Cluster) -> Result<()> {
    let client = cluster.connect().await?;
    let wanted = arguments.manifest(cluster.namespace(&client))?;
    if arguments.dry_run {
        return dry_run::show(&client, &wanted).await;
    }
    let moves = Api::<VolumeMove>::namespaced(client.clone(), wanted.namespace());
    let is_under_way = |it: &VolumeMove| {
        let (theirs, ours) = (&it.spec.subject, &wanted.spec.subject);
        (theirs.kind, &theirs.name) == (ours.kind, &ours.name) && it.stage() != MoveStage::Finished
    };
    let running =
        moves.list_paged(ListParams::default(), |it| Some(it).filter(is_under_way)).await?;
    let (request, is_new) = match running.first() {
        Some(running) => (join(&moves, running, wanted).await?, false),
        None => {
            dry_run::warn_of_long_downtime(&client, &wanted).await;
            let created = moves.create(&post_options(), &wanted).await;
            (created.map_err(|error| explain_creation("VolumeMove", error))?, true)
        }
    };
    if arguments.no_wait {
        println!("volumemove.pvclone.io/{}", request.name());
        return Ok(());
    }
    eprintln!("{} volumemove/{}", if is_new { "Created" } else { "Following" }, request.name());
    tokio::select! {
        outcome = follow::follow(&moves, &request, is_new) => outcome,
        _ = tokio::signal::ctrl_c() => {
            Err(other(format!("interrupted, but the move goes on; to stop it:\n  {}", remedy::deletion(&request))))
        }
    }
}

/// The same command with other options changes the move that an earlier run has started.
async fn join(
    moves: &Api<VolumeMove>,
    running: &VolumeMove,
    mut wanted: VolumeMove,
) -> Result<VolumeMove> {
    if running.is_deleted()
        || running.spec.subject != wanted.spec.subject
        || running.spec.to != wanted.spec.to
    {
        return Err(other(format!(
            "the VolumeMove {} is moving that in another way, or is ending; to stop it, and then run this again:\n  {}",
            running.name(),
            remedy::deletion(running)
        )));
    }
    // The deadline counts from the move's creation, and --timeout from now.
    let age = since(running.created(), Timestamp::now()).as_secs().try_into().unwrap_or(i32::MAX);
    let deadline = &mut wanted.spec.fill.active_deadline_seconds;
    *deadline = deadline.map(|seconds| seconds.saturating_add(age));
    let patch = Patch::Merge(json!({"metadata": {"uid": running.uid()}, "spec": wanted.spec}));
    Ok(moves.patch(running.name(), &patch_options(), &patch).await?)
}

impl Arguments {
    fn manifest(&self, namespace: &str) -> Result<VolumeMove> {
        let if_any = |all: &[String]| (!all.is_empty()).then(|| all.to_vec());
        let mut spec = json!({
            "subject": MoveSubject { only: if_any(&self.only), ..self.subject.clone() },
            "to": {"storageClassName": self.storage_class, "size": self.size, "accessModes": if_any(&self.access_mode)},
            "prepare": self.prepare,
            "bandwidthLimit": self.bandwidth_limit,
            "networkPolicy": self.network_policy,
        });
        self.fill.add_to(&mut spec);
        self.pods.add_to(&mut spec);
        let metadata = json!({"generateName": format!("{}-", shortened(&self.subject.name, 50)), "namespace": namespace});
        Ok(serde_json::from_value(pruned(json!({"metadata": metadata, "spec": spec})))?)
    }
}
