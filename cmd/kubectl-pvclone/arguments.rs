//! The plugin's command line, and the `VolumeClone` that it stands for.

use std::{collections::BTreeMap, path::PathBuf};

use clap::Parser;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use pvclone_api::parse_quantity;
use pvclone_operator::{
    api::clone::{Strategy, VolumeMode},
    cluster::{is_name, pruned, pvcs::quantity, shortened},
    error::{Result, other},
};
use serde_json::{Value, json};

/// What kubectl calls a PVC in `TYPE/NAME`.
const KINDS: [&str; 3] = ["pvc", "persistentvolumeclaim", "persistentvolumeclaims"];

/// Clones a PersistentVolumeClaim, and prints each copy's digest.
///
/// Ctrl-C leaves the clones running, and the same command follows them again.
#[derive(Parser)]
#[command(
    name = "kubectl pvclone",
    bin_name = "kubectl pvclone",
    version,
    args_override_self = true
)]
pub(crate) struct Arguments {
    /// The PVC to copy
    #[arg(value_name = "[NAMESPACE/]SOURCE", value_parser = parse_pvc)]
    pub(crate) source: PvcName,
    /// The PVCs to fill
    #[arg(value_name = "[NAMESPACE/]TARGET", required = true, value_parser = parse_pvc)]
    pub(crate) targets: Vec<PvcName>,
    /// The target's namespace [default: the context's]
    #[arg(short, long, value_parser = parse_name)]
    pub(crate) namespace: Option<String>,
    /// The class of a new target [default: the source's]
    #[arg(long, value_name = "NAME")]
    storage_class: Option<String>,
    /// The size of a new target, such as 20Gi [default: the source's]
    #[arg(long, value_parser = parse_size)]
    size: Option<String>,
    /// The mode of a new target [default: the source's]
    #[arg(long, value_enum, ignore_case = true)]
    volume_mode: Option<VolumeMode>,
    /// An access mode of a new target; may be given again [default: the source's]
    #[arg(long, value_name = "MODE")]
    access_mode: Vec<String>,
    /// A label of a new target; may be given again
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    label: Vec<(String, String)>,
    /// An annotation of a new target; may be given again
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    annotation: Vec<(String, String)>,
    /// A label of the node that writes; may be given again
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    node_selector: Vec<(String, String)>,
    /// Replace what an existing target holds
    #[arg(long)]
    overwrite: bool,
    /// Read both volumes again before reporting success
    #[arg(long)]
    verify: bool,
    /// The checksum under the digest [default: xxh3]
    #[arg(long, value_parser = ["xxh3", "sha256"])]
    checksum: Option<String>,
    /// Cap the rate, such as 50M, 1.5Gi or 500Mbit
    #[arg(long, value_name = "RATE", visible_alias = "bwlimit")]
    bandwidth_limit: Option<String>,
    /// Leave out the free space of the filesystems inside a disk
    #[arg(long)]
    skip_free: bool,
    /// Leave the target fully allocated
    #[arg(long)]
    preallocate: bool,
    /// From Filesystem to Block, leave behind all but disk.img
    #[arg(long)]
    image_only: bool,
    /// Go on where an owner, a mode, a time or an xattr cannot be kept
    #[arg(long)]
    best_effort_metadata: bool,
    /// Copy a source that is in use from a snapshot, as if its writer had lost power
    #[arg(long)]
    allow_crash_consistent: bool,
    /// Add NetworkPolicies that let the pods talk
    #[arg(long)]
    network_policy: bool,
    /// Fail if not done in this time, such as 90s or 2h
    #[arg(long, value_name = "TIME")]
    pub(crate) timeout: Option<humantime::Duration>,
    /// Who copies
    #[arg(long, value_enum, default_value = "copy")]
    strategy: Strategy,
    /// Run the pods as this user [default: the files' owner, or root if there are several]
    #[arg(long, value_name = "UID", value_parser = clap::value_parser!(i32).range(1..))]
    run_as_user: Option<i32>,
    /// Run the pods with this group
    #[arg(long, value_name = "GID", value_parser = clap::value_parser!(i32).range(0..))]
    run_as_group: Option<i32>,
    /// Run the pods as root, to keep mixed owners
    #[arg(long, overrides_with = "run_as_user")]
    run_as_root: bool,
    /// Print the VolumeClone's name, and do not follow it
    #[arg(long)]
    pub(crate) no_wait: bool,
    /// Do not have the VolumeClone deleted after it has finished
    #[arg(long)]
    pub(crate) keep: bool,
    /// Print the VolumeClone, and do not create it
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// In place of $KUBECONFIG
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// In place of the current context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

#[derive(Clone)]
pub(crate) struct PvcName {
    /// The first part, if it was one of kubectl's names for a PVC.
    pub(crate) kind: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) name: String,
}

impl Arguments {
    /// A new name each time, since a target remembers the clones that have filled it. What is not
    /// asked for is left out.
    pub(crate) fn manifest(&self, target: &PvcName) -> Value {
        let set = |is_set: bool| is_set.then_some(true);
        let map = |pairs: &[(String, String)]| {
            (!pairs.is_empty()).then(|| BTreeMap::from_iter(pairs.to_vec()))
        };
        let pod = |node_selector: Option<BTreeMap<String, String>>| {
            let pod = pruned(json!({
                "runAsUser": self.run_as_user,
                "runAsGroup": self.run_as_group,
                "runAsRoot": set(self.run_as_root),
                "nodeSelector": node_selector,
            }));
            Some(pod).filter(|pod| *pod != json!({}))
        };
        // A source without a namespace is in the context's, wherever the target is.
        let source_namespace = self
            .source
            .namespace
            .as_ref()
            .or(target.namespace.as_ref().and(self.namespace.as_ref()));
        pruned(json!({
            "apiVersion": "pvclone.io/v1alpha1",
            "kind": "VolumeClone",
            "metadata": {
                "generateName": format!("{}-", shortened(&target.name, 50)),
                "namespace": target.namespace.as_ref().or(self.namespace.as_ref()),
            },
            "spec": {
                "source": {"namespace": source_namespace, "name": self.source.name},
                "target": {
                    "name": target.name,
                    "storageClassName": self.storage_class,
                    "size": self.size,
                    "volumeMode": self.volume_mode,
                    "accessModes": Some(&self.access_mode).filter(|modes| !modes.is_empty()),
                    "labels": map(&self.label),
                    "annotations": map(&self.annotation),
                },
                "overwrite": set(self.overwrite),
                "verify": set(self.verify),
                "digestChecksum": self.checksum,
                "bandwidthLimit": self.bandwidth_limit,
                "skipFree": set(self.skip_free),
                "preallocate": set(self.preallocate),
                "imageOnly": set(self.image_only),
                "bestEffortMetadata": set(self.best_effort_metadata),
                "allowCrashConsistent": set(self.allow_crash_consistent),
                "networkPolicy": set(self.network_policy),
                "activeDeadlineSeconds": self.timeout.map(|time| time.as_secs().clamp(1, i32::MAX.unsigned_abs().into())),
                "strategy": (self.strategy != Strategy::Copy).then_some(self.strategy),
                "sourcePod": pod(None),
                "targetPod": pod(map(&self.node_selector)),
            },
        }))
    }

    pub(crate) async fn connect(&self) -> Result<Client> {
        let options =
            KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = match &self.kubeconfig {
            Some(path) => Config::from_custom_kubeconfig(
                Kubeconfig::read_from(path).map_err(other)?,
                &options,
            )
            .await
            .map_err(other),
            None if self.context.is_some() => {
                Config::from_kubeconfig(&options).await.map_err(other)
            }
            None => Config::infer().await.map_err(|cause| {
                other(format!("no cluster is configured; set KUBECONFIG ({cause})"))
            }),
        };
        Ok(config?.try_into()?)
    }
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    is_name(text)
        .then(|| text.to_owned())
        .ok_or("a name has only lower-case letters, digits, dashes and dots")
}

fn parse_pvc(text: &str) -> Result<PvcName, &'static str> {
    let (first, name) =
        text.split_once('/').map_or((None, text), |(first, name)| (Some(first), name));
    let kind = first.filter(|first| KINDS.contains(first)).map(String::from);
    let namespace = first.filter(|_| kind.is_none()).map(parse_name).transpose()?;
    Ok(PvcName { kind, namespace, name: parse_name(name)? })
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn parse_size(text: &str) -> Result<String, &'static str> {
    let bytes = parse_quantity(text.trim_end_matches(['B', 'b']));
    bytes.filter(|&bytes| bytes > 0).map(quantity).ok_or("give a size such as 20Gi")
}
