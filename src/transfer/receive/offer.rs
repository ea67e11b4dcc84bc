//! Turns an offer into a plan for the target, and the target's questions into messages.

use std::path::Path;

use crate::{
    error::{Result, bail},
    options::ReceiveOptions,
    target::{ClonePlan, DirectoryShape, ImageShape, Policy, SourceQuestions, SourceShape, Usage},
    transfer::control::ControlConnection,
    volume::{
        outline::{Detail, Outlined},
        tree::MetadataPolicy,
    },
    wire::{
        control::Control,
        offer::{ImageOffer, Offer},
        outline::decode_outline,
    },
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

impl SourceQuestions for ControlConnection {
    fn measure_image(&self) -> Result<u64> {
        self.send(&Control::Measure)?;
        match self.receive()? {
            Control::Measured { bytes } => Ok(bytes),
            other => Err(self.unexpected(other)),
        }
    }

    fn can_outline(&self) -> bool {
        !self.peer_revision.is_first()
    }

    fn outline(
        &self,
        as_tree: bool,
        detail: Detail,
        visit: &mut dyn FnMut(Outlined) -> Result<()>,
    ) -> Result<()> {
        self.send(&Control::Outline { as_tree, detail: detail.into() })?;
        loop {
            self.group.check()?;
            let items = decode_outline(&self.receive_outline()?)?;
            if items.is_empty() {
                return Ok(());
            }
            items.into_iter().try_for_each(&mut *visit)?;
        }
    }
}
