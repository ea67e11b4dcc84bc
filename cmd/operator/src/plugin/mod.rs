//! `kubectl pvclone`: creates a `VolumeClone`, and follows it.

mod follow;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use kube::{
    Api, Client, Config,
    api::{ListParams, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use pvclone::internals::parse_quantity;
use serde_json::{Value, json};

use crate::{
    api::{
        clone::{Strategy, VolumeClone, VolumeMode},
        schema::yaml,
    },
    cluster::{Calls, Meta, claims::quantity, is_name, pruned, shortened},
    error::{Result, other},
    run::{block_on, exit_code},
};

/// Clones a PersistentVolumeClaim, and prints the copy's digest.
///
/// Ctrl-C leaves the clone running, and the same command follows it again.
#[derive(Parser)]
#[command(name = "kubectl pvclone", bin_name = "kubectl pvclone", version)]
struct Arguments {
    /// The claim to copy
    #[arg(value_name = "[NAMESPACE/]SOURCE", value_parser = parse_source)]
    source: (Option<String>, String),
    /// The claim to fill
    #[arg(value_parser = parse_name)]
    target: String,
    /// The target's namespace [default: the context's]
    #[arg(short, long, value_parser = parse_name)]
    namespace: Option<String>,
    /// The class of a new target [default: the source's]
    #[arg(long, value_name = "NAME")]
    storage_class: Option<String>,
    /// The size of a new target, such as 20Gi [default: the source's]
    #[arg(long, value_parser = parse_size)]
    size: Option<String>,
    /// The mode of a new target [default: the source's]
    #[arg(long, value_enum, ignore_case = true)]
    volume_mode: Option<VolumeMode>,
    /// Replace what an existing target holds
    #[arg(long)]
    overwrite: bool,
    /// Read both volumes again before reporting success
    #[arg(long)]
    verify: bool,
    /// Who copies
    #[arg(long, value_enum, default_value = "copy")]
    strategy: Strategy,
    /// Run the pods as the owner of the files [default: 107]
    #[arg(long, value_name = "UID", value_parser = clap::value_parser!(i32).range(1..))]
    run_as_user: Option<i32>,
    /// Run the pods as root, to keep mixed owners
    #[arg(long, conflicts_with = "run_as_user")]
    run_as_root: bool,
    /// Print the VolumeClone's name, and do not follow it
    #[arg(long)]
    no_wait: bool,
    /// Print the VolumeClone, and do not create it
    #[arg(long)]
    dry_run: bool,
    /// In place of $KUBECONFIG
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// In place of the current context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

/// The plugin's `main`.
pub fn run_plugin() -> ExitCode {
    exit_code(block_on(run(Arguments::parse())))
}

async fn run(arguments: Arguments) -> Result<()> {
    let manifest = arguments.manifest();
    if arguments.dry_run {
        return yaml(&manifest).map(|text| print!("{text}"));
    }
    let (client, wanted) =
        (arguments.connect().await?, serde_json::from_value::<VolumeClone>(manifest)?);
    let namespace = arguments.namespace.as_deref().unwrap_or(client.default_namespace());
    let clones = Api::<VolumeClone>::namespaced(client.clone(), namespace);
    let is_same = |clone: &VolumeClone| {
        json!(clone.spec) == json!(wanted.spec) && !clone.phase().is_final() && !clone.is_deleted()
    };
    let earlier =
        clones.gather(ListParams::default(), |clone| is_same(&clone).then_some(clone)).await?.pop();
    let is_new = earlier.is_none();
    let clone = match earlier {
        Some(clone) => clone,
        None => {
            clones.create(&PostParams::default(), &wanted).await.map_err(|error| match error {
                kube::Error::Api(status)
                    if status.code == 404 && !status.message.contains("namespace") =>
                {
                    other("this cluster has no VolumeClone resource; install pvclone's chart")
                }
                error => error.into(),
            })?
        }
    };
    if arguments.no_wait {
        println!("volumeclone.pvclone.io/{}", clone.called());
        return Ok(());
    }
    eprintln!("{} volumeclone/{}", if is_new { "Created" } else { "Following" }, clone.called());
    tokio::select! {
        outcome = follow::follow(&clones, &clone, is_new) => outcome,
        _ = tokio::signal::ctrl_c() => Err(other(format!(
            "interrupted, but the clone goes on; to stop it: kubectl -n {namespace} delete volumeclone {}",
            clone.called()
        ))),
    }
}

impl Arguments {
    /// A new name each time, since a target remembers the clones that have filled it.
    fn manifest(&self) -> Value {
        let prefix = shortened(&self.target, 50);
        let pod =
            json!({"runAsUser": self.run_as_user, "runAsRoot": self.run_as_root.then_some(true)});
        let pod = (self.run_as_root || self.run_as_user.is_some()).then_some(pod);
        pruned(json!({
            "apiVersion": "pvclone.io/v1alpha1",
            "kind": "VolumeClone",
            "metadata": {"generateName": format!("{prefix}-"), "namespace": self.namespace},
            "spec": {
                "source": {"namespace": self.source.0, "name": self.source.1},
                "target": {"name": self.target, "storageClassName": self.storage_class, "size": self.size, "volumeMode": self.volume_mode},
                "overwrite": self.overwrite.then_some(true),
                "verify": self.verify.then_some(true),
                "strategy": (self.strategy != Strategy::Copy).then_some(self.strategy),
                "sourcePod": pod,
                "targetPod": pod,
            },
        }))
    }

    async fn connect(&self) -> Result<Client> {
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

fn parse_source(text: &str) -> Result<(Option<String>, String), &'static str> {
    match text.split_once('/') {
        Some((namespace, name)) => Ok((Some(parse_name(namespace)?), parse_name(name)?)),
        None => Ok((None, parse_name(text)?)),
    }
}

fn parse_size(text: &str) -> Result<String, &'static str> {
    let bytes = parse_quantity(text.trim_end_matches(['B', 'b']));
    bytes.filter(|&bytes| bytes > 0).map(quantity).ok_or("give a size such as 20Gi")
}
