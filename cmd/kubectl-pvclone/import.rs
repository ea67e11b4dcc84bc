//! `kubectl pvclone import`: a `VolumeImportSource`, and the `VolumeClone` that downloads it.

use clap::Args;
use kube::{Api, Resource};
use pvclone_operator::{
    api::{clone::VolumeClone, sources::VolumeImportSource},
    cluster::{Calls, fingerprint, pruned, pvcs::Pvc, shortened},
    error::{Result, other},
    meta::Meta,
};
use serde_json::{Value, json};

use crate::{
    flags::{Cluster, FillFlags, PodFlags, TargetFlags, if_set, parse_name, parse_typed_pvc},
    follow::follow_all,
    submit::{self, Submission, clone_manifest, print_manifests},
};

#[derive(Args)]
pub(crate) struct Arguments {
    /// http://, https://, s3://BUCKET/KEY or docker://REGISTRY/NAME:TAG
    #[arg(value_parser = check_url)]
    url: String,
    /// The PVC to fill
    #[arg(value_name = "pvc/NAME", value_parser = parse_typed_pvc)]
    pvc: String,
    /// Add a NetworkPolicy that lets the operator read the pod's progress
    #[arg(long)]
    network_policy: bool,
    #[command(flatten)]
    submission: Submission,
    #[command(flatten)]
    download: Download,
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten)]
    fill: FillFlags,
    #[command(flatten)]
    pods: PodFlags,
}

/// Each is the field of a `VolumeImportSource` with the same words, except the checksum.
#[derive(Args)]
#[command(next_help_heading = "The download")]
struct Download {
    /// What the download is [default: auto]
    #[arg(long, value_name = "KIND", value_parser = ["auto", "image", "archive", "raw"])]
    content: Option<String>,
    /// Fail unless the download has this md5, sha1, sha256 or sha512
    #[arg(long, value_name = "ALGORITHM:HEX")]
    expect_checksum: Option<String>,
    /// Take this file of an archive or a container image as the disk
    #[arg(long, value_name = "NAME")]
    member: Option<String>,
    /// Take the container image for this architecture, and not the node's
    #[arg(long, value_name = "NAME")]
    architecture: Option<String>,
    /// A Secret with accessKeyId and secretKey: a user and password, or an S3 key
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    credentials_secret: Option<String>,
    /// An image pull Secret, for a docker:// URL
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    pull_secret: Option<String>,
    /// A ConfigMap of PEM certificates to trust beside the system's
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    ca_config_map: Option<String>,
    /// Accept any certificate, and a registry without TLS
    #[arg(long)]
    insecure_skip_verify: bool,
    /// The server for an s3:// URL [default: Amazon's]
    #[arg(long, value_name = "URL")]
    s3_endpoint: Option<String>,
    /// The region for an s3:// URL
    #[arg(long, value_name = "NAME")]
    s3_region: Option<String>,
}

/// False if the import has failed, which has then been reported.
pub(crate) async fn run(arguments: &Arguments, cluster: &Cluster) -> Result<bool> {
    let [source, clone] = arguments.manifests(cluster.namespace.as_deref());
    if arguments.submission.dry_run {
        return print_manifests([source, clone].into_iter()).map(|()| true);
    }
    let client = cluster.connect().await?;
    let namespace = cluster.namespace(&client);
    let clone: VolumeClone = serde_json::from_value(clone)?;
    let pvcs = Api::<Pvc>::namespaced(client.clone(), namespace);
    if clone.spec.target.size.is_none() && pvcs.get_opt(&arguments.pvc).await?.is_none() {
        return Err(other(
            "the size of a download is not known beforehand; add one, such as --size 20Gi",
        ));
    }
    let sources = Api::<VolumeImportSource>::namespaced(client.clone(), namespace);
    let source = sources.ensure(serde_json::from_value(source)?).await?;
    let submitted = submit::submit(&client, clone, &arguments.submission).await;
    // The source goes when its last clone does.
    let mut owners = source.metadata.owner_references.clone().unwrap_or_default();
    let owner = submitted.as_ref().ok().and_then(|it| it.clone.owner_ref(&()));
    owners.extend(owner.filter(|owner| !owners.contains(owner)));
    if owners.is_empty() {
        sources.remove(source.name()).await?;
    } else {
        sources
            .patch_if_unchanged(&source, json!({"metadata": {"ownerReferences": owners}}))
            .await?;
    }
    follow_all(&[submitted?], &arguments.submission, &arguments.fill).await
}

impl Arguments {
    /// The source is named for what it says, so that the same command finds it, and resumes.
    fn manifests(&self, namespace: Option<&str>) -> [Value; 2] {
        let download = &self.download;
        let source_spec = pruned(json!({
            "url": self.url,
            "content": download.content,
            "checksum": download.expect_checksum,
            "member": download.member,
            "architecture": download.architecture,
            "credentialsSecret": download.credentials_secret,
            "pullSecret": download.pull_secret,
            "caConfigMap": download.ca_config_map,
            "insecureSkipVerify": if_set(download.insecure_skip_verify),
            "s3Endpoint": download.s3_endpoint,
            "s3Region": download.s3_region,
        }));
        let name = format!(
            "{}-{}",
            shortened(&self.pvc, 40),
            fingerprint(&[&self.pvc, &source_spec.to_string()])
        );
        let source = json!({
            "apiVersion": "pvclone.io/v1alpha1",
            "kind": "VolumeImportSource",
            "metadata": {"name": name, "namespace": namespace},
            "spec": source_spec,
        });
        let mut spec = json!({
            "source": {"kind": "VolumeImportSource", "name": name},
            "networkPolicy": if_set(self.network_policy),
        });
        self.fill.add_to(&mut spec);
        self.pods.add_to(&mut spec);
        [source, clone_manifest(namespace, &self.pvc, &self.target, spec)].map(pruned)
    }
}

fn check_url(text: &str) -> Result<String, &'static str> {
    let remedy = "give a URL that the cluster can reach; for a file on this machine, use `kubectl pvclone upload`";
    ["http://", "https://", "s3://", "docker://"]
        .iter()
        .any(|scheme| text.starts_with(scheme))
        .then(|| text.to_owned())
        .ok_or(remedy)
}
