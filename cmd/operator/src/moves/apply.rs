//! Carries a move's step out, and decides nothing.

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::PostParams, runtime::controller::Action};
use serde_json::{Value, json};

use super::{
    machine,
    step::{Effect, Step},
    world::World,
};
use crate::{
    api::{
        keys,
        reason::{Cause, Reason, cause},
        volume_move::{MovePhase, VolumeMove},
    },
    cluster::{Calls, events::Notice, post_options},
    context::Context,
    error::{Error, Objection, Result},
    meta::Meta,
};

pub(super) async fn apply(
    context: &Context,
    request: &VolumeMove,
    world: &World,
    mut step: Step,
) -> Result<Action> {
    let mut current = request.clone();
    for effect in std::mem::take(&mut step.effects) {
        if let Err(error) = perform(context, &mut current, &effect).await {
            let refusal = error.into_objection()?.cause().clone();
            step = machine::after_refusal(request, world, refusal);
            break;
        }
    }
    let before = request.status.clone().unwrap_or_default();
    let status = &step.status;
    if *status != before
        && (!current.is_deleted() || current.has_finalizer(keys::CLEANUP_FINALIZER))
    {
        context.api(request.namespace()).set_status(&current, status).await?;
        if let Some((reason, message)) = status.reason.zip(status.message.as_deref())
            && status.reason != before.reason
        {
            let is_warning = status.phase == MovePhase::Failed
                || (status.phase == MovePhase::Waiting && !reason.is_routine());
            let notice = Notice::new(request, &reason.to_string(), message);
            context.events.publish(notice.warning_if(is_warning)).await;
        }
    }
    context.pod_watch.acknowledge(request.uid(), &world.sightings.all);
    Ok(step.requeue.map_or_else(Action::await_change, Action::requeue))
}

async fn perform(context: &Context, request: &mut VolumeMove, effect: &Effect) -> Result<()> {
    match effect {
        Effect::Write(write) => write.apply(&context.client).await?,
        Effect::Rehearse(write) => match write.apply(&context.client).await {
            Err(error) if error.refusal().is_some_and(|refusal| refusal.is_quota()) => {}
            outcome => outcome?,
        },
        Effect::Evict { pod, uid, is_dry_run } => {
            let pods =
                Api::<Pod>::namespaced(context.client_without_retries.clone(), request.namespace());
            let eviction = json!({
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"name": pod},
                "deleteOptions": {"preconditions": {"uid": uid}},
            });
            let options = PostParams { dry_run: *is_dry_run, ..post_options() };
            let outcome =
                pods.create_subresource::<_, Value>("eviction", pod, &options, &eviction).await;
            match outcome.map_err(Error::from) {
                Err(error) if error.code() == Some(404) => {}
                // A pod under several budgets is refused with the code of a server's error.
                Err(error)
                    if error
                        .to_string()
                        .to_lowercase()
                        .replace(' ', "")
                        .contains("disruptionbudget") =>
                {
                    return Err(Objection::Wait(over_budget(request, pod, &error)).into());
                }
                outcome => drop(outcome?),
            }
        }
        Effect::SetFinalizer(present) => {
            let moves = context.api(request.namespace());
            *request = moves.set_finalizer(request, keys::CLEANUP_FINALIZER, *present).await?;
            // The answer to the last patch of a deleted object may still show the finalizer.
            if !present {
                request.metadata.finalizers = None;
            }
        }
        Effect::AwaitPods(revision) => context.pod_watch.hurry_to(*revision),
    }
    Ok(())
}

fn over_budget(request: &VolumeMove, pod: &str, error: &Error) -> Cause {
    cause!(
        Reason::DisruptionBudget,
        "the pod {pod} cannot be evicted: {error} Relax the budget that `kubectl -n {} get pdb` \
         shows, or scale the workload down yourself",
        request.namespace()
    )
}
