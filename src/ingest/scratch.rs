//! A file in which an image can wait to be converted.

use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    sync::Arc,
};

use tempfile::{NamedTempFile, TempPath};

use super::{
    image::Destination,
    jobs::write_pieces,
    pieces::{OpenEnd, Pieces},
    stream::Stream,
};
use crate::{
    error::{Error, Result, bail, failure},
    options::ReceiveOptions,
    scratch_map::default_scratch_directory,
    target::Target,
    text::quoted,
    volume::{handle::Handle, sink::Sink},
};

/// An image may be this much larger, for its format's tables and its snapshots.
const FORMAT_OVERHEAD_BYTES: u64 = 256 << 20;

pub(super) struct Scratch<'a> {
    options: &'a ReceiveOptions,
    /// The target's own directory, unless the user has named another.
    directory: PathBuf,
    /// A longer file cannot be the image of a disk that fits.
    pub(super) max_bytes: u64,
    pub(super) too_long: Error,
}

impl<'a> Scratch<'a> {
    pub(super) fn new(
        Destination { plan, capacity, .. }: &Destination,
        disk_bytes: u64,
        options: &'a ReceiveOptions,
    ) -> Self {
        let beside = plan.path().ancestors().find(|above| above.is_dir());
        let beside = beside.filter(|_| !plan.is_device() && options.scratch.is_none());
        let max_bytes =
            capacity.bytes.saturating_add(disk_bytes).saturating_add(FORMAT_OVERHEAD_BYTES);
        Self {
            options,
            directory: beside.map_or_else(|| elsewhere(options), Path::to_owned),
            max_bytes,
            too_long: capacity.overflow(max_bytes),
        }
    }

    /// `image` is what needs it, in words.
    pub(super) fn check_allowed(&self, image: &str) -> Result<()> {
        if self.options.no_scratch {
            bail!(
                NeedsScratch,
                "{image} needs scratch space; name a directory with --scratch in place of \
                 --no-scratch"
            );
        }
        Ok(())
    }

    /// The file has no name, so that a crash leaves nothing behind.
    pub(super) fn create(&self) -> Result<Handle> {
        let file = tempfile::tempfile_in(&self.directory);
        let file = file.map_err(|cause| unusable(&self.directory, &cause))?;
        Handle::new(file, self.directory.clone(), &self.options.shared.storage())
    }

    /// qemu-img opens the file anew, which SMB allows only while it has a name. Dropping that name
    /// removes the file.
    pub(super) fn create_for_qemu(&self) -> Result<(Handle, Option<TempPath>)> {
        let unnamed = self.create()?;
        if File::open(format!("/proc/self/fd/{}", unnamed.file.as_raw_fd())).is_ok() {
            return Ok((unnamed, None));
        }
        let directory = elsewhere(self.options);
        let named = NamedTempFile::with_prefix_in("pvclone-scratch-", &directory);
        let (file, name) = named.map_err(|cause| unusable(&directory, &cause))?.into_parts();
        Ok((Handle::new(file, directory, &self.options.shared.storage())?, Some(name)))
    }

    /// Copies the rest of a stream into a new file.
    pub(super) fn fill(&self, file: Handle, mut stream: Stream<'_>) -> Result<Arc<Sink>> {
        let (target, stored) = Target::scratch(file, self.max_bytes)?;
        let end = OpenEnd {
            least_bytes: 0,
            most_bytes: self.max_bytes,
            overflow: self.too_long.clone(),
            drops_vhd_footer: false,
        };
        let mut pieces = Pieces::to_end(Vec::new(), 0, end);
        write_pieces(&target, &self.options.shared.monitor, &mut stream, &mut pieces)?;
        Ok(stored)
    }
}

fn elsewhere(options: &ReceiveOptions) -> PathBuf {
    options.scratch.clone().unwrap_or_else(default_scratch_directory)
}

fn unusable(directory: &Path, cause: &io::Error) -> Error {
    failure!(
        Storage,
        "cannot keep the image in {}: {cause}; name another directory with --scratch",
        quoted(directory)
    )
}
