//! Decides whether a clone may go ahead, and what its target looks like.

use kube::api::ObjectMeta;

use crate::{
    api::{
        clone::{VolumeClone, VolumeMode},
        keys::{self, cdi},
        options::PodOptions,
        sources::ImportSourceSpec,
    },
    cluster::{
        Meta,
        claims::{self, Claim, Shape, quantity},
    },
    error::{Cause, Error, Result, fail, wait},
    settings::Settings,
};

const MIB: u64 = 1 << 20;
/// The journal and tables of a small ext4 or XFS outgrow any usual percentage.
const FIXED_OVERHEAD_BYTES: u64 = 64 * MIB;

pub(super) struct World {
    pub(super) source: Option<Found>,
    pub(super) granted: bool,
    pub(super) target: Option<Claim>,
    /// Another unfinished clone that has the target.
    pub(super) rival: Option<String>,
}

/// A source of any kind.
#[derive(Debug)]
pub(super) struct Found {
    pub(super) uid: String,
    pub(super) metadata: ObjectMeta,
    pub(super) shape: Shape,
    /// Below its capacity where the storage has rounded up.
    pub(super) requested_bytes: u64,
    pub(super) volume: Option<String>,
    pub(super) import: Option<ImportSourceSpec>,
    pub(super) not_ready: Option<Cause>,
}

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) source: Found,
    pub(super) target: Option<Claim>,
    /// Of the target as it is, or is to be.
    pub(super) shape: Shape,
    pub(super) source_pod: PodOptions,
    pub(super) target_pod: PodOptions,
}

impl Found {
    pub(super) fn new(metadata: ObjectMeta) -> Self {
        let uid = metadata.uid.clone().unwrap_or_default();
        Self {
            uid,
            metadata,
            shape: Shape::default(),
            requested_bytes: u64::MAX,
            volume: None,
            import: None,
            not_ready: None,
        }
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }
}

impl Plan {
    pub(super) fn import_generation(&self) -> Option<i64> {
        self.source.import.as_ref().and(self.source.metadata.generation)
    }
}

pub(super) fn check(clone: &VolumeClone, world: World, settings: &Settings) -> Result<Plan> {
    let (spec, record) = (&clone.spec, clone.status.clone().unwrap_or_default().record);
    if clone.reads_claim(clone.ns(), &spec.target.name) {
        fail!(
            "SourceIsTarget",
            "the source and the target are the same claim; name another target"
        );
    }
    if clone.is_import() && clone.crosses_namespaces() {
        fail!(
            "InvalidSource",
            "a VolumeImportSource serves only its own namespace; create one in this one"
        );
    }
    // A source that is being deleted stays for the pod that has it, but takes no new one.
    let is_usable =
        |source: &Found| source.metadata.deletion_timestamp.is_none() || record.pass.is_some();
    let Some(mut source) = world.source.filter(|source| world.granted && is_usable(source)) else {
        return Err(unavailable(clone));
    };
    if record.source_uid.as_ref().is_some_and(|uid| *uid != source.uid) {
        fail!(
            "SourceReplaced",
            "the source was deleted and made anew; create another VolumeClone to copy the new one"
        );
    }
    check_target(clone, world.target.as_ref(), record.target_uid.as_deref(), world.rival)?;
    if let Some(cause) = source.not_ready.take() {
        return Err(Error::Wait(cause));
    }
    let shape = match &world.target {
        Some(target) => Shape::of(target),
        None => new_shape(clone, &source, settings)?,
    };
    check_fit(&source, &shape, world.target.as_ref())?;
    let annotated = match source.annotation(keys::SOURCE_POD).map(PodOptions::parse).transpose() {
        Ok(options) => options,
        Err(_) if clone.crosses_namespaces() => wait!(
            "BadAnnotation",
            "the source's annotation {} is malformed; ask its owner to correct it",
            keys::SOURCE_POD
        ),
        Err(why) => wait!(
            "BadAnnotation",
            "the source's annotation {} is malformed: {why}",
            keys::SOURCE_POD
        ),
    };
    let authored = spec.copy.source_pod.as_ref().filter(|_| !clone.crosses_namespaces());
    Ok(Plan {
        source_pod: settings.pod_defaults.under(annotated.as_ref()).under(authored),
        target_pod: settings.pod_defaults.under(spec.fill.target_pod.as_ref()),
        source,
        target: world.target,
        shape,
    })
}

pub(super) fn grants(object: &ObjectMeta, namespace: &str) -> bool {
    let list = object.annotations.as_ref().and_then(|annotations| annotations.get(keys::GRANT));
    let separates = |character: char| character == ',' || character.is_whitespace();
    list.is_some_and(|list| list.split(separates).any(|name| name == "*" || name == namespace))
}

/// The size of a filesystem that can hold a disk.
pub(super) fn with_overhead(bytes: u64, settings: &Settings) -> u64 {
    let share = (bytes / 100).saturating_mul(settings.filesystem_overhead_percent.into());
    bytes
        .saturating_add(share)
        .saturating_add(FIXED_OVERHEAD_BYTES)
        .div_ceil(MIB)
        .saturating_mul(MIB)
}

/// Says the same of a missing source and of one that is not granted.
fn unavailable(clone: &VolumeClone) -> Error {
    let (source, own) = (&clone.spec.source, clone.ns());
    let name = format!("the {:?} {}/{}", source.kind, clone.source_namespace(), source.name);
    Error::Wait(Cause::new(
        "SourceUnavailable",
        &match clone.crosses_namespaces() {
            true => format!(
                "{name} does not exist, or is not granted to {own}; it or its namespace needs the annotation {}={own}",
                keys::GRANT
            ),
            false => format!(
                "{name} does not exist, or is being deleted; create it, or correct the name"
            ),
        },
    ))
}

pub(super) fn check_target(
    clone: &VolumeClone,
    target: Option<&Claim>,
    uid: Option<&str>,
    rival: Option<String>,
) -> Result<()> {
    let name = &clone.spec.target.name;
    if uid.is_some_and(|uid| target.is_none_or(|target| target.id() != uid || target.is_deleted()))
    {
        fail!(
            "TargetLost",
            "the target {name} was deleted during the clone; create another VolumeClone"
        );
    }
    if let Some(rival) = rival {
        fail!(
            "TargetTaken",
            "the VolumeClone {rival} is filling {name}; name another target, or try again when it has ended"
        );
    }
    match target {
        Some(target) if target.is_deleted() => {
            wait!("TargetTerminating", "an earlier claim {name} is still being deleted")
        }
        Some(target)
            if !clone.spec.overwrite && target.annotation(keys::CREATED_BY) != Some(clone.id()) =>
        {
            fail!(
                "TargetExists",
                "the claim {name} exists; name another target, or set overwrite to replace what it holds"
            )
        }
        _ => Ok(()),
    }
}

fn new_shape(clone: &VolumeClone, found: &Found, settings: &Settings) -> Result<Shape> {
    let (target, source) = (&clone.spec.target, &found.shape);
    let mode = target.volume_mode.unwrap_or(source.mode);
    let bytes = match (&target.size, source.mode, mode) {
        (Some(size), ..) => match claims::bytes(size).unwrap_or(0) {
            // The storage has rounded the source's request up, and will round this one too.
            size if size >= found.requested_bytes
                && source.bytes.saturating_sub(size) < 1024 * MIB =>
            {
                size.max(source.bytes)
            }
            size => size,
        },
        (None, VolumeMode::Block, VolumeMode::Filesystem) => with_overhead(source.bytes, settings),
        (None, ..) => source.bytes,
    };
    if bytes == 0 || i64::try_from(bytes).is_err() {
        fail!(
            "InvalidSize",
            "the target needs a size from one byte to 8Ei; set target.size to one such as 10Gi"
        );
    }
    // A pod cannot write to a claim that is only ReadOnlyMany.
    let mut access_modes = target.access_modes.clone().unwrap_or(source.access_modes.clone());
    if access_modes == ["ReadOnlyMany"] {
        access_modes.push("ReadWriteOnce".to_owned());
    }
    Ok(Shape {
        class: target.storage_class_name.clone().or(source.class.clone()),
        mode,
        access_modes,
        bytes,
    })
}

fn check_fit(source: &Found, shape: &Shape, target: Option<&Claim>) -> Result<()> {
    if source.shape.mode == VolumeMode::Block && shape.bytes < source.shape.bytes {
        let (has, needs) = (quantity(shape.bytes), quantity(source.shape.bytes));
        fail!("TargetTooSmall", "the target has {has} and the source {needs}; use a larger target");
    }
    if source.import.is_some() {
        return Ok(());
    }
    let is_archive = source.annotation(cdi::CONTENT_TYPE) == Some("archive");
    if target
        .and_then(|target| target.annotation(cdi::CONTENT_TYPE))
        .is_some_and(|kind| (kind == "archive") != is_archive)
    {
        fail!(
            "IncompatibleContent",
            "the source and the target differ in {}; make them equal",
            cdi::CONTENT_TYPE
        );
    }
    if is_archive && shape.mode != source.shape.mode {
        fail!(
            "IncompatibleContent",
            "the source holds an archive's files and not a disk; use a Filesystem target"
        );
    }
    Ok(())
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{object, patched};

    /// A 1Gi Block claim cloned within its namespace, with these changes.
    pub(in crate::clone) fn planned(changes: Value) -> (VolumeClone, Result<Plan>) {
        let claim = json!({
            "metadata": {"name": "golden", "uid": "s"},
            "spec": {"storageClassName": "fast", "volumeMode": "Block", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1G"}}},
            "status": {"phase": "Bound", "capacity": {"storage": "1Gi"}},
        });
        let clone = json!({
            "metadata": {"name": "web", "namespace": "prod", "uid": "c"},
            "spec": {"source": {"name": "golden"}, "target": {"name": "disk"}},
        });
        let has_target = changes.get("target").is_some();
        let all = patched(
            json!({"clone": clone, "source": claim, "target": claim, "granted": true}),
            changes,
        );
        let world = World {
            source: object::<Option<Claim>>(all["source"].clone()).as_ref().map(Found::claim),
            granted: all["granted"] == true,
            target: has_target.then(|| object(all["target"].clone())),
            rival: object(all["rival"].clone()),
        };
        let clone = object(all["clone"].clone());
        let plan = check(&clone, world, &Settings::default());
        (clone, plan)
    }

    fn spec(fields: Value) -> Value {
        json!({"spec": fields})
    }

    fn annotated(key: &str, value: &str) -> Value {
        json!({"metadata": {"annotations": {key: value}}})
    }

    #[test]
    fn each_objection_waits_or_fails_with_its_reason() {
        let overwrite = spec(json!({"overwrite": true}));
        let to_files = json!({"volumeMode": "Filesystem"});
        for (changes, expected) in [
            (json!({}), "ok"),
            (json!({"clone": spec(json!({"target": {"name": "golden"}}))}), "fail SourceIsTarget"),
            (json!({"source": null}), "wait SourceUnavailable"),
            (json!({"source": {"status": {"phase": "Pending"}}}), "wait SourceNotBound"),
            (json!({"source": annotated(keys::STATE, "incomplete")}), "wait SourceIncomplete"),
            (json!({"source": annotated(keys::PHASE, "Failed")}), "wait SourceIncomplete"),
            (json!({"source": annotated(cdi::CLONE_REQUEST, "a/b")}), "wait SourceIncomplete"),
            (json!({"source": annotated(cdi::ENDPOINT, "http://a")}), "wait SourceIncomplete"),
            (json!({"source": annotated(keys::SOURCE_POD, "[")}), "wait BadAnnotation"),
            (json!({"clone": {"status": {"record": {"sourceUid": "old"}}}}), "fail SourceReplaced"),
            (json!({"clone": {"status": {"record": {"targetUid": "old"}}}}), "fail TargetLost"),
            (json!({"target": {}}), "fail TargetExists"),
            (json!({"target": annotated(keys::CREATED_BY, "c")}), "ok"),
            (json!({"target": {}, "clone": overwrite}), "ok"),
            (json!({"target": {}, "clone": overwrite, "rival": "other"}), "fail TargetTaken"),
            (
                json!({"target": annotated(cdi::CONTENT_TYPE, "archive"), "clone": overwrite}),
                "fail IncompatibleContent",
            ),
            (
                json!({"source": annotated(cdi::CONTENT_TYPE, "archive"), "clone": spec(json!({"target": to_files}))}),
                "fail IncompatibleContent",
            ),
            (json!({"clone": spec(json!({"target": {"size": "999M"}}))}), "fail TargetTooSmall"),
            (json!({"clone": spec(json!({"target": {"size": "1G"}}))}), "ok"),
            (
                json!({"clone": spec(json!({"target": {"size": "1Mi"}})), "source": spec(to_files)}),
                "ok",
            ),
            (json!({"clone": spec(json!({"target": {"size": -1}}))}), "fail InvalidSize"),
            (json!({"clone": spec(json!({"target": {"size": "99E"}}))}), "fail InvalidSize"),
        ] {
            let found = match planned(changes.clone()).1 {
                Ok(_) => "ok".to_owned(),
                Err(Error::Wait(cause)) => format!("wait {}", cause.reason),
                Err(Error::Fail(cause)) => format!("fail {}", cause.reason),
                Err(error) => panic!("{error}"),
            };
            assert_eq!(found, expected, "{changes}");
        }
    }

    #[test]
    fn a_new_target_has_the_real_capacity_and_room_for_a_filesystem() {
        let plan = planned(json!({})).1.unwrap();
        assert_eq!((&plan.shape, plan.shape.bytes), (&plan.source.shape, 1 << 30));
        let plan =
            planned(json!({"clone": spec(json!({"target": {"volumeMode": "Filesystem"}}))})).1;
        assert_eq!(quantity(plan.unwrap().shape.bytes), "1150Mi");
    }

    #[test]
    fn another_namespace_reveals_nothing_without_a_grant_and_ignores_the_authors_source_pod() {
        let foreign =
            spec(json!({"source": {"namespace": "images"}, "sourcePod": {"runAsRoot": true}}));
        let said = |source: Value, granted: bool| {
            planned(json!({"clone": foreign, "source": source, "granted": granted}))
                .1
                .unwrap_err()
                .to_string()
        };
        assert_eq!(said(json!(null), true), said(json!({}), false));
        assert_eq!(said(json!(null), false), said(annotated(keys::STATE, "incomplete"), false));
        let plan = planned(
            json!({"clone": foreign, "source": annotated(keys::SOURCE_POD, "runAsUser: 9")}),
        )
        .1
        .unwrap();
        assert_eq!((plan.source_pod.run_as_user, plan.source_pod.run_as_root), (Some(9), None));
    }

    #[test]
    fn a_grant_names_whole_namespaces() {
        for (list, granted) in [
            ("prod", true),
            ("a, prod", true),
            ("a\nprod\n", true),
            ("*", true),
            ("", false),
            ("prod2", false),
            ("pro*", false),
        ] {
            assert_eq!(
                grants(&object(annotated(keys::GRANT, list)["metadata"].take()), "prod"),
                granted,
                "{list}"
            );
        }
    }
}
