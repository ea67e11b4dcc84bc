//! Finds what could still want a PVC, although no pod has it now.

use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use serde_json::Value;

use super::{Reconcile, selects};
use crate::{
    api::keys,
    cluster::{Calls, pvcs::Pvc},
    error::Result,
    meta::Meta,
};

const WORKLOADS: [(&str, &str, &str); 8] = [
    ("apps", "v1", "Deployment"),
    ("apps", "v1", "StatefulSet"),
    ("apps", "v1", "DaemonSet"),
    ("apps", "v1", "ReplicaSet"),
    ("", "v1", "ReplicationController"),
    ("batch", "v1", "CronJob"),
    ("batch", "v1", "Job"),
    ("kubevirt.io", "v1", "VirtualMachine"),
];

/// Each workload's kind and name, with what its templates name.
pub(super) type Referrers = Vec<(String, Named)>;

#[derive(Debug, Default)]
pub(super) struct Named {
    pvcs: Vec<String>,
    /// Of a StatefulSet's PVCs, which end in a number.
    prefixes: Vec<String>,
}

impl Reconcile<'_> {
    pub(super) async fn referrer(&mut self, pvc: &Pvc) -> Result<Option<String>> {
        let context = self.context;
        let own = self.finalizer.uid();
        if let Some(owner) = pvc
            .metadata
            .owner_references
            .iter()
            .flatten()
            .find(|owner| owner.controller == Some(true))
        {
            return Ok(Some(format!("the {} {} controls it", owner.kind, owner.name)));
        }
        if let Some(other) = context.finalizers.find(|other| {
            other.namespace() == pvc.namespace() && other.uid() != own && selects(other, pvc)
        }) {
            return Ok(Some(format!("the VolumeFinalizer {} selects it too", other.name())));
        }
        let step = self.step_name(pvc);
        let clone = context.clones.find(|clone| {
            let is_open = !clone.phase().is_final() && clone.name() != step;
            is_open
                && ((clone.namespace() == pvc.namespace()
                    && clone.reads_pvc(pvc.namespace(), pvc.name()))
                    || clone.writes_pvc(pvc.namespace(), pvc.name()))
        });
        if let Some(clone) = clone {
            return Ok(Some(format!("the VolumeClone {} needs it", clone.name())));
        }
        if self.referrers.is_none() {
            self.referrers = Some(self.read_workloads().await?);
        }
        let workload =
            self.referrers.iter().flatten().find(|(_, named)| named.includes(pvc.name()));
        Ok(workload.map(|(workload, _)| format!("the {workload} names it")))
    }

    async fn read_workloads(&self) -> Result<Referrers> {
        let mut all = Vec::new();
        for (group, version, kind) in WORKLOADS {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
            let api = Api::<DynamicObject>::namespaced_with(
                self.context.client.clone(),
                self.finalizer.namespace(),
                &resource,
            );
            let read = |workload: DynamicObject| {
                let is_over = kind == "Job"
                    && (workload.label(keys::LAST_STEP).is_some() || has_finished(&workload.data));
                (!is_over).then(|| {
                    (
                        format!("{kind} {}", workload.name()),
                        Named::by(workload.name(), &workload.data["spec"]),
                    )
                })
            };
            all.extend(api.list_paged(ListParams::default(), read).await?);
        }
        Ok(all)
    }
}

impl Named {
    fn by(workload: &str, spec: &Value) -> Self {
        let templates = spec["volumeClaimTemplates"].as_array().into_iter().flatten();
        let prefixes = templates.filter_map(|template| {
            Some(format!("{}-{workload}-", template["metadata"]["name"].as_str()?))
        });
        let mut named = Self { pvcs: Vec::new(), prefixes: prefixes.collect() };
        named.search(spec);
        named
    }

    /// The parser has bounded the depth.
    fn search(&mut self, value: &Value) {
        let names = [&value["claimName"], &value["dataVolume"]["name"]];
        self.pvcs.extend(names.into_iter().filter_map(Value::as_str).map(String::from));
        let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
        fields.chain(value.as_array().into_iter().flatten()).for_each(|inner| self.search(inner));
    }

    fn includes(&self, pvc: &str) -> bool {
        let is_ordinal = |rest: &str| rest.parse::<u64>().is_ok();
        self.pvcs.iter().any(|name| name == pvc)
            || self.prefixes.iter().any(|prefix| pvc.strip_prefix(prefix).is_some_and(is_ordinal))
    }
}

/// Such a Job makes no more pods.
fn has_finished(job: &Value) -> bool {
    let mut conditions = job["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|found| {
        found["status"] == "True" && (found["type"] == "Complete" || found["type"] == "Failed")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn templates_of_pods_of_claims_and_of_virtual_machines_all_name_claims() {
        let volumes = json!([{"persistentVolumeClaim": {"claimName": "plain"}}, {"dataVolume": {"name": "boot"}}]);
        let spec = json!({"volumeClaimTemplates": [{"metadata": {"name": "data"}}], "jobTemplate": {"template": {"spec": {"volumes": volumes}}}});
        let named = Named::by("db", &spec);
        assert!(["plain", "boot", "data-db-0", "data-db-17"].iter().all(|pvc| named.includes(pvc)));
        assert!(
            ["data", "data-db-", "data-db-x-0", "plain2"].iter().all(|pvc| !named.includes(pvc))
        );
    }
}
