//! The few fields of a registry's manifests and indexes that lead to an image's layers.

use serde::Deserialize;

use super::super::{Checksum, Failure};
use crate::text::printable;

pub(super) const ACCEPTED_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json, */*;q=0.1";
/// Docker itself stops at 127.
const MAX_LAYERS: usize = 256;
const MAX_ARCHITECTURES_SHOWN: usize = 16;

pub(super) enum Manifest {
    Index(Vec<Descriptor>),
    Image { config: Descriptor, layers: Vec<Descriptor> },
}

#[derive(Deserialize)]
pub(super) struct Descriptor {
    digest: String,
    platform: Option<Platform>,
}

/// An image's configuration has the same field.
#[derive(Deserialize)]
struct Platform {
    #[serde(default)]
    architecture: String,
}

#[derive(Deserialize)]
struct Fields {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

impl Manifest {
    /// Goes by the fields, since registries are loose with media types.
    pub(super) fn parse(document: &[u8]) -> Result<Self, Failure> {
        let unknown = Failure::Registry("its manifest is neither OCI's nor Docker's schema 2");
        match serde_json::from_slice(document).map_err(|_| unknown.clone())? {
            Fields { manifests: Some(images), layers: None, .. } => Ok(Self::Index(images)),
            Fields { layers: Some(layers), .. } if layers.len() > MAX_LAYERS => {
                Err(Failure::Registry("it has more than 256 layers"))
            }
            Fields { manifests: None, config: Some(config), layers: Some(layers) } => {
                Ok(Self::Image { config, layers })
            }
            _ => Err(unknown),
        }
    }
}

impl Descriptor {
    pub(super) fn checksum(&self) -> Result<Checksum, Failure> {
        parse_digest(&self.digest)
    }

    fn architecture(&self) -> Option<&str> {
        self.platform.as_ref().map(|platform| platform.architecture.as_str())
    }
}

pub(super) fn parse_digest(text: &str) -> Result<Checksum, Failure> {
    let is_strong = text.starts_with("sha256:") || text.starts_with("sha512:");
    (text.parse().ok())
        .filter(|_| is_strong)
        .ok_or(Failure::Registry("it has a digest that is neither sha256 nor sha512"))
}

/// The image of an index for the `wanted` architecture, or else for this machine's.
pub(super) fn choose(images: &[Descriptor], wanted: Option<&str>) -> Result<Checksum, Failure> {
    let wanted = oci_architecture(wanted.unwrap_or(std::env::consts::ARCH));
    let exact = images.iter().find(|image| image.architecture() == Some(wanted));
    match exact.or_else(|| images.iter().find(|image| image.platform.is_none())) {
        Some(image) => image.checksum(),
        // BuildKit lists its attestations as images for an unknown architecture.
        None => Err(lacks(
            wanted,
            images.iter().filter_map(Descriptor::architecture).filter(|name| *name != "unknown"),
        )),
    }
}

pub(super) fn check_architecture(config: &[u8], wanted: &str) -> Result<(), Failure> {
    let Platform { architecture } = serde_json::from_slice(config)
        .map_err(|_| Failure::Registry("its configuration is not JSON"))?;
    let wanted = oci_architecture(wanted);
    if architecture.is_empty() || architecture == wanted {
        return Ok(());
    }
    Err(lacks(wanted, std::iter::once(architecture.as_str())))
}

/// Images use Go's names, where `uname` and Rust have others.
fn oci_architecture(name: &str) -> &str {
    match name {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        _ => name,
    }
}

fn lacks<'a>(wanted: &str, offered: impl Iterator<Item = &'a str>) -> Failure {
    let offered: Vec<&str> = offered.take(MAX_ARCHITECTURES_SHOWN).collect();
    Failure::Architecture { wanted: printable(wanted), offered: printable(&offered.join(", ")) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mutations;

    #[test]
    fn no_manifest_leads_to_a_weak_digest_or_to_another_path() {
        let valid = format!(
            r#"{{"manifests": [{{"digest": "sha256:{}", "platform": {{"architecture": "s390x"}}}}]}}"#,
            "a".repeat(64)
        );
        let chosen = |document: &[u8]| match Manifest::parse(document) {
            Ok(Manifest::Index(images)) => choose(&images, Some("s390x")).ok(),
            _ => None,
        };
        assert!(chosen(valid.as_bytes()).is_some());
        for digest in mutations(valid.as_bytes()).filter_map(|document| chosen(&document)) {
            let text = digest.to_string();
            assert!(text.strip_prefix("sha256:").is_some_and(|hex| hex::decode(hex).is_ok()));
        }
        assert!(parse_digest("md5:900150983cd24fb0d6963f7d28e17f72").is_err());
    }
}
