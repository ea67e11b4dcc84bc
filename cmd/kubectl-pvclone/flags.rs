//! The flags that several commands share, and the values that they take.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use clap::Args;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use pvclone_api::{parse_quantity, parse_rate};
use pvclone_operator::{
    api::{
        clone::{Target, VolumeMode},
        options::PodOptions,
        volume_move::{MoveSubject, SubjectKind},
    },
    cluster::{Strings, is_name, pruned, pvcs::quantity},
    error::{Result, other},
};
use serde_json::{Value, json};

/// What kubectl calls each kind in `TYPE/NAME`.
const PVC_TYPES: [&str; 3] = ["pvc", "persistentvolumeclaim", "persistentvolumeclaims"];
const STATEFUL_SET_TYPES: [&str; 3] = ["sts", "statefulset", "statefulsets"];
const DEPLOYMENT_TYPES: [&str; 3] = ["deploy", "deployment", "deployments"];
/// Workloads that a user may well name, and that are moved by their PVCs.
const OTHER_TYPES: [&str; 7] =
    ["daemonset", "ds", "job", "cronjob", "pod", "replicaset", "virtualmachine"];

#[derive(Args)]
#[command(next_help_heading = "The cluster")]
pub(crate) struct Cluster {
    /// The namespace, and for a clone the target's [default: the context's]
    #[arg(short, long, global = true, value_parser = parse_name)]
    pub(crate) namespace: Option<String>,
    /// In place of $KUBECONFIG
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// In place of the current context
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) context: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "The target")]
pub(crate) struct TargetFlags {
    /// The class of a new target [default: the source's within a cluster, else the cluster's default]
    #[arg(long, value_name = "NAME")]
    storage_class: Option<String>,
    /// The size of a new target, such as 20Gi [default: what the source needs]
    #[arg(long, value_parser = parse_size)]
    size: Option<String>,
    /// The mode of a new target [default: the source PVC's, else Filesystem]
    #[arg(long, value_enum, ignore_case = true)]
    volume_mode: Option<VolumeMode>,
    /// An access mode of a new target; may be given again [default: the source PVC's, else ReadWriteOnce]
    #[arg(long, value_name = "MODE")]
    access_mode: Vec<String>,
    /// A label of a new target; may be given again
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    label: Vec<(String, String)>,
    /// An annotation of a new target; may be given again
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    annotation: Vec<(String, String)>,
    /// Replace what an existing target holds
    #[arg(long)]
    pub(crate) overwrite: bool,
}

#[derive(Args)]
#[command(next_help_heading = "The copy")]
pub(crate) struct FillFlags {
    /// Read the volumes again before reporting success
    #[arg(long)]
    pub(crate) verify: bool,
    /// The checksum under the digest [default: xxh3]
    #[arg(long, value_parser = ["xxh3", "sha256"])]
    pub(crate) checksum: Option<String>,
    /// Leave the target fully allocated
    #[arg(long)]
    pub(crate) preallocate: bool,
    /// Go on where an owner, a mode, a time or an xattr cannot be kept
    #[arg(long)]
    pub(crate) best_effort_metadata: bool,
    /// Fail if not done in this time, such as 90s or 2h
    #[arg(long, value_name = "TIME")]
    pub(crate) timeout: Option<humantime::Duration>,
}

#[derive(Args, Default)]
#[command(next_help_heading = "The copy")]
pub(crate) struct ReadFlags {
    /// Cap the rate, such as 50M, 1.5Gi or 500Mbit
    #[arg(long, value_name = "RATE", visible_alias = "bwlimit", value_parser = check_rate)]
    pub(crate) bandwidth_limit: Option<String>,
    /// Leave out the free space of the filesystems inside a disk
    #[arg(long)]
    pub(crate) skip_free: bool,
    /// From a Filesystem PVC to a Block one or a file, leave behind all but disk.img
    #[arg(long)]
    pub(crate) image_only: bool,
}

#[derive(Args)]
#[command(next_help_heading = "The pods")]
pub(crate) struct PodFlags {
    /// Run the pods as this user [default: the files' owner, or root if there are several]
    #[arg(long, value_name = "UID", value_parser = clap::value_parser!(i32).range(1..))]
    run_as_user: Option<i32>,
    /// Run the pods with this group
    #[arg(long, value_name = "GID", value_parser = clap::value_parser!(i32).range(0..))]
    run_as_group: Option<i32>,
    /// Run the pods as root, to keep mixed owners
    #[arg(long, overrides_with = "run_as_user")]
    run_as_root: bool,
    /// A label of the node that writes, or that has the only pod; may be given again
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    node_selector: Vec<(String, String)>,
}

#[derive(Clone)]
pub(crate) struct PvcName {
    /// The first part, if it was one of kubectl's names for a PVC.
    pub(crate) kind: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) name: String,
}

impl Cluster {
    pub(crate) async fn connect(&self) -> Result<Client> {
        connect(self.kubeconfig.as_deref(), self.context.clone()).await
    }

    pub(crate) fn namespace<'a>(&'a self, client: &'a Client) -> &'a str {
        self.namespace.as_deref().unwrap_or(client.default_namespace())
    }
}

impl TargetFlags {
    pub(crate) fn target(&self, name: &str) -> Target {
        Target {
            name: name.to_owned(),
            storage_class_name: self.storage_class.clone(),
            volume_attributes_class_name: None,
            volume_mode: self.volume_mode,
            size: self.size.clone().map(Quantity),
            access_modes: Some(self.access_mode.clone()).filter(|modes| !modes.is_empty()),
            labels: map(&self.label),
            annotations: map(&self.annotation),
        }
    }
}

impl FillFlags {
    /// Adds the fields that are asked for to the spec of a clone or a move.
    pub(crate) fn add_to(&self, spec: &mut Value) {
        let seconds =
            |time: humantime::Duration| time.as_secs().clamp(1, i32::MAX.unsigned_abs().into());
        spec["verify"] = if_set(self.verify);
        spec["digestChecksum"] = json!(self.checksum);
        spec["preallocate"] = if_set(self.preallocate);
        spec["bestEffortMetadata"] = if_set(self.best_effort_metadata);
        spec["activeDeadlineSeconds"] = json!(self.timeout.map(seconds));
    }
}

impl PodFlags {
    pub(crate) fn reader(&self) -> PodOptions {
        PodOptions {
            run_as_user: self.run_as_user,
            run_as_group: self.run_as_group,
            run_as_root: self.run_as_root.then_some(true),
            ..PodOptions::default()
        }
    }

    pub(crate) fn writer(&self) -> PodOptions {
        PodOptions { node_selector: map(&self.node_selector), ..self.reader() }
    }

    /// The same as [`FillFlags::add_to`].
    pub(crate) fn add_to(&self, spec: &mut Value) {
        for (field, options) in [("sourcePod", self.reader()), ("targetPod", self.writer())] {
            spec[field] = json!((options != PodOptions::default()).then(|| pruned(json!(options))));
        }
    }
}

/// A switch that is off is left out of a manifest.
pub(crate) fn if_set(is_set: bool) -> Value {
    json!(is_set.then_some(true))
}

pub(crate) async fn connect(kubeconfig: Option<&Path>, context: Option<String>) -> Result<Client> {
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let config = match kubeconfig {
        Some(path) => {
            let file = Kubeconfig::read_from(path).map_err(other)?;
            Config::from_custom_kubeconfig(file, &options).await.map_err(other)
        }
        None if options.context.is_some() => Config::from_kubeconfig(&options).await.map_err(other),
        None => Config::infer()
            .await
            .map_err(|cause| other(format!("no cluster is configured; set KUBECONFIG ({cause})"))),
    };
    Ok(config?.try_into()?)
}

pub(crate) fn parse_name(text: &str) -> Result<String, &'static str> {
    is_name(text)
        .then(|| text.to_owned())
        .ok_or("a name has only lower-case letters, digits, dashes and dots")
}

/// `NAME`, `NAMESPACE/NAME` or `pvc/NAME`.
pub(crate) fn parse_pvc(text: &str) -> Result<PvcName, &'static str> {
    let (first, name) =
        text.split_once('/').map_or((None, text), |(first, name)| (Some(first), name));
    let kind = first.filter(|first| PVC_TYPES.contains(first)).map(String::from);
    let namespace = first.filter(|_| kind.is_none()).map(parse_name).transpose()?;
    Ok(PvcName { kind, namespace, name: parse_name(name)? })
}

/// Only `pvc/NAME`. Gives the name.
pub(crate) fn parse_typed_pvc(text: &str) -> Result<String, &'static str> {
    let pvc = parse_pvc(text)?;
    pvc.kind.map(|_| pvc.name).ok_or("write it as pvc/NAME, and give a namespace with -n")
}

pub(crate) fn parse_subject(text: &str) -> Result<MoveSubject, &'static str> {
    let (kind, name) = text.split_once('/').unwrap_or_default();
    let kind = match kind.trim_end_matches(".apps") {
        kind if PVC_TYPES.contains(&kind) => SubjectKind::PersistentVolumeClaim,
        kind if STATEFUL_SET_TYPES.contains(&kind) => SubjectKind::StatefulSet,
        kind if DEPLOYMENT_TYPES.contains(&kind) => SubjectKind::Deployment,
        _ => {
            return Err(
                "write pvc/NAME, statefulset/NAME or deployment/NAME; for any other workload, name its PVC",
            );
        }
    };
    Ok(MoveSubject { kind, name: parse_name(name)?, only: None })
}

/// Whether it is `TYPE/NAME`, rather than `NAMESPACE/NAME` or a path.
pub(crate) fn is_typed(text: &str) -> bool {
    parse_subject(text).is_ok()
        || text.split_once('/').is_some_and(|(kind, _)| OTHER_TYPES.contains(&kind))
}

pub(crate) fn parse_size(text: &str) -> Result<String, &'static str> {
    let bytes = parse_quantity(text.trim_end_matches(['B', 'b']));
    bytes.filter(|&bytes| bytes > 0).map(quantity).ok_or("give a size such as 20Gi")
}

pub(crate) fn check_rate(text: &str) -> Result<String, String> {
    parse_rate(text).map(|_| text.to_owned())
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn map(pairs: &[(String, String)]) -> Option<Strings> {
    (!pairs.is_empty()).then(|| BTreeMap::from_iter(pairs.to_vec()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_gives_valid_names_or_an_error() {
        let mut random = fastrand::Rng::with_seed(1);
        let parts =
            ["pvc", "sts", "deploy", ".apps", "/", "/", "a", "-", ".", "..", "é", " ", "A", "?"];
        let mut accepted = 0;
        for _ in 0..20_000 {
            let text: String =
                (0..random.usize(..6)).map(|_| parts[random.usize(..parts.len())]).collect();
            let pvc = parse_pvc(&text)
                .into_iter()
                .flat_map(|it| it.namespace.into_iter().chain([it.name]));
            let subject = parse_subject(&text).map(|it| it.name);
            for name in pvc.chain(subject).chain(parse_typed_pvc(&text)) {
                assert!(is_name(&name) && text.contains(&name), "{text}");
                accepted += 1;
            }
        }
        assert!(accepted > 1000);
    }
}
