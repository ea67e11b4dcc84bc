//! Reads CDI's annotations and its `VolumeCloneSource` as the spec of a `VolumeClone`.

use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde_json::{Value, json};

use super::{Filling, Way, helper_name, mirror::Report};
use crate::{
    api::{
        clone::{Source, SourceKind},
        keys::cdi,
        options::PodOptions,
        sources::VolumeImportSource,
    },
    clone::is_granted,
    cluster::{Calls, Meta, claims::Claim, is_name},
    error::{Result, wait},
};

const PREALLOCATION: &str = "cdi.kubevirt.io/storage.preallocation.requested";
const PRIORITY_CLASS: &str = "cdi.kubevirt.io/storage.pod.priorityclassname";
const SOURCE_NAMESPACE: &str = "cdi.kubevirt.io/dataSourceNamespace";
const IMPORT: &str = "cdi.kubevirt.io/storage.import.";
/// Leaving these out would download something else, or less safely, than was asked for.
const NOT_SERVED: [&str; 3] = ["extraHeaders", "secretExtraHeaders", "registryImageStream"];

impl Filling<'_> {
    /// As in CDI, the claim is filled in place.
    pub(super) async fn answer_annotations(&mut self) -> Result<Report> {
        let source = match self.way {
            Way::CdiClone => clone_source(&self.claim)?,
            _ => self.keep_import_source().await?,
        };
        if let Some(clone) = self.existing_clone().await? {
            self.follow_source(&clone, &source).await?;
            return Ok(Report::of_clone(&clone));
        }
        let mut spec = as_in_cdi(source, self.claim.annotation(PREALLOCATION) == Some("true"));
        (spec["target"], spec["overwrite"]) = (json!({"name": self.claim.called()}), json!(true));
        let priority_class_name =
            self.claim.annotation(PRIORITY_CLASS).filter(|name| !name.is_empty()).map(String::from);
        let clone = self
            .create_clone(spec, PodOptions { priority_class_name, ..PodOptions::default() })
            .await?;
        Ok(Report::of_clone(&clone))
    }

    pub(super) async fn cdi_clone_source(&self, name: &str) -> Result<Option<Value>> {
        let namespace = self.claim.annotation(SOURCE_NAMESPACE).unwrap_or(self.claim.ns());
        if !is_name(namespace) {
            wait!(
                "BadAnnotation",
                "the annotation {SOURCE_NAMESPACE} is not a namespace; correct it"
            );
        }
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(
            cdi::GROUP,
            "v1beta1",
            "VolumeCloneSource",
        ));
        let all = Api::<DynamicObject>::namespaced_with(
            self.context.client.clone(),
            namespace,
            &resource,
        );
        let Some(given) = all.get_opt(name).await?.map(|found| found.data["spec"].clone()) else {
            return Ok(None);
        };
        let source = json!({"kind": given["source"]["kind"], "name": given["source"]["name"], "namespace": namespace});
        let Ok(typed) = serde_json::from_value::<Source>(source.clone()) else { return Ok(None) };
        // The clone would show its source's name, which only a grant may reveal.
        if !is_name(&typed.name) || !is_granted(self.context, &typed, self.claim.ns()).await? {
            return Ok(None);
        }
        let mut spec = as_in_cdi(source, given["preallocation"] == true);
        let priority = given["priorityClassName"].as_str().filter(|name| !name.is_empty());
        (spec["strategy"], spec["targetPod"]) =
            (json!("auto"), json!({"priorityClassName": priority}));
        Ok(Some(spec))
    }

    async fn keep_import_source(&mut self) -> Result<Value> {
        let spec = import_spec(&self.claim)?;
        self.hold().await?;
        let all = self.context.api::<VolumeImportSource>(self.claim.ns());
        let found = all.ensure(json!({"metadata": self.helper_metadata(), "spec": spec})).await?;
        let stored = json!(found.spec);
        if spec.as_object().into_iter().flatten().any(|(field, value)| stored[field] != *value) {
            all.amend(&found, json!({"spec": spec})).await?;
        }
        Ok(json!({"kind": SourceKind::VolumeImportSource, "name": helper_name(&self.claim)}))
    }
}

/// CDI keeps no owners, and takes only the image to a device.
fn as_in_cdi(source: Value, preallocate: bool) -> Value {
    json!({"source": source, "preallocate": preallocate, "bestEffortMetadata": true, "imageOnly": true})
}

fn clone_source(claim: &Claim) -> Result<Value> {
    let parts = claim.annotation(cdi::CLONE_REQUEST).and_then(|request| request.split_once('/'));
    match parts.filter(|(namespace, name)| is_name(namespace) && is_name(name)) {
        Some((namespace, name)) => Ok(json!({"namespace": namespace, "name": name})),
        None => wait!(
            "BadAnnotation",
            "the annotation {} is malformed; write it as NAMESPACE/CLAIM",
            cdi::CLONE_REQUEST
        ),
    }
}

fn import_spec(claim: &Claim) -> Result<Value> {
    let get =
        |key: &str| claim.annotation(&format!("{IMPORT}{key}")).filter(|value| !value.is_empty());
    let mut keys = claim
        .metadata
        .annotations
        .iter()
        .flatten()
        .filter(|(_, value)| *value != "false")
        .filter_map(|(key, _)| key.strip_prefix(IMPORT));
    if let Some(key) = keys.find(|key| NOT_SERVED.iter().any(|prefix| key.starts_with(prefix))) {
        wait!("BadAnnotation", "the annotation {IMPORT}{key} is not supported; remove it");
    }
    let kind = get("source").unwrap_or("http");
    let endpoint = get("endpoint").unwrap_or_default();
    let (url, s3_endpoint) = match kind {
        "registry" if endpoint.starts_with("docker://") => (endpoint.to_owned(), None),
        "registry" => wait!(
            "BadAnnotation",
            "the annotation {} is not docker://REGISTRY/NAME:TAG; correct it",
            cdi::ENDPOINT
        ),
        "http" | "s3" => web_address(kind, endpoint)?,
        _ => wait!(
            "BadAnnotation",
            "the annotation {} is {kind}; only http, s3 and registry are supported",
            cdi::IMPORT_SOURCE
        ),
    };
    let is_archive = claim.annotation(cdi::CONTENT_TYPE) == Some("archive");
    Ok(json!({
        "url": url,
        "s3Endpoint": s3_endpoint,
        "credentialsSecret": get("secretName"),
        "architecture": get("registryImageArchitecture"),
        "insecureSkipVerify": (get("insecureSkipVerify") == Some("true")).then_some(true),
        "caConfigMap": get("certConfigMap"),
        "checksum": get("checksum"),
        "content": if is_archive { "archive" } else { "image" },
    }))
}

/// Gives the URL, and for S3 its server.
fn web_address(kind: &str, endpoint: &str) -> Result<(String, Option<String>)> {
    let parts =
        endpoint.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.split_once('/')?)));
    let Some((scheme @ ("http" | "https"), (host, path))) = parts else {
        wait!(
            "BadAnnotation",
            "the annotation {} is not the http or https URL of a file; correct it",
            cdi::ENDPOINT
        );
    };
    Ok(match kind {
        "s3" => (format!("s3://{path}"), Some(format!("{scheme}://{host}"))),
        _ => (endpoint.to_owned(), None),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{mutations, object};

    fn claim(annotations: Value) -> Claim {
        object(json!({"metadata": {"annotations": annotations}}))
    }

    #[test]
    fn a_clone_request_gives_two_names_or_a_remedy() {
        let read = |text: &str| clone_source(&claim(json!({cdi::CLONE_REQUEST: text}))).ok();
        assert_eq!(read("images/golden"), Some(json!({"namespace": "images", "name": "golden"})));
        assert!(
            ["", "a", "a/", "/b", "a/b/c", "a/../b", "a/b?c"]
                .into_iter()
                .all(|text| read(text).is_none())
        );
        let names: Vec<_> = mutations("images/golden").filter_map(|text| read(&text)).collect();
        assert!(
            !names.is_empty()
                && names.iter().all(|name| !name.to_string().contains(['/', ' ', '\\']))
        );
    }

    #[test]
    fn an_endpoint_gives_a_url_or_a_remedy() {
        let read = |source: &str, url: &str| {
            import_spec(&claim(json!({cdi::IMPORT_SOURCE: source, cdi::ENDPOINT: url}))).ok()
        };
        let s3 = read("s3", "https://host:9/bucket/a/b").unwrap();
        assert!(s3["url"] == "s3://bucket/a/b" && s3["s3Endpoint"] == "https://host:9");
        assert_eq!(read("registry", "docker://host/a:1").unwrap()["url"], "docker://host/a:1");
        assert!(read("registry", "https://host/a").is_none() && read("", "file:///a").is_none());
        assert!(
            import_spec(&claim(
                json!({cdi::ENDPOINT: "http://a/b", format!("{IMPORT}extraHeaders.0"): "a: b"})
            ))
            .is_err()
        );
        let urls: Vec<_> =
            mutations("https://host/a").filter_map(|url| read("http", &url)).collect();
        assert!(
            !urls.is_empty()
                && urls.iter().all(|spec| spec["url"].as_str().unwrap().starts_with("http"))
        );
    }
}
