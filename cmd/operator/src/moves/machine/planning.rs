//! Keeps the list of a move's PVCs current, and ends the move when none is left.

use super::{AT_ONCE, Machine};
use crate::{
    api::{
        keys,
        move_stage::MoveStage,
        reason::{Reason, cause},
        volume_move::MovePhase,
    },
    error::{Objection, fail},
    meta::Meta,
    moves::{
        guard, plan,
        step::{Effect, Step},
        survey::Survey,
    },
};

impl Machine<'_> {
    /// The guard lets a StatefulSet delete the PVCs of replicas that it has removed, and must then let it
    /// create them again. True if there were any.
    pub(super) fn let_go_of_deleted_pvcs(&mut self, survey: &Survey) -> bool {
        let is_gone = |name: &str| {
            survey.stateful_set.is_some() && survey.pvc(name).is_none_or(Meta::is_deleted)
        };
        let mut has_changed = false;
        for volume in &mut self.status.volumes {
            if volume.was_deleted.is_none() && is_gone(&volume.name) {
                volume.was_deleted = Some(true);
                has_changed = true;
            }
        }
        has_changed
    }

    /// An autoscaler may have added replicas, which got their PVCs from the old template.
    pub(super) fn look_for_more(mut self, survey: &Survey) -> Step {
        let request = self.request;
        let more = match plan::new_volumes(request, survey) {
            Ok(more) => more,
            Err(objection) => return self.object(objection),
        };
        self.effects.push(Effect::SetFinalizer(true));
        if !more.is_empty() {
            self.status.volumes.extend(more);
            return self.stay(AT_ONCE);
        }
        if self.status.template_updated.is_none() && plan::has_old_template(request, survey) {
            return self.begin_recreating(survey);
        }
        let cause = match (self.status.volumes.len(), self.status.template_updated) {
            (0, None) => cause!(
                Reason::AlreadyComplete,
                "nothing was moved, since every PVC has that storage already"
            ),
            (_, Some(false)) => cause!(
                Reason::Complete,
                "every PVC has its new volume, but the StatefulSet was created again by someone else, \
                 with the old claim template; change that where it comes from"
            ),
            _ => cause!(
                Reason::Complete,
                "the old PVs are retained, and every PVC has its new volume"
            ),
        };
        let skipped = plan::skipped_pvcs(request, survey).join(", ");
        let cause = match skipped.is_empty() {
            true => cause,
            false => cause!(
                cause.reason,
                "{}, except for those that have no PV or are being deleted: {skipped}",
                cause.message
            ),
        };
        self.finish(MovePhase::Succeeded, cause);
        self.enter(MoveStage::Cleaning)
    }

    pub(super) fn check_no_rival(&self) -> Result<(), Objection> {
        let Self { request, world, .. } = self;
        let of_others = |prefix| guard::of_other_moves(request, &world.namespace, prefix);
        for (pvc, key) in of_others(keys::GUARDED_PVCS).chain(of_others(keys::HELD_PVC_OF_MOVE)) {
            if request.has_volume(pvc) {
                fail!(
                    Reason::MoveConflict,
                    "another move has the PVC {pvc}; wait for it, or delete it. If `kubectl -n {0} get \
                     volumemoves` shows none, run `kubectl annotate namespace {0} {key}-`",
                    request.namespace()
                );
            }
        }
        Ok(())
    }
}
