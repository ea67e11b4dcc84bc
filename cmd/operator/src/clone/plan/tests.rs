//! What a clone may do, by its source and its target.

use serde_json::{Value, json};

use super::*;
use crate::{
    cluster::volumes::Volume,
    testing::{object, patched},
};

#[derive(Debug)]
struct Planned {
    shape: Shape,
    source_pod: PodOptions,
}

/// A 1Gi Block PVC cloned within its namespace, with these changes.
fn planned(changes: Value) -> Result<Planned> {
    let pvc = json!({
        "metadata": {"name": "golden", "uid": "s"},
        "spec": {"storageClassName": "fast", "volumeMode": "Block", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1G"}}},
        "status": {"phase": "Bound", "capacity": {"storage": "1Gi"}},
    });
    let clone = json!({
        "metadata": {"name": "web", "namespace": "prod", "uid": "c"},
        "spec": {"source": {"name": "golden"}, "target": {"name": "disk"}},
        "status": {"strategy": "copy"},
    });
    let has_target = changes.get("target").is_some();
    let all =
        patched(json!({"clone": clone, "source": pvc, "target": pvc, "granted": true}), changes);
    let source = object::<Option<Pvc>>(all["source"].clone()).filter(|_| all["granted"] == true);
    let world = World {
        source: source.as_ref().map(Source::of_pvc),
        target: has_target.then(|| Volume { pvc: object(all["target"].clone()), pv: None }),
        last_writer: object(all["rival"].clone()),
        ..World::default()
    };
    let Plan { shape, source_pod, .. } =
        check(&object(all["clone"].clone()), &world, &Settings::default())?;
    Ok(Planned { shape, source_pod })
}

#[test]
fn read_only_many_is_never_paired_with_read_write_once() {
    for (strategy, expected) in [("copy", "ReadWriteOnce"), ("csi-clone", "ReadOnlyMany")] {
        let changes = json!({"source": spec(json!({"accessModes": ["ReadOnlyMany"]})), "clone": {"status": {"strategy": strategy}}});
        assert_eq!(planned(changes).unwrap().shape.access_modes, [expected]);
    }
}

#[test]
fn a_source_that_has_yet_to_grow_is_cloned_at_its_request() {
    let growing = spec(json!({"resources": {"requests": {"storage": "3Gi"}}}));
    assert_eq!(planned(json!({"source": growing})).unwrap().shape.bytes, 3 << 30);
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
    let existing = |target: Value| json!({"target": {}, "clone": spec(json!({"overwrite": true, "target": target}))});
    let to_files = json!({"volumeMode": "Filesystem"});
    for (changes, expected) in [
        (json!({}), "ok"),
        (json!({"clone": spec(json!({"target": {"name": "golden"}}))}), "fail SourceIsTarget"),
        (json!({"source": annotated(cdi::CHECKPOINT, "2")}), "wait SourceIncomplete"),
        (existing(json!({"storageClassName": "fast", "size": "1Gi", "volumeMode": "Block"})), "ok"),
        (existing(json!({"storageClassName": "slow"})), "fail TargetMismatch"),
        (existing(json!({"size": "2Gi"})), "fail TargetMismatch"),
        (existing(json!({"size": "500Mi"})), "fail TargetMismatch"),
        (existing(json!({"volumeMode": "Filesystem"})), "fail TargetMismatch"),
        (existing(json!({"accessModes": ["ReadWriteMany"]})), "fail TargetMismatch"),
        (
            json!({"clone": spec(json!({"target": {"accessModes": ["ReadOnlyMany"]}}))}),
            "fail InvalidAccessModes",
        ),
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
        (
            json!({"target": {}, "clone": overwrite, "rival": {"metadata": {"name": "other"}, "spec": {"source": {"name": "a"}, "target": {"name": "b"}}}}),
            "fail TargetTaken",
        ),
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
        let found = match planned(changes.clone()) {
            Ok(_) => "ok".to_owned(),
            Err(Objection::Wait(cause)) => format!("wait {}", cause.reason),
            Err(Objection::Fail(cause)) => format!("fail {}", cause.reason),
        };
        assert_eq!(found, expected, "{changes}");
    }
}

#[test]
fn a_new_target_has_the_real_capacity_and_room_for_a_filesystem() {
    assert_eq!(planned(json!({})).unwrap().shape.bytes, 1 << 30);
    let plan = planned(json!({"clone": spec(json!({"target": {"volumeMode": "Filesystem"}}))}));
    assert_eq!(quantity(plan.unwrap().shape.bytes), "1150Mi");
}

#[test]
fn another_namespace_reveals_nothing_without_a_grant_and_ignores_the_authors_source_pod() {
    let foreign =
        spec(json!({"source": {"namespace": "images"}, "sourcePod": {"runAsRoot": true}}));
    let said = |source: Value, granted: bool| {
        planned(json!({"clone": foreign, "source": source, "granted": granted}))
            .unwrap_err()
            .to_string()
    };
    assert_eq!(said(json!(null), true), said(json!({}), false));
    assert_eq!(said(json!(null), false), said(annotated(keys::STATE, "incomplete"), false));
    let plan =
        planned(json!({"clone": foreign, "source": annotated(keys::SOURCE_POD, "runAsUser: 9")}))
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
