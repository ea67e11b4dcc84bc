//! The variables of CDI's importer pod, by which every import is configured.

use std::{env, path::PathBuf};

use super::variables;
use crate::{
    error::{Result, bail},
    ingest::{
        Content,
        download::{
            Checksum, Credentials, Error, MAX_HEADERS, Protocol, RegistrySettings, S3Settings,
            Secret, Settings, WebIdentity,
        },
    },
};

pub(crate) fn download_settings(url: &str) -> std::result::Result<Settings, Error> {
    from_variables(url, |name| env::var(name).ok())
}

/// Whether this is an importer pod, whose URL comes from whoever wrote a resource.
pub(crate) fn is_importer_pod() -> bool {
    !variables::text("IMPORTER_SOURCE").is_empty()
}

/// What the download is said to be.
pub(crate) fn content() -> Result<Content> {
    match variables::text("IMPORTER_CONTENTTYPE").as_str() {
        "" => Ok(Content::Either),
        "kubevirt" => Ok(Content::Image),
        "archive" => Ok(Content::Archive),
        _ => bail!(Usage, "the variable IMPORTER_CONTENTTYPE is wrong; use kubevirt or archive"),
    }
}

/// Reads the importer's variables through `lookup`. An empty one counts as unset, since CDI
/// sets unused ones so.
fn from_variables(
    url: &str,
    lookup: impl Fn(&str) -> Option<String>,
) -> std::result::Result<Settings, Error> {
    let get = |name: &str| lookup(name).filter(|value| !value.is_empty());
    let either_case = |name: &str| get(name).or_else(|| get(&name.to_ascii_uppercase()));
    let protocol = match get("IMPORTER_SOURCE").as_deref() {
        None | Some("http" | "registry") => Protocol::Http,
        Some("s3") => Protocol::S3,
        Some(_) => {
            let cause = "unsupported kind of source";
            return Err(Error::setting("IMPORTER_SOURCE", cause, "use http, s3 or registry"));
        }
    };
    let credentials = match (get("IMPORTER_ACCESS_KEY_ID"), get("IMPORTER_SECRET_KEY")) {
        (Some(id), Some(secret)) => Some(Credentials { id: id.into(), secret: secret.into() }),
        (None, None) => None,
        _ => {
            tracing::warn!(
                "using no credentials: only one of IMPORTER_ACCESS_KEY_ID and \
                     IMPORTER_SECRET_KEY is set"
            );
            None
        }
    };
    let insecure_tls = get("INSECURE_TLS").map_or(Some(false), |text| variables::parse_bool(&text));
    let insecure_tls = insecure_tls
        .ok_or_else(|| Error::setting("INSECURE_TLS", "not a boolean", "use true or false"))?;
    let checksum = get("IMPORTER_CHECKSUM")
        .map(|text| Checksum::parse("IMPORTER_CHECKSUM", &text))
        .transpose()?;
    let is_s3 =
        protocol == Protocol::S3 || url::Url::parse(url).is_ok_and(|url| url.scheme() == "s3");
    Ok(Settings {
        credentials,
        // One past the limit, so that too many are refused and not dropped.
        headers: (0..=MAX_HEADERS)
            .filter_map(|index| get(&format!("IMPORTER_EXTRA_HEADER_{index}")))
            .map(Secret::from)
            .collect(),
        secret_header_dir: Some("/extraheaders".into()),
        ca_paths: ["IMPORTER_CERT_DIR", "IMPORTER_PROXY_CERT_DIR"]
            .into_iter()
            .chain(is_s3.then_some("AWS_CA_BUNDLE"))
            .filter_map(get)
            .map(PathBuf::from)
            .collect(),
        insecure_tls: insecure_tls && !is_s3,
        checksum,
        http_proxy: either_case("http_proxy").map(Secret::from),
        https_proxy: either_case("https_proxy").map(Secret::from),
        no_proxy: either_case("no_proxy").unwrap_or_default(),
        s3: s3_settings(get),
        registry: registry_settings(get),
        protocol,
        ..Settings::new(url.to_owned())
    })
}

/// The variables that Amazon's own tools read.
fn s3_settings(get: impl Fn(&str) -> Option<String>) -> S3Settings {
    let endpoint = |own: &str| get(own).or_else(|| get("AWS_ENDPOINT_URL")).map(Secret::from);
    let keys = get("AWS_ACCESS_KEY_ID").zip(get("AWS_SECRET_ACCESS_KEY"));
    let identity = get("AWS_WEB_IDENTITY_TOKEN_FILE").zip(get("AWS_ROLE_ARN"));
    S3Settings {
        region: get("AWS_REGION").or_else(|| get("AWS_DEFAULT_REGION")),
        endpoint: endpoint("AWS_ENDPOINT_URL_S3"),
        keys: keys.map(|(id, secret)| Credentials { id: id.into(), secret: secret.into() }),
        session_token: get("AWS_SESSION_TOKEN").map(Secret::from),
        web_identity: identity.map(|(token_file, role)| WebIdentity {
            token_file: token_file.into(),
            role,
            session_name: get("AWS_ROLE_SESSION_NAME").unwrap_or_else(|| "pvclone".to_owned()),
            endpoint: endpoint("AWS_ENDPOINT_URL_STS"),
        }),
    }
}

/// The Docker config is where Podman or Docker would look for it.
fn registry_settings(get: impl Fn(&str) -> Option<String>) -> RegistrySettings {
    let of_docker = || {
        let in_home = || get("HOME").map(|home| PathBuf::from(home).join(".docker"));
        let directory = get("DOCKER_CONFIG").map(PathBuf::from).or_else(in_home)?;
        Some(directory.join("config.json")).filter(|file| file.is_file())
    };
    RegistrySettings {
        docker_config: get("REGISTRY_AUTH_FILE").map(PathBuf::from).or_else(of_docker),
        architecture: get("IMPORTER_REGISTRY_IMAGE_ARCHITECTURE"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mutations;

    fn read(url: &str, variables: &[(&str, &str)]) -> std::result::Result<Settings, Error> {
        from_variables(url, |name| {
            let found = variables.iter().find(|variable| variable.0 == name);
            found.map(|variable| variable.1.to_owned())
        })
    }

    #[test]
    fn the_importers_variables_are_read() {
        let variables = [
            ("IMPORTER_SOURCE", "http"),
            ("IMPORTER_ACCESS_KEY_ID", "user"),
            ("IMPORTER_SECRET_KEY", "hunter2"),
            ("IMPORTER_CERT_DIR", "/certs"),
            ("IMPORTER_PROXY_CERT_DIR", "/proxycerts/"),
            ("INSECURE_TLS", "true"),
            ("IMPORTER_CHECKSUM", "md5:900150983cd24fb0d6963f7d28e17f72"),
            ("IMPORTER_EXTRA_HEADER_0", "A: 1"),
            ("IMPORTER_EXTRA_HEADER_2", "B: 2"),
            ("http_proxy", "lower"),
            ("HTTP_PROXY", "upper"),
            ("https_proxy", ""),
            ("HTTPS_PROXY", "upper"),
            ("no_proxy", ".test"),
        ];
        let settings = read("https://images.test/a", &variables).unwrap();
        assert_eq!(settings.url.expose(), "https://images.test/a");
        assert_eq!(settings.credentials.unwrap().secret.expose(), "hunter2");
        assert_eq!(settings.ca_paths, ["/certs", "/proxycerts"].map(PathBuf::from));
        assert!(settings.insecure_tls && settings.checksum.is_some() && !settings.allow_metadata);
        assert_eq!(settings.headers.len(), 2);
        assert_eq!(settings.http_proxy.unwrap().expose(), "lower");
        assert_eq!(settings.https_proxy.unwrap().expose(), "upper");
        assert_eq!(settings.no_proxy, ".test");

        let settings = read("s3://b/k", &variables).unwrap();
        assert_eq!(settings.url.expose(), "s3://b/k");
        assert!(!settings.insecure_tls);
    }

    #[test]
    fn empty_variables_and_half_a_credential_count_as_unset() {
        let variables = [
            ("IMPORTER_SOURCE", "s3"),
            ("IMPORTER_CHECKSUM", ""),
            ("IMPORTER_CERT_DIR", ""),
            ("IMPORTER_ACCESS_KEY_ID", "user"),
        ];
        let settings = read("https://images.test/b/k", &variables).unwrap();
        assert_eq!(settings.protocol, Protocol::S3);
        assert!(settings.credentials.is_none() && settings.ca_paths.is_empty());
    }

    #[test]
    fn a_bad_variable_is_named() {
        for name in ["IMPORTER_SOURCE", "INSECURE_TLS", "IMPORTER_CHECKSUM"] {
            assert!(read("x", &[(name, "bad")]).unwrap_err().to_string().contains(name));
        }
    }

    #[test]
    fn any_text_in_a_variable_is_taken_or_refused_by_name() {
        for bytes in mutations(b"md5:900150983cd24fb0d6963f7d28e17f72") {
            let text = String::from_utf8_lossy(&bytes);
            let lookup = |name: &str| {
                (!matches!(name, "IMPORTER_SOURCE" | "INSECURE_TLS")).then(|| text.to_string())
            };
            let refusal = from_variables(&text, lookup).err();
            assert!(refusal.is_none_or(|error| error.to_string().contains("IMPORTER_CHECKSUM")));
        }
    }
}
