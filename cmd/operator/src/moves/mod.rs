//! The `VolumeMove` controller. Clones make the copies, and it switches the PVCs over to them.
//!
//! Like a clone's reconcile, a move's has three parts: `observe`, the pure `machine::next`, and `apply`.

mod apply;
mod guard;
mod machine;
mod manifests;
mod observe;
pub mod plan;
#[cfg(test)]
mod simulation;
mod step;
pub mod survey;
mod world;

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::{
    api::ListParams,
    runtime::{controller::Action, reflector::ObjectRef},
};

use crate::{
    api::{move_stage::MoveStage, volume_move::VolumeMove},
    cluster::pods::{self, Use},
    context::Context,
    error::{Error, Result, other},
    meta::Meta,
    pod_watch::{Change, Subject},
};

pub(crate) async fn reconcile(cached: Arc<VolumeMove>, context: Arc<Context>) -> Result<Action> {
    let found = context.api::<VolumeMove>(cached.namespace()).get_opt(cached.name()).await?;
    let Some(request) = found.filter(|found| found.uid() == cached.uid()) else {
        return Ok(Action::await_change());
    };
    let world = observe::world(&context, &request, Timestamp::now()).await?;
    let step = machine::next(&request, &world);
    apply::apply(&context, &request, &world, step).await
}

/// Helm does not upgrade CRDs, and a watch that cannot start would hold every clone up.
pub(crate) async fn check_definition(context: &Context) -> Result<()> {
    let first = ListParams::default().limit(1);
    match context.all::<VolumeMove>().list_metadata(&first).await.map_err(Error::from) {
        Err(error) if error.code() == Some(404) => Err(other(
            "the cluster has no VolumeMove resource; run `kubectl apply --server-side -f deploy/chart/crds`",
        )),
        // Any other failure is the watch's to sit out.
        _ => Ok(()),
    }
}

/// Drops what an author could make large. A reconcile reads the whole object.
pub(crate) fn trim_for_cache(request: &mut VolumeMove) {
    request.metadata.annotations = None;
    request.metadata.labels = None;
    request.spec.fill.target_pod = None;
    request.spec.source_pod = None;
    if let Some(status) = &mut request.status {
        status.stage = status.stage.take().filter(|stage| *stage == MoveStage::Finished);
    }
}

/// Tells the moves that a change to a pod concerns.
pub(crate) fn note(context: &Context, change: &Change<'_>) {
    for request in context.moves.state().iter().filter(|it| it.stage() != MoveStage::Finished) {
        let enqueue = || context.move_trigger.enqueue(ObjectRef::from_obj(&**request));
        match *change {
            Change::Gap { revision } => {
                context.pod_watch.note(request.uid(), Subject::Gap, revision, &Use::default());
                enqueue();
            }
            Change::Pod { pod, is_gone } if pod.namespace() == request.namespace() => {
                let is_moved = |found: &Use| request.has_volume(&found.pvc);
                for found in pods::uses(pod).into_iter().filter(is_moved) {
                    if found.writes && found.node.is_some() && !found.finished {
                        let pvc = found.pvc.clone();
                        let subject =
                            if is_gone { Subject::WriterVanished(pvc) } else { Subject::Pvc(pvc) };
                        context.pod_watch.note(request.uid(), subject, pod.revision(), &found);
                    }
                    enqueue();
                }
            }
            Change::Pod { .. } => {}
        }
    }
}
