//! Joins what the two ends know: their options into a plan, and their findings into a result.

use std::path::Path;

use crate::{
    error::{Result, bail},
    options::ReceiveOptions,
    summary::Summary,
    target::{ClonePlan, DirectoryShape, ImageShape, Policy, SourceShape, Usage},
    volume::tree::MetadataPolicy,
    wire::offer::{ImageOffer, Offer, Seal},
};

/// A sender can ask for more care, and never for less.
pub(super) fn agreed_policy(own: &ReceiveOptions, offer: &Offer) -> Result<Policy> {
    let mut policy = own.policy()?;
    policy.checksum = policy.checksum.max(offer.checksum);
    policy.verify |= offer.verify;
    policy.preallocate |= offer.preallocate;
    policy.image_only |= offer.image_only;
    policy.exclusions = policy.exclusions.and(&offer.exclude.0)?;
    if offer.strict_metadata {
        policy.metadata = MetadataPolicy::Strict;
    }
    Ok(policy)
}

pub(super) fn plan(
    target: &Path,
    offer: &Offer,
    policy: Policy,
    own: &ReceiveOptions,
) -> Result<ClonePlan> {
    let image =
        offer.image.clone().filter(|image| i64::try_from(image.size).is_ok()).map(image_shape);
    let shape = match (offer.directory.clone(), image) {
        (Some(directory), image) => SourceShape::Directory(DirectoryShape {
            image,
            other_name: directory.other_name,
            at_most: directory.at_most.map(|(bytes, inodes)| Usage { bytes, inodes }),
        }),
        (None, Some(image)) => SourceShape::Image(image),
        (None, None) => {
            bail!(Protocol, "the sender offered neither an image nor a directory; upgrade it")
        }
    };
    let published = offer.committing.as_ref().map(|seal| seal.digest);
    let identity = offer.place.clone().into();
    ClonePlan::new(target, shape, &identity, published, policy, own.shared.storage())
}

fn image_shape(
    ImageOffer { size, mapped_bytes, sector_bytes, mode, name }: ImageOffer,
) -> ImageShape {
    // A message suggests it as a name inside the target.
    let name = name.filter(|name| !name.contains('/') && name != "..");
    ImageShape { size, mapped_bytes, sector_bytes, mode, name }
}

/// The target's result, with what only the source's end knows.
pub(super) fn joint_summary(written: Summary, seal: Seal) -> Summary {
    let mut notes = [seal.notes, written.notes.clone()].concat();
    if written.verified && !seal.consistent {
        notes.push("only the target was read again, since the source was live".to_owned());
    }
    Summary {
        free_bytes: seal.free_bytes,
        source_io: seal.source_io,
        verified: written.verified && seal.consistent,
        consistent: seal.consistent,
        notes,
        ..written
    }
}
