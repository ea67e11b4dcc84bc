//! Decides what an offer and a target path mean together, and refuses before a byte is written.

use std::{
    fs::{self, DirBuilder},
    io::ErrorKind::NotFound,
    os::unix::fs::{DirBuilderExt, FileTypeExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use super::target::Target;
use crate::{
    error::{Error, Result, bail},
    options::ReceiveOptions,
    text::quoted,
    volume::{
        device_target::DeviceTarget,
        file_target::{FilePlan, filesystem_bytes, room_bytes},
        handle::Storage,
        identity::{VolumeIdentity, resolve},
        image_directory::ImageDirectory,
        marker::IMAGE_NAME,
        tree::{self, Root, TreeTarget},
    },
    wire::control::{DirectoryOffer, ImageOffer, Offer},
};

pub(crate) struct Plan {
    pub(crate) path: PathBuf,
    kind: Kind,
    /// The space that the source's image may take on a filesystem, if that is known.
    room_bytes: Option<u64>,
}

enum Kind {
    Device(ImageOffer),
    File(ImageOffer, FilePlan, Option<ImageDirectory>),
    /// With the mode for a root that is missing.
    Tree(u32),
}

/// What is at a target's path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Device,
    File,
    Directory,
    Missing,
}

impl Shape {
    pub(super) fn of(path: &Path) -> Result<Self> {
        let name = quoted(path);
        match fs::metadata(path).map(|found| found.file_type()) {
            Ok(kind) if kind.is_block_device() => Ok(Self::Device),
            Ok(kind) if kind.is_dir() => Ok(Self::Directory),
            Ok(kind) if kind.is_file() => Ok(Self::File),
            Ok(_) => bail!(
                Refused,
                "the target {name} is not a block device, a file or a directory; name one of those"
            ),
            Err(cause) if cause.kind() != NotFound => {
                Err(Error::storage(format_args!("use the target {name}"), cause))
            }
            Err(_) if path.starts_with("/dev") && !path.starts_with("/dev/shm") => {
                bail!(Refused, "the device {name} does not exist; attach it, or correct the name")
            }
            Err(_) if path.is_symlink() => bail!(
                Refused,
                "the target {name} is a link to nothing; remove it, or create what it names"
            ),
            Err(_) => Ok(Self::Missing),
        }
    }
}

/// Refuses a target that no clone could use.
pub(crate) fn check_target(target: &Path) -> Result<()> {
    let target = resolve(target);
    if Shape::of(&target)? == Shape::Device {
        DeviceTarget::check_access(&target)?;
    }
    Ok(())
}

/// Where this offer would go, and what is there.
pub(super) fn locate(
    target: &Path,
    offer: &Offer,
    options: &ReceiveOptions,
) -> Result<(PathBuf, Shape)> {
    let mut path = resolve(target);
    // CDI names the image and means the volume that holds it.
    let names_image = path.ends_with(IMAGE_NAME) || offer.directory.is_some();
    if options.in_pod && names_image && matches!(Shape::of(&path)?, Shape::File | Shape::Missing) {
        path.pop();
    }
    let shape = Shape::of(&path)?;
    // An image may go into the directory that holds it under another name, or onto its filesystem.
    let written = match shape == Shape::Directory && offer.directory.is_none() && !options.delete {
        true => path.join(IMAGE_NAME),
        false => path.clone(),
    };
    if VolumeIdentity::of(&written).overlaps(&offer.place) {
        bail!(
            Refused,
            "the target {} is the source itself, holds it or lies inside it; choose another target",
            quoted(&path)
        );
    }
    Ok((path, shape))
}

impl Plan {
    pub(super) fn new(target: &Path, offer: &Offer, options: &ReceiveOptions) -> Result<Self> {
        let (path, shape) = locate(target, offer, options)?;
        let name = quoted(&path);
        if let (Shape::Directory | Shape::Missing, Some(directory)) = (shape, &offer.directory) {
            let is_empty = directory.other_name.is_none() && offer.image.is_none();
            let holds_entries = || tree::other_than(&*Root::target(&path)?, &[]);
            if options.delete && is_empty && shape == Shape::Directory && holds_entries()?.is_some()
            {
                bail!(
                    Refused,
                    "the source is empty, so --delete would empty {name}; check that the source is mounted"
                );
            }
            let room_bytes =
                (!options.delete).then(|| room_bytes(&path.join(IMAGE_NAME))).transpose()?;
            return Ok(Self { path, kind: Kind::Tree(0o700), room_bytes });
        }
        let Some(image) = offer.image.clone().filter(|image| i64::try_from(image.size).is_ok())
        else {
            bail!(
                Refused,
                "the source directory has no {IMAGE_NAME} to write to {name}; clone it to a directory"
            );
        };
        let other = offer.directory.as_ref().and_then(|directory| directory.other_name.as_ref());
        if let Some(other) = other.filter(|_| !options.shared.image_only) {
            bail!(
                Refused,
                "{name} can take only the source's {IMAGE_NAME}, so {other} would be left behind; \
                 clone to a directory, or add --image-only"
            );
        }
        if shape == Shape::Device {
            return Ok(Self { path, kind: Kind::Device(image), room_bytes: None });
        }
        let directory = (shape == Shape::Directory)
            .then(|| ImageDirectory::open(&path, options))
            .transpose()?;
        let (file_path, overwrite, will_shrink) = match &directory {
            Some(directory) => {
                (directory.image_path(), directory.may_update, directory.will_shrink()?)
            }
            None => (path.clone(), options.overwrite, false),
        };
        let file = FilePlan::new(&file_path, overwrite)?;
        let room_bytes = (!will_shrink).then(|| room_bytes(&file_path)).transpose()?;
        Ok(Self { path, kind: Kind::File(image, file, directory), room_bytes })
    }

    /// `measure` asks the sender to read its image, so it is called only when space is short.
    pub(super) fn check_room(
        &self,
        offer: &Offer,
        preallocate: bool,
        measure: impl FnOnce() -> Result<u64>,
    ) -> Result<()> {
        let (Some(room), Some(image)) = (self.room_bytes, &offer.image) else {
            return Ok(());
        };
        let needed = match preallocate {
            true => image.size,
            false if image.mapped_bytes <= room => image.mapped_bytes,
            false => measure()?,
        };
        if needed > room {
            bail!(
                NoSpace,
                "the target {} is too small: the source needs {needed} bytes and it has {room} \
                 free; use a larger volume",
                quoted(&self.path)
            );
        }
        Ok(())
    }

    /// `ours` if this server has written there.
    pub(crate) fn open(
        self,
        ours: bool,
        options: &ReceiveOptions,
        storage: &Arc<Storage>,
    ) -> Result<Target> {
        let Self { path, kind, .. } = self;
        Ok(match kind {
            Kind::Device(image) => {
                Target::Device(DeviceTarget::open(&path, image.size, ours, options, storage)?)
            }
            Kind::File(image, file, directory) => {
                directory.iter().try_for_each(|directory| directory.remove_extras(storage))?;
                let mode = image.mode & 0o666 | 0o600;
                Target::File(
                    file.open(image.size, mode, options.shared.preallocate, storage)?,
                    directory,
                )
            }
            Kind::Tree(mode) => {
                if !path.exists() {
                    let made = DirBuilder::new().mode(mode).create(&path);
                    made.map_err(|cause| {
                        Error::storage(format_args!("create {}", quoted(&path)), cause)
                    })?;
                }
                Target::Tree(TreeTarget::open(Root::target(&path)?, options, storage)?)
            }
        })
    }

    /// For an upload or an import, of which only the kind is known. An archive goes into a
    /// directory, or else gives its image.
    pub(crate) fn for_stream(
        target: &Path,
        is_archive: bool,
        options: &ReceiveOptions,
    ) -> Result<Self> {
        let offer = Offer {
            directory: is_archive.then(|| DirectoryOffer { other_name: Some(String::new()) }),
            image: Some(ImageOffer { mode: 0o660, ..ImageOffer::default() }),
            ..Offer::default()
        };
        let mut options = options.clone();
        options.shared.image_only = true;
        let mut plan = Self::new(target, &offer, &options)?;
        match &mut plan.kind {
            Kind::Tree(mode) => *mode = 0o777,
            // A stream cannot build on the old image, and may yet prove bad.
            Kind::File(_, file, _) if !options.in_pod => file.spare_old_image(),
            _ => {}
        }
        Ok(plan)
    }

    pub(crate) fn is_tree(&self) -> bool {
        matches!(self.kind, Kind::Tree(_))
    }

    pub(crate) fn is_device(&self) -> bool {
        matches!(self.kind, Kind::Device(_))
    }

    /// The most that a stream can bring. Also refuses a device that [`Self::open`] would.
    pub(crate) fn capacity(&self, ours: bool, options: &ReceiveOptions) -> Result<u64> {
        match &self.kind {
            Kind::Device(_) => DeviceTarget::usable_bytes(&self.path, ours, options),
            Kind::File(_, file, _) if self.room_bytes.is_some() => file.room_bytes(),
            _ => filesystem_bytes(&self.path),
        }
    }

    pub(crate) fn with_size(mut self, size: u64) -> Self {
        if let Kind::Device(image) | Kind::File(image, ..) = &mut self.kind {
            image.size = size;
        }
        self
    }
}
