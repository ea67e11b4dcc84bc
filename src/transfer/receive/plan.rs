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
        file_target::{FilePlan, room_bytes},
        handle::Storage,
        image_folder::ImageFolder,
        mark::IMAGE_NAME,
        pages::PAGE_BYTES,
        place::{Place, resolve},
        tree::{Root, TreeTarget},
    },
    wire::control::{ImageOffer, Offer},
};

pub(super) struct Plan {
    pub(super) path: PathBuf,
    kind: Kind,
    /// The space that the source's image may take on a filesystem, if that is known.
    room_bytes: Option<u64>,
}

enum Kind {
    Device(ImageOffer),
    File(ImageOffer, FilePlan, Option<ImageFolder>),
    Tree,
}

/// What is at a target's path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Device,
    File,
    Folder,
    Missing,
}

impl Shape {
    pub(super) fn of(path: &Path) -> Result<Self> {
        let name = quoted(path);
        match fs::metadata(path).map(|found| found.file_type()) {
            Ok(kind) if kind.is_block_device() => Ok(Self::Device),
            Ok(kind) if kind.is_dir() => Ok(Self::Folder),
            Ok(kind) if kind.is_file() => Ok(Self::File),
            Ok(_) => bail!(
                Refused,
                "the target {name} is not a block device, a file or a folder; name one of those"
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

/// Where this offer would go, and what is there.
pub(super) fn locate(
    target: &Path,
    offer: &Offer,
    options: &ReceiveOptions,
) -> Result<(PathBuf, Shape)> {
    let mut path = resolve(target);
    // CDI names the image and means the volume that holds it.
    let names_image = path.ends_with(IMAGE_NAME) || offer.folder.is_some();
    if options.in_pod && names_image && matches!(Shape::of(&path)?, Shape::File | Shape::Missing) {
        path.pop();
    }
    let shape = Shape::of(&path)?;
    // An image may go into the folder that holds it under another name, or onto its filesystem.
    let written = match shape == Shape::Folder && offer.folder.is_none() && !options.delete {
        true => path.join(IMAGE_NAME),
        false => path.clone(),
    };
    if Place::of(&written).overlaps(&offer.place) {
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
        if let (Shape::Folder | Shape::Missing, Some(folder)) = (shape, &offer.folder) {
            if options.delete && folder.other_name.is_none() && offer.image.is_none() {
                bail!(
                    Refused,
                    "the source is empty, so --delete would empty {name}; check that the source is mounted"
                );
            }
            let room_bytes =
                (!options.delete).then(|| room_bytes(&path.join(IMAGE_NAME))).transpose()?;
            return Ok(Self { path, kind: Kind::Tree, room_bytes });
        }
        let Some(image) = offer.image.clone().filter(|image| i64::try_from(image.size).is_ok())
        else {
            bail!(
                Refused,
                "the source folder has no {IMAGE_NAME} to write to {name}; clone it to a folder"
            );
        };
        let other = offer.folder.as_ref().and_then(|folder| folder.other_name.as_ref());
        if let Some(other) = other.filter(|_| !options.shared.image_only) {
            bail!(
                Refused,
                "{name} can take only the source's {IMAGE_NAME}, so {other} would be left behind; \
                 clone to a folder, or add --image-only"
            );
        }
        if shape == Shape::Device {
            return Ok(Self { path, kind: Kind::Device(image), room_bytes: None });
        }
        let folder =
            (shape == Shape::Folder).then(|| ImageFolder::open(&path, options)).transpose()?;
        let (file_path, overwrite, will_shrink) = match &folder {
            Some(folder) => (folder.image_path(), folder.may_update, folder.will_shrink()?),
            None => (path.clone(), options.overwrite, false),
        };
        let file = FilePlan::new(&file_path, overwrite)?;
        let room_bytes = (!will_shrink).then(|| room_bytes(&file_path)).transpose()?;
        Ok(Self { path, kind: Kind::File(image, file, folder), room_bytes })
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
                Refused,
                "the target {} is too small: the source needs {needed} bytes and it has {room} \
                 free; use a larger volume",
                quoted(&self.path)
            );
        }
        Ok(())
    }

    /// Gives the target, and what the user should know. `ours` if this server has written there.
    pub(super) fn open(
        self,
        ours: bool,
        options: &ReceiveOptions,
        storage: &Arc<Storage>,
    ) -> Result<(Target, Vec<String>)> {
        let Self { path, kind, .. } = self;
        match kind {
            Kind::Device(image) => {
                let mut device = DeviceTarget::open(&path, image.size, ours, options, storage)?;
                let mut notes = std::mem::take(&mut device.notes);
                if let Some(theirs) =
                    image.sector_bytes.filter(|&theirs| theirs != device.sector_bytes)
                {
                    notes.push(format!(
                        "the source has sectors of {theirs} bytes and the target of {}; a partition \
                         table or filesystem made for one may not work on the other",
                        device.sector_bytes
                    ));
                }
                notes.extend(unaligned(image.size, device.sector_bytes));
                Ok((Target::Device(device), notes))
            }
            Kind::File(image, file, folder) => {
                folder.iter().try_for_each(|folder| folder.remove_extras(storage))?;
                let file = file.open(
                    image.size,
                    image.mode & 0o666 | 0o600,
                    options.shared.preallocate,
                    storage,
                )?;
                let notes =
                    file.direct_alignment().and_then(|sector| unaligned(image.size, sector));
                Ok((Target::File(file, folder), notes.into_iter().collect()))
            }
            Kind::Tree => {
                if !path.exists() {
                    let made = DirBuilder::new().mode(0o700).create(&path);
                    made.map_err(|cause| {
                        Error::storage(format_args!("create {}", quoted(&path)), cause)
                    })?;
                }
                Ok((
                    Target::Tree(TreeTarget::open(Root::target(&path)?, options, storage)?),
                    Vec::new(),
                ))
            }
        }
    }
}

/// A file shorter than a page is no disk, and gets no advice about VMs.
fn unaligned(size: u64, sector_bytes: usize) -> Option<String> {
    (size > PAGE_BYTES as u64 && !size.is_multiple_of(sector_bytes as u64)).then(|| {
        format!(
            "the size, {size} bytes, was kept, but is not a multiple of the target's \
             {sector_bytes}-byte sectors; a VM may refuse the disk until it is grown to one"
        )
    })
}
