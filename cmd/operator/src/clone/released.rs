//! The decisions that rest on annotations which the released operator wrote on a PVC.

use super::{marks, plan};
use crate::{
    api::{clone::VolumeClone, clone_stage::Stage},
    cluster::pvcs::Pvc,
    meta::Meta,
    testing::released::recorded,
};

#[test]
fn an_unfinished_target_is_known_as_its_clones_own() {
    let clone: VolumeClone = recorded("copying clone");
    let incomplete: Pvc = recorded("incomplete target");
    assert_eq!(marks::writer(&incomplete), Some((clone.name(), clone.uid())));
    assert!(marks::is_disposable(&clone, &incomplete));
    assert!(!marks::is_disposable(&clone, &recorded("complete target")));
    assert!(!marks::is_disposable(&recorded("failed clone"), &incomplete));
}

/// Otherwise a clone that is created again after an upgrade would write over newer data.
#[test]
fn a_completed_target_remembers_the_clone_that_filled_it() {
    let clone: VolumeClone = recorded("succeeded clone");
    let complete: Pvc = recorded("complete target");
    assert_eq!(marks::has_earlier_result(&clone, &complete, Some("any")), Ok(true));
    assert_eq!(marks::has_earlier_result(&recorded("failed clone"), &complete, None), Ok(false));
}

#[test]
fn each_clone_has_the_stage_that_it_was_in() {
    let stage = |name| recorded::<VolumeClone>(name).stage();
    assert!(matches!(stage("waiting clone"), Stage::Queued { .. }));
    assert!(
        matches!(stage("copying clone"), Stage::Running { agents, .. } if agents.address.is_some())
    );
    assert!(
        stage("succeeded clone").attempt().is_none() && stage("failed clone").attempt().is_none()
    );
}

#[test]
fn a_grant_still_admits_only_the_namespaces_that_it_names() {
    let clone: VolumeClone = recorded("clone across namespaces");
    let source: Pvc = recorded("granted source");
    assert!(plan::grants(&source.metadata, clone.namespace()));
    assert!(!plan::grants(&source.metadata, "stranger"));
}
