//! `kubectl pvclone SOURCE TARGET --target-context OTHER`: a PVC to another cluster.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use pvclone_operator::{
    api::clone::VolumeMode,
    cluster::{
        fingerprint,
        pvcs::{Pvc, Shape},
    },
    error::{Result, other},
    meta::Meta,
};

use super::{
    ends::{PvcSource, PvcTarget},
    service::{Endpoint, ServiceRequest},
    site::{ImageFlags, Site},
    target::Load,
    transfer::{Destination, Source, Transfer},
};
use crate::{clone::Arguments, flags::connect};

#[derive(Args)]
#[command(
    next_help_heading = "To another cluster, without an operator",
    group = ArgGroup::new("elsewhere").multiple(true).conflicts_with_all(["no_wait", "keep", "dry_run"])
)]
pub(crate) struct Elsewhere {
    /// The context of the target's cluster
    #[arg(long, value_name = "NAME", group = "elsewhere")]
    target_context: Option<String>,
    /// The kubeconfig of the target's cluster [default: the source's]
    #[arg(long, value_name = "FILE", group = "elsewhere")]
    target_kubeconfig: Option<PathBuf>,
    /// pvclone's image in the target's cluster [default: --image, or that of the operator there]
    #[arg(long, value_name = "IMAGE", requires = "elsewhere")]
    target_image: Option<String>,
    /// Send straight to a Service of this type in the target's cluster, and not through this machine
    #[arg(long, value_name = "TYPE", requires = "elsewhere", value_parser = ["LoadBalancer", "NodePort", "ClusterIP"])]
    service: Option<String>,
    /// Where the source's cluster reaches that Service [default: its own address; NodePort needs a node's]
    #[arg(long, value_name = "HOST[:PORT]", requires = "service", required_if_eq("service", "NodePort"), value_parser = Endpoint::parse)]
    advertise: Option<Endpoint>,
    #[command(flatten)]
    image: ImageFlags,
}

impl Elsewhere {
    pub(crate) fn is_wanted(&self) -> bool {
        self.target_context.is_some() || self.target_kubeconfig.is_some()
    }

    /// For a clone within one cluster.
    pub(crate) fn check_unused(&self) -> Result<()> {
        match self.image.are_given() {
            true => Err(other(
                "a clone runs the operator's image; leave --image and --image-pull-secret out",
            )),
            false => Ok(()),
        }
    }
}

pub(crate) async fn copy_between_clusters(arguments: &Arguments) -> Result<()> {
    let Arguments { source, cluster, elsewhere, target: flags, fill, read, pods, .. } = arguments;
    let [target] = &arguments.targets[..] else {
        return Err(other("a copy to another cluster has one target; run it once for each"));
    };
    let image = elsewhere.image.image.as_deref();
    let client = cluster.connect().await?;
    let namespace = source.namespace.as_deref().unwrap_or(cluster.namespace(&client));
    let here = Site::new(client.clone(), namespace, image, &elsewhere.image).await?;

    let kubeconfig = elsewhere.target_kubeconfig.as_deref().or(cluster.kubeconfig.as_deref());
    let client = connect(kubeconfig, elsewhere.target_context.clone()).await?;
    let namespace = target.namespace.as_deref().unwrap_or(cluster.namespace(&client));
    let image = elsewhere.target_image.as_deref().or(image);
    let there = Site::new(client.clone(), namespace, image, &elsewhere.image).await?;

    let purpose = format!("{:?}/{}/{}", there.namespace.uid, there.name(), target.name);
    let source = PvcSource::open(&here, &source.name, &purpose, &pods.reader()).await?;
    let existing = there.api::<Pvc>().get_opt(&target.name).await?;
    if existing.is_some_and(|pvc| pvc.uid() == source.pvc.uid()) {
        return Err(other(
            "the source and the target are the same PVC; name another target, or another context",
        ));
    }
    let is_disk = source.mode() == VolumeMode::Block;
    let load = Load {
        origin: fingerprint(&[source.pvc.uid()]),
        shape: Shape::of(&source.pvc),
        is_disk,
        needs_overhead: is_disk,
    };
    let target = PvcTarget::open(
        &there,
        &flags.target(&target.name),
        flags.overwrite,
        &load,
        &pods.writer(),
    )
    .await?;
    let service = elsewhere
        .service
        .as_deref()
        .map(|kind| ServiceRequest { kind, advertised: elsewhere.advertise.as_ref() });
    let (source, destination) = (Source::Pvc(Box::new(source)), Destination::Pvc(Box::new(target)));
    Transfer { source, destination, service, fill, read, notes: Vec::new() }.run("Copying").await
}
