//! Imports: a download or a local file, written like an upload.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use url::Url;

use crate::{
    cdi::importer,
    dry_run::DryRun,
    error::{Result, bail},
    ingest::{
        self, Content, Delivery, Encoding, Incoming, Payload, RandomAccess,
        download::{ContainerImage, Download, Settings},
        local,
    },
    monitor::Phase,
    options::ReceiveOptions,
    summary::Summary,
    target::check_target,
};

/// How to download. Credentials, proxies and the rest come from the variables of CDI's importer.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// What the download is.
    pub content: ImportContent,
    /// `ALGORITHM:HEX`, over the bytes as downloaded.
    pub expect_checksum: Option<String>,
    /// A PEM file, or a directory of them, to trust beside the system's roots.
    pub ca: Option<PathBuf>,
    /// Allow instance metadata and link-local addresses.
    pub allow_metadata: bool,
    /// Allow a path or a `file://` URL. Leave it off for a URL that someone else supplies.
    pub allow_path: bool,
    /// The file in an archive or a container image that is the disk.
    pub member: Option<String>,
    /// Which image of a multi-architecture index to take, such as `arm64`, if not this machine's.
    pub architecture: Option<String>,
    /// A Docker config with the login for a registry, or a directory that holds one.
    pub docker_config: Option<PathBuf>,
}

/// What an import brings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum ImportContent {
    /// As IMPORTER_CONTENTTYPE says, or else an archive if it looks like one
    #[default]
    Auto,
    /// A disk image
    Image,
    /// A tar archive
    Archive,
    /// Bytes to write as they are, whatever they look like
    Raw,
}

/// Brings an image or an archive from an HTTP(S) or S3 server, a registry or a local path into a
/// device, a file or a directory.
///
/// Returns once the target is durable, and the checksum, if there is one, matches.
pub fn import(
    url: &str,
    target: impl AsRef<Path>,
    options: &ImportOptions,
    receiving: &ReceiveOptions,
) -> Result<Summary> {
    let incoming = start(url, target.as_ref(), options, receiving)?;
    ingest::write_stream(incoming, target.as_ref(), receiving, &|| ())
}

/// Says what [`import`] would write and delete, and changes nothing. An archive is downloaded
/// whole, and of an image only the start.
pub fn dry_run_import(
    url: &str,
    target: &Path,
    options: &ImportOptions,
    receiving: &ReceiveOptions,
) -> Result<DryRun> {
    ingest::dry_run(start(url, target, options, receiving)?, target, receiving)
}

fn start(
    url: &str,
    target: &Path,
    options: &ImportOptions,
    receiving: &ReceiveOptions,
) -> Result<Incoming<'static>> {
    let monitor = &receiving.shared.monitor;
    monitor.reset();
    monitor.enter(Phase::Preparing);
    let mut settings = importer::download_settings(url)?;
    settings.checksum =
        options.expect_checksum.as_deref().map(str::parse).transpose()?.or(settings.checksum);
    settings.ca_paths.extend(options.ca.clone());
    settings.allow_metadata = options.allow_metadata;
    settings.registry.architecture =
        options.architecture.clone().or(settings.registry.architecture);
    settings.registry.docker_config =
        options.docker_config.clone().or(settings.registry.docker_config);
    let content = match options.content {
        ImportContent::Auto => importer::content()?,
        ImportContent::Image => Content::Image,
        ImportContent::Archive => Content::Archive,
        ImportContent::Raw => Content::RawBytes,
    };
    receiving.policy()?;
    check_target(target)?;
    // A pod's URL comes from whoever wrote a resource, who must not get at the pod's own files.
    let may_be_path = options.allow_path && !importer::is_importer_pod();
    let delivery = match local_path(url).filter(|_| may_be_path) {
        Some(path) => Delivery::One(local::open(&path, settings.checksum, target, receiving)?),
        None if ContainerImage::is_named_by(url) => pull(&settings, content, receiving)?,
        None => {
            let download = Download::open(&settings, monitor.cancel_flag())?;
            tracing::info!("importing {}", download.name());
            Delivery::One(payload(download))
        }
    };
    Ok(Incoming { delivery, content, member: options.member.clone() })
}

/// None for a URL, or for a mistyped one: errors quote a path, and a URL may hold a secret.
fn local_path(url: &str) -> Option<PathBuf> {
    match Url::parse(url) {
        Ok(parsed) if parsed.scheme() == "file" => parsed.to_file_path().ok(),
        _ if url.contains("://") => None,
        _ => Some(PathBuf::from(url))
            .filter(|path| path.symlink_metadata().is_ok() || !url.contains(['@', '?'])),
    }
}

fn pull(
    settings: &Settings,
    content: Content,
    receiving: &ReceiveOptions,
) -> Result<Delivery<'static>> {
    if content == Content::Archive {
        bail!(Usage, "a container image gives a disk, and no archive; import it as an image");
    }
    let image = ContainerImage::open(settings, receiving.shared.monitor.cancel_flag())?;
    tracing::info!("importing {}", image.name());
    Ok(Delivery::Layers(Box::new(image.into_layers().map(|layer| Ok(payload(layer?))))))
}

fn payload(download: Download) -> Payload<'static> {
    Payload {
        length: download.length(),
        encoding: Encoding::Detected(download.codings()),
        random_access: download.ranges().map(RandomAccess::Ranges),
        stream: Box::new(download),
    }
}
