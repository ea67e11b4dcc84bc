//! The pod that downloads.

use k8s_openapi::api::core::v1::{
    ConfigMapVolumeSource, EnvVar, EnvVarSource, EphemeralVolumeSource,
    PersistentVolumeClaimTemplate, Pod, SecretKeySelector, SecretVolumeSource, Volume,
};
use kube::api::ObjectMeta;

use super::Manifests;
use crate::{
    api::{clone::VolumeMode, sources::ImportSourceSpec},
    cluster::{
        Role,
        agent::literal,
        labels_for,
        pvcs::{Shape, with_overhead},
    },
};

impl Manifests<'_> {
    pub(super) fn importer_pod(&self, import: &ImportSourceSpec) -> Pod {
        let mut pod = self.writer(&["import", &import.url]);
        pod.image = &self.settings.importer_image;
        pod.variables = variables(import);
        pod.arguments.push(format!("--content={}", import.content));
        for (option, value) in [
            ("expect-checksum", &import.checksum),
            ("member", &import.member),
            ("architecture", &import.architecture),
        ] {
            pod.arguments.extend(value.iter().map(|value| format!("--{option}={value}")));
        }
        if import.pull_secret.is_some() {
            let secret_name = import.pull_secret.clone();
            let secret = Some(SecretVolumeSource { secret_name, ..SecretVolumeSource::default() });
            pod.volumes.push(Volume {
                name: "pull-secret".to_owned(),
                secret,
                ..Volume::default()
            });
            pod.arguments.push("--docker-config=/pull-secret".to_owned());
        }
        if let Some(name) = import.ca_config_map.clone() {
            let config_map =
                Some(ConfigMapVolumeSource { name, ..ConfigMapVolumeSource::default() });
            pod.volumes.push(Volume { name: "ca".to_owned(), config_map, ..Volume::default() });
            pod.arguments.push("--ca=/ca".to_owned());
        }
        // A scratch volume needs `fsGroup`. Where that would harm the target, the image waits in it.
        let may_regroup =
            pod.sets_fs_group || pod.user.is_root() || self.plan.shape.mode == VolumeMode::Block;
        if self.record.scratch.is_none() {
            pod.arguments.push("--no-scratch".to_owned());
        } else if may_regroup {
            pod.sets_fs_group = true;
            pod.volumes.push(self.scratch_volume(import));
            pod.arguments.push("--scratch=/scratch".to_owned());
        }
        pod.build(self.settings)
    }

    fn scratch_volume(&self, import: &ImportSourceSpec) -> Volume {
        let class = import.scratch_storage_class_name.clone().or(self.plan.shape.class.clone());
        let shape = Shape {
            class: class.filter(|name| !name.is_empty()),
            bytes: with_overhead(self.plan.shape.bytes, self.settings.filesystem_overhead_percent),
            ..Shape::default()
        };
        let labels = Some(labels_for(self.clone, Role::Scratch));
        let metadata = Some(ObjectMeta { labels, ..ObjectMeta::default() });
        let volume_claim_template =
            Some(PersistentVolumeClaimTemplate { metadata, spec: shape.spec() });
        Volume {
            name: Role::Scratch.as_str().to_owned(),
            ephemeral: Some(EphemeralVolumeSource { volume_claim_template }),
            ..Volume::default()
        }
    }
}

fn variables(import: &ImportSourceSpec) -> Vec<EnvVar> {
    let plain = [
        // With this, the agent takes no path of its own pod for a URL.
        ("IMPORTER_SOURCE", Some("http")),
        ("INSECURE_TLS", (import.insecure_skip_verify == Some(true)).then_some("true")),
        ("AWS_ENDPOINT_URL", import.s3_endpoint.as_deref()),
        ("AWS_REGION", import.s3_region.as_deref()),
    ];
    let plain = plain.into_iter().filter_map(|(name, value)| {
        Some(EnvVar { name: name.to_owned(), value: Some(literal(value?)), value_from: None })
    });
    let secret = [
        ("IMPORTER_ACCESS_KEY_ID", "accessKeyId", false),
        ("IMPORTER_SECRET_KEY", "secretKey", false),
        ("AWS_SESSION_TOKEN", "sessionToken", true),
    ];
    let secret = secret.into_iter().filter_map(|(name, key, is_optional)| {
        let secret = import.credentials_secret.clone()?;
        let secret_key_ref = Some(SecretKeySelector {
            name: secret,
            key: key.to_owned(),
            optional: Some(is_optional),
        });
        let value_from = Some(EnvVarSource { secret_key_ref, ..EnvVarSource::default() });
        Some(EnvVar { name: name.to_owned(), value: None, value_from })
    });
    plain.chain(secret).collect()
}
