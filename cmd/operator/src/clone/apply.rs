//! Carries a step out, and decides nothing.

use std::time::Duration;

use kube::runtime::controller::Action;
use pvclone_api::Authority;

use super::{
    machine, marks,
    step::{Effect, Step},
    world::World,
};
use crate::{
    api::{
        clone::VolumeClone,
        clone_status::{CloneStatus, Phase},
        keys,
    },
    cluster::{Calls, Role, agent::identity_secret, events::Notice, metadata_for, write::Write},
    context::Context,
    error::{Result, other},
    meta::Meta,
    queue::{Request, Slot},
};

pub(super) async fn apply(
    context: &Context,
    clone: &VolumeClone,
    world: &World,
    step: Step,
) -> Result<Action> {
    let outcome = carry_out(context, clone, world, step).await;
    // A namespace whose policies refuse the operator's writes would keep its slots for ever.
    if outcome.is_err() && world.slot == Slot::Reclaimed {
        context.queue.lock().apply(clone.uid(), Request::Leave);
    }
    outcome
}

async fn carry_out(
    context: &Context,
    clone: &VolumeClone,
    world: &World,
    mut step: Step,
) -> Result<Action> {
    let mut current = clone.clone();
    for effect in std::mem::take(&mut step.effects) {
        if let Err(error) = perform(context, &mut current, &effect).await {
            let Some(refusal) = error.refusal() else { return Err(error) };
            // The status may not repeat the words of another namespace.
            tracing::info!(namespace = clone.namespace(), name = clone.name(), "refused: {error}");
            step = machine::after_refusal(clone, world, &context.settings, &effect, &refusal);
            break;
        }
    }
    let before = clone.status.clone().unwrap_or_default();
    if step.status != before
        && (!current.is_deleted() || current.has_finalizer(keys::CLEANUP_FINALIZER))
    {
        let saved = context.api(clone.namespace()).set_status(&current, &step.status).await?;
        if saved.status.is_none_or(|status| status.stage.is_none()) {
            return Err(other("the CRD is too old; run `kubectl apply -f deploy/chart/crds`"));
        }
        report(context, clone, world, &before, &step.status).await;
    }
    context.pod_watch.acknowledge(clone.uid(), &world.sightings.all);
    let mut queue = context.queue.lock();
    queue.apply(clone.uid(), step.queue);
    let has_moved =
        !step.status.phase.is_final() && queue.slot(clone.uid(), world.now).is_news(world.slot);
    let requeue = if has_moved { Some(Duration::ZERO) } else { step.requeue };
    Ok(requeue.map_or_else(Action::await_change, Action::requeue))
}

async fn perform(context: &Context, clone: &mut VolumeClone, effect: &Effect) -> Result<()> {
    match effect {
        Effect::Write(write) => write.apply(&context.client).await?,
        Effect::IssueCertificates { address } => {
            issue_certificates(context, clone, address).await?
        }
        Effect::SetFinalizer(present) => {
            let clones = context.api(clone.namespace());
            *clone = clones.set_finalizer(clone, keys::CLEANUP_FINALIZER, *present).await?;
            // The answer to the last patch of a deleted object may still show the finalizer.
            if !present {
                clone.metadata.finalizers = None;
            }
        }
        Effect::AwaitPods(revision) => context.pod_watch.hurry_to(*revision),
        Effect::Publish(notice) => context.events.publish(notice.clone()).await,
    }
    Ok(())
}

/// Open connections are not affected.
async fn issue_certificates(context: &Context, clone: &VolumeClone, address: &str) -> Result<()> {
    let authority = Authority::new(*context.settings.certificate_lifetime).map_err(other)?;
    for (role, namespace, hosts) in [
        (Role::Target, clone.namespace(), vec![address.to_owned()]),
        (Role::Source, clone.source_namespace(), Vec::new()),
    ] {
        let secret =
            identity_secret(metadata_for(clone, role, namespace), &authority, role, hosts)?;
        // Replacing it this way spares the operator any right to read Secrets.
        Write::delete(&secret).apply(&context.client).await?;
        Write::create(&secret).apply(&context.client).await?;
    }
    Ok(())
}

async fn report(
    context: &Context,
    clone: &VolumeClone,
    world: &World,
    before: &CloneStatus,
    status: &CloneStatus,
) {
    let has_ended = status.phase.is_final() && !before.phase.is_final();
    if has_ended {
        context.metrics.count_end(clone, status, world.now);
    }
    let Some((reason, message)) = status.reason.zip(status.message.as_deref()) else { return };
    if status.reason != before.reason || status.retries != before.retries {
        let notice = Notice::new(clone, &reason.to_string(), message);
        context.events.publish(notice.warning_if(status.phase.is_warning(reason))).await;
    }
    let target = world.target.as_ref().filter(|it| marks::is_written_by(clone, &it.pvc));
    if let Some(target) = target.filter(|_| has_ended && status.phase == Phase::Failed) {
        let notice = Notice::new(&target.pvc, &reason.to_string(), message);
        context.events.publish(notice.related_to(clone).warning_if(true)).await;
    }
}
