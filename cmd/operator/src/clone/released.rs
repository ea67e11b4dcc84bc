//! The decisions that rest on annotations which the released operator wrote on a PVC.

use super::{plan, target};
use crate::{
    api::{clone::VolumeClone, released::recorded},
    cluster::{Meta, claims::Claim},
};

#[test]
fn an_unfinished_target_is_known_as_its_clones_own() {
    let clone: VolumeClone = recorded("copying clone");
    let incomplete: Claim = recorded("incomplete target");
    assert_eq!(target::writer(&incomplete), Some((clone.called(), clone.id())));
    assert!(target::is_disposable(&clone, &incomplete));
    assert!(!target::is_disposable(&clone, &recorded("complete target")));
    assert!(!target::is_disposable(&recorded("failed clone"), &incomplete));
}

/// Otherwise a clone that is created again after an upgrade would write over newer data.
#[test]
fn a_completed_target_remembers_the_clone_that_filled_it() {
    let clone: VolumeClone = recorded("succeeded clone");
    let complete: Claim = recorded("complete target");
    let digest = clone.status.as_ref().unwrap().digest.clone().unwrap();
    assert_eq!(target::earlier_result(&clone, &complete), Some(Some(digest)));
    assert_eq!(target::earlier_result(&recorded("failed clone"), &complete), None);
}

#[test]
fn a_grant_still_admits_only_the_namespaces_that_it_names() {
    let clone: VolumeClone = recorded("clone across namespaces");
    let source: Claim = recorded("granted source");
    assert!(plan::grants(&source.metadata, clone.ns()));
    assert!(!plan::grants(&source.metadata, "stranger"));
}
