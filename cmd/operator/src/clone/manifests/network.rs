//! The Service and the policies between two pods.

use k8s_openapi::{
    api::{
        core::v1::{Service, ServicePort, ServiceSpec},
        networking::v1::{
            NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicyIngressRule, NetworkPolicyPeer,
            NetworkPolicyPort, NetworkPolicySpec,
        },
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};

use super::Manifests;
use crate::{
    api::options::DEFAULT_NETWORK,
    cluster::{
        Role, Strings,
        agent::{DATA_PORT, METRICS_PORT},
        labels_for, metadata_for, strings,
    },
    meta::Meta,
};

/// OVN gives a namespace with this label a network of its own.
const USER_DEFINED_NETWORK: &str = "k8s.ovn.org/primary-user-defined-network";

impl Manifests<'_> {
    /// An address of its own spares the wait for DNS, but leads nowhere on another network.
    pub(in crate::clone) fn service(&self) -> Service {
        let has =
            |all: &Option<Strings>, key| all.as_ref().is_some_and(|all| all.contains_key(key));
        let namespaces = [&self.world.source_namespace, &self.world.target_namespace];
        let crosses_networks = self.clone.crosses_namespaces()
            && namespaces.iter().any(|namespace| has(&namespace.labels, USER_DEFINED_NETWORK));
        let is_headless =
            crosses_networks || has(&self.plan.target_pod.annotations, DEFAULT_NETWORK);
        let spec = ServiceSpec {
            cluster_ip: is_headless.then(|| "None".to_owned()),
            selector: Some(labels_for(self.clone, Role::Target)),
            ports: Some(vec![ServicePort { port: DATA_PORT.into(), ..ServicePort::default() }]),
            publish_not_ready_addresses: Some(true),
            ..ServiceSpec::default()
        };
        Service {
            metadata: metadata_for(self.clone, Role::Target, self.clone.namespace()),
            spec: Some(spec),
            status: None,
        }
    }

    pub(in crate::clone) fn target_policy(&self) -> NetworkPolicy {
        let operator = strings([
            ("app.kubernetes.io/name", "pvclone"),
            ("app.kubernetes.io/component", "operator"),
        ]);
        let rule = |from, number| NetworkPolicyIngressRule {
            from: Some(vec![from]),
            ports: Some(vec![port("TCP", number)]),
        };
        let ingress = Some(vec![
            rule(
                peer(self.clone.source_namespace(), labels_for(self.clone, Role::Source)),
                DATA_PORT,
            ),
            rule(peer(&self.settings.namespace, operator), METRICS_PORT),
        ]);
        let spec = NetworkPolicySpec { ingress, ..self.policy_spec(Role::Target, "Ingress") };
        NetworkPolicy {
            metadata: metadata_for(self.clone, Role::Target, self.clone.namespace()),
            spec: Some(spec),
        }
    }

    pub(in crate::clone) fn source_policy(&self) -> NetworkPolicy {
        let target = peer(self.clone.namespace(), labels_for(self.clone, Role::Target));
        // OpenShift's DNS pods listen on 5353.
        let dns =
            [53, 5353].into_iter().flat_map(|number| [port("UDP", number), port("TCP", number)]);
        let egress = Some(vec![
            NetworkPolicyEgressRule {
                to: Some(vec![target]),
                ports: Some(vec![port("TCP", DATA_PORT)]),
            },
            NetworkPolicyEgressRule { to: None, ports: Some(dns.collect()) },
        ]);
        let spec = NetworkPolicySpec { egress, ..self.policy_spec(Role::Source, "Egress") };
        NetworkPolicy {
            metadata: metadata_for(self.clone, Role::Source, self.clone.source_namespace()),
            spec: Some(spec),
        }
    }

    fn policy_spec(&self, role: Role, direction: &str) -> NetworkPolicySpec {
        NetworkPolicySpec {
            pod_selector: selector(labels_for(self.clone, role)).into(),
            policy_types: Some(vec![direction.to_owned()]),
            ..NetworkPolicySpec::default()
        }
    }
}

fn peer(namespace: &str, labels: Strings) -> NetworkPolicyPeer {
    NetworkPolicyPeer {
        namespace_selector: Some(selector(strings([("kubernetes.io/metadata.name", namespace)]))),
        pod_selector: Some(selector(labels)),
        ip_block: None,
    }
}

fn selector(labels: Strings) -> LabelSelector {
    LabelSelector { match_labels: Some(labels), match_expressions: None }
}

fn port(protocol: &str, number: u16) -> NetworkPolicyPort {
    NetworkPolicyPort {
        protocol: Some(protocol.to_owned()),
        port: Some(IntOrString::Int(number.into())),
        end_port: None,
    }
}
