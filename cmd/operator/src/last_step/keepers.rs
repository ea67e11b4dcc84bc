//! Finds what could still want a claim, although no pod has it now.

use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use serde_json::Value;

use super::{Look, selects};
use crate::{
    api::keys,
    cluster::{Calls, Meta, claims::Claim},
    error::Result,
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
pub(super) type Keepers = Vec<(String, Named)>;

#[derive(Debug, Default)]
pub(super) struct Named {
    claims: Vec<String>,
    /// Of a StatefulSet's claims, which end in a number.
    prefixes: Vec<String>,
}

impl Look<'_> {
    pub(super) async fn keeper(&mut self, claim: &Claim) -> Result<Option<String>> {
        let (context, own) = (self.context, self.finalizer.id());
        if let Some(owner) =
            claim.owner_references().iter().find(|owner| owner.controller == Some(true))
        {
            return Ok(Some(format!("the {} {} controls it", owner.kind, owner.name)));
        }
        if let Some(other) = context
            .finalizers
            .find(|other| other.ns() == claim.ns() && other.id() != own && selects(other, claim))
        {
            return Ok(Some(format!("the VolumeFinalizer {} selects it too", other.called())));
        }
        let step = self.step_name(claim);
        let clone = context.clones.find(|clone| {
            let is_open = !clone.phase().is_final() && clone.called() != step;
            is_open
                && ((clone.ns() == claim.ns() && clone.reads_claim(claim.ns(), claim.called()))
                    || clone.writes_claim(claim.ns(), claim.called()))
        });
        if let Some(clone) = clone {
            return Ok(Some(format!("the VolumeClone {} needs it", clone.called())));
        }
        if self.keepers.is_none() {
            self.keepers = Some(self.read_workloads().await?);
        }
        let workload =
            self.keepers.iter().flatten().find(|(_, named)| named.includes(claim.called()));
        Ok(workload.map(|(workload, _)| format!("the {workload} names it")))
    }

    async fn read_workloads(&self) -> Result<Keepers> {
        let mut all = Vec::new();
        for (group, version, kind) in WORKLOADS {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
            let api = Api::<DynamicObject>::namespaced_with(
                self.context.client.clone(),
                self.finalizer.ns(),
                &resource,
            );
            let read = |workload: DynamicObject| {
                let is_over = kind == "Job"
                    && (workload.label(keys::LAST_STEP).is_some() || has_finished(&workload.data));
                (!is_over).then(|| {
                    (
                        format!("{kind} {}", workload.called()),
                        Named::by(workload.called(), &workload.data["spec"]),
                    )
                })
            };
            all.extend(api.gather(ListParams::default(), read).await?);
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
        let mut named = Self { claims: Vec::new(), prefixes: prefixes.collect() };
        named.search(spec);
        named
    }

    /// The parser has bounded the depth.
    fn search(&mut self, value: &Value) {
        let names = [&value["claimName"], &value["dataVolume"]["name"]];
        self.claims.extend(names.into_iter().filter_map(Value::as_str).map(String::from));
        let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
        fields.chain(value.as_array().into_iter().flatten()).for_each(|inner| self.search(inner));
    }

    fn includes(&self, claim: &str) -> bool {
        let is_ordinal = |rest: &str| rest.parse::<u64>().is_ok();
        self.claims.iter().any(|name| name == claim)
            || self.prefixes.iter().any(|prefix| claim.strip_prefix(prefix).is_some_and(is_ordinal))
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
        assert!(
            ["plain", "boot", "data-db-0", "data-db-17"].iter().all(|claim| named.includes(claim))
        );
        assert!(
            ["data", "data-db-", "data-db-x-0", "plain2"]
                .iter()
                .all(|claim| !named.includes(claim))
        );
    }
}
