//! The step that replaces one whose effect a quota or a policy has refused.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;

use super::{Machine, SOON, tearing_down::TO_TERMINATE};
use crate::{
    api::{clone::VolumeClone, clone_stage::Stage, clone_status::Phase, reason::cause},
    clone::{
        step::{Effect, Step},
        users::not_admitted,
        world::World,
    },
    error::{Refusal, RefusalKind},
    meta::{Meta, since},
    queue::Request,
    settings::Settings,
};

/// For a quota that asks for a limit. It is halved until it fits.
const FIRST_CPU_MILLIS: i32 = 1000;
const LEAST_CPU_MILLIS: i32 = 250;

/// It has no effects.
pub(in crate::clone) fn after_refusal(
    clone: &VolumeClone,
    world: &World,
    settings: &Settings,
    effect: &Effect,
    refusal: &Refusal,
) -> Step {
    let mut machine = Machine::new(clone, world, settings);
    let (namespace, creates_pod) = match effect {
        Effect::Write(write) => (write.namespace.as_str(), write.creates::<Pod>()),
        Effect::IssueCertificates { .. } => (clone.source_namespace(), false),
        _ => (clone.namespace(), false),
    };
    let is_foreign = clone.crosses_namespaces() && namespace == clone.source_namespace();
    let record = &mut machine.status.record;
    match (refusal.kind, record.cpu_limit_millis, &record.users) {
        _ if !creates_pod => {}
        (RefusalKind::NeedsCpuLimit, None, _) => {
            record.cpu_limit_millis = Some(FIRST_CPU_MILLIS);
            return machine.stay(SOON);
        }
        (RefusalKind::CpuLimitQuota, Some(millis), _) if millis > LEAST_CPU_MILLIS => {
            record.cpu_limit_millis = Some(millis / 2);
            return machine.end_attempt(Duration::ZERO);
        }
        (.., Some(chosen)) if !refusal.is_quota() => {
            let cause = not_admitted(chosen, namespace, refusal, is_foreign);
            return machine.fail(cause);
        }
        _ => {}
    }
    let cause = match refusal.cause() {
        cause if is_foreign => {
            cause!(
                cause.reason,
                "the source's namespace refused what the clone needs there; the operator's log says why"
            )
        }
        cause => cause,
    };
    if !machine.status.phase.is_final() {
        machine.status.show(Phase::Waiting, cause);
    }
    let pause = machine.poll_interval();
    match machine.stage.clone() {
        // One pod would hold quota that the other needs.
        Stage::Launching { attempt, .. }
            if clone.is_import() || clone.reads_source_pvc(&attempt) =>
        {
            machine.end_attempt(pause)
        }
        // Drivers limit how often a snapshot may be taken, so what the storage has made is kept.
        Stage::Preparing { attempt } | Stage::Launching { attempt, .. } => {
            machine.await_start(&attempt)
        }
        // The copy would hold another namespace's quota for as long as the author likes.
        Stage::Rebinding { .. } if clone.crosses_namespaces() && world.target.is_none() => {
            machine.end_attempt(pause)
        }
        // The copy is made, so it needs its slot no longer.
        Stage::Rebinding { .. } | Stage::Marking => {
            machine.queue = Request::Leave;
            machine.stay(pause)
        }
        Stage::TearingDown { since: began, .. } if since(began, world.now) > TO_TERMINATE => {
            machine.queue = Request::Leave;
            machine.stay(pause)
        }
        _ => machine.stay(pause),
    }
}
