//! The temporary PVC that a clone fills, so that another PVC can then take its PV.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::{
    api::{clone::Target, keys},
    cluster::{
        Role, Strings,
        pvcs::{self, NO_BACKUP, Pvc, Shape, quantity},
        strings,
    },
};

/// Keys that would make a controller or a GitOps tool take the temporary PVC for its own.
const NOT_PASSED_ON: [&str; 6] =
    ["kubernetes.io", "k8s.io", "pvclone.io", "kubevirt.io", "argoproj.io", "helm.sh"];

pub(crate) fn stand_in_for(pvc: &Pvc, name: String) -> Target {
    // A provisioner may choose a Secret or a key by these.
    let passed_on = |all: &Option<Strings>| -> Strings {
        let domain =
            |key: &str| key.split_once('/').map_or(String::new(), |(domain, _)| domain.to_owned());
        let is_own = |key: &str| !NOT_PASSED_ON.iter().any(|other| domain(key).ends_with(other));
        all.clone().into_iter().flatten().filter(|(key, _)| is_own(key)).take(60).collect()
    };
    let shape = Shape::of(pvc);
    let mut labels = passed_on(&pvc.metadata.labels);
    labels.extend(strings([(keys::ROLE, Role::Temporary.as_str()), (NO_BACKUP, "true")]));
    let attributes = pvc.spec.as_ref().and_then(|spec| spec.volume_attributes_class_name.clone());
    Target {
        name,
        volume_attributes_class_name: attributes.filter(|name| !name.is_empty()),
        volume_mode: Some(shape.mode),
        access_modes: Some(pvcs::writable_modes(&shape.access_modes)),
        size: Some(Quantity(quantity(shape.bytes))),
        storage_class_name: shape.class,
        labels: Some(labels),
        annotations: Some(passed_on(&pvc.metadata.annotations)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::object;

    #[test]
    fn the_temporary_pvc_is_writable_and_has_only_the_authors_own_keys() {
        let keys = json!({"team": "a", "example.com/key": "b", "app.kubernetes.io/instance": "c", "argocd.argoproj.io/tracking-id": "d"});
        let pvc = object(
            json!({"metadata": {"annotations": keys}, "spec": {"accessModes": ["ReadOnlyMany"]}}),
        );
        let target = stand_in_for(&pvc, "name".to_owned());
        assert_eq!(target.annotations, Some(strings([("team", "a"), ("example.com/key", "b")])));
        assert_eq!(target.access_modes.unwrap(), ["ReadWriteOnce"]);
    }
}
