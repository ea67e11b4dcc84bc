//! `kubectl pvclone upload`: a disk image or a directory from this machine into a PVC.

use std::{
    env,
    fs::File,
    io::{Seek, SeekFrom},
    path::{Path, PathBuf},
};

use clap::Args;
use pvclone::{ImportContent, ImportOptions, ReceiveOptions, internals::is_raw_disk};
use pvclone_api::printable;
use pvclone_operator::{
    cluster::{fingerprint, pods::AgentState, pvcs::Shape},
    error::{Result, other},
};
use tempfile::TempDir;
use tokio::time::sleep;
use walkdir::WalkDir;

use super::{
    display::Display,
    ends::PvcTarget,
    local::{LocalEnd, absolute},
    site::{ImageFlags, Site},
    target::{Load, check_replaceable},
    transfer::{Destination, Source, Transfer, interruption},
};
use crate::{
    flags::{Cluster, FillFlags, PodFlags, ReadFlags, TargetFlags, parse_typed_pvc},
    follow::POLL,
};

const BLOCK_BYTES: u64 = 4096;
/// ext4 has one inode for this many bytes.
const BYTES_PER_INODE: u64 = 16 << 10;

/// It needs no operator. After an interruption, the same command sends only the rest.
#[derive(Args)]
pub(crate) struct UploadArguments {
    /// A disk image in any format that pvclone imports, a block device, or a directory
    path: PathBuf,
    /// The PVC to fill
    #[arg(value_name = "pvc/NAME", value_parser = parse_typed_pvc)]
    pvc: String,
    /// What a file is; auto extracts a tar archive, and raw sends any bytes as they are
    #[arg(long, value_enum, default_value_t, value_name = "KIND", ignore_case = true)]
    content: ImportContent,
    /// Take this file of an archive as the disk
    #[arg(long, value_name = "NAME")]
    member: Option<String>,
    /// Where an image is converted before it is sent [default: $TMPDIR, or /var/tmp]
    #[arg(long, value_name = "DIRECTORY")]
    scratch: Option<PathBuf>,
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten)]
    fill: FillFlags,
    #[command(flatten)]
    read: ReadFlags,
    #[command(flatten)]
    pods: PodFlags,
    #[command(flatten)]
    image: ImageFlags,
}

pub(crate) async fn upload(arguments: &UploadArguments, cluster: &Cluster) -> Result<()> {
    let UploadArguments { target, fill, read, pods, image, .. } = arguments;
    let path = absolute(&arguments.path)?;
    let needs_unpacking = arguments.needs_unpacking(&path)?;
    let client = cluster.connect().await?;
    let site = Site::new(client.clone(), cluster.namespace(&client), image.image.as_deref(), image)
        .await?;
    let origin = fingerprint(&[&path.to_string_lossy()]);
    // A refusal should not come after a long conversion.
    check_replaceable(&site, &arguments.pvc, target.overwrite, &origin).await?;
    let unpacked = match needs_unpacking {
        true => Some(arguments.unpack(&path).await?),
        false => None,
    };
    let path = unpacked.as_ref().map_or(path, |(_directory, volume)| volume.clone());
    let is_disk = !path.is_dir();
    let shape = Shape {
        bytes: if is_disk { disk_bytes(&path)? } else { tree_bytes(&path)? },
        ..Shape::default()
    };
    let load = Load { origin, shape, is_disk, needs_overhead: true };
    let target = PvcTarget::open(
        &site,
        &target.target(&arguments.pvc),
        target.overwrite,
        &load,
        &pods.writer(),
    )
    .await?;
    let destination = Destination::Pvc(Box::new(target));
    Transfer { source: Source::Local(path), destination, service: None, fill, read }
        .run("Uploading")
        .await
}

impl UploadArguments {
    fn needs_unpacking(&self, path: &Path) -> Result<bool> {
        let is_as_it_is = path.is_dir()
            || (self.member.is_none()
                && match self.content {
                    ImportContent::Raw => true,
                    ImportContent::Archive => false,
                    _ => is_raw_disk(path).map_err(other)?,
                });
        Ok(!is_as_it_is)
    }

    /// Converts on this machine. The PVC's size is then known, and the upload can resume.
    async fn unpack(&self, path: &Path) -> Result<(TempDir, PathBuf)> {
        let from_variable =
            env::var_os("TMPDIR").filter(|path| !path.is_empty()).map(PathBuf::from);
        // /tmp is often in memory.
        let scratch = self.scratch.clone().or(from_variable).unwrap_or_else(|| "/var/tmp".into());
        let directory = TempDir::with_prefix_in("pvclone-upload-", &scratch).map_err(|cause| {
            other(format!(
                "cannot make a directory in {scratch:?}: {cause}; name another with --scratch"
            ))
        })?;
        let volume = directory.path().join("volume");
        let mut options = ImportOptions::default();
        options.allow_path = true;
        options.content = self.content;
        options.member.clone_from(&self.member);
        let receiving = ReceiveOptions::default();
        let url = url::Url::from_file_path(path)
            .map_err(|()| other(format!("cannot use the path {path:?}")))?;
        let into = volume.clone();
        let monitor = receiving.shared.monitor.clone();
        let mut import = LocalEnd::start(monitor, move || {
            pvclone::import(url.as_str(), into, &options, &receiving)
        })?;
        let mut display = Display::new("Unpacking");
        let until_done = async {
            loop {
                match import.state() {
                    AgentState::Succeeded(summary) => return Ok(summary),
                    AgentState::Failed(failure) => return Err(other(printable(&failure.error))),
                    AgentState::Lost(how) => return Err(other(format!("the conversion {how}"))),
                    _ => display.show(Some(import.monitor.progress())),
                }
                sleep(POLL / 5).await;
            }
        };
        let summary = tokio::select! {
            summary = until_done => summary?,
            error = interruption(self.fill.timeout) => return Err(error),
        };
        let notes =
            summary["notes"].as_array().into_iter().flatten().filter_map(|note| note.as_str());
        notes.for_each(|note| display.say(&format!("Note: {note}")));
        Ok((directory, volume))
    }
}

/// A device has no length in its metadata.
fn disk_bytes(path: &Path) -> Result<u64> {
    let end = File::open(path).and_then(|mut file| file.seek(SeekFrom::End(0)));
    end.map_err(|cause| other(format!("cannot read {path:?}: {cause}; check the path")))
}

/// Holes count, since the target's filesystem may have none.
fn tree_bytes(path: &Path) -> Result<u64> {
    let mut bytes: u64 = 0;
    let mut entries: u64 = 0;
    for entry in WalkDir::new(path) {
        let metadata = entry
            .and_then(|entry| entry.metadata())
            .map_err(|cause| other(printable(&cause.to_string())))?;
        bytes = bytes.saturating_add(metadata.len().next_multiple_of(BLOCK_BYTES));
        entries += 1;
    }
    Ok(bytes.max(entries.saturating_mul(BYTES_PER_INODE)))
}
