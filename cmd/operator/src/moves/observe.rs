//! Reads what a move's stage depends on, and decides nothing.

use k8s_openapi::{
    api::core::v1::{Namespace, PersistentVolume},
    jiff::Timestamp,
};
use kube::api::ListParams;

use super::{guard, machine, manifests::temporary_name, survey::Survey, world::World};
use crate::{
    api::{clone::VolumeClone, keys, move_stage::MoveStage, volume_move::VolumeMove},
    cluster::{
        Calls, admission, pods,
        volumes::{Volume, pv_of},
    },
    context::Context,
    error::{Error, Result},
    meta::Meta,
};

pub(super) async fn world(
    context: &Context,
    request: &VolumeMove,
    now: Timestamp,
) -> Result<World> {
    let client = &context.client;
    let namespace = request.namespace();
    let stage = request.stage();
    let mut world = World { now, ..World::default() };
    if stage != MoveStage::Finished {
        world.namespace = context.all::<Namespace>().get(namespace).await?;
    }
    let switched = stage.switch().and_then(|it| Some((it.index, request.volumes().get(it.index)?)));
    if let Some((index, volume)) = switched {
        world.pvc = Volume::read(client, namespace, &volume.name).await?;
        if let (MoveStage::Stopping { .. } | MoveStage::Resuming { .. }, Some(found)) =
            (&stage, &world.pvc)
        {
            world.are_pods_held = guard::are_pods_held(client, request, &found.pvc).await?;
        }
        world.old_pv = context.all::<PersistentVolume>().get_opt(&volume.old_volume).await?;
        world
            .temporaries
            .extend(Volume::read(client, namespace, &temporary_name(request, index)).await?);
    }
    match &stage {
        MoveStage::Copying => {
            let policy = context.settings.volume_moves.as_deref().unwrap_or_default();
            match admission::check_author(client, policy, request).await {
                Err(Error::Objection(objection)) => {
                    world.unchecked_author = Some(objection.cause().clone())
                }
                outcome => outcome?,
            }
            world.clones = own_clones(context, request).await?;
            if machine::needs_survey(request, &world.clones) {
                let mut survey = Survey::read(client, request).await?;
                let active = machine::active_volumes(request, &world.clones);
                let names: Vec<&str> =
                    active.iter().map(|&index| &*request.volumes()[index].name).collect();
                survey.heed_other_volumes(client, namespace, &names).await?;
                world.survey = Some(survey);
            }
        }
        MoveStage::Stopping { .. } => {
            world.survey = Some(Survey::read(client, request).await?);
            world.clones = own_clones(context, request).await?;
        }
        MoveStage::LastRound { .. } => world.clones = own_clones(context, request).await?,
        MoveStage::Deleting { .. } => {
            world.pods_revision = Some(pods::latest_revision(client).await?)
        }
        MoveStage::Binding { swap, .. } => {
            world.new_pv = pv_of(client, &swap.temporary_pvc).await?
        }
        MoveStage::CallingOff { .. }
        | MoveStage::Resuming { .. }
        | MoveStage::Recreating { .. } => {
            world.survey = Some(Survey::read(client, request).await?);
        }
        MoveStage::Cleaning => {
            world.clones = own_clones(context, request).await?;
            for index in 0..request.volumes().len() {
                let name = temporary_name(request, index);
                world.temporaries.extend(Volume::read(client, namespace, &name).await?);
            }
        }
        MoveStage::Confirming { .. } | MoveStage::Finished => {}
    }
    world.sightings = context.pod_watch.sightings(request.uid());
    Ok(world)
}

async fn own_clones(context: &Context, request: &VolumeMove) -> Result<Vec<VolumeClone>> {
    let own = ListParams::default().labels(&format!("{}={}", keys::OWNER_UID, request.uid()));
    context.api::<VolumeClone>(request.namespace()).list_paged(own, Some).await
}
