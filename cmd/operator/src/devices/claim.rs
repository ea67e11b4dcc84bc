//! A claim takes a disk, yields a PersistentVolumeClaim, and gives the disk back.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{ResourceExt, api::ListParams, runtime::controller::Action};
use serde_json::json;

use super::{is_paused, select, volume};
use crate::{
    api::{
        devices::{
            BlockDevice, BlockDeviceClaim, DeviceClaimPhase, DeviceClaimStatus, DevicePhase,
            DeviceStatus, Holder,
        },
        keys,
    },
    cluster::{
        Calls, Meta,
        claims::{self, Claim, holder_uid},
        events, labels_for, pods,
    },
    context::Context,
    error::{Error, Result, wait},
};

const BUSY: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub(crate) async fn reconcile_claim(
    cached: Arc<BlockDeviceClaim>,
    context: Arc<Context>,
) -> Result<Action> {
    let all = context.api::<BlockDeviceClaim>(cached.ns());
    let Some(claim) = all.confirmed(&cached).await? else {
        return Ok(Action::await_change());
    };
    if !claim.is_deleted() && !claim.has_finalizer(keys::CLEANUP_FINALIZER) {
        return all
            .set_finalizer(&claim, keys::CLEANUP_FINALIZER, true)
            .await
            .map(|_| Action::await_change());
    }
    let mut status = DeviceClaimStatus {
        reason: None,
        message: None,
        ..claim.status.clone().unwrap_or_default()
    };
    let pause = match step(&context, &claim, &mut status).await.map_err(Error::shown) {
        Ok(true) if claim.is_deleted() => {
            return all
                .set_finalizer(&claim, keys::CLEANUP_FINALIZER, false)
                .await
                .map(|_| Action::await_change());
        }
        Ok(true) => claim.patience(),
        Ok(false) => BUSY,
        Err(Error::Wait(cause)) => {
            events::publish(&context.client, &claim, true, cause.reason, &cause.message).await;
            (status.reason, status.message) = (Some(cause.reason.to_owned()), Some(cause.message));
            claim.patience().min(LONGEST_PAUSE)
        }
        Err(error) => return Err(error),
    };
    all.set_status(&claim, &status).await?;
    Ok(Action::requeue(pause))
}

pub(super) fn volume_name(claim_uid: &str) -> String {
    format!("pvclone-{claim_uid}")
}

/// True once it is bound, or if deleted once it has let go.
async fn step(
    context: &Context,
    claim: &BlockDeviceClaim,
    status: &mut DeviceClaimStatus,
) -> Result<bool> {
    // The disk records its claim, in one write that only one claim can win.
    let all = context.all::<BlockDevice>();
    let devices = all.gather(ListParams::default(), Some).await?;
    let holds = |device: &&BlockDevice| {
        device
            .status
            .as_ref()
            .and_then(|status| status.claim.as_ref())
            .is_some_and(|holder| holder.uid == claim.id())
    };
    let device = devices.iter().find(holds);
    if is_paused(claim) || device.is_some_and(is_paused) {
        wait!(
            "Paused",
            "the claim or its BlockDevice has the annotation {}; remove it to go on",
            keys::PAUSED
        );
    }
    let (name, volumes) = (volume_name(claim.id()), context.all::<PersistentVolume>());
    let found = context.api::<Claim>(claim.ns()).get_opt(claim.called()).await?;
    let is_ours = |found: &Claim| claims::volume_name(found) == Some(&name);
    if claim.is_deleted() {
        return release(context, claim, device, found.filter(is_ours)).await;
    }
    if found.as_ref().is_some_and(|found| !is_ours(found)) {
        wait!(
            "NameTaken",
            "another PersistentVolumeClaim is named {}; delete it, or claim under another name",
            claim.called()
        );
    }
    let Some(device) = device else {
        if let Some(earlier) = &status.device_name {
            status.phase = DeviceClaimPhase::Pending;
            wait!(
                "DeviceLost",
                "the BlockDevice {earlier} was removed by force; delete this claim"
            );
        }
        let device = select::choose(claim, &devices)?;
        let holder = Holder {
            namespace: claim.ns().to_owned(),
            name: claim.called().to_owned(),
            uid: claim.id().to_owned(),
        };
        let taken = DeviceStatus {
            phase: DevicePhase::Claimed,
            claim: Some(holder),
            ..device.status.clone().unwrap_or_default()
        };
        return all.set_status(device, &taken).await.map(|()| false);
    };
    status.device_name = Some(device.called().to_owned());
    // A volume whose claim was deleted binds to no other, so it is made anew. The disk is untouched.
    if found.is_none()
        && volumes.get_opt(&name).await?.is_some_and(|volume| holder_uid(&volume).is_some())
    {
        return remove_volume(context, claim).await.map(|_| false);
    }
    let metadata = json!({"name": claim.called(), "labels": labels_for(claim, "device")});
    let is_bound =
        claims::is_bound(&volume::publish(context, device, &name, claim.ns(), metadata).await?);
    status.phase = if is_bound { DeviceClaimPhase::Bound } else { DeviceClaimPhase::Pending };
    Ok(is_bound)
}

async fn release(
    context: &Context,
    claim: &BlockDeviceClaim,
    device: Option<&BlockDevice>,
    own: Option<Claim>,
) -> Result<bool> {
    let expected = [keys::CLEANUP_FINALIZER, "kubernetes.io/pvc-protection"];
    let mut finalizers =
        claim.finalizers().iter().chain(own.iter().flat_map(ResourceExt::finalizers));
    if let Some(other) = finalizers.find(|finalizer| !expected.contains(&finalizer.as_str())) {
        wait!("OtherFinalizer", "the disk is kept until the finalizer {other} has been removed");
    }
    // Even without its claim, which may have been removed by force.
    let users =
        pods::uses_in(&context.client, claim.ns(), |user| user.claim == claim.called()).await?;
    if let Some(user) = users.first().filter(|_| device.is_some()) {
        wait!("InUse", "the disk is kept until the pod {} has been deleted", user.pod);
    }
    if let Some(own) = own {
        return context.api::<Claim>(claim.ns()).remove_exactly(&own).await.map(|()| false);
    }
    if !remove_volume(context, claim).await? {
        return Ok(false);
    }
    if let Some(device) = device {
        let released = DeviceStatus {
            phase: DevicePhase::Released,
            claim: None,
            reason: None,
            message: None,
            ..device.status.clone().unwrap_or_default()
        };
        context.all().set_status(device, &released).await?;
    }
    Ok(true)
}

/// True once it has gone. One that someone has given to another claim stays.
async fn remove_volume(context: &Context, claim: &BlockDeviceClaim) -> Result<bool> {
    let volumes = context.all::<PersistentVolume>();
    let Some(volume) = volumes.get_opt(&volume_name(claim.id())).await? else { return Ok(true) };
    let holder = volume.spec.as_ref().and_then(|spec| spec.claim_ref.clone()).unwrap_or_default();
    if (holder.namespace.as_deref(), holder.name.as_deref())
        != (Some(claim.ns()), Some(claim.called()))
    {
        wait!(
            "VolumeMoved",
            "the disk is kept, since the volume {} was taken from this claim; delete that volume to go on",
            volume.called()
        );
    }
    volumes.remove_exactly(&volume).await.map(|()| false)
}
