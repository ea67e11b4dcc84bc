//! Opens a source, and describes it for a receiver.

use std::path::Path;

use indicatif::BinaryBytes;

use crate::{
    error::Result,
    ingest::image_format,
    options::SendOptions,
    source::{Source, SourceFile},
    text::{quoted, unquoted},
    volume::{
        free::Region,
        identity::{VolumeIdentity, resolve},
        marker::{self, IMAGE_NAME},
        mounts::MountTable,
        pages::PAGE_BYTES,
        tree::{
            Exclusions, MetadataPolicy, Root, first_name_except, lost_and_found_note,
            storage_entry_notes,
        },
    },
    wire::offer::{DirectoryOffer, ImageOffer, Offer, Patterns},
};

/// Gives the source, and what the user should know about it.
pub(crate) fn open_source(
    path: &Path,
    exclusions: &Exclusions,
    options: &SendOptions,
) -> Result<(Source, Vec<String>)> {
    marker::refuse_unfinished(path)?;
    let mut notes = Vec::new();
    let source =
        Source::open(path, options.live, exclusions, &options.shared.storage(), |image| {
            if options.skip_free {
                notes = leave_out_free_blocks(image)?;
            } else if !options.live {
                notes.extend(saving_note(image));
            }
            Ok(())
        })?;
    if options.skip_free && source.image().is_none() {
        notes.push(format!("--skip-free had no effect: the source has no {IMAGE_NAME}"));
    }
    notes.extend(source.image().and_then(|image| format_note(image)));
    if let Some(root) = source.root() {
        notes.extend(storage_entry_notes(root));
        notes.extend(lost_and_found_note(root));
        notes.extend(exclusions.note());
    }
    Ok((source, notes))
}

/// An offer that still lacks its session.
pub(super) fn describe(
    source: &Source,
    exclusions: &Exclusions,
    options: &SendOptions,
) -> Result<Offer> {
    let directory = source.root().map(|root| -> Result<DirectoryOffer> {
        let except: &[&[u8]] =
            if source.image().is_some() { &[IMAGE_NAME.as_bytes()] } else { &[] };
        let other_name = first_name_except(root, except)?.map(quoted);
        Ok(DirectoryOffer { other_name, at_most: space_in_use(root) })
    });
    let image = source.image().map(|image| -> Result<ImageOffer> {
        Ok(ImageOffer {
            size: image.size,
            mapped_bytes: image.extents(options.ignore_holes).mapped_bytes()?,
            sector_bytes: image.sector_bytes,
            mode: image.mode,
            name: image.handle.path().file_name().map(unquoted),
        })
    });
    let shared = &options.shared;
    Ok(Offer {
        place: VolumeIdentity::of(&source.path)?.into(),
        directory: directory.transpose()?,
        image: image.transpose()?,
        checksum: shared.checksum,
        verify: shared.verify,
        preallocate: shared.preallocate,
        image_only: shared.image_only,
        strict_metadata: shared.metadata == MetadataPolicy::Strict,
        exclude: Patterns(exclusions.patterns().to_vec()),
        ..Offer::default()
    })
}

/// A VM cannot boot a volume that holds the bytes of a qcow2 file. If this read fails, so will the
/// clone's own.
fn format_note(image: &SourceFile) -> Option<String> {
    if image.sector_bytes.is_some() || image.size < PAGE_BYTES as u64 {
        return None;
    }
    let mut first_page = [0; PAGE_BYTES];
    image.handle.read_unaligned(&mut first_page, 0).ok()?;
    Some(format!(
        "{} is {}, and was copied as it is; `pvclone import` writes the disk that is in it",
        quoted(image.handle.path()),
        image_format(&first_page)?
    ))
}

/// The bytes and inodes that the root's whole filesystem has in use, if no copy can take more.
fn space_in_use(root: &Root) -> Option<(u64, u64)> {
    let has_mounts = MountTable::read().below(&resolve(&root.path)).next().is_some();
    let space = rustix::fs::fstatvfs(&root.directory).ok().filter(|space| space.f_blocks > 0)?;
    let bytes = space.f_blocks.checked_sub(space.f_bfree)?.checked_mul(space.f_frsize)?;
    let inodes = space.f_files.checked_sub(space.f_ffree)?;
    (!has_mounts && !root.filesystem.shares_or_compresses()).then_some((bytes, inodes))
}

/// Gives a note for each region that must be copied whole, as far as a summary has room.
fn leave_out_free_blocks(image: &mut SourceFile) -> Result<Vec<String>> {
    const MAX_NOTES: usize = 32;
    let survey = image.survey()?;
    image.free = survey.free.into();
    Ok(survey.regions.iter().flat_map(Region::notes).take(MAX_NOTES).collect())
}

fn saving_note(image: &SourceFile) -> Option<String> {
    let bytes = BinaryBytes(image.large_saving()?);
    Some(format!("about {bytes} of this disk is deleted data, which --skip-free would leave out"))
}
