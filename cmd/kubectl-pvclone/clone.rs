//! `kubectl pvclone SOURCE TARGET`: creates a `VolumeClone` for each target.

use clap::Parser;
use kube::Api;
use pvclone_operator::{
    api::clone::{Strategy, VolumeClone},
    cluster::{pruned, pvcs::Pvc},
    error::{Error, Result},
};
use serde_json::{Value, json};

use crate::{
    direct::Elsewhere,
    flags::{Cluster, FillFlags, PodFlags, PvcName, ReadFlags, TargetFlags, if_set, parse_pvc},
    follow::follow_all,
    submit::{self, Submission, clone_manifest, print_manifests},
};

const COMMANDS: &str = "\
Other commands, each with a --help of its own:
  kubectl pvclone move TYPE/NAME --storage-class NAME    move a running workload to new storage
  kubectl pvclone import URL pvc/NAME --size SIZE        have the cluster download an image
  kubectl pvclone upload PATH pvc/NAME                   from this machine
  kubectl pvclone download pvc/NAME PATH                 to this machine
  kubectl pvclone verify pvc/NAME                        check a PVC against its digest";

/// Clones a PersistentVolumeClaim, and prints each copy's digest.
///
/// Ctrl-C leaves the clones running, and the same command follows them again.
#[derive(Parser)]
#[command(name = "kubectl pvclone", bin_name = "kubectl pvclone", version, args_override_self = true, after_help = COMMANDS)]
pub(crate) struct Arguments {
    /// The PVC to copy
    #[arg(value_name = "[NAMESPACE/]SOURCE", value_parser = parse_pvc)]
    pub(crate) source: PvcName,
    /// The PVCs to fill
    #[arg(value_name = "[NAMESPACE/]TARGET", required = true, value_parser = parse_pvc)]
    pub(crate) targets: Vec<PvcName>,
    /// Copy a source that is in use from a snapshot, as if its writer had lost power
    #[arg(long, conflicts_with = "elsewhere")]
    allow_crash_consistent: bool,
    /// Add NetworkPolicies that let the pods talk
    #[arg(long, conflicts_with = "elsewhere")]
    network_policy: bool,
    /// Who copies
    #[arg(long, value_enum, default_value = "copy", conflicts_with = "elsewhere")]
    strategy: Strategy,
    #[command(flatten)]
    pub(crate) submission: Submission,
    #[command(flatten)]
    pub(crate) target: TargetFlags,
    #[command(flatten)]
    pub(crate) fill: FillFlags,
    #[command(flatten)]
    pub(crate) read: ReadFlags,
    #[command(flatten)]
    pub(crate) pods: PodFlags,
    #[command(flatten)]
    pub(crate) cluster: Cluster,
    #[command(flatten)]
    pub(crate) elsewhere: Elsewhere,
}

/// False if a clone has failed, which has then been reported.
pub(crate) async fn run(mut arguments: Arguments) -> Result<bool> {
    arguments.elsewhere.check_unused()?;
    if arguments.submission.dry_run {
        return print_manifests(arguments.targets.iter().map(|it| arguments.manifest(it)))
            .map(|()| true);
    }
    let client = arguments.cluster.connect().await?;
    // `pvc/NAME` is kubectl's form, unless a namespace of that name really has the source.
    if let Some(kind) = arguments.source.kind.clone() {
        let found =
            Api::<Pvc>::namespaced(client.clone(), &kind).get_opt(&arguments.source.name).await;
        arguments.source.namespace = match found.map_err(Error::from) {
            Err(error) if error.code() == Some(403) => None,
            found => found?.map(|_| kind),
        };
    }
    let mut submitted = Vec::new();
    for target in &arguments.targets {
        let mut wanted: VolumeClone = serde_json::from_value(arguments.manifest(target))?;
        if target.namespace.is_some() {
            wanted.spec.source.namespace.get_or_insert(client.default_namespace().to_owned());
        }
        submitted.push(submit::submit(&client, wanted, &arguments.submission).await?);
    }
    follow_all(&submitted, &arguments.submission, &arguments.fill).await
}

impl Arguments {
    /// What is not asked for is left out.
    pub(crate) fn manifest(&self, target: &PvcName) -> Value {
        let namespace = self.cluster.namespace.as_ref();
        // A source without a namespace is in the context's, wherever the target is.
        let source_namespace =
            self.source.namespace.as_ref().or(target.namespace.as_ref().and(namespace));
        let mut spec = json!({
            "source": {"namespace": source_namespace, "name": self.source.name},
            "bandwidthLimit": self.read.bandwidth_limit,
            "skipFree": if_set(self.read.skip_free),
            "imageOnly": if_set(self.read.image_only),
            "allowCrashConsistent": if_set(self.allow_crash_consistent),
            "networkPolicy": if_set(self.network_policy),
            "strategy": (self.strategy != Strategy::Copy).then_some(self.strategy),
        });
        self.fill.add_to(&mut spec);
        self.pods.add_to(&mut spec);
        let namespace = target.namespace.as_ref().or(namespace).map(String::as_str);
        pruned(clone_manifest(namespace, &target.name, &self.target, spec))
    }
}
