//! Joins what the two ends know: their options into a plan, and their findings into a result.

use std::path::Path;

use crate::{
    digest::Digest,
    error::{Result, bail},
    options::ReceiveOptions,
    summary::Summary,
    target::{ClonePlan, DirectoryShape, ImageShape, Policy, Rounds, SourceShape, Target, Usage},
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
    policy.rounds = offer
        .round
        .map(|round| Rounds { scratch: own.scratch_for_rounds(), is_reopened: round.number > 1 });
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
    let published = offer.committing.as_ref().map(|seal| seal.digest);
    let identity = offer.place.clone().into();
    ClonePlan::new(target, shape(offer)?, &identity, published, policy, own.shared.storage())
}

/// Takes a target on to the offered round. False if it must be opened anew for that.
pub(super) fn next_round(target: &mut Target, offer: &Offer) -> Result<bool> {
    Ok(offer.round.is_some_and(|round| round.remembers) && target.next_round(&shape(offer)?)?)
}

/// Fails unless the target has taken what the source's end has read.
pub(super) fn check_digest(target: &Target, read: Digest) -> Result<()> {
    let received = target.received_digest();
    if received != read {
        bail!(
            Mismatch,
            "the sender read {read} but the receiver got {received}; run again, and if it recurs \
             test the memory of both machines"
        );
    }
    Ok(())
}

fn shape(offer: &Offer) -> Result<SourceShape> {
    let image =
        offer.image.clone().filter(|image| i64::try_from(image.size).is_ok()).map(image_shape);
    Ok(match (offer.directory.clone(), image) {
        (Some(directory), image) => SourceShape::Directory(DirectoryShape {
            image,
            other_name: directory.other_name,
            at_most: directory.at_most.map(|(bytes, inodes)| Usage { bytes, inodes }),
        }),
        (None, Some(image)) => SourceShape::Image(image),
        (None, None) => {
            bail!(Protocol, "the sender offered neither an image nor a directory; upgrade it")
        }
    })
}

fn image_shape(
    ImageOffer { size, mapped_bytes, sector_bytes, mode, name }: ImageOffer,
) -> ImageShape {
    // A message suggests it as a name inside the target.
    let name = name.filter(|name| !name.contains('/') && name != "..");
    ImageShape { size, mapped_bytes, sector_bytes, mode, name }
}

/// The target's result, with what only the source's end knows.
pub(super) fn joint_summary(mut summary: Summary, seal: Seal) -> Summary {
    summary.notes.splice(..0, seal.notes);
    if summary.verified && !seal.consistent {
        summary.notes.push("only the target was read again, since the source was live".to_owned());
    }
    summary.free_bytes = seal.free_bytes;
    summary.source_io = seal.source_io;
    summary.verified &= seal.consistent;
    summary.consistent = seal.consistent;
    summary
}
