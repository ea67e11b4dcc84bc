//! Finds an image's account in a Docker config, which is also what a pull Secret holds.

use std::collections::BTreeMap;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use globset::Glob;
use oci_spec::distribution::Reference;
use serde::Deserialize;
use serde_json::Value;

use super::super::{Credentials, Error, Secret, mounted};

const MAX_CONFIG_BYTES: usize = 1 << 20;
/// What a directory calls the file: Docker's own, and those of the two types of pull Secret.
const FILE_NAMES: [&str; 3] = ["config.json", ".dockerconfigjson", ".dockercfg"];

pub(super) enum Account {
    Password(Credentials),
    /// Docker calls it an identity token. `az acr login` stores one.
    RefreshToken(Secret),
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Entry {
    /// `USER:PASSWORD` in base64.
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
}

/// `path` is the file, or a directory that holds it.
pub(super) fn account_for(image: &Reference, path: &Path) -> Result<Option<Account>, Error> {
    let inside = FILE_NAMES.iter().map(|name| path.join(name)).find(|file| file.is_file());
    let file = inside.as_deref().unwrap_or(path);
    find(image, &mounted::read(file, MAX_CONFIG_BYTES)?).map_err(|cause| {
        let remedy = "make it with `docker login` or `kubectl create secret docker-registry`";
        Error::setting(file.display().to_string(), cause, remedy)
    })
}

/// The error quotes nothing of the file.
fn find(image: &Reference, config: &[u8]) -> Result<Option<Account>, &'static str> {
    let mut top: BTreeMap<String, Value> =
        serde_json::from_slice(config).map_err(|_| "not a Docker config")?;
    let uses_helper = top.contains_key("credsStore") || top.contains_key("credHelpers");
    // The older `.dockercfg` has its entries at the top.
    let entries = match top.remove("auths") {
        Some(auths) => serde_json::from_value(auths).map_err(|_| "not a Docker config")?,
        None => top,
    };
    let covering = entries.into_iter().filter(|(key, _)| covers(key, image));
    // As in the kubelet, the most exact key wins.
    let best = covering.max_by_key(|(key, _)| (split_key(key).1.len(), !key.contains('*')));
    let account = match best {
        Some((_, entry)) => {
            Entry::deserialize(entry).map_err(|_| "not a Docker config")?.account()?
        }
        None => None,
    };
    if account.is_none() && uses_helper {
        tracing::info!("the Docker config leaves passwords to a helper program, which is not run");
    }
    Ok(account)
}

/// A key is a registry, perhaps with wildcards, and may go on with the start of a repository.
fn covers(key: &str, image: &Reference) -> bool {
    let (host, path) = split_key(key);
    let host = match host {
        "index.docker.io" | "registry-1.docker.io" => "docker.io",
        _ => host,
    };
    let registry = image.registry();
    // A wildcard does not reach over a dot.
    let is_same_host = host.matches('.').count() == registry.matches('.').count()
        && host.contains(':') == registry.contains(':')
        && Glob::new(host).is_ok_and(|glob| glob.compile_matcher().is_match(registry));
    let is_within = image
        .repository()
        .strip_prefix(path)
        .is_some_and(|rest| path.is_empty() || rest.is_empty() || rest.starts_with('/'));
    is_same_host && is_within
}

fn split_key(key: &str) -> (&str, &str) {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest).trim_end_matches('/');
    match key.split_once('/') {
        Some((host, "v1" | "v2")) => (host, ""),
        parts => parts.unwrap_or((key, "")),
    }
}

impl Entry {
    fn account(self) -> Result<Option<Account>, &'static str> {
        if !self.identitytoken.is_empty() {
            return Ok(Some(Account::RefreshToken(self.identitytoken.into())));
        }
        let decoded = BASE64_STANDARD.decode(self.auth.trim());
        let decoded = decoded.map_err(|_| "an `auth` field is not base64")?;
        let pair = String::from_utf8_lossy(&decoded);
        let (id, secret) = pair.split_once(':').unwrap_or((&self.username, &self.password));
        let credentials = Credentials { id: id.into(), secret: secret.into() };
        Ok((!secret.is_empty()).then_some(Account::Password(credentials)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mutations;

    const CONFIG: &str = r#"{"auths": {
        "https://index.docker.io/v1/": {"auth": "aHViOnB3"},
        "a.test": {"username": "host", "password": "pw"},
        "a.test/team": {"username": "team", "password": "pw"},
        "*.b.test": {"username": "wild", "password": "pw"},
        "c.test:5000": {"identitytoken": "refresh"},
        "d.test": {}
    }}"#;

    fn user(image: &str, config: &[u8]) -> Option<String> {
        match find(&image.parse().unwrap(), config).ok()?? {
            Account::Password(credentials) => Some(credentials.id.expose().to_owned()),
            Account::RefreshToken(token) => Some(token.expose().to_owned()),
        }
    }

    #[test]
    fn the_most_exact_entry_is_used_and_no_other_registrys() {
        for (image, expected) in [
            ("fedora", Some("hub")),
            ("a.test/disk", Some("host")),
            ("a.test/team/disk", Some("team")),
            ("a.test/teams/disk", Some("host")),
            ("a.test:5000/disk", None),
            ("x.a.test/disk", None),
            ("x.b.test/disk", Some("wild")),
            ("x.y.b.test/disk", None),
            ("c.test:5000/disk", Some("refresh")),
            ("d.test/disk", None),
        ] {
            assert_eq!(user(image, CONFIG.as_bytes()).as_deref(), expected, "{image}");
        }
        assert_eq!(user("a.test/disk", br#"{"a.test": {"auth": "b2xkOnB3"}}"#).unwrap(), "old");
    }

    #[test]
    fn no_damage_gives_a_password_to_a_stranger() {
        for config in mutations(CONFIG.as_bytes()).take(1000) {
            assert_eq!(user("registry.of.some.stranger.example/disk", &config), None);
        }
    }
}
