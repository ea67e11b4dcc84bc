//! The `VolumeClone` controller, through which every way in goes.
//!
//! A reconcile has three parts. `observe` reads a `World`. `machine::next` turns that and the
//! clone's stage into a `Step`, without I/O. `apply` carries the step out.

mod apply;
mod layout;
mod machine;
mod manifests;
pub mod marks;
mod observe;
pub mod plan;
mod progress;
#[cfg(test)]
mod released;
mod sightings;
#[cfg(test)]
mod simulation;
mod source;
mod stand_in;
mod step;
mod strategy;
pub mod users;
pub mod verdict;
mod world;

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::runtime::controller::Action;

pub use self::progress::record_result;
pub(crate) use self::{observe::is_granted, sightings::note, stand_in::stand_in_for};
use crate::{api::clone::VolumeClone, context::Context, error::Result, meta::Meta, queue::Request};

pub(crate) async fn reconcile(cached: Arc<VolumeClone>, context: Arc<Context>) -> Result<Action> {
    reconcile_at(&cached, &context, Timestamp::now()).await
}

async fn reconcile_at(cached: &VolumeClone, context: &Context, now: Timestamp) -> Result<Action> {
    let found = context.api::<VolumeClone>(cached.namespace()).get_opt(cached.name()).await?;
    // The pod watch goes by the cache, so no attempt may begin for a clone that the cache lacks.
    let Some(clone) = found.filter(|clone| clone.uid() == cached.uid()) else {
        return Ok(Action::await_change());
    };
    let world = observe::world(context, &clone, now).await?;
    let step = machine::next(&clone, &world, &context.settings);
    apply::apply(context, &clone, &world, step).await
}

/// Drops what an author could make large. A reconcile reads the whole object.
pub(crate) fn trim_for_cache(clone: &mut VolumeClone) {
    clone.metadata.annotations = None;
    clone.metadata.labels = None;
    clone.spec.target.annotations = None;
    clone.spec.target.labels = None;
    clone.spec.fill.target_pod = None;
    clone.spec.copy.source_pod = None;
    if let Some(status) = &mut clone.status {
        status.message = None;
        status.notes = None;
        status.conditions.clear();
    }
}

/// Gives the clones that were running under the last leader their slots again.
pub(crate) fn restore_queue(context: &Context) {
    let mut queue = context.queue.lock();
    for clone in context.clones.state() {
        let demand = machine::basic_demand(&clone, &context.settings);
        if clone.stage().attempt().is_some() {
            queue.apply(clone.uid(), Request::Occupy(demand));
        } else if clone.status.as_ref().is_some_and(|status| status.queue_position.is_some()) {
            queue.apply(clone.uid(), Request::Join(demand));
        }
    }
    queue.open();
}
