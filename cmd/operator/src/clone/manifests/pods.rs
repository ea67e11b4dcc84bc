//! The pods that copy.

use k8s_openapi::{
    api::core::v1::{
        DownwardAPIVolumeFile, DownwardAPIVolumeSource, EmptyDirVolumeSource, EnvVar,
        HTTPGetAction, ObjectFieldSelector, Pod, Probe, Volume, WeightedPodAffinityTerm,
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use pvclone_api::CAUGHT_UP_PATH;
use serde_json::json;

use super::Manifests;
use crate::{
    api::{clone::VolumeMode, clone_stage::User, keys, options::PodOptions},
    clone::users::{Users, keeps_owners},
    cluster::{
        Role,
        agent::{Access, AgentPod, Attachment, DATA_PORT, METRICS_PORT, switches},
        labels_for, metadata_for, name_for, placement, strings,
    },
    meta::Meta,
};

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
        self.follow_live_source(&mut pod);
        pod.build(self.settings)
    }

    pub(in crate::clone) fn target_pod(&self) -> Pod {
        let mut pod = self.writer(&["serve"]);
        pod.arguments.push(format!("--client-name={}", Role::Source.as_str()));
        pod.arguments.push(format!("--listen=:{DATA_PORT}"));
        pod.add_identity(name_for(self.clone, Role::Target));
        self.prefer_source_nodes(&mut pod.options);
        self.keep_records(&mut pod);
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
        pod.add_identity(name_for(clone, Role::Source));
        self.join_other_readers(&mut pod);
        self.follow_live_source(&mut pod);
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
            options,
            cpu_limit_millis: self.record.cpu_limit_millis,
            ..AgentPod::new(metadata_for(clone, role, namespace), user, &self.settings.image)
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

    /// The pod is Ready once it has caught up, and finishes once it has an annotation. Both go
    /// through the kubelet, so no NetworkPolicy is in the way.
    fn follow_live_source(&self, pod: &mut AgentPod<'_>) {
        if !self.attempt.is_live {
            return;
        }
        let field_path = format!("metadata.annotations['{}']", keys::WRITER_STOPPED);
        let file = DownwardAPIVolumeFile {
            path: "writer-stopped".to_owned(),
            field_ref: Some(ObjectFieldSelector { field_path, api_version: None }),
            ..DownwardAPIVolumeFile::default()
        };
        let downward_api =
            Some(DownwardAPIVolumeSource { items: Some(vec![file]), default_mode: None });
        pod.volumes.push(Volume { name: "signals".to_owned(), downward_api, ..Volume::default() });
        pod.arguments.push("--follow-until-filled=/signals/writer-stopped".to_owned());
        pod.arguments.push(format!("--metrics=:{METRICS_PORT}"));
        let http_get = HTTPGetAction {
            path: Some(CAUGHT_UP_PATH.to_owned()),
            port: IntOrString::Int(METRICS_PORT.into()),
            ..HTTPGetAction::default()
        };
        pod.readiness_probe = Some(Probe {
            http_get: Some(http_get),
            initial_delay_seconds: Some(2),
            period_seconds: Some(2),
            timeout_seconds: Some(10),
            ..Probe::default()
        });
        self.keep_records(pod);
    }

    /// Without room for its records of earlier rounds, an agent would compare large volumes in full.
    fn keep_records(&self, pod: &mut AgentPod<'_>) {
        if self.attempt.is_live {
            let empty_dir = Some(EmptyDirVolumeSource::default());
            pod.volumes.push(Volume { name: "records".to_owned(), empty_dir, ..Volume::default() });
            let value = Some("/records".to_owned());
            pod.variables.push(EnvVar { name: "TMPDIR".to_owned(), value, value_from: None });
        }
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
}
