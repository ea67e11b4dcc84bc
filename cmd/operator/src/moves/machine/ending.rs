//! Gives a StatefulSet its new claim templates, and removes what the move has made.

use k8s_openapi::api::apps::v1::StatefulSet;
use serde_json::json;

use super::{AT_ONCE, Machine, SOON};
use crate::{
    api::{
        keys,
        move_stage::MoveStage,
        reason::{Reason, cause},
        volume_move::MovePhase,
    },
    cluster::write::Write,
    error::Objection,
    meta::Meta,
    moves::{
        manifests, plan,
        step::{Effect, Step},
        survey::{Survey, is_rolling_out},
    },
};

impl Machine<'_> {
    pub(super) fn begin_recreating(mut self, survey: &Survey) -> Step {
        let request = self.request;
        let Some(set) = &survey.stateful_set else { return self.stay(SOON) };
        let (namespace, name) = (set.namespace(), set.name());
        // A new StatefulSet would not know which replicas are meant to stay on the old revision.
        if is_rolling_out(set) || set.is_deleted() {
            return self.object(Objection::Wait(cause!(
                Reason::WorkloadNotReady,
                "the claim template is changed once the StatefulSet has rolled out; see `kubectl -n {namespace} rollout status statefulset/{name}`"
            )));
        }
        if let Some(finalizer) = set.finalizers().first() {
            return self.object(Objection::Wait(cause!(
                Reason::OtherFinalizer,
                "the StatefulSet has the finalizer {finalizer}, so its claim template cannot be changed; \
                 change that through its owner, or run `kubectl -n {namespace} delete volumemove {}` to leave it",
                request.name()
            )));
        }
        self.effects
            .push(Effect::Rehearse(Write::dry_run(&manifests::stateful_set(self.request, set))));
        let cause = cause!(
            Reason::UpdatingTemplate,
            "replacing the StatefulSet {name}, while its pods run on"
        );
        self.show(MovePhase::Copying, cause);
        self.enter(MoveStage::Recreating { old: Box::new(manifests::recorded_stateful_set(set)) })
    }

    pub(super) fn recreating(mut self, old: &StatefulSet) -> Step {
        let Some(survey) = &self.world.survey else { return self.stay(AT_ONCE) };
        if let Some(set) = survey.stateful_set.as_ref().filter(|set| set.uid() == old.uid()) {
            if set.is_deleted() {
                return self.stay(AT_ONCE);
            }
            if self.is_over() || manifests::recorded_stateful_set(set) != *old {
                return self.enter(MoveStage::Copying);
            }
            self.write([Write::orphan(set)]);
            return self.stay(AT_ONCE);
        }
        // The garbage collector may not have known of a new PVC when it orphaned the others, and would
        // now delete it. The guard keeps it from that until the reference has gone.
        for pvc in &survey.pvcs {
            let owners = pvc.metadata.owner_references.clone().unwrap_or_default();
            let others: Vec<_> = owners.iter().filter(|owner| owner.uid != old.uid()).collect();
            if others.len() < owners.len() {
                self.write([Write::patch(pvc, json!({"metadata": {"ownerReferences": others}}))]);
            }
        }
        if survey.stateful_set.is_none() {
            self.write([Write::create(&manifests::stateful_set(self.request, old))]);
            return self.stay(AT_ONCE);
        }
        self.status.template_updated = Some(!plan::has_old_template(self.request, survey));
        self.enter(MoveStage::Copying)
    }

    pub(super) fn cleaning(mut self) -> Step {
        let world = self.world;
        if !world.clones.is_empty() {
            self.write(world.clones.iter().filter(|clone| !clone.is_deleted()).map(Write::delete));
            return self.stay(SOON);
        }
        self.write(world.temporaries.iter().flat_map(|temporary| temporary.delete()));
        self.enter(MoveStage::Finished)
    }

    pub(super) fn finished(mut self) -> Step {
        if self.request.has_finalizer(keys::CLEANUP_FINALIZER) {
            self.effects.push(Effect::SetFinalizer(false));
        }
        self.finish_step(None)
    }
}
