//! Registries that use tokens, or that misbehave, as scripted servers.

use std::fs;

use sha2::{Digest, Sha256};

use super::super::ContainerImage;
use super::server::{Exchange, Pki, Server};
use super::*;

const LAYER: &[u8] = b"the layer";

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

fn manifest() -> String {
    let layer = digest(LAYER);
    format!(r#"{{"config": {{"digest": "{layer}"}}, "layers": [{{"digest": "{layer}"}}]}}"#)
}

fn serve_image(x: &mut Exchange, layer: &[u8]) {
    match x.request.target().contains("/manifests/") {
        true => x.reply(200, "", manifest().as_bytes()),
        false => x.reply(200, "", layer),
    }
}

fn image_at(server: &Server, version: &str) -> Settings {
    quick(&format!("docker://{}/team/disk{version}", server.address))
}

fn pull(settings: &Settings) -> Result<Vec<u8>, Error> {
    let mut layers = ContainerImage::open(settings, Arc::default())?.into_layers();
    let (bytes, outcome) = drain(layers.next().unwrap()?);
    outcome.map(|()| bytes)
}

#[test]
fn a_token_is_fetched_renewed_and_kept_from_the_server_that_holds_the_blobs() {
    let pki = Pki::new();
    let tokens = Server::https(&pki, |x| match x.request.header("authorization") {
        Some("Basic dXNlcjpodW50ZXIy") => {
            x.reply(200, "", format!(r#"{{"token": "t{}"}}"#, x.index).as_bytes());
        }
        _ => x.reply(401, "", b""),
    });
    let store = Server::https(&pki, |x| x.reply(200, "", LAYER));
    let blob = store.url("/signed");
    let challenge = format!("WWW-Authenticate: Bearer realm=\"{}\",service=s\n", tokens.url("/t"));
    let registry = Server::https(&pki, move |x| {
        let is_manifest = x.request.target().contains("/manifests/");
        // The first token has expired by the time that the layer is asked for.
        match (is_manifest, x.request.header("authorization")) {
            (true, Some("Bearer t0")) => serve_image(x, LAYER),
            (false, Some("Bearer t1")) => x.redirect(&blob),
            _ => x.reply(401, &challenge, b""),
        }
    });
    let config = pki.path("config.json");
    let entry =
        format!(r#"{{"auths": {{"{}": {{"auth": "dXNlcjpodW50ZXIy"}}}}}}"#, registry.address);
    fs::write(&config, entry).unwrap();
    let mut settings = image_at(&registry, ":1");
    settings.ca_paths = vec![pki.path("ca.pem")];
    settings.registry.docker_config = Some(config);
    assert_eq!(pull(&settings).unwrap(), LAYER);
    assert_eq!(tokens.requests()[0].target(), "/t?scope=repository%3Ateam%2Fdisk%3Apull&service=s");
    assert_eq!(store.requests()[0].header("authorization"), None);

    settings.credentials = credentials("user", "wrong");
    assert_says(&pull(&settings).unwrap_err(), "the token service");
}

#[test]
fn a_password_for_a_tls_registry_goes_to_no_plain_token_service() {
    let pki = Pki::new();
    let tokens = Server::http(|x| x.reply(200, "", br#"{"token": "t"}"#));
    let challenge = format!("WWW-Authenticate: Bearer realm=\"{}\"\n", tokens.url("/"));
    let registry = Server::https(&pki, move |x| x.reply(401, &challenge, b""));
    let mut settings = image_at(&registry, ":1");
    settings.ca_paths = vec![pki.path("ca.pem")];
    settings.credentials = credentials("user", "hunter2");
    assert_says(&pull(&settings).unwrap_err(), "unencrypted");
    assert!(tokens.requests().is_empty());
}

#[test]
fn a_manifest_or_a_layer_that_lacks_its_digest_is_refused() {
    let pki = Pki::new();
    let pulled = |layer: &'static [u8], manifest: &str| {
        let registry = Server::https(&pki, move |x| serve_image(x, layer));
        let mut settings = image_at(&registry, &format!("@{}", digest(manifest.as_bytes())));
        settings.ca_paths = vec![pki.path("ca.pem")];
        pull(&settings).map_err(|error| matches!(error.failure(), Failure::Checksum { .. }))
    };
    assert_eq!(pulled(LAYER, &manifest()), Ok(LAYER.to_vec()));
    assert_eq!(pulled(b"the other", &manifest()), Err(true));
    assert_eq!(pulled(LAYER, "another manifest"), Err(true));
}
