//! The pods that copy.

use k8s_openapi::api::core::v1::{Pod, SecretVolumeSource, Volume, WeightedPodAffinityTerm};
use serde_json::json;

use super::{DATA_PORT, METRICS_PORT, Manifests};
use crate::{
    api::{clone::VolumeMode, clone_stage::User, keys, options::PodOptions},
    clone::users::{Users, keeps_owners},
    cluster::{
        Role,
        agent::{Access, AgentPod, Attachment},
        labels_for, metadata_for, name_for, placement, strings,
    },
    meta::Meta,
};

const IDENTITY: [&str; 3] = ["--cert=/tls/tls.crt", "--key=/tls/tls.key", "--ca=/tls/ca.crt"];

impl<'a> Manifests<'a> {
    /// The one pod of a download, or of a copy on one node.
    pub(in crate::clone) fn only_pod(&self) -> Pod {
        if let Some(import) = &self.plan.source.import {
            return self.importer_pod(import);
        }
        let source = Attachment::beside_target(&self.source_pvc(), self.plan.source.shape.mode);
        let mut pod = self.writer(&["copy", source.path]);
        pod.options = self.plan.source_pod.under(Some(&self.plan.target_pod));
        pod.arguments.extend(self.reading_options());
        pod.pvcs.push(source);
        self.join_other_readers(&mut pod);
        pod.build(self.settings)
    }

    pub(in crate::clone) fn target_pod(&self) -> Pod {
        let mut pod = self.writer(&["serve"]);
        pod.arguments.push(format!("--client-name={}", Role::Source.as_str()));
        pod.arguments.push(format!("--listen=:{DATA_PORT}"));
        self.add_identity(&mut pod, Role::Target);
        self.prefer_source_nodes(&mut pod.options);
        pod.build(self.settings)
    }

    pub(in crate::clone) fn source_pod(&self, address: &str) -> Pod {
        let clone = self.clone;
        let source = Attachment::new(&self.source_pvc(), self.plan.source.shape.mode, Access::Read);
        let host = if address.contains(':') { format!("[{address}]") } else { address.to_owned() };
        let mut pod = self.agent(Role::Source, self.plan.source_pod.clone(), self.users().reader);
        pod.arguments = ["send", source.path, "--retry-for=2m"].map(String::from).to_vec();
        pod.arguments.push(format!("--to={host}:{DATA_PORT}"));
        pod.arguments.extend(self.reading_options());
        pod.arguments.extend(switches([("metadata=strict", keeps_owners(clone, self.plan))]));
        pod.pvcs.push(source);
        self.add_identity(&mut pod, Role::Source);
        self.join_other_readers(&mut pod);
        let mut near_target = placement::beside(labels_for(clone, Role::Target));
        // Naming namespaces at all would put the pod under quotas on affinity across them.
        near_target.namespaces =
            clone.crosses_namespaces().then(|| vec![clone.namespace().to_owned()]);
        let pods =
            pod.options.affinity.get_or_insert_default().pod_affinity.get_or_insert_default();
        let preferred =
            pods.preferred_during_scheduling_ignored_during_execution.get_or_insert_default();
        preferred.push(WeightedPodAffinityTerm { weight: 100, pod_affinity_term: near_target });
        pod.build(self.settings)
    }

    pub(super) fn agent(&self, role: Role, options: PodOptions, user: User) -> AgentPod<'a> {
        let clone = self.clone;
        let namespace =
            if role == Role::Target { clone.namespace() } else { clone.source_namespace() };
        AgentPod {
            metadata: metadata_for(clone, role, namespace),
            options,
            user,
            sets_fs_group: false,
            cpu_limit_millis: self.record.cpu_limit_millis,
            image: &self.settings.image,
            arguments: Vec::new(),
            pvcs: Vec::new(),
            volumes: Vec::new(),
            variables: Vec::new(),
        }
    }

    /// The operator has decided that the PVC may be written, and a retry must find it so too.
    pub(super) fn writer(&self, command: &[&str]) -> AgentPod<'a> {
        let fill = &self.clone.spec.fill;
        let target =
            Attachment::new(&self.clone.spec.target.name, self.plan.shape.mode, Access::Write);
        let is_tree = self.plan.shape.mode == VolumeMode::Filesystem;
        let mut pod = self.agent(Role::Target, self.plan.target_pod.clone(), self.users().writer);
        let always = [target.path, "--overwrite", "--delete", "--zero-tail"];
        pod.arguments = command.iter().chain(&always).map(|&word| word.to_owned()).collect();
        pod.arguments.extend(switches([
            ("verify", fill.verify),
            ("preallocate", fill.preallocate),
            ("metadata=strict", is_tree && !fill.best_effort_metadata),
            ("strict-root", keeps_owners(self.clone, self.plan)),
        ]));
        pod.arguments.extend(fill.digest_checksum.iter().map(|name| format!("--checksum={name}")));
        pod.arguments.push(format!("--metrics=:{METRICS_PORT}"));
        pod.pvcs.push(target);
        // A new volume's root directory belongs to root. In any other, `fsGroup` would rewrite
        // the group and the mode of every file.
        pod.sets_fs_group = is_tree && self.world.may_regroup_target(self.record);
        // On OVN's user-defined networks, other namespaces reach only the ports named here.
        let ports =
            json!([DATA_PORT, METRICS_PORT].map(|port| json!({"protocol": "tcp", "port": port})));
        pod.metadata.annotations =
            Some(strings([("k8s.ovn.org/open-default-ports", &*ports.to_string())]));
        pod
    }

    pub(super) fn prefer_source_nodes(&self, options: &mut PodOptions) {
        if let Some(pv) = &self.world.source_pv {
            placement::prefer_nodes(options, &placement::nodes_of_pv(pv));
        }
    }

    fn source_pvc(&self) -> String {
        match self.clone.reads_source_pvc(self.attempt) {
            true => self.clone.spec.source.name.clone(),
            false => name_for(self.clone, Role::Volume),
        }
    }

    fn reading_options(&self) -> Vec<String> {
        let copy = &self.clone.spec.copy;
        let Users { reader, writer } = self.users();
        let checks_owner = keeps_owners(self.clone, self.plan)
            && reader == writer
            && matches!(reader, User::Plain { .. });
        let chosen = [
            ("skip-free", copy.skip_free),
            ("image-only", copy.image_only),
            ("check-owner", checks_owner),
        ];
        switches(chosen)
            .chain(copy.bandwidth_limit.iter().map(|rate| format!("--bwlimit={rate}")))
            .collect()
    }

    /// All pods on a `ReadWriteOnce` source must share a node.
    fn join_other_readers(&self, pod: &mut AgentPod<'_>) {
        let source = self.plan.source;
        if !source.shape.is_for_one_node() || !self.clone.reads_source_pvc(self.attempt) {
            return;
        }
        let label = strings([(keys::SOURCE_UID, source.uid())]);
        pod.metadata.labels.get_or_insert_default().extend(label.clone());
        let pods =
            pod.options.affinity.get_or_insert_default().pod_affinity.get_or_insert_default();
        let required =
            pods.required_during_scheduling_ignored_during_execution.get_or_insert_default();
        required.push(placement::beside(label));
        if let Some(node) = &self.attempt.reader_node {
            placement::require_nodes(&mut pod.options, &placement::node_named(node));
        }
    }

    fn add_identity(&self, pod: &mut AgentPod<'_>, role: Role) {
        let secret_name = Some(name_for(self.clone, role));
        let secret = Some(SecretVolumeSource { secret_name, ..SecretVolumeSource::default() });
        pod.volumes.push(Volume { name: "tls".to_owned(), secret, ..Volume::default() });
        pod.arguments.extend(IDENTITY.map(String::from));
    }
}

fn switches<const N: usize>(all: [(&str, bool); N]) -> impl Iterator<Item = String> {
    all.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| format!("--{name}"))
}
