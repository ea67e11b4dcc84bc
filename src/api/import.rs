//! Imports: a download, written like an upload.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use clap::ValueEnum;

use crate::{
    cdi::importer,
    dry_run::DryRun,
    error::{Error, ErrorKind, Result},
    ingest::{
        self, Content, Encoding, Incoming,
        download::{self, Download, Failure},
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
}

/// Downloads an image or an archive from an HTTP(S) or S3 server into a device, a file or a directory.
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
    let content = match options.content {
        ImportContent::Auto => importer::content()?,
        ImportContent::Image => Content::Image,
        ImportContent::Archive => Content::Archive,
    };
    receiving.policy()?;
    check_target(target)?;
    let download = Download::open(&settings, monitor.cancel_flag())?;
    tracing::info!("importing {}", download.name());
    let length = download.length();
    Ok(Incoming {
        stream: Box::new(WithOurErrors(download)),
        length,
        content,
        encoding: Encoding::Detected,
    })
}

/// Gives a download's failures our kinds.
struct WithOurErrors(Download);

impl Read for WithOurErrors {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).map_err(|cause| match download::Error::from_io(&cause) {
            Some(error) => io::Error::other(Error::from(error.clone())),
            None => cause,
        })
    }
}

impl From<download::Error> for Error {
    fn from(error: download::Error) -> Self {
        let kind = match error.failure() {
            Failure::Setting { .. } => ErrorKind::Usage,
            Failure::Checksum { .. } => ErrorKind::Mismatch,
            Failure::Tls { .. } => ErrorKind::Identity,
            Failure::Cancelled => ErrorKind::Interrupted,
            _ if error.is_transient() => ErrorKind::Connection,
            _ => ErrorKind::Refused,
        };
        Self::new(kind, error.to_string())
    }
}
