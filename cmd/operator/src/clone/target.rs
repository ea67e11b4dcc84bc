//! The target claim, and the marks that say who fills it and whether it is whole.

use kube::runtime::controller::Action;
use serde_json::{Value, json};

use super::{Run, plan};
use crate::{
    api::{clone::VolumeClone, clone_status::Phase, keys},
    cluster::{
        Calls, Meta,
        claims::{Claim, Shape},
        fingerprint, is_name,
    },
    error::{Result, cause},
};

/// So many completed clones are remembered, in case one of them is created again.
const REMEMBERED: usize = 64;

/// The name and UID of the clone that last began to write.
pub(super) fn writer(target: &Claim) -> Option<(&str, &str)> {
    target.annotation(keys::WRITER)?.split_once('/').filter(|(name, _)| is_name(name))
}

/// Some if a clone of this name and source has completed the target. The digest is known only
/// if no other has since.
pub(super) fn earlier_result(clone: &VolumeClone, target: &Claim) -> Option<Option<String>> {
    let place = filled_by(target).position(|earlier| earlier == identity(clone))?;
    let digest = target.annotation(keys::DIGEST).filter(|_| place == 0);
    (target.annotation(keys::STATE) == Some(keys::COMPLETE) && !target.is_deleted())
        .then(|| digest.map(String::from))
}

/// Whether deleting the clone may delete its target, as far as the claim itself tells.
pub(super) fn is_disposable(clone: &VolumeClone, target: &Claim) -> bool {
    target.annotation(keys::CREATED_BY) == Some(clone.id())
        && writer(target).is_some_and(|(_, uid)| uid == clone.id())
        && target.annotation(keys::STATE) == Some(keys::INCOMPLETE)
}

pub(crate) fn state_marks(state: &str) -> Value {
    json!({"labels": {keys::STATE: state}, "annotations": {keys::STATE: state}})
}

impl Run<'_> {
    /// Creates the target, or takes the one that exists. Either is marked before it is written.
    pub(super) async fn take_target(
        &mut self,
        found: Option<&Claim>,
        shape: &Shape,
        volume: Option<&str>,
    ) -> Result<Claim> {
        let (clone, claims) = (self.clone, self.context.api::<Claim>(self.clone.ns()));
        let mut metadata = state_marks(keys::INCOMPLETE);
        metadata["annotations"][keys::WRITER] = json!(format!("{}/{}", clone.called(), clone.id()));
        let target = match found {
            Some(target) if writer(target).is_some_and(|(_, uid)| uid == clone.id()) => {
                target.clone()
            }
            Some(target) => {
                metadata["annotations"][keys::DIGEST] = Value::Null;
                claims.amend(target, json!({"metadata": metadata})).await?
            }
            None => {
                metadata["name"] = json!(clone.spec.target.name);
                metadata["annotations"][keys::CREATED_BY] = json!(clone.id());
                for (key, value) in
                    clone.spec.target.labels.iter().flatten().filter(|(key, _)| *key != keys::STATE)
                {
                    metadata["labels"][key] = json!(value);
                }
                let mut spec = shape.spec();
                spec["volumeName"] = json!(volume);
                spec["volumeAttributesClassName"] =
                    json!(clone.spec.target.volume_attributes_class_name);
                // A claim that has appeared meanwhile is a conflict, and is judged at the next look.
                let claim = serde_json::from_value(json!({"metadata": metadata, "spec": spec}))?;
                claims.create(&Default::default(), &claim).await?
            }
        };
        self.status.record.target_uid = Some(target.id().to_owned());
        Ok(target)
    }

    pub(super) async fn complete_target(&mut self) -> Result<Action> {
        let claims = self.context.api::<Claim>(self.clone.ns());
        let target = claims.get_opt(&self.clone.spec.target.name).await?;
        plan::check_target(
            self.clone,
            target.as_ref(),
            self.status.record.target_uid.as_deref(),
            None,
        )?;
        if let Some(target) = target {
            let own = identity(self.clone);
            let others = filled_by(&target).filter(|earlier| *earlier != own);
            let all: Vec<&str> = std::iter::once(&*own).chain(others).take(REMEMBERED).collect();
            let mut metadata = state_marks(keys::COMPLETE);
            metadata["annotations"][keys::FILLED_BY] = json!(all.join(","));
            metadata["annotations"][keys::DIGEST] = json!(self.status.digest);
            claims.amend(&target, json!({"metadata": metadata})).await?;
        }
        Ok(self.finish(
            Phase::Succeeded,
            cause!("Complete", "the claim {} is filled", self.clone.spec.target.name),
        ))
    }
}

/// What stays the same when a tool creates a clone again.
fn identity(clone: &VolumeClone) -> String {
    let source = &clone.spec.source;
    fingerprint(&[
        clone.called(),
        &format!("{:?}", source.kind),
        clone.source_namespace(),
        &source.name,
    ])
}

/// The latest first.
fn filled_by(target: &Claim) -> impl Iterator<Item = &str> {
    target.annotation(keys::FILLED_BY).unwrap_or_default().split_terminator(',')
}
