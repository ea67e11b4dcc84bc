//! Chooses between a copy by the agents and a clone by the storage.

use clap::ValueEnum;
use k8s_openapi::api::storage::v1::StorageClass;

use super::{plan::Plan, world::World};
use crate::{
    api::{
        clone::{CloneSpec, SourceKind, Strategy},
        keys::{self, cdi},
        reason::{Cause, Reason, cause},
    },
    error::Objection,
    meta::Meta,
};

/// Drivers for which CDI advises one way. A deployment may put a prefix before Ceph's names. GCE is
/// left out, since it allows only six snapshots of a disk in an hour.
const KNOWN_DRIVERS: [(&str, Strategy); 9] = [
    ("rbd.csi.ceph.com", Strategy::CsiClone),
    ("cephfs.csi.ceph.com", Strategy::CsiClone),
    ("csi.hpe.com", Strategy::CsiClone),
    ("csi-powermax.dellemc.com", Strategy::CsiClone),
    ("csi-vxflexos.dellemc.com", Strategy::CsiClone),
    ("spectrumscale.csi.ibm.com", Strategy::CsiClone),
    ("pxd.portworx.com", Strategy::CsiClone),
    ("csi.san.synology.com", Strategy::CsiClone),
    ("blockvolume.csi.oraclecloud.com", Strategy::CsiClone),
];

#[derive(Debug, Clone, Default)]
pub(super) struct Facts {
    /// What the target's class is known to support.
    pub(super) advised: Option<Strategy>,
    pub(super) same_driver: bool,
    pub(super) same_mode: bool,
    pub(super) grows: bool,
    pub(super) shrinks: bool,
    pub(super) can_expand: bool,
    pub(super) has_snapshot_class: bool,
    pub(super) resumes: bool,
}

impl Facts {
    pub(super) fn new(world: &World, plan: &Plan<'_>) -> Self {
        let class = world.target_class.as_ref();
        Self {
            advised: class.and_then(advised),
            same_driver: class
                .is_some_and(|it| Some(&it.provisioner) == world.source_driver.as_ref()),
            same_mode: plan.shape.mode == plan.source.shape.mode,
            grows: plan.shape.bytes > plan.source.least_clone_bytes(),
            shrinks: plan.shape.bytes < plan.source.least_clone_bytes(),
            can_expand: class.is_some_and(|class| class.allow_volume_expansion == Some(true)),
            has_snapshot_class: world.snapshot_class.is_some(),
            resumes: plan.adopts,
        }
    }
}

/// The strategy, and why if auto falls back to a copy.
pub(super) fn choose(
    spec: &CloneSpec,
    facts: &Facts,
) -> Result<(Strategy, Option<Cause>), Objection> {
    let from_snapshot = spec.source.kind == SourceKind::VolumeSnapshot;
    let wanted = match (spec.strategy, facts.advised) {
        (Strategy::Copy, _) => return Ok((Strategy::Copy, None)),
        (Strategy::Auto, Some(Strategy::Copy)) => None,
        // Any driver that takes snapshots can restore them.
        (Strategy::Auto, _) if from_snapshot => Some(Strategy::Snapshot),
        (Strategy::Auto, advised) => advised,
        (named, _) => Some(named),
    };
    match (wanted, objection(spec, facts, wanted)) {
        (Some(wanted), None) => Ok((wanted, None)),
        (_, Some(why)) if spec.strategy != Strategy::Auto => {
            let name = spec.strategy.as_str();
            let cause = cause!(why.reason, "the strategy {name} cannot be used: {}", why.message);
            Err(Objection::Fail(cause.suggesting("strategy", "auto")))
        }
        (_, why) => Ok((Strategy::Copy, why)),
    }
}

fn advised(class: &StorageClass) -> Option<Strategy> {
    let named = class.annotation(keys::CLASS_STRATEGY).or(class.annotation(cdi::CLASS_STRATEGY));
    let known = KNOWN_DRIVERS
        .iter()
        .find(|(driver, _)| format!(".{}", class.provisioner).ends_with(&format!(".{driver}")));
    match named {
        Some(name) => Strategy::from_str(name, false).ok().filter(|named| *named != Strategy::Auto),
        None => known.map(|(_, strategy)| *strategy),
    }
}

fn objection(spec: &CloneSpec, facts: &Facts, wanted: Option<Strategy>) -> Option<Cause> {
    let from_snapshot = spec.source.kind == SourceKind::VolumeSnapshot;
    let for_agent = [
        (spec.source.kind == SourceKind::VolumeImportSource, "an import"),
        (spec.fill.verify, "verify"),
        (spec.overwrite, "overwrite"),
        (spec.copy.skip_free, "skipFree"),
        (spec.fill.preallocate, "preallocate"),
        (spec.fill.digest_checksum.is_some(), "a digest"),
        (facts.resumes, "resuming an unfinished target"),
    ];
    Some(if let Some((_, option)) = for_agent.into_iter().find(|(is_set, _)| *is_set) {
        cause!(Reason::NeedsAgent, "{option} needs the agent")
    } else if !facts.same_driver {
        let reason = if from_snapshot {
            Reason::NoProvisionerMatch
        } else {
            Reason::IncompatibleProvisioners
        };
        cause!(reason, "the source and the target's class do not share a CSI driver")
    } else if wanted.is_none() {
        cause!(
            Reason::NotAdvised,
            "the target's class is not known to clone by itself; if it can, annotate it with {}",
            keys::CLASS_STRATEGY
        )
    } else if from_snapshot && wanted == Some(Strategy::CsiClone) {
        cause!(Reason::InvalidStrategy, "only a PVC can be cloned that way")
    } else if !from_snapshot && wanted == Some(Strategy::Snapshot) && !facts.has_snapshot_class {
        cause!(Reason::NoVolumeSnapshotClass, "the driver has no VolumeSnapshotClass")
    } else if !facts.same_mode {
        cause!(Reason::IncompatibleVolumeModes, "the volume modes differ")
    } else if facts.grows && !facts.can_expand {
        cause!(
            Reason::NoVolumeExpansion,
            "the target is larger, and its class cannot expand volumes"
        )
    } else if facts.shrinks {
        cause!(Reason::SmallerTarget, "the target is smaller than the source")
    } else {
        return None;
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Strategy::*, *};
    use crate::testing::{object, patched};

    #[test]
    fn the_storage_clones_only_where_nothing_speaks_against_it() {
        let able = Facts {
            advised: Some(CsiClone),
            same_driver: true,
            same_mode: true,
            has_snapshot_class: true,
            ..Facts::default()
        };
        let with = |change: fn(&mut Facts)| {
            let mut facts = able.clone();
            change(&mut facts);
            facts
        };
        let snapshot = json!({"source": {"kind": "VolumeSnapshot"}});
        for (change, facts, expected) in [
            (json!({}), with(|_| {}), "csi-clone"),
            (json!({"strategy": null}), with(|_| {}), "copy"),
            (json!({}), with(|f| f.advised = Some(Snapshot)), "snapshot"),
            (json!({}), with(|f| f.advised = None), "copy NotAdvised"),
            (json!({}), with(|f| f.advised = Some(Copy)), "copy NotAdvised"),
            (json!({"strategy": "csi-clone"}), with(|f| f.advised = None), "csi-clone"),
            (json!({}), with(|f| f.same_driver = false), "copy IncompatibleProvisioners"),
            (json!({}), with(|f| f.same_mode = false), "copy IncompatibleVolumeModes"),
            (json!({}), with(|f| f.grows = true), "copy NoVolumeExpansion"),
            (json!({}), with(|f| (f.grows, f.can_expand) = (true, true)), "csi-clone"),
            (json!({}), with(|f| f.shrinks = true), "copy SmallerTarget"),
            (
                json!({}),
                with(|f| (f.advised, f.has_snapshot_class) = (Some(Snapshot), false)),
                "copy NoVolumeSnapshotClass",
            ),
            (json!({"verify": true}), with(|_| {}), "copy NeedsAgent"),
            (json!({"overwrite": true}), with(|_| {}), "copy NeedsAgent"),
            (json!({"skipFree": true}), with(|_| {}), "copy NeedsAgent"),
            (json!({"preallocate": true}), with(|_| {}), "copy NeedsAgent"),
            (snapshot.clone(), with(|f| f.advised = None), "snapshot"),
            (snapshot.clone(), with(|f| f.same_driver = false), "copy NoProvisionerMatch"),
            (patched(snapshot, json!({"strategy": "csi-clone"})), with(|_| {}), "refused"),
            (json!({"strategy": "snapshot"}), with(|f| f.has_snapshot_class = false), "refused"),
            (json!({"strategy": "csi-clone", "verify": true}), with(|_| {}), "refused"),
        ] {
            let auto =
                json!({"source": {"name": "a"}, "target": {"name": "b"}, "strategy": "auto"});
            let found = match choose(&object(patched(auto, change.clone())), &facts) {
                Ok((chosen, why)) => {
                    format!(
                        "{} {}",
                        chosen.as_str(),
                        why.map_or(String::new(), |why| why.reason.to_string())
                    )
                }
                Err(_) => "refused".to_owned(),
            };
            assert_eq!(found.trim(), expected, "{change} {facts:?}");
        }
    }

    #[test]
    fn an_annotation_overrules_what_is_known_of_a_driver() {
        for (driver, annotation, expected) in [
            ("rook-ceph.rbd.csi.ceph.com", None, Some(CsiClone)),
            ("notrbd.csi.ceph.com", None, None),
            ("rbd.csi.ceph.com", Some("copy"), Some(Copy)),
            ("rbd.csi.ceph.com", Some("fast"), None),
            ("pd.csi.storage.gke.io", None, None),
            ("other", Some("snapshot"), Some(Snapshot)),
        ] {
            let metadata =
                json!({"annotations": annotation.map(|name| json!({keys::CLASS_STRATEGY: name}))});
            assert_eq!(
                advised(&object(json!({"metadata": metadata, "provisioner": driver}))),
                expected
            );
        }
    }
}
