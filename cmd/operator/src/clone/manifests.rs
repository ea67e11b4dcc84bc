//! The pods, the Service and the policies of a pass.

use k8s_openapi::{
    api::core::v1::{PodAffinityTerm, WeightedPodAffinityTerm},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use serde_json::{Value, json};

use super::{
    plan::{Plan, with_overhead},
    storage::VOLUME,
};
use crate::{
    api::{
        clone::VolumeClone,
        keys,
        options::{DEFAULT_NETWORK, PodOptions},
        sources::ImportSourceSpec,
    },
    cluster::{
        Meta,
        agent::{Access, AgentPod, Extras, literal, require_node, require_nodes, volume_path},
        claims::Shape,
        labels_for, metadata_for, name_for,
        pods::Use,
    },
    settings::Settings,
};

pub(crate) const SOURCE: &str = "source";
pub(super) const TARGET: &str = "target";
pub(super) const DATA_PORT: u16 = 8443;
pub(super) const METRICS_PORT: u16 = 9090;
const IDENTITY: [&str; 3] = ["--cert=/tls/tls.crt", "--key=/tls/tls.key", "--ca=/tls/ca.crt"];

pub(super) struct Manifests<'a> {
    pub(super) clone: &'a VolumeClone,
    pub(super) plan: &'a Plan,
    pub(super) settings: &'a Settings,
}

impl Manifests<'_> {
    pub(super) fn target_pod(&self) -> Value {
        let mut arguments = self.writing("serve");
        arguments.extend(IDENTITY.map(String::from));
        arguments.extend([format!("--client-name={SOURCE}"), format!("--listen=:{DATA_PORT}")]);
        self.writer(&self.settings.image, arguments, self.identity(TARGET))
    }

    pub(super) fn importer_pod(&self, import: &ImportSourceSpec, with_scratch: bool) -> Value {
        let mut arguments = self.writing("import");
        arguments.insert(1, import.url.clone());
        arguments.push(format!("--content={}", import.content));
        for (option, value) in [
            ("expect-checksum", &import.checksum),
            ("member", &import.member),
            ("architecture", &import.architecture),
        ] {
            arguments.extend(value.iter().map(|value| format!("--{option}={value}")));
        }
        let mut extras = Extras { variables: importer_variables(import), ..Extras::default() };
        if let Some(name) = &import.pull_secret {
            arguments.push("--docker-config=/pull-secret".to_owned());
            extras.volumes.push(json!({"name": "pull-secret", "secret": {"secretName": name}}));
        }
        if let Some(name) = &import.ca_config_map {
            arguments.push("--ca=/ca".to_owned());
            extras.volumes.push(json!({"name": "ca", "configMap": {"name": name}}));
        }
        arguments.push(if with_scratch { "--scratch=/scratch" } else { "--no-scratch" }.to_owned());
        if with_scratch {
            let class = import.scratch_storage_class_name.clone().or(self.plan.shape.class.clone());
            let bytes = with_overhead(self.plan.shape.bytes, self.settings);
            let metadata = json!({"labels": labels_for(self.clone, "scratch")});
            let claim = json!({"metadata": metadata, "spec": Shape { class: class.filter(|name| !name.is_empty()), bytes, ..Shape::default() }.spec()});
            extras
                .volumes
                .push(json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": claim}}));
            extras.needs_group = true;
        }
        self.writer(&self.settings.importer_image, arguments, extras)
    }

    /// `readers` are the other pods on the claim.
    pub(super) fn source_pod(&self, claim: &str, address: &str, readers: &[Use]) -> Value {
        let (clone, copy, source) = (self.clone, &self.clone.spec.copy, &self.plan.source);
        let host = if address.contains(':') { format!("[{address}]") } else { address.to_owned() };
        let mut arguments =
            ["send", volume_path(source.shape.mode), "--retry-for=2m"].map(String::from).to_vec();
        arguments.extend(IDENTITY.map(String::from));
        arguments.push(format!("--to={host}:{DATA_PORT}"));
        arguments.extend(copy.bandwidth_limit.iter().map(|rate| format!("--bwlimit={rate}")));
        arguments
            .extend(switches([("skip-free", copy.skip_free), ("image-only", copy.image_only)]));
        let (mut options, mut metadata) =
            (self.plan.source_pod.clone(), metadata_for(clone, SOURCE, clone.source_namespace()));
        let affinity = options.affinity.get_or_insert_default();
        let near_target = PodAffinityTerm {
            namespaces: Some(vec![clone.ns().to_owned()]),
            ..beside(&[(keys::OWNER_UID, clone.id()), (keys::ROLE, TARGET)])
        };
        let pods = affinity.pod_affinity.get_or_insert_default();
        (pods.preferred_during_scheduling_ignored_during_execution.get_or_insert_default())
            .push(WeightedPodAffinityTerm { weight: 100, pod_affinity_term: near_target });
        if source.shape.is_for_one_node() && claim == clone.spec.source.name {
            metadata["labels"][keys::SOURCE_UID] = json!(source.uid);
            (pods.required_during_scheduling_ignored_during_execution.get_or_insert_default())
                .push(beside(&[(keys::SOURCE_UID, &source.uid)]));
            let others = readers.iter().filter(|reader| reader.role.as_deref() != Some(SOURCE));
            others
                .filter_map(|reader| reader.node.as_deref())
                .take(1)
                .for_each(|node| require_node(affinity, node));
        }
        let (image, mode, extras) =
            (&self.settings.image, source.shape.mode, self.identity(SOURCE));
        AgentPod { metadata, options, image, arguments, claim, mode, access: Access::Read, extras }
            .manifest(self.settings)
    }

    /// Makes a claim that the storage fills bind, or grow. It lives beside the source, so of the
    /// author's options it takes only what says where the volume is wanted.
    pub(super) fn binder_pod(&self) -> Value {
        let (clone, wanted) = (self.clone, &self.plan.target_pod);
        let options = match clone.crosses_namespaces() {
            false => wanted.clone(),
            true => {
                let selector = PodOptions {
                    node_selector: wanted.node_selector.clone(),
                    ..PodOptions::default()
                };
                let mut options = selector.under(Some(&self.plan.source_pod));
                let nodes = wanted.affinity.as_ref().and_then(|all| all.node_affinity.as_ref());
                if let Some(required) = nodes.and_then(|nodes| {
                    nodes.required_during_scheduling_ignored_during_execution.as_ref()
                }) {
                    require_nodes(
                        options.affinity.get_or_insert_default(),
                        &required.node_selector_terms,
                    );
                }
                options
            }
        };
        AgentPod {
            metadata: metadata_for(clone, VOLUME, clone.source_namespace()),
            options,
            image: &self.settings.image,
            arguments: vec!["--version".to_owned()],
            claim: &name_for(clone, VOLUME),
            mode: self.plan.shape.mode,
            access: Access::Touch,
            extras: Extras::default(),
        }
        .manifest(self.settings)
    }

    /// An address of its own spares the wait for DNS, but leads nowhere on another default network.
    pub(super) fn service(&self) -> Value {
        let is_headless = self
            .plan
            .target_pod
            .annotations
            .iter()
            .flatten()
            .any(|(key, _)| key == DEFAULT_NETWORK);
        json!({
            "metadata": metadata_for(self.clone, TARGET, self.clone.ns()),
            "spec": {
                "clusterIP": is_headless.then_some("None"),
                "selector": labels_for(self.clone, TARGET),
                "ports": [{"port": DATA_PORT}],
                "publishNotReadyAddresses": true,
            },
        })
    }

    pub(super) fn target_policy(&self) -> Value {
        let operator =
            json!({"app.kubernetes.io/name": "pvclone", "app.kubernetes.io/component": "operator"});
        let rules = json!([
            {"from": [peer(self.clone.source_namespace(), labels_for(self.clone, SOURCE))], "ports": [{"port": DATA_PORT}]},
            {"from": [peer(&self.settings.namespace, operator)], "ports": [{"port": METRICS_PORT}]},
        ]);
        json!({
            "metadata": metadata_for(self.clone, TARGET, self.clone.ns()),
            "spec": {"podSelector": {"matchLabels": labels_for(self.clone, TARGET)}, "policyTypes": ["Ingress"], "ingress": rules},
        })
    }

    pub(super) fn source_policy(&self) -> Value {
        let rules = json!([
            {"to": [peer(self.clone.ns(), labels_for(self.clone, TARGET))], "ports": [{"port": DATA_PORT}]},
            {"ports": [{"port": 53, "protocol": "UDP"}, {"port": 53}]},
        ]);
        json!({
            "metadata": metadata_for(self.clone, SOURCE, self.clone.source_namespace()),
            "spec": {"podSelector": {"matchLabels": labels_for(self.clone, SOURCE)}, "policyTypes": ["Egress"], "egress": rules},
        })
    }

    /// The operator has decided that the claim may be written, and a retry must find it so too.
    fn writing(&self, command: &str) -> Vec<String> {
        let fill = &self.clone.spec.fill;
        let always =
            [command, volume_path(self.plan.shape.mode), "--overwrite", "--delete", "--zero-tail"];
        let chosen = [
            ("verify", fill.verify),
            ("preallocate", fill.preallocate),
            ("metadata=strict", !fill.best_effort_metadata),
        ];
        always
            .map(String::from)
            .into_iter()
            .chain(switches(chosen))
            .chain([format!("--metrics=:{METRICS_PORT}")])
            .collect()
    }

    fn writer(&self, image: &str, arguments: Vec<String>, extras: Extras) -> Value {
        let (clone, mut metadata) = (self.clone, metadata_for(self.clone, TARGET, self.clone.ns()));
        // On OVN's user-defined networks, other namespaces reach only the ports named here.
        let ports = [DATA_PORT, METRICS_PORT].map(|port| json!({"protocol": "tcp", "port": port}));
        metadata["annotations"] =
            json!({"k8s.ovn.org/open-default-ports": json!(ports).to_string()});
        let (options, claim, mode) =
            (self.plan.target_pod.clone(), &clone.spec.target.name, self.plan.shape.mode);
        AgentPod { metadata, options, image, arguments, claim, mode, access: Access::Write, extras }
            .manifest(self.settings)
    }

    fn identity(&self, role: &str) -> Extras {
        let volume = json!({"name": "tls", "secret": {"secretName": name_for(self.clone, role)}});
        Extras { volumes: vec![volume], ..Extras::default() }
    }
}

fn importer_variables(import: &ImportSourceSpec) -> Vec<Value> {
    let plain = [
        // With this, the agent takes no path of its own pod for a URL.
        ("IMPORTER_SOURCE", Some("http")),
        ("INSECURE_TLS", (import.insecure_skip_verify == Some(true)).then_some("true")),
        ("AWS_ENDPOINT_URL", import.s3_endpoint.as_deref()),
        ("AWS_REGION", import.s3_region.as_deref()),
    ];
    let plain = plain
        .into_iter()
        .filter_map(|(name, value)| Some(json!({"name": name, "value": literal(value?)})));
    let secret = [
        ("IMPORTER_ACCESS_KEY_ID", "accessKeyId", false),
        ("IMPORTER_SECRET_KEY", "secretKey", false),
        ("AWS_SESSION_TOKEN", "sessionToken", true),
    ];
    let secret = secret.into_iter().filter_map(|(name, key, is_optional)| {
        let secret = import.credentials_secret.as_ref()?;
        let from = json!({"name": secret, "key": key, "optional": is_optional});
        Some(json!({"name": name, "valueFrom": {"secretKeyRef": from}}))
    });
    plain.chain(secret).collect()
}

fn switches<const N: usize>(all: [(&str, bool); N]) -> impl Iterator<Item = String> {
    all.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| format!("--{name}"))
}

fn beside(labels: &[(&str, &str)]) -> PodAffinityTerm {
    let labels =
        labels.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect();
    PodAffinityTerm {
        label_selector: Some(LabelSelector {
            match_labels: Some(labels),
            ..LabelSelector::default()
        }),
        topology_key: "kubernetes.io/hostname".to_owned(),
        ..PodAffinityTerm::default()
    }
}

fn peer(namespace: &str, labels: Value) -> Value {
    json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}, "podSelector": {"matchLabels": labels}})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{clone::plan::tests::planned, testing::object};

    fn render(changes: Value, make: impl Fn(&Manifests<'_>) -> Value) -> Value {
        let (clone, plan) = planned(changes);
        make(&Manifests { clone: &clone, plan: &plan.unwrap(), settings: &Settings::default() })
    }

    #[test]
    fn the_users_placement_is_narrowed_to_a_readers_node_and_not_replaced() {
        let zone = |name: &str| json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": [name]}]});
        let nodes = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [zone("a"), zone("b")]}});
        let reader = [Use { node: Some("node2".into()), ..Use::default() }];
        let source_pod = |modes: &str| {
            let changes = json!({"clone": {"spec": {"sourcePod": {"affinity": {"nodeAffinity": nodes}}}}, "source": {"spec": {"accessModes": [modes]}}});
            render(changes, |all| all.source_pod("golden", "::1", &reader))["spec"]["affinity"]
                .to_string()
        };
        let (shared, free) = (source_pod("ReadWriteOnce"), source_pod("ReadWriteMany"));
        assert_eq!([&shared, &free].map(|text| text.matches("zone").count()), [2, 2]);
        assert_eq!([&shared, &free].map(|text| text.matches("node2").count()), [2, 0]);
        assert_eq!([&shared, &free].map(|text| text.contains(keys::SOURCE_UID)), [true, false]);
        assert!(shared.contains("preferredDuring") && free.contains("preferredDuring"));
    }

    #[test]
    fn a_url_cannot_expand_a_secret() {
        let import =
            object(json!({"url": "http://a/$(IMPORTER_SECRET_KEY)", "credentialsSecret": "key"}));
        let pod = render(json!({}), |all| all.importer_pod(&import, false));
        assert_eq!(pod["spec"]["containers"][0]["args"][2], "http://a/$$(IMPORTER_SECRET_KEY)");
    }

    #[test]
    fn another_default_network_gets_a_headless_service() {
        let annotated = json!({"clone": {"spec": {"targetPod": {"annotations": {DEFAULT_NETWORK: "storage"}}}}});
        assert_eq!(render(annotated, |all| all.service())["spec"]["clusterIP"], "None");
        assert!(render(json!({}), |all| all.service())["spec"]["clusterIP"].is_null());
    }
}
