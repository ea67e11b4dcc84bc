//! Decides which disk a claim gets, and which of two objects speaks for one disk.

use kube::core::{Selector, SelectorExt};

use super::is_paused;
use crate::{
    api::{
        devices::{BlockDevice, BlockDeviceClaim, DevicePhase},
        reason::Reason,
    },
    cluster::pvcs::bytes,
    error::{Result, wait},
    meta::Meta,
};

pub(super) fn choose<'a>(
    claim: &BlockDeviceClaim,
    devices: &'a [BlockDevice],
) -> Result<&'a BlockDevice> {
    let spec = &claim.spec;
    let Ok(selector) = Selector::try_from(spec.selector.clone().unwrap_or_default()) else {
        wait!(
            Reason::InvalidSelector,
            "the selector is malformed; create the claim again with In, NotIn, Exists or DoesNotExist"
        );
    };
    let Some(capacity) =
        spec.capacity.as_ref().map_or(Some(0), |size| i64::try_from(bytes(size)?).ok())
    else {
        wait!(
            Reason::InvalidCapacity,
            "the capacity is not a size; create the claim again with one such as 100Gi"
        );
    };
    let matching = devices.iter().filter(|device| {
        device.spec.allowed_namespaces.iter().any(|name| name == "*" || name == claim.namespace())
            && spec.device_name.as_ref().is_none_or(|name| name == device.name())
            && spec.node_name.as_ref().is_none_or(|name| *name == device.spec.node_name)
            && device.spec.size_bytes >= capacity
            && selector.matches(kube::ResourceExt::labels(*device))
    });
    let (free, taken): (Vec<_>, Vec<_>) = matching.partition(|device| is_offered(device));
    match free.into_iter().min_by_key(|device| (device.spec.size_bytes, device.name())) {
        Some(device) => Ok(device),
        None if taken.is_empty() => wait!(
            Reason::NoMatch,
            "no BlockDevice that this namespace may claim has that name, node, capacity and labels; ask an admin for one"
        ),
        None => wait!(
            Reason::NoneFree,
            "each BlockDevice that matches is claimed, paused, being wiped or not yet offered"
        ),
    }
}

/// Another object for the same disk that has got further, or came first.
pub(super) fn twin<'a>(device: &BlockDevice, all: &'a [BlockDevice]) -> Option<&'a BlockDevice> {
    let rank = |device: &BlockDevice| {
        (phase(device) == DevicePhase::Checking, device.created(), device.name().to_owned())
    };
    all.iter()
        .find(|other| other.spec.identity == device.spec.identity && rank(other) < rank(device))
}

pub(super) fn may_be_offered(device: &BlockDevice) -> bool {
    device.spec.accept_existing_data
        || device.status.as_ref().is_some_and(|status| status.holds.is_none())
}

fn is_offered(device: &BlockDevice) -> bool {
    phase(device) == DevicePhase::Unclaimed
        && may_be_offered(device)
        && !device.is_deleted()
        && !is_paused(device)
}

fn phase(device: &BlockDevice) -> DevicePhase {
    device.status.as_ref().map(|status| status.phase).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        api::keys,
        error::Error,
        testing::{object, patched},
    };

    fn device(name: &str, size: i64, change: Value) -> BlockDevice {
        let spec = json!({"nodeName": "n1", "path": "/dev/a", "identity": name, "sizeBytes": size, "allowedNamespaces": ["prod"]});
        object(patched(
            json!({"metadata": {"name": name}, "spec": spec, "status": {"phase": "Unclaimed"}}),
            change,
        ))
    }

    #[test]
    fn the_smallest_offered_disk_that_meets_every_field_wins() {
        let devices = [
            device(
                "large",
                900,
                json!({"spec": {"nodeName": "n2"}, "metadata": {"labels": {"fast": "yes"}}}),
            ),
            device("small", 100, json!({})),
            device("foreign", 1, json!({"spec": {"allowedNamespaces": ["other"]}})),
            device("dirty", 2, json!({"status": {"holds": "data"}})),
            device("wiping", 3, json!({"status": {"phase": "Released"}})),
            device("paused", 4, json!({"metadata": {"annotations": {keys::PAUSED: "true"}}})),
        ];
        for (spec, expected) in [
            (json!({}), "small"),
            (json!({"capacity": 101}), "large"),
            (json!({"nodeName": "n2"}), "large"),
            (json!({"selector": {"matchLabels": {"fast": "yes"}}}), "large"),
            (json!({"deviceName": "small", "capacity": "1Ki"}), "NoMatch"),
            (json!({"deviceName": "foreign"}), "NoMatch"),
            (json!({"deviceName": "dirty"}), "NoneFree"),
            (json!({"capacity": -1}), "InvalidCapacity"),
            (
                json!({"selector": {"matchExpressions": [{"key": "a", "operator": "Like"}]}}),
                "InvalidSelector",
            ),
        ] {
            let found = match choose(
                &object(json!({"metadata": {"namespace": "prod"}, "spec": spec})),
                &devices,
            ) {
                Ok(device) => device.name().to_owned(),
                Err(Error::Objection(found)) => found.cause().reason.to_string(),
                Err(error) => panic!("{error}"),
            };
            assert_eq!(found, expected, "{spec}");
        }
    }

    #[test]
    fn of_two_objects_for_one_disk_the_one_in_service_stands() {
        let same = |name, phase: &str| {
            device(name, 1, json!({"spec": {"identity": "x"}, "status": {"phase": phase}}))
        };
        let all = [same("a", "Checking"), same("b", "Claimed"), device("c", 1, json!({}))];
        assert_eq!(
            all.each_ref().map(|device| twin(device, &all).map(Meta::name)),
            [Some("b"), None, None]
        );
    }
}
