//! Holds the types and the keys to the objects that the released operator wrote.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use pvclone_api::ErrorKind;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::object;
use crate::{
    api::{
        clone::VolumeClone,
        clone_status::Phase,
        devices::{BlockDevice, BlockDeviceClaim},
        finalizer::VolumeFinalizer,
        keys,
        sources::{VolumeCloneSource, VolumeImportSource},
    },
    cluster::{
        Role, name_for,
        pods::{self, AgentState},
        pvcs::{self, Pvc},
    },
    meta::Meta,
    metrics::Metrics,
};

/// The custom resources, by what they show.
fn resources() -> Map<String, Value> {
    serde_json::from_str(include_str!("../../tests/released/cc8dc65/resources.json")).unwrap()
}

/// The built-in objects that have pvclone's labels or annotations.
fn marked() -> Map<String, Value> {
    serde_json::from_str(include_str!("../../tests/released/cc8dc65/marked.json")).unwrap()
}

#[track_caller]
pub fn recorded<T: DeserializeOwned>(name: &str) -> T {
    object(resources().remove(name).or_else(|| marked().remove(name)).unwrap())
}

#[test]
fn each_resource_is_read_and_written_back_without_losing_a_field() {
    fn rewritten<T: Serialize + DeserializeOwned>(released: &Value) -> Value {
        json!(object::<T>(released.clone()))
    }
    let mut kinds = BTreeSet::new();
    for (name, released) in resources() {
        let kind = released["kind"].as_str().unwrap();
        let current = match kind {
            "VolumeClone" => rewritten::<VolumeClone>(&released),
            "VolumeCloneSource" => rewritten::<VolumeCloneSource>(&released),
            "VolumeImportSource" => rewritten::<VolumeImportSource>(&released),
            "VolumeFinalizer" => rewritten::<VolumeFinalizer>(&released),
            "BlockDevice" => rewritten::<BlockDevice>(&released),
            "BlockDeviceClaim" => rewritten::<BlockDeviceClaim>(&released),
            other => panic!("{other} is no released kind"),
        };
        assert_keeps(&released, &current, &name);
        kinds.insert(kind.to_owned());
    }
    assert_eq!(kinds.len(), 6);
}

/// Further fields are allowed.
fn assert_keeps(released: &Value, current: &Value, context: &str) {
    match (released, current) {
        (Value::Object(fields), Value::Object(_)) => {
            for (name, value) in fields {
                assert_keeps(value, &current[name], &format!("{context}.{name}"));
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).for_each(|(old, new)| assert_keeps(old, new, context));
        }
        _ => assert_eq!(released, current, "{context}"),
    }
}

#[test]
fn each_clone_is_in_its_phase_and_has_the_finalizer() {
    for (name, phase) in [
        ("waiting clone", Phase::Waiting),
        ("copying clone", Phase::Copying),
        ("succeeded clone", Phase::Succeeded),
        ("failed clone", Phase::Failed),
    ] {
        assert_eq!(recorded::<VolumeClone>(name).phase(), phase, "{name}");
    }
    assert!(recorded::<VolumeClone>("copying clone").has_finalizer(keys::CLEANUP_FINALIZER));
}

#[test]
fn each_key_still_finds_its_label_or_annotation() {
    let labels = [
        ("source pod", keys::OWNER_UID),
        ("source pod", keys::ROLE),
        ("source pod", keys::SOURCE_UID),
        ("incomplete target", keys::STATE),
        ("held", keys::HELD_BY),
        ("archiving clone", keys::LAST_STEP),
        ("archive", keys::ARCHIVE_OF),
    ];
    let annotations = [
        ("granted source", keys::GRANT),
        ("complete target", keys::STATE),
        ("complete target", keys::DIGEST),
        ("complete target", keys::WRITER),
        ("complete target", keys::CREATED_BY),
        ("complete target", keys::FILLED_BY),
        ("populating", keys::PHASE),
        ("populating", keys::PROGRESS),
        ("populating", keys::MESSAGE),
        ("populating", keys::STRATEGY),
        ("handed over volume", keys::FILLED_FOR),
        ("held", keys::USED),
        ("held", keys::LAST_POD),
        ("held", keys::IDLE_SINCE),
        ("lease", keys::PODS_SEEN),
    ];
    for (field, uses) in [("labels", &labels[..]), ("annotations", &annotations)] {
        for (name, key) in uses {
            assert!(recorded::<Value>(name)["metadata"][field][key].is_string(), "{name}: {key}");
        }
    }
    assert!(recorded::<Pvc>("held").has_finalizer(keys::LAST_STEP_FINALIZER));
    // No recorded object has these.
    assert_eq!(keys::SOURCE_POD, "pvclone.io/source-pod");
    assert_eq!(keys::CLASS_STRATEGY, "pvclone.io/clone-strategy");
    assert_eq!(keys::PAUSED, "pvclone.io/paused");
    assert_eq!(keys::NOTES, "pvclone.io/notes");
}

#[test]
fn a_pvc_that_the_release_was_filling_is_unfinished() {
    for name in ["incomplete target", "overwritten target", "populating", "archive"] {
        assert!(pvcs::is_unfinished(&recorded(name)), "{name}");
    }
    for name in ["complete target", "populated", "held"] {
        assert!(!pvcs::is_unfinished(&recorded(name)), "{name}");
    }
}

#[test]
fn the_pods_that_the_release_started_are_found_and_understood() {
    let clone: VolumeClone = recorded("failed clone");
    let pod: Pod = recorded("source pod");
    assert_eq!(name_for(&clone, Role::Source), pod.name());
    assert_eq!(pods::uses(&pod)[0].owner.as_deref(), Some(clone.uid()));

    let state = |name| pods::agent_state(Some(&recorded(name)));
    assert_eq!(state("source pod"), AgentState::Running);
    assert!(matches!(state("succeeded pod"), AgentState::Succeeded(_)));
    assert!(
        matches!(state("failed pod"), AgentState::Failed(it) if it.kind == ErrorKind::Interrupted)
    );
}

/// A counter is not on the page until it has counted, so the test of the binary cannot see these.
#[test]
fn the_counters_have_their_released_names_and_labels() {
    let metrics = Metrics::new().unwrap();
    let clone: VolumeClone = recorded("failed clone");
    metrics.count_end(&clone, clone.status.as_ref().unwrap(), clone.created());
    metrics.errors.with_label_values(&["Pod"]).inc();
    let page = metrics.page(&[recorded::<VolumeClone>("waiting clone").into()], 0).unwrap();
    for line in [
        "finished_clones_total{phase=\"Failed\"} 1",
        "errors_total{kind=\"Pod\"} 1",
        "failed_clones_total{reason=\"",
        "waiting_clones{reason=\"",
        "clone_duration_seconds_count{phase=\"Failed\"} 1",
    ] {
        assert!(page.contains(&format!("\npvclone_operator_{line}")), "{line} in {page}");
    }
}
