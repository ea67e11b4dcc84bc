//! `kubectl pvclone download`: a PVC to this machine.

use std::path::PathBuf;

use clap::Args;
use pvclone_operator::error::Result;

use super::{
    ends::PvcSource,
    local::absolute,
    site::{ImageFlags, Site},
    transfer::{Destination, Source, Transfer},
};
use crate::flags::{Cluster, FillFlags, PodFlags, ReadFlags, parse_typed_pvc};

/// It needs no operator. After an interruption, the same command fetches only the rest.
#[derive(Args)]
pub(crate) struct DownloadArguments {
    /// The PVC to copy
    #[arg(value_name = "pvc/NAME", value_parser = parse_typed_pvc)]
    pvc: String,
    /// A file or a device for a Block PVC, and a directory for a Filesystem one
    path: PathBuf,
    /// Update what is at the path already; only what differs is fetched
    #[arg(long)]
    overwrite: bool,
    /// Remove what that directory has and the PVC does not
    #[arg(long)]
    delete: bool,
    #[command(flatten)]
    fill: FillFlags,
    #[command(flatten)]
    read: ReadFlags,
    #[command(flatten)]
    pods: PodFlags,
    #[command(flatten)]
    image: ImageFlags,
}

pub(crate) async fn download(arguments: &DownloadArguments, cluster: &Cluster) -> Result<()> {
    let DownloadArguments { overwrite, delete, fill, read, pods, image, .. } = arguments;
    let path = absolute(&arguments.path)?;
    let client = cluster.connect().await?;
    let site = Site::new(client.clone(), cluster.namespace(&client), image.image.as_deref(), image)
        .await?;
    let source =
        PvcSource::open(&site, &arguments.pvc, &path.to_string_lossy(), &pods.writer()).await?;
    let destination = Destination::Local { path, overwrite: *overwrite, delete: *delete };
    Transfer {
        source: Source::Pvc(Box::new(source)),
        destination,
        service: None,
        fill,
        read,
        notes: Vec::new(),
    }
    .run("Fetching")
    .await
}
