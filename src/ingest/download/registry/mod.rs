//! A container image in a registry, by the OCI distribution specification.

mod docker_config;
mod login;
mod manifest;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytes::Bytes;
use hyper::header::{ACCEPT, HeaderValue};
use oci_spec::distribution::Reference;

pub(super) use self::login::Login;
use self::manifest::{Descriptor, Manifest};
use super::body::Body;
use super::checksum::{Checksum, Verifier};
use super::client::{Access, Client};
use super::guard::Guard;
use super::headers::Headers;
use super::location::{Location, parse_url};
use super::retry::Retries;
use super::transport::Transport;
use super::worker::Worker;
use super::{Download, Error, Failure, Settings};

const SCHEME: &str = "docker://";
const MAX_REFERENCE_BYTES: usize = 1024;
/// What registries themselves accept.
const MAX_MANIFEST_BYTES: usize = 4 << 20;
/// An index may list another index.
const MAX_INDEX_DEPTH: usize = 4;

pub(crate) struct ContainerImage {
    worker: Arc<Worker>,
    repository: Repository,
    /// From the bottom to the top.
    layers: Vec<Checksum>,
}

#[derive(Clone)]
struct Repository {
    reference: Reference,
    scheme: &'static str,
    transport: Arc<Transport>,
    login: Arc<Login>,
}

impl ContainerImage {
    pub(crate) fn is_named_by(url: &str) -> bool {
        url.starts_with(SCHEME)
    }

    /// Finds the layers of the image for the wanted architecture.
    pub(crate) fn open(settings: &Settings, cancel: Arc<AtomicBool>) -> Result<Self, Error> {
        let reference = parse_reference(settings.url.expose())?;
        let name = format!("{SCHEME}{reference}");
        if settings.checksum.is_some() {
            let remedy = "leave the checksum out, and name the image as NAME@sha256:HEX";
            return Err(Error::setting(name, "an image is checked by its digest", remedy));
        }
        let transport = Transport::new(settings, Guard::new(settings.allow_metadata))?;
        let login = Arc::new(Login::new(&reference, settings, &transport)?);
        let may_be_plain = settings.insecure_tls || is_loopback(reference.registry());
        let mut repository = Repository { reference, scheme: "https", transport, login };
        let architecture = settings.registry.architecture.clone();
        let finding = async move {
            let mut layers = repository.layers(architecture.as_deref()).await;
            if may_be_plain && matches!(layers, Err(Failure::NotTls { .. })) {
                tracing::warn!("the registry does not speak TLS, so plain HTTP is used");
                repository.scheme = "http";
                layers = repository.layers(architecture.as_deref()).await;
            }
            Ok((repository, layers?))
        };
        let failed = |failure| Error::new(&name, failure);
        let worker = Worker::start(cancel).map_err(failed)?;
        let (repository, layers) = worker.run(finding).map_err(failed)?;
        Ok(Self { worker, repository, layers })
    }

    pub(crate) fn name(&self) -> String {
        self.repository.name()
    }

    /// From the top down, since a layer hides what lies below it. Each is checked against its
    /// digest as it ends.
    pub(crate) fn into_layers(self) -> impl Iterator<Item = Result<Download, Error>> + Send {
        let Self { worker, repository, layers } = self;
        layers.into_iter().rev().map(move |digest| {
            let name = format!("the layer {digest} of {}", repository.name());
            let client = repository.client(&format!("blobs/{digest}"));
            let client = client.map_err(|failure| Error::new(&name, failure))?;
            Download::open_with(&worker, name, client, Some(digest))
        })
    }
}

impl Repository {
    fn name(&self) -> String {
        format!("{SCHEME}{}", self.reference)
    }

    /// `wanted` is an architecture that the user asked for.
    async fn layers(&self, wanted: Option<&str>) -> Result<Vec<Checksum>, Failure> {
        let mut digest = self.reference.digest().map(manifest::parse_digest).transpose()?;
        let tag = self.reference.tag().unwrap_or_default();
        for depth in 0..=MAX_INDEX_DEPTH {
            let name = digest.as_ref().map_or_else(|| tag.to_owned(), Checksum::to_string);
            let document = self.document(&format!("manifests/{name}"), digest).await?;
            match Manifest::parse(&document)? {
                Manifest::Index(images) => digest = Some(manifest::choose(&images, wanted)?),
                Manifest::Image { config, layers } => {
                    // Without an index, only the image's configuration tells what it is for.
                    if let Some(wanted) = wanted.filter(|_| depth == 0) {
                        let digest = config.checksum()?;
                        let config =
                            self.document(&format!("blobs/{digest}"), Some(digest)).await?;
                        manifest::check_architecture(&config, wanted)?;
                    }
                    return layers.iter().map(Descriptor::checksum).collect();
                }
            }
        }
        Err(Failure::Registry("its indexes are nested more than 4 deep"))
    }

    async fn document(&self, path: &str, digest: Option<Checksum>) -> Result<Bytes, Failure> {
        let client = self.client(path)?;
        let limits = self.transport.limits;
        let fetch = async || {
            let incoming = client.fetch(None).await?.response.into_body();
            Body::new(incoming, 0, limits.stall_timeout).document(MAX_MANIFEST_BYTES).await
        };
        let mut retries = Retries::new(limits);
        let document = loop {
            match fetch().await {
                Ok(document) => break document,
                Err(failure) => retries.wait(&self.name(), failure, None).await?,
            }
        };
        if let Some(mut verifier) = digest.map(Verifier::new) {
            verifier.update(&document);
            verifier.finish()?;
        }
        Ok(document)
    }

    fn client(&self, path: &str) -> Result<Client, Failure> {
        let host = self.reference.resolve_registry();
        let url = format!("{}://{host}/v2/{}/{path}", self.scheme, self.reference.repository());
        let parsed =
            parse_url("the registry", &url).and_then(|url| Location::new("the image", url));
        let (start, _) = parsed.map_err(Error::into_failure)?;
        let mut headers = Headers::default();
        headers.all.insert(ACCEPT, HeaderValue::from_static(manifest::ACCEPTED_TYPES));
        headers.harmless = headers.all.clone();
        let access = Access::Registry(Arc::clone(&self.login));
        Ok(Client::new(Arc::clone(&self.transport), start, headers, access))
    }
}

/// The error does not quote it, since someone may have put a password in it.
fn parse_reference(url: &str) -> Result<Reference, Error> {
    let bad = |cause: &dyn ToString| {
        let remedy = "write docker://REGISTRY/NAME:TAG or docker://REGISTRY/NAME@sha256:HEX";
        Error::setting("the image's name", cause.to_string(), remedy)
    };
    let text = url.strip_prefix(SCHEME).unwrap_or(url);
    if text.len() > MAX_REFERENCE_BYTES || !text.is_ascii() {
        return Err(bad(&"not ASCII of at most 1 KiB"));
    }
    text.parse().map_err(|error| bad(&error))
}

/// Docker and containerd also let a registry on this machine do without TLS.
fn is_loopback(registry: &str) -> bool {
    let host = registry.split(':').next().unwrap_or_default();
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
