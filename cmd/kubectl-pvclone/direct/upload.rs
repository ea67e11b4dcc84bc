//! `kubectl pvclone upload`: a disk image or a directory from this machine into a PVC.

use std::{
    fs::File,
    io::{Seek, SeekFrom},
    path::{Path, PathBuf},
};

use clap::Args;
use pvclone::{ImportContent, ImportOptions, internals::is_raw_disk};
use pvclone_api::printable;
use pvclone_operator::{
    cluster::{fingerprint, pvcs::Shape},
    error::{Result, other},
};
use walkdir::WalkDir;

use super::{
    ends::PvcTarget,
    local::absolute,
    site::{ImageFlags, Site},
    target::{Load, check_replaceable},
    transfer::{Destination, Source, Transfer},
    unpack::Unpacked,
};
use crate::flags::{Cluster, FillFlags, PodFlags, ReadFlags, TargetFlags, parse_typed_pvc};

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
        true => Some(
            Unpacked::new(&path, arguments.import_options(), arguments.scratch.as_deref(), fill)
                .await?,
        ),
        false => None,
    };
    let path = unpacked.as_ref().map_or(path, Unpacked::volume);
    let notes = unpacked.as_ref().map(|it| it.notes.clone()).unwrap_or_default();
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
    Transfer { source: Source::Local(path), destination, service: None, fill, read, notes }
        .run("Uploading")
        .await
}

impl UploadArguments {
    fn needs_unpacking(&self, path: &Path) -> Result<bool> {
        if path.is_dir() && (self.member.is_some() || self.content != ImportContent::Auto) {
            return Err(other("a directory is sent as it is; leave --content and --member out"));
        }
        let is_as_it_is = path.is_dir()
            || (self.member.is_none()
                && match self.content {
                    ImportContent::Raw => true,
                    ImportContent::Archive => false,
                    _ => is_raw_disk(path).map_err(other)?,
                });
        Ok(!is_as_it_is)
    }

    fn import_options(&self) -> ImportOptions {
        let mut options = ImportOptions::default();
        options.allow_path = true;
        options.content = self.content;
        options.member.clone_from(&self.member);
        options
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
