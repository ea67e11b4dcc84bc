//! Reads CDI's annotations and its `VolumeCloneSource` as the spec of a `VolumeClone`.

use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde_json::{Value, json};

use super::{Populate, Request, helper_name, mirror::Report};
use crate::{
    api::{
        clone::{CloneSpec, Source, SourceKind, Strategy},
        keys::cdi,
        options::PodOptions,
        reason::Reason,
        sources::VolumeImportSource,
    },
    clone::is_granted,
    cluster::{Calls, Strings, is_name, pruned, pvcs::Pvc},
    error::{Result, wait},
    meta::Meta,
};

const PREALLOCATION: &str = "cdi.kubevirt.io/storage.preallocation.requested";
const PRIORITY_CLASS: &str = "cdi.kubevirt.io/storage.pod.priorityclassname";
const SOURCE_NAMESPACE: &str = "cdi.kubevirt.io/dataSourceNamespace";
const IMPORT: &str = "cdi.kubevirt.io/storage.import.";
/// Leaving these out would download something else, or less safely, than was asked for.
const NOT_SERVED: [&str; 3] = ["extraHeaders", "secretExtraHeaders", "registryImageStream"];

impl Populate<'_> {
    /// As in CDI, the PVC is filled in place.
    pub(super) async fn answer_annotations(&mut self) -> Result<Report> {
        let source = match self.request {
            Request::CdiClone => clone_source(&self.pvc)?,
            _ => self.keep_import_source().await?,
        };
        if let Some(clone) = self.existing_clone().await? {
            self.follow_source(&clone, &source).await?;
            return Ok(Report::of_clone(&clone));
        }
        let preallocate = self.pvc.annotation(PREALLOCATION) == Some("true");
        let mut spec = as_in_cdi(source, preallocate, self.pvc.annotation(PRIORITY_CLASS));
        spec.target.name = self.pvc.name().to_owned();
        spec.overwrite = true;
        let clone = self.create_clone(spec, Strings::new()).await?;
        Ok(Report::of_clone(&clone))
    }

    pub(super) async fn cdi_clone_source(&self, name: &str) -> Result<Option<CloneSpec>> {
        let namespace = self.pvc.annotation(SOURCE_NAMESPACE).unwrap_or(self.pvc.namespace());
        if !is_name(namespace) {
            wait!(
                Reason::BadAnnotation,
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
        let Ok(typed) = serde_json::from_value::<Source>(source) else { return Ok(None) };
        // The clone would show its source's name, which only a grant may reveal.
        if !is_name(&typed.name) || !is_granted(self.context, &typed, self.pvc.namespace()).await? {
            return Ok(None);
        }
        let spec =
            as_in_cdi(typed, given["preallocation"] == true, given["priorityClassName"].as_str());
        Ok(Some(CloneSpec { strategy: Strategy::Auto, ..spec }))
    }

    async fn keep_import_source(&mut self) -> Result<Source> {
        let spec = import_spec(&self.pvc)?;
        self.hold().await?;
        let all = self.context.api::<VolumeImportSource>(self.pvc.namespace());
        let typed = serde_json::from_value(pruned(spec.clone()))?;
        let found = all
            .ensure(VolumeImportSource { metadata: self.helper_metadata(), spec: typed })
            .await?;
        let stored = json!(found.spec);
        if spec.as_object().into_iter().flatten().any(|(field, value)| stored[field] != *value) {
            all.patch_if_unchanged(&found, json!({"spec": spec})).await?;
        }
        Ok(Source {
            kind: SourceKind::VolumeImportSource,
            name: helper_name(&self.pvc),
            namespace: None,
        })
    }
}

/// CDI keeps no owners, and takes only the image to a device.
fn as_in_cdi(source: Source, preallocate: bool, priority_class: Option<&str>) -> CloneSpec {
    let priority_class_name = priority_class.filter(|name| !name.is_empty()).map(String::from);
    let mut spec = CloneSpec { source, ..CloneSpec::default() };
    spec.fill.preallocate = preallocate;
    spec.fill.best_effort_metadata = true;
    spec.fill.target_pod = Some(PodOptions { priority_class_name, ..PodOptions::default() });
    spec.copy.image_only = true;
    spec
}

fn clone_source(pvc: &Pvc) -> Result<Source> {
    let parts = pvc.annotation(cdi::CLONE_REQUEST).and_then(|request| request.split_once('/'));
    match parts.filter(|(namespace, name)| is_name(namespace) && is_name(name)) {
        Some((namespace, name)) => Ok(Source {
            namespace: Some(namespace.to_owned()),
            name: name.to_owned(),
            ..Source::default()
        }),
        None => wait!(
            Reason::BadAnnotation,
            "the annotation {} is malformed; write it as NAMESPACE/CLAIM",
            cdi::CLONE_REQUEST
        ),
    }
}

fn import_spec(pvc: &Pvc) -> Result<Value> {
    let get =
        |key: &str| pvc.annotation(&format!("{IMPORT}{key}")).filter(|value| !value.is_empty());
    let mut keys = pvc
        .metadata
        .annotations
        .iter()
        .flatten()
        .filter(|(_, value)| *value != "false")
        .filter_map(|(key, _)| key.strip_prefix(IMPORT));
    if let Some(key) = keys.find(|key| NOT_SERVED.iter().any(|prefix| key.starts_with(prefix))) {
        wait!(Reason::BadAnnotation, "the annotation {IMPORT}{key} is not supported; remove it");
    }
    let kind = get("source").unwrap_or("http");
    let endpoint = get("endpoint").unwrap_or_default();
    let (url, s3_endpoint) = match kind {
        "registry" if endpoint.starts_with("docker://") => (endpoint.to_owned(), None),
        "registry" => wait!(
            Reason::BadAnnotation,
            "the annotation {} is not docker://REGISTRY/NAME:TAG; correct it",
            cdi::ENDPOINT
        ),
        "http" | "s3" => web_address(kind, endpoint)?,
        _ => wait!(
            Reason::BadAnnotation,
            "the annotation {} is {kind}; only http, s3 and registry are supported",
            cdi::IMPORT_SOURCE
        ),
    };
    let is_archive = pvc.annotation(cdi::CONTENT_TYPE) == Some("archive");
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
            Reason::BadAnnotation,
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

    fn pvc(annotations: Value) -> Pvc {
        object(json!({"metadata": {"annotations": annotations}}))
    }

    #[test]
    fn a_clone_request_gives_two_names_or_a_remedy() {
        let read = |text: &str| {
            clone_source(&pvc(json!({cdi::CLONE_REQUEST: text})))
                .ok()
                .map(|it| json!({"namespace": it.namespace, "name": it.name}))
        };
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
            import_spec(&pvc(json!({cdi::IMPORT_SOURCE: source, cdi::ENDPOINT: url}))).ok()
        };
        let s3 = read("s3", "https://host:9/bucket/a/b").unwrap();
        assert!(s3["url"] == "s3://bucket/a/b" && s3["s3Endpoint"] == "https://host:9");
        assert_eq!(read("registry", "docker://host/a:1").unwrap()["url"], "docker://host/a:1");
        assert!(read("registry", "https://host/a").is_none() && read("", "file:///a").is_none());
        assert!(
            import_spec(&pvc(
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
